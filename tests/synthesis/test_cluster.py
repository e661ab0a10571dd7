import os
import signal
import sys

import pytest

from advsynth.depth import DepthSettings
from advsynth.errors import InputError, MissingExtraError, OutputError
from advsynth.recipes import load_recipe
from advsynth.synthesis import Options, generate
from advsynth.synthesis.job import plan_run
from advsynth.synthesis.writing import ClusterWriter


def test_a_cluster_that_loses_a_worker_writes_the_bytes_of_a_local_run(long_run, tmp_path, tree):
    distributed = pytest.importorskip("distributed")
    source, whole = long_run
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        victims = list(client.run(os.getpid).values())

        def kill_one_midway(stage, done, total):
            if stage == "writing out" and done >= total // 4 and len(victims) == 2:
                os.kill(victims.pop(), signal.SIGKILL)

        address = cluster.scheduler_address
        result = generate(source, "robustness", tmp_path / "out", cluster=address, on_progress=kill_one_midway)
        assert len(victims) == 1 and victims[0] in client.run(os.getpid, on_error="ignore").values()
    assert result.rendered == 400 and tree(result.out) == whole


def test_a_worker_refuses_to_write_what_the_client_would_not(source, tmp_path):
    planned = plan_run(source, load_recipe("haze"), Options(), DepthSettings())
    job, out = planned.job, tmp_path / "unshared"
    with pytest.raises(OutputError, match=r"a worker has numpy .*, not 1\.0"):
        ClusterWriter(job, out, job.versions() | {"numpy": "1.0"})
    with pytest.raises(OutputError, match="shared file system"):
        ClusterWriter(job, out, job.versions())(planned.tasks[0])
    assert not out.exists()


def test_rendering_with_torch_on_a_cluster_needs_a_named_device(source):
    with pytest.raises(InputError, match="--device"):
        plan_run(source, load_recipe("haze"), Options(backend="torch"), DepthSettings(), on_cluster=True)


def test_without_dask_the_extra_is_named(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MissingExtraError, match="cluster"):
        generate(source, "haze", cluster="tcp://127.0.0.1:1")

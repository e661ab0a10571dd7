import json
import os
import signal
import sys

import pytest

from advsynth.depth import DepthSettings
from advsynth.errors import InputError, MissingExtraError, OutputError
from advsynth.recipes import load_recipe
from advsynth.runs import OutputDirectory
from advsynth.synthesis import Options, generate
from advsynth.synthesis.cluster import ClusterWorker
from advsynth.synthesis.plan import plan_run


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
        ClusterWorker(job, OutputDirectory(out), job.versions() | {"numpy": "1.0"})
    with pytest.raises(OutputError, match="shared file system"):
        ClusterWorker(job, OutputDirectory(out), job.versions())(planned.tasks[0])
    assert not out.exists()


def tiny_model(folder):
    import torch
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config, DPTImageProcessor

    torch.manual_seed(0)
    sizes = {"image_size": 56, "hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 4}
    backbone = Dinov2Config(**sizes, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    neck = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8, "head_hidden_size": 8}
    config = DepthAnythingConfig(backbone_config=backbone, initializer_range=0.2, **neck)
    DepthAnythingForDepthEstimation(config).save_pretrained(folder)
    DPTImageProcessor(size={"height": 56, "width": 56}).save_pretrained(folder)
    return folder


def test_a_worker_runs_the_depth_model_itself_and_agrees_with_a_local_run(run, source, tmp_path, tree):
    model = tiny_model(tmp_path / "tiny")
    local, cold = (DepthSettings(model, device="cpu", cache_dir=tmp_path / name) for name in ("local", "cold"))
    out = run(depth=local).out
    whole = tree(out)
    assert json.loads(whole["run.json"])["models"] == [{"name": "tiny", "role": "depth", "licence": None}]
    assert not any(str(tmp_path).encode() in data for data in filter(None, whole.values()))
    (out / "images/train/haze/photo-0.jpg").unlink()
    planned = plan_run(source, load_recipe("haze"), Options(), cold)
    ClusterWorker(planned.job, OutputDirectory(out), planned.job.versions())(planned.tasks[0])
    assert tree(out).items() >= whole.items()


def test_workers_that_share_a_gpu_load_one_depth_model_between_them(run, source, tmp_path, tree, monkeypatch):
    distributed = pytest.importorskip("distributed")
    model = tiny_model(tmp_path / "tiny")
    whole = tree(run(out="local", depth=DepthSettings(model, cache_dir=tmp_path / "local-cache")).out)
    monkeypatch.setattr("advsynth.synthesis.cluster._gpu", lambda: "the only one")
    monkeypatch.setattr("advsynth.synthesis.cluster._IMAGES_A_CHUNK", 1)
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        depth = DepthSettings(model, cache_dir=tmp_path / "shared-cache")
        out = generate(source, "haze", tmp_path / "out", depth=depth, cluster=cluster.scheduler_address).out
        assert sorted(client.run(lambda: "transformers" in sys.modules).values()) == [False, True]
    assert tree(out) == whole


def test_rendering_with_torch_on_a_cluster_needs_a_named_device(source):
    with pytest.raises(InputError, match="--device"):
        plan_run(source, load_recipe("haze"), Options(backend="torch"), DepthSettings(), on_cluster=True)


@pytest.mark.parametrize("address", ["", "8786", "http://127.0.0.1:8787", "tcp://127.0.0.1"])
def test_a_malformed_address_is_refused_before_any_connection(source, address):
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match="tcp://HOST:8786"):
        generate(source, "haze", cluster=address)


def test_without_dask_the_extra_is_named(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MissingExtraError, match="cluster"):
        generate(source, "haze", cluster="tcp://127.0.0.1:1")

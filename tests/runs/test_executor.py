import os
import subprocess
import sys
from concurrent.futures import BrokenExecutor, Future

import psutil
import pytest

from advsynth.runs import Executor, WorkerDiedError, resources, usable_cores, usable_memory_bytes


class FakeExecutor(Executor):
    """Its tasks are their sizes. It notes what was in flight at each submission."""

    slots, memory_bytes = 4, 10

    def __init__(self, dies=lambda task, flight: False):
        self.flight, self.seen, self.dies = [], [], dies

    def submit(self, task):
        self.flight.append(task)
        self.seen.append(list(self.flight))
        future, died = Future(), self.dies(task, self.flight)
        future.set_exception(BrokenExecutor()) if died else future.set_result(-task)
        result = future.result
        future.result = lambda: self.flight.remove(task) or result()
        return future


def test_tasks_in_flight_fit_in_memory_and_a_huge_one_runs_alone():
    pool, tasks = FakeExecutor(), [1, 2, 3, 50, 6, 5, 1, 1, 1, 1]
    assert sorted(pool.map(tasks, float)) == [(task, -task) for task in sorted(tasks)]
    assert [50] in pool.seen and max(map(len, pool.seen)) == 4
    assert all(sum(flight) <= 10 for flight in pool.seen if flight != [50])


def test_a_task_that_died_in_company_is_tried_alone():
    pool = FakeExecutor(lambda task, flight: task == 3 and len(flight) > 1)
    assert dict(pool.map([1, 2, 3, 4], float)) == {1: -1, 2: -2, 3: -3, 4: -4}
    assert [3] in pool.seen


def test_a_neighbours_death_does_not_use_up_a_tasks_second_try():
    own_deaths = iter([True])
    pool = FakeExecutor(lambda task, flight: task == 1 or 1 in flight or (task == 2 and next(own_deaths, False)))
    results = dict(pool.map([1, 2, 3], float))
    assert isinstance(results.pop(1), WorkerDiedError) and results == {2: -2, 3: -3}


def test_a_run_whose_workers_always_die_gives_up_early():
    pool = FakeExecutor(lambda task, flight: True)
    with pytest.raises(WorkerDiedError, match="in a row"):
        list(pool.map([1] * 1000, float))
    assert len(pool.seen) < 30


def test_a_script_needs_no_main_guard_and_its_workers_do_not_read_its_input(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from advsynth.runs import local_executor\n"
        "with local_executor(lambda: lambda n: print('chatter') or -n, 2) as executor:\n"
        "    print(sorted(executor.map([1, 2])), input())\n"
    )
    done = subprocess.run([sys.executable, script], input="typed\n", capture_output=True, text=True, check=True)
    assert done.stdout == "[(1, -1), (2, -2)] typed\n"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000", "job/memory.max": "{}"}),
        (
            "4:cpu,cpuacct:/job/step\n2:memory:/job",
            {
                "cpu/job/cpu.cfs_quota_us": "3",
                "cpu/job/cpu.cfs_period_us": "1",
                "memory/job/memory.limit_in_bytes": "{}",
            }
            | {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1"},
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limits_are_those_of_the_jobs_own_cgroup(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.format(psutil.Process().memory_info().rss + 100_000_000))
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert usable_cores() == 3 and usable_memory_bytes() == pytest.approx(80_000_000, rel=0.1)

import importlib
import signal
import subprocess
import sys
import time
from concurrent.futures import Future

import psutil
import pytest

from advsynth.errors import OutputError
from advsynth.synthesis import generate, verify
from advsynth.synthesis.dispatch import dispatch
from advsynth.synthesis.pool import WorkerDiedError

DEADLY = '''
import os, signal
from advsynth.synthesis.writing import Writer

class DeadlyWriter(Writer):
    """Dies after the files of photo-1 every time, and of photo-2 the first time."""

    def __call__(self, task):
        print("a library's chatter")
        written, once = super().__call__(task), self._out.parent / "died"
        if task.name == "photo-1" or (task.name == "photo-2" and not once.exists() and not once.touch()):
            os.kill(os.getpid(), signal.SIGKILL)
        return written
'''


def test_dead_workers_are_replaced_and_an_image_that_always_kills_is_skipped(run, tmp_path, tree, monkeypatch):
    whole = tree(run(out="whole").out)
    (tmp_path / "deadly.py").write_text(DEADLY)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        patch.setattr("advsynth.synthesis.generation.Writer", importlib.import_module("deadly").DeadlyWriter)
        result = run(workers=2)
    assert result.skipped == {"images/photo-1.jpg": "its worker died each time (signal 9)"}
    assert (tmp_path / "died").exists() and result.images == 3
    assert verify(result.out).faults == []
    assert run().rendered == 1 and tree(result.out) == whole


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_a_killed_run_holds_the_folder_until_it_dies_and_then_resumes(long_run, tmp_path, tree, name, status):
    (source, whole), out = long_run, tmp_path / "out"
    command = [sys.executable, "-m", "advsynth", "generate", source, "--preset", "robustness", "--out", out]
    # A test runner in the background has Ctrl-C ignored, and a child would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*command, "--workers", "2"], stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, handler)
        try:
            journal = out / ".advsynth" / "journal"
            wait_for(lambda: process.poll() is not None or (journal.exists() and journal.stat().st_size > 40_000))
            process.send_signal(signal.SIGSTOP)
            workers = psutil.Process(process.pid).children()
            with pytest.raises(OutputError, match="another run is writing"):
                generate(source, "robustness", out, workers=1, overwrite=True)
            process.send_signal(getattr(signal, name))
            process.send_signal(signal.SIGCONT)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == status and "Traceback" not in said and len(workers) == 2
    wait_for(lambda: all(map(is_gone, workers)))
    assert 0 < generate(source, "robustness", out, workers=1).rendered < 400
    assert tree(out) == whole


class FakePool:
    """Its tasks are their sizes. It notes what was in flight at each submission."""

    slots, memory_bytes = 4, 10

    def __init__(self, dies=lambda task, flight: False):
        self.flight, self.seen, self.dies = [], [], dies

    def submit(self, task):
        self.flight.append(task)
        self.seen.append(list(self.flight))
        future, died = Future(), self.dies(task, self.flight)
        future.set_exception(WorkerDiedError("signal 9")) if died else future.set_result(-task)
        result = future.result
        future.result = lambda: self.flight.remove(task) or result()
        return future


def test_tasks_in_flight_fit_in_memory_and_a_huge_one_runs_alone():
    pool, tasks = FakePool(), [1, 2, 3, 50, 6, 5, 1, 1, 1, 1]
    assert sorted(dispatch(pool, tasks, float)) == [(task, -task) for task in sorted(tasks)]
    assert [50] in pool.seen and max(map(len, pool.seen)) == 4
    assert all(sum(flight) <= 10 for flight in pool.seen if flight != [50])


def test_a_task_that_died_in_company_is_tried_alone():
    pool = FakePool(lambda task, flight: task == 3 and len(flight) > 1)
    assert dict(dispatch(pool, [1, 2, 3, 4], float)) == {1: -1, 2: -2, 3: -3, 4: -4}
    assert [3] in pool.seen


def test_a_run_whose_workers_always_die_gives_up_early():
    pool = FakePool(lambda task, flight: True)
    with pytest.raises(WorkerDiedError, match="in a row"):
        list(dispatch(pool, [1] * 1000, float))
    assert len(pool.seen) < 30

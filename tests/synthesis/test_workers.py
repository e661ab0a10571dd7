import importlib
import signal
import subprocess
import sys
import time

import psutil
import pytest

from advsynth.errors import OutputError
from advsynth.synthesis import generate, verify

DEADLY = '''
import os, signal
from advsynth.synthesis.worker import Worker

class DeadlyWorker(Worker):
    """Dies after the files of photo-1 every time, and of photo-2 the first time."""

    def __call__(self, task):
        print("a library's chatter")
        written, once = super().__call__(task), self._out.path.parent / "died"
        if task.name == "photo-1" or (task.name == "photo-2" and not once.exists() and not once.touch()):
            os.kill(os.getpid(), signal.SIGKILL)
        return written
'''


def test_dead_workers_are_replaced_and_an_image_that_always_kills_is_skipped(run, tmp_path, tree, monkeypatch):
    whole = tree(run(out="whole").out)
    (tmp_path / "deadly.py").write_text(DEADLY)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        patch.setattr("advsynth.synthesis.generation.Worker", importlib.import_module("deadly").DeadlyWorker)
        result = run(workers=2)
    assert result.skipped == {"images/photo-1.jpg": "its worker died each time (SIGKILL(-9))"}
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
            workers = [each for each in psutil.Process(process.pid).children() if "popen" in " ".join(each.cmdline())]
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

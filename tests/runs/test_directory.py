import json
import pickle
import shutil
from pathlib import Path

import pytest

from advsynth.errors import OutputError
from advsynth.runs import JournalEntry, OtherRunError, claim, write_single_file


def visible(root):
    files = (path for path in root.rglob("*") if path.is_file() and ".advsynth" not in path.parts)
    return {path.relative_to(root).as_posix(): path.read_text() for path in files}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def write(out):
    """Run a command that writes these files, and give its directory."""

    def write(files, setting=1, path=out, command="test", **options):
        with claim(path, command, {"setting": setting}, default=out, **options) as directory:
            for name, text in files.items():
                directory.write(name, text)
            directory.finish()
        return directory

    return write


def test_an_edit_stays_in_place_until_the_run_has_something_new_for_that_file(write, out):
    write({"a/report.txt": "ours"})
    (out / "a/report.txt").write_text("mine")
    for _ in range(2):
        (note,) = write({"a/report.txt": "ours"}).notes
        assert visible(out) == {"a/report.txt": "mine"} and "a/report.txt" in note
    (note,) = write({"a/report.txt": "newer"}).notes
    (kept,) = out.glob("a/report.txt.kept-*")
    assert visible(out) == {"a/report.txt": "newer", f"a/{kept.name}": "mine"} and kept.name in note
    assert write({"a/report.txt": "newer"}).notes == []


def test_overwrite_deletes_only_what_was_written_and_is_unchanged(write, out):
    write({"a/1": "old", "a/2": "old", "b/3": "old"})
    (out / "a/2").write_text("edited")
    for name in ("a/review.json", "new"):
        (out / name).write_text(name)
    with pytest.raises(OutputError, match=r"another run \(setting was 1 and is now 2\).*--overwrite"):
        write({"new": "ours"}, 2)
    notes = write({"new": "ours"}, 2, overwrite=True).notes
    found = {name.partition("-")[0]: text for name, text in visible(out).items()}
    assert found == {"a/2.kept": "edited", "a/review.json": "a/review.json", "new.kept": "new", "new": "ours"}
    assert not (out / "b").exists() and "review.json" in notes[1]


def test_a_file_that_the_run_no_longer_writes_is_removed(write, out):
    write({"a/1": "old", "2": "old"})
    write({"2": "old"})
    assert visible(out) == {"2": "old"} and not (out / "a").exists()


def test_a_worker_with_its_own_copy_is_recorded_too(write, out):
    with claim(out, "test", {"setting": 1}, default=out) as directory:
        worker = pickle.loads(pickle.dumps(directory))
        files = {"done": worker.write("done", "x")}
        worker.write("half done", "x")
        directory.done("a.jpg", JournalEntry("a.jpg", "", {}, files).line(None))
        directory.finish()
    assert visible(out) == {"done": "x"}
    write({"other": "y"}, 2, overwrite=True)
    assert visible(out) == {"other": "y"}


def test_a_kill_at_any_move_of_a_replaced_run_loses_none_of_it(write, out, tmp_path, monkeypatch):
    write({"a/1": "old", "a/2": "old"})
    (out / "a/2").write_text("edited")
    before, move, killed = visible(out), shutil.move, []

    def copying(source, target):
        killed.append(shutil.copytree(out, tmp_path / f"killed-{len(killed)}"))
        return move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", copying)
        with claim(out, "test", {"setting": 2}, default=out, overwrite=True) as directory:
            directory.write("a/1", "new")
            raise KeyboardInterrupt
    assert len(killed) == 8 and visible(out) == before
    for copy in killed:
        with pytest.raises(OutputError, match="another run"):
            write({}, 2, copy)
        assert visible(copy) == before


def test_the_default_folder_is_numbered_and_never_replaces_another_run(write, out):
    out.with_name("out-2").mkdir()
    (out.with_name("out-2") / "mine").touch()
    runs = [write({"a": str(n)}, n, None, overwrite=again) for again in (False, True) for n in (1, 2, 3 + again)]
    assert [each.path.name for each in runs] == ["out", "out-3", "out-4", "out", "out-3", "out-5"]
    assert visible(out) == {"a": "1"}


def test_a_commands_own_check_makes_it_another_run(write, out):
    def resume(directory):
        raise OtherRunError("the labels have changed")

    write({"a": "1"}, resume=resume)
    with pytest.raises(OutputError, match=r"another run \(the labels have changed\)"):
        write({"b": "1"}, resume=resume)
    write({"b": "1"}, resume=resume, overwrite=True)
    assert visible(out) == {"b": "1"}


def test_what_is_not_this_commands_is_refused_even_with_overwrite(write, out, tmp_path):
    write({"a": "1"})
    shutil.copytree(out, lost := tmp_path / "lost", ignore=shutil.ignore_patterns("identity.json"))
    for said, options in {
        "`advsynth test`": {"command": "other"},
        "its own input": {"inputs": [out / "a"]},
        "is a file": {"path": out / "a"},
        "did not write": {"path": tmp_path},
        "lost the records": {"path": lost},
    }.items():
        with pytest.raises(OutputError, match=said):
            write({"a": "2"}, 2, overwrite=True, **options)
    assert visible(tmp_path) == {"out/a": "1", "lost/a": "1"}


def test_a_folder_in_use_is_refused_or_passed_over(write, out):
    with claim(out, "test", {"setting": 1}, default=out):
        for path in (out, None):
            with pytest.raises(OutputError, match="another run is writing"):
                write({}, 1, path)
        assert write({}, 2, None).path.name == "out-2"


def test_a_record_that_points_outside_removes_nothing(write, out, tmp_path):
    sha256 = write({"a": "dear"}).written("a")
    (dear := tmp_path / "dear").write_text("dear")
    (out / ".advsynth/finished.json").write_text(json.dumps({"files": dict.fromkeys(("../dear", str(dear)), sha256)}))
    write({}, 2, overwrite=True)
    assert dear.exists()


def test_a_single_file_replaces_only_its_own_unchanged_self(tmp_path):
    write_single_file(path := tmp_path / "sheet.jpg", b"1")
    write_single_file(path, b"2")
    assert path.read_bytes() == b"2"
    path.write_bytes(b"mine")
    with pytest.raises(OutputError, match="delete it"):
        write_single_file(path, b"3")
    assert path.read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("command", "records", "resumes"),
    [
        (
            "generate",
            {
                ".advsynth/identity.json": '{"format_version": 1, "setting": 1}',
                ".advsynth/working": "\na",
                ".advsynth/journal": "",
            },
            True,
        ),
        ("train", {".advsynth-report/train/config.json": '{"format_version": 1, "setting": 1}'}, True),
        ("depth", {"depth.yaml": "exported: {setting: 1}"}, True),
        ("stress", {".advsynth-report/stress/sweep.json": "{}"}, False),
        ("evaluate", {".advsynth-report/evaluate/x": ""}, False),
        ("preview", {".advsynth-report": ""}, False),
    ],
)
def test_a_folder_of_release_0_2_is_still_its_commands_and_loses_nothing(write, out, command, records, resumes):
    for name, text in (records | {"result": "old"}).items():
        Path(out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text)
    with pytest.raises(OutputError, match=f"`advsynth {command}`"):
        write({}, overwrite=True)
    with pytest.raises(OutputError, match="another run"):
        write({}, 2 if resumes else 1, command=command)
    write({"result": "new"}, command=command, overwrite=not resumes)
    assert sorted(path.read_text() for path in out.glob("result*")) == ["new", "old"]

import errno
import json
import os
import pickle
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from advsynth.errors import OutputError
from advsynth.runs import JournalEntry, OtherRunError, OutputDirectory, claim, open_output, write_single_file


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

    def copying(*arguments):
        killed.append(shutil.copytree(out, tmp_path / f"killed-{len(killed)}"))
        return move(*arguments)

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
    with pytest.raises(OutputError, match="another run .setting was" if resumes else "an earlier advsynth wrote it"):
        write({}, 2 if resumes else 1, command=command)
    write({"result": "new"}, command=command, overwrite=not resumes)
    assert sorted(path.read_text() for path in out.glob("result*")) == ["new", "old"]


def stop(out, files, setting=1, **options):
    """Write these files, and end as after Ctrl-C."""
    with (
        pytest.raises(KeyboardInterrupt),
        claim(out, "test", {"setting": setting}, default=out, **options) as directory,
    ):
        for name, text in files.items():
            directory.write(name, text)
        raise KeyboardInterrupt


def test_what_a_stopped_run_wrote_is_not_taken_for_an_edit(write, out):
    files = {"a": write({"a": "old"}).written("a")}
    stop(out, {"a": "new"})
    with claim(out, "test", {"setting": 1}, default=out) as directory:
        assert not directory.intact(files) and not directory.edited("a") and directory.notes == []


def test_a_note_is_given_only_while_it_is_true(write, out):
    write({"a": "ours"})
    (out / "a").write_text("mine")
    stop(out, {"a": "ours"})
    (out / "a").unlink()
    assert write({"a": "ours"}).notes == []
    (out / "b").write_text("mine")
    with claim(out, "test", {"setting": 2}, default=out, overwrite=True) as directory:
        files = {"b": pickle.loads(pickle.dumps(directory)).write("b", "ours")}
        directory.done("b.jpg", JournalEntry("b.jpg", "", {}, files).line(None))
        directory.finish()
    (note,) = directory.notes
    assert "b.kept-" in note


def test_a_kept_file_is_never_replaced_by_another(write, out):
    write({"a": "ours"})
    for _ in range(2):
        for kept in out.glob("a.kept-*"):
            kept.write_text("mine, and better")
        (out / "a").write_text("mine")
        write({"a": "ours"}, overwrite=True)
    assert sorted(visible(out).values()) == ["mine", "mine, and better", "ours"]


def test_an_overwrite_that_fails_leaves_every_file_under_its_name(write, out):
    files = {"edited": write({"edited": "ours"}).written("edited")}
    for name in ("edited", "same", "other"):
        (out / name).write_text("mine")
    before = visible(out)
    (out / f".{0:032}.partial").write_text("as a killed worker leaves")

    def resume(directory):
        directory.intact(files)
        raise OtherRunError("the labels have changed")

    stop(out, {"edited": "new", "same": "mine", "other": "new"}, overwrite=True, resume=resume)
    assert visible(out) == before


def test_a_full_disk_under_a_folder_linked_from_another_disk_damages_nothing(write, out, tmp_path, monkeypatch):
    write({"images/a": "whole"})
    (out / "images").rename(far := tmp_path / "far")
    (out / "images").symlink_to(far)
    rename = os.rename

    def across_disks(source, target):
        if Path(source).resolve().is_relative_to(far) != Path(target).resolve().is_relative_to(far):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target)

    def full(source, target, **options):
        Path(target).write_text("wh")
        raise OSError(errno.ENOSPC, "No space left on device", str(source))

    monkeypatch.setattr(os, "rename", across_disks)
    with monkeypatch.context() as patch, pytest.raises(OutputError, match="No space left"):
        patch.setattr(shutil, "copyfile", full)
        write({"images/b": "new"}, 2, overwrite=True)
    assert visible(far) == {"a": "whole"}
    write({"images/b": "new"}, 2, overwrite=True)
    assert visible(far) == {"b": "new"}


def test_a_run_inside_another_runs_folder_keeps_what_it_is_writing(write, out):
    write({"a": "1"})
    with claim(out / "inner", "test", {}, default=out) as inner:
        with inner.open("b") as file:
            write({"a": "2"})
            file.write(b"inner")
        inner.finish()
    assert visible(out) == {"a": "2", "inner/b": "inner"}


def test_an_overwrite_that_is_killed_in_a_folder_begun_by_release_0_2_is_undone(write, out, tmp_path):
    out.mkdir()
    (out / ".advsynth-report").touch()
    write({"a": "old"}, command="preview", overwrite=True)
    with claim(out, "preview", {}, default=out, overwrite=True):
        shutil.copytree(out, killed := tmp_path / "killed")
    (killed / ".advsynth/identity.json").unlink()
    write({"a": "old"}, path=killed, command="preview")
    assert visible(killed) == visible(out)


def test_a_stopped_dataset_of_release_0_2_can_be_finished_by_it_and_is_mixed_with_no_other(write, out):
    identity = '{"format_version": 1, "setting": 1, "versions": {"advsynth": "0.2.0"}}'
    records = {"identity.json": identity, "working": "\nstray.jpg\nunwritten.jpg", "journal": "", "lock": ""}
    (state := out / ".advsynth").mkdir(parents=True)
    for name, text in records.items():
        (state / name).write_text(text)
    (out / "stray.jpg").write_text("old")
    with pytest.raises(OutputError, match="go back to those"):
        claim(None, "generate", {"setting": 1, "versions": {}}, default=out).__enter__()
    assert {"lock": ""} | {path.name: path.read_text() for path in state.iterdir()} == records
    write({"a": "new"}, command="generate", overwrite=True)
    assert {name.partition("-")[0] for name in visible(out)} == {"a", "stray.jpg.kept"}


@pytest.mark.parametrize("downloaded", [False, True])
def test_a_card_that_is_stopped_leaves_no_unfinished_run_and_no_way_in_for_another(write, out, tmp_path, downloaded):
    write(files := {"run.json": "{}", "recipe.yaml": "{}", "README.md": "card"})
    if downloaded:
        shutil.rmtree(out / ".advsynth")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OutputError, match="No space"):
        patch.setattr(OutputDirectory, "finish", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
        with open_output(out) as directory:
            directory.write("README.md", "card")
            shutil.copytree(out, killed := tmp_path / "killed")
    assert visible(out) == files
    with pytest.raises(OutputError, match="--out"):
        write({"other": "run"}, 2, killed)
    with open_output(killed) as directory:
        directory.write("README.md", "card")
    assert not directory.unfinished and visible(killed) == files

import json

import pytest
import torch
from safetensors.torch import save_file

from advsynth.errors import InputError
from advsynth.models import checkpoint
from advsynth.models.checkpoint import is_checkpoint, load_model, read_tensors, save_model, write_tensors
from advsynth.models.factory import build_model

SPEC = {"name": "fcos", "class_names": ["绝缘子", "a: b"], "backbone": "test_resnet", "width": 64, "input_size": None}


@pytest.fixture(scope="module")
def model():
    return build_model(SPEC).to(memory_format=torch.channels_last)


def test_a_checkpoint_rebuilds_its_network(model, tmp_path):
    save_model(model, tmp_path / "model.safetensors", training={"seed": 3})
    before = torch.get_rng_state()
    loaded = load_model(tmp_path)
    assert torch.equal(torch.get_rng_state(), before)
    assert (loaded.spec, loaded.training, is_checkpoint(tmp_path)) == (model.spec, False, True)
    assert read_tensors(tmp_path / "model.safetensors")[1]["training"] == {"seed": 3}
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    write_tensors(tmp_path / "file", {"x": torch.ones(1)}, {})
    monkeypatch.setattr(checkpoint.os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_tensors(tmp_path / "file", {"x": torch.zeros(1)}, {})
    assert [read_tensors(path)[0]["x"].item() for path in tmp_path.iterdir()] == [1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "there is no checkpoint"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut short"),
        (lambda path: torch.save({"x": 1}, path), "not a safetensors file"),
        (lambda path: save_file({"x": torch.ones(1)}, path), "not written by advsynth"),
        (lambda path: save_file({}, path, {"advsynth": json.dumps({"format_version": 2})}), "upgrade advsynth"),
        (lambda path: write_tensors(path, {}, {"journal": {}}), "holds no network"),
        (lambda path: write_tensors(path, {"x": torch.ones(1)}, {"model": SPEC}), "do not fit the fcos"),
    ],
)
def test_an_unusable_file_says_why(spoil, message, model, tmp_path):
    save_model(model, tmp_path / "m.safetensors")
    spoil(tmp_path / "m.safetensors")
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "m.safetensors")

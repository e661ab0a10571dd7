import pytest
import torch

from advsynth.errors import InputError
from advsynth.models.devices import resolve_device


@pytest.fixture
def machine(monkeypatch):
    def fit(gpus, mps):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return fit


@pytest.mark.parametrize(
    ("name", "gpus", "mps", "expected"),
    [("auto", 0, False, "cpu"), ("auto", 0, True, "mps"), ("auto", 1, True, "cuda"), ("CUDA:1", 2, False, "cuda:1")],
)
def test_the_best_or_the_named_device_is_chosen(name, gpus, mps, expected, machine):
    machine(gpus, mps)
    assert resolve_device(name) == torch.device(expected)


@pytest.mark.parametrize(
    ("name", "gpus", "cause"),
    [("cuda", 0, "--device cpu"), ("cuda:2", 2, "cuda:1"), ("mps", 1, "needs a Mac"), ("gpu", 1, "choose from")],
)
def test_a_device_that_is_not_here_is_an_error_and_not_the_cpu(name, gpus, cause, machine):
    machine(gpus, False)
    with pytest.raises(InputError, match=cause):
        resolve_device(name)

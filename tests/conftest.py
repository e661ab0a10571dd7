import os
from pathlib import Path

import pytest

from advsynth.offline import silence

for library in ("albumentations", "huggingface", "ultralytics"):
    silence(library)
# Tests run one process to a core, so more threads only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["ADVSYNTH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("ADVSYNTH_REAL_DATA")
    if not folder:
        pytest.skip("ADVSYNTH_REAL_DATA does not name a folder of real images")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def samples():
    return Path(__file__).parents[1] / "samples"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")

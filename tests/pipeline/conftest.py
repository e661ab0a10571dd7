import pytest

from tests.scenes import CATEGORIES, make_scene


@pytest.fixture(scope="session")
def scene():
    """Builds a sample with a red box, a green polygon with keypoints and a blue RLE ellipse."""
    return make_scene


@pytest.fixture(scope="session")
def categories():
    return CATEGORIES

import pytest

from tests.support.cameras import add_embedded_images, add_video
from tests.support.datasets import make_dataset
from tests.support.streams import fitted


@pytest.fixture(scope="session")
def robots(tmp_path_factory):
    """A 3-wide robot with two videos and a 5-wide one with embedded images, and their bundle."""
    folder = tmp_path_factory.mktemp("robots")
    arm = make_dataset(folder / "arm", tasks=["push", "pull", "push", "lift", "pull"])
    add_video(arm, "top", 0, size=(48, 96))
    add_video(arm, "wrist", 1, codec="mpeg4")
    hand = make_dataset(folder / "hand", dims=5, lengths=(12, 5, 9, 14), version="v2.1")
    add_embedded_images(hand, "front", 2)
    return fitted([arm, hand], weights=[3, 1], val_split_ratio=0.3)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"

"""Videos come from the Hub side by side, once each."""

import threading

import pytest

import robomix
from tests.support.cameras import add_video, frame_number
from tests.support.datasets import make_dataset
from tests.support.video import read_number

TOP = "observation.images.top"


def publish(hub, folder, version):
    root = add_video(make_dataset(folder / "arm", lengths=[3] * 5, version=version), TOP)
    hub.add("lab/arm", root)


def videos(hub):
    return [path for path in hub.downloads if path.endswith(".mp4")]


def first_batch():
    mixture = robomix.Mixture.open({"datasets": [{"repo_id": "lab/arm"}], "val_split_ratio": 0}, 2)
    bundle = robomix.fit(mixture, 50, 400)
    return next(robomix.Stream(mixture, bundle, batch_size=15, image_size=(32, 32)))


@pytest.fixture
def four_at_once(hub, monkeypatch):
    """Four videos wait for each other. The first episode's is free, for `cache` sizes by it."""
    answer, together = hub.answer, threading.Barrier(4, timeout=20)

    def waiting(method, path, *rest):
        if method == "GET" and path.endswith(".mp4") and "000000.mp4" not in path:
            together.wait()
        return answer(method, path, *rest)

    monkeypatch.setattr(hub, "answer", waiting)
    yield
    assert not together.broken


def test_a_batch_downloads_its_videos_side_by_side(hub, tmp_path, four_at_once):
    publish(hub, tmp_path, "v2.1")
    batch = first_batch()
    shown = [read_number(images[0]) for images in batch["images"]]
    assert shown == list(map(frame_number, batch["episode"], batch["frame"]))
    assert len(videos(hub)) == 5


def test_the_cache_downloads_its_videos_side_by_side(hub, tmp_path, cli, four_at_once):
    publish(hub, tmp_path, "v2.1")
    assert cli("cache", "lab/arm", "--image-size", 32, "--dry-run").code == 0
    assert len(videos(hub)) == 1
    assert "Clips written: 5" in cli("cache", "lab/arm", "--image-size", 32).out
    assert len(videos(hub)) == 5


def test_a_file_that_episodes_share_is_downloaded_once(hub, tmp_path):
    publish(hub, tmp_path, "v3.0")
    assert set(first_batch()["episode"]) == {0, 1, 2, 3, 4}
    assert len(videos(hub)) == 1


def test_a_refused_video_is_an_error_that_names_dataset_and_file(hub, tmp_path):
    publish(hub, tmp_path, "v2.1")
    hub.fail(9, status=403, matching="episode_000002.mp4")
    with pytest.raises(robomix.DataError, match=r"lab/arm.*episode_000002.mp4.*refused access"):
        first_batch()

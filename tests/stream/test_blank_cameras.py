"""A camera that is black for a whole episode is masked there."""

import av
import numpy as np
import pytest

import robomix
from tests.support.formats import write_rlds
from tests.tools.check.rig import FPS, TOP, WRIST, Filmed

STEPS = 6
# By episode: the brightness of the second camera's frames, and whether it counts as present.
CASES = [
    ([0] * STEPS, False),
    ([90] * STEPS, True),
    ([0, 0, 0, 90, 0, 0], True),
    ([9] * STEPS, True),
    ([0, 1, 0, 2, 0, 0], False),
]


def filled(values):
    return np.broadcast_to(np.uint8(values)[:, None, None, None], (STEPS, 12, 16, 3)).copy()


@pytest.fixture
def root(tmp_path):
    random = np.random.default_rng(0)
    episodes = [
        {
            "action": random.random((STEPS, 2), np.float32),
            "observation.image_0": filled([200] * STEPS),
            "observation.image_1": filled(values),
            "task": "lift",
        }
        for values, _ in CASES
    ]
    return write_rlds(tmp_path / "a", episodes)


def first_batch(root, entry=(), **options):
    datasets = [{"root": root, **dict(entry)}]
    mixture = robomix.Mixture.open({"datasets": datasets, "val_split_ratio": 0}, 2)
    bundle = robomix.fit(mixture, 100, 1200)
    with robomix.Stream(mixture, bundle, STEPS * len(CASES), image_size=16, **options) as stream:
        return next(stream)


@pytest.mark.parametrize("cache", [None, "jpeg", "exact"])
def test_only_episodes_that_are_black_throughout_are_masked(root, cache):
    for seed in (0, 1):  # The second stream finds the frame cache full.
        batch = first_batch(root, cache=cache, seed=seed)
        expected = [[True, CASES[episode][1]] for episode in batch["episode"]]
        assert batch["image_mask"].tolist() == expected
        assert not batch["images"][~batch["image_mask"]].any()


def test_the_first_conventions_show_a_blank_camera(root):
    assert first_batch(root, {"conventions": 1})["image_mask"].all()


def test_identical_stored_images_are_judged_as_one(root):
    source = robomix.Mixture.open(root).robots[0].source
    clips = [source.clip(episode, "observation.image_1") for episode in (0, 2)]
    assert [clip.distinct_numbers for clip in clips] == [[0], [0, 3]]


def test_a_black_video_is_masked(tmp_path):
    data = Filmed(tmp_path / "a", [STEPS] * 3, version="v2.1", cameras=[TOP, WRIST])
    with av.open(str(data.video(1, WRIST)), "w") as container:
        video = container.add_stream("h264", FPS, width=32, height=32)
        for _ in range(STEPS):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        container.mux(video.encode())
    batch = first_batch(data.root)
    assert batch["image_mask"].tolist() == [[True, episode != 1] for episode in batch["episode"]]


def test_the_placeholder_camera_of_bridge_is_masked(shared):
    batch = first_batch(shared / "other-formats/bridge_rlds")
    assert batch["image_mask"][:, 0].all() and not batch["image_mask"][:, 3].any()
    assert (batch["images"].any(axis=(2, 3, 4)) == batch["image_mask"]).all()

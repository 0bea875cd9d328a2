"""On real data, windows and their masks equal those of `LeRobotDataset(delta_timestamps=...)`."""

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import robomix
from tests.support.peers import copy_without_cameras
from tests.support.streams import fitted, samples

TOP, WRIST = "observation.images.top", "observation.images.wrist"
NUMBERS = {
    "actions": ("action", list(range(-2, 14))),
    "state": ("observation.state", [-40, -5, 0, 7]),
    "time": ("timestamp", [-100, -1, 0, 1, 100]),
}


def pairs(root, windows, features, count, **options):
    """Each of the stream's samples, with LeRobot's for the same frame."""
    entry = {"root": root, "cameras": ["top"] if options["image_size"] else []}
    features = {name: features.get(name, {}) | {"offsets": windows[name][1]} for name in windows}
    mixture, bundle = fitted([entry], chunk_size=16, features=features)
    fps = mixture.robots[0].fps
    seconds = {key: [offset / fps for offset in offsets] for key, offsets in windows.values()}
    dataset = LeRobotDataset("lab/real", root, delta_timestamps=seconds, video_backend="pyav")
    for ours in samples(robomix.Stream(mixture, bundle, 8, raw=True, **options), count):
        first = dataset.meta.episodes[int(ours["episode"])]["dataset_from_index"]
        yield ours, dataset[first + int(ours["frame"])]


def assert_same_padding(ours, theirs, windows):
    for name, (key, _) in windows.items():
        is_pad = ours["action_is_pad" if name == "actions" else f"{name}_is_pad"]
        assert is_pad.tolist() == theirs[f"{key}_is_pad"].tolist(), name


@pytest.mark.parametrize("name", ["so101_allen", "so101_robby_v1"])
def test_columns(name, shared, tmp_path):
    root = copy_without_cameras(shared / "datasets" / name, tmp_path / name)
    padded = set()
    for ours, theirs in pairs(
        root, NUMBERS, {"time": {"column": "timestamp"}}, 400, image_size=None
    ):
        assert_same_padding(ours, theirs, NUMBERS)
        for feature, (key, _) in NUMBERS.items():
            assert ours[feature].ravel().tolist() == theirs[key].ravel().tolist(), feature
        padded.update(np.flatnonzero(ours["state_is_pad"]).tolist())
    assert padded == {0, 1, 3}


def test_cameras(shared):
    windows = {"images": (TOP, [-120, -3, 0]), "future": (WRIST, [8, 150])}
    root, features = shared / "datasets/piper_write_light", {"future": {"camera": "wrist"}}
    for ours, theirs in pairs(root, windows, features, 12, image_size=(240, 424)):
        assert_same_padding(ours, theirs, windows)
        for key, images in ((TOP, ours["images"][:, 0]), (WRIST, ours["future"])):
            wanted = 255 * theirs[key].movedim(1, -1).numpy()
            # Decoders may round a pixel to another level.
            assert abs(images - wanted).max() <= 3, key

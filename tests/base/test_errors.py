"""The `kind`, `dataset` and `episode` of errors."""

import pickle

import numpy as np
import pytest

import robomix
from robomix import ConfigError, DataError, RobomixError
from robomix.base.errors import named, naming
from tests.support.cameras import add_embedded_images, add_video, video_file
from tests.support.datasets import episode_file, make_dataset, set_column, smooth
from tests.support.video import write_video

FRAMES = 8
CAMERA = "observation.images.top"


def attributes(error):
    return error.kind, error.dataset, error.episode


@pytest.mark.parametrize("message", ["It is broken.", "arm: It is broken."])
def test_naming_sets_the_dataset_and_names_it_once(message):
    with pytest.raises(DataError) as raised, naming("arm"), naming("arm", episode=3):
        raise DataError(message, kind="not_finite")
    assert str(raised.value) == "arm: It is broken."
    assert attributes(raised.value) == ("not_finite", "arm", 3)


def test_a_place_starts_the_message_but_is_not_the_dataset():
    error = named("arm", DataError("It is broken.", episode=0), episode=5, place="arm, wrist")
    assert str(error) == "arm, wrist: It is broken."
    assert attributes(error) == (None, "arm", 0)


def test_the_attributes_survive_pickling():
    error = named("arm", ConfigError("It is wrong.", kind="too_large", episode=2))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (ConfigError, "arm: It is wrong.")
    assert attributes(copy) == ("too_large", "arm", 2)


def with_rows(column, values):
    return lambda root: set_column(episode_file(root, 1), column, values)


def with_video(damage):
    return lambda root: damage(video_file(add_video(root, CAMERA), CAMERA, 1))


def with_unreadable_images(root):
    cells = [{"bytes": b"no image", "path": None}] * FRAMES
    set_column(episode_file(add_embedded_images(root, CAMERA), 1), CAMERA, cells)


# Each gives episode 1 of a dataset a fault of that kind.
FAULTS = {
    "missing_file": lambda root: episode_file(root, 1).unlink(),
    "unreadable_file": lambda root: episode_file(root, 1).write_bytes(b"PAR1"),
    "malformed_rows": with_rows("action", [[0.0] * 3] * (FRAMES - 1) + [[0.0] * 2]),
    "not_finite": with_rows("action", [[np.nan] * 3] * FRAMES),
    "unknown_task": with_rows("task_index", [7] * FRAMES),
    "missing_video": with_video(lambda path: path.unlink()),
    "unreadable_video": with_video(lambda path: path.write_bytes(b"no video")),
    "short_video": with_video(lambda path: write_video(path, range(3))),
    "unreadable_image": with_unreadable_images,
}


def stream_an_epoch(document, folder):
    mixture = robomix.Mixture.open(document, 4)
    bundle = robomix.fit(mixture, total_chunks=50, vocab_size=256, scale=10)
    with robomix.Stream(mixture, bundle, batch_size=3 * FRAMES, image_size=(16, 16)) as stream:
        next(stream)


def merge(document, folder):
    robomix.merge(robomix.Mixture.open(document, 4), folder / "merged")


@pytest.mark.parametrize("use", [stream_an_epoch, merge])
@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_in_an_episode_has_the_kind_that_check_gives_it(kind, use, tmp_path):
    FAULTS[kind](make_dataset(tmp_path / "arm", lengths=[FRAMES] * 3, version="v2.1"))
    with pytest.raises(DataError) as raised:
        use({"datasets": [{"root": tmp_path / "arm"}], "val_split_ratio": 0}, tmp_path)
    assert attributes(raised.value) == (kind, "arm", 1)


@pytest.mark.parametrize(
    ("fields", "episode"),
    [
        ({"root": "/no/such/folder"}, None),
        ({"episodes": [0, 9]}, 9),
        ({"val_episodes": [9]}, 9),
        ({"action_index": [7]}, None),
        ({"cameras": ["absent"]}, None),
        ({"keep": {"task": "no such task"}}, None),
    ],
)
def test_a_wrong_entry_is_an_unusable_entry(fields, episode, tmp_path):
    entry = {"name": "arm", "root": make_dataset(tmp_path, lengths=[FRAMES] * 3)} | fields
    with pytest.raises(RobomixError) as raised:
        robomix.Mixture.open({"datasets": [entry]}, 4)
    assert attributes(raised.value) == ("unusable_entry", "arm", episode)


def test_the_entry_that_does_not_fit_its_head_is_the_errors_dataset(tmp_path):
    widths = {"left": 3, "right": 3, "wide": 4}
    entries = [
        {
            "root": make_dataset(tmp_path / name, dims=dims, robot_type="arm"),
            "control_mode": "joint",
        }
        for name, dims in widths.items()
    ]
    with pytest.raises(DataError) as raised:
        robomix.Mixture.open({"datasets": entries}, 4)
    assert attributes(raised.value) == ("head_widths", "wide", None)


def test_a_fault_in_arrays_has_its_episode():
    episodes = [{"action": smooth(FRAMES, dims)} for dims in (3, 3, 2)]
    with pytest.raises(DataError) as raised:
        robomix.MemorySource(episodes, 10)
    assert attributes(raised.value) == ("malformed_rows", None, 2)

"""Depth as a feature: in batches, under augmentation, and in the commands that look at cameras."""

import numpy as np
import pytest

import robomix
from robomix import ConfigError, DataError, MemorySource, Mixture, Stream
from robomix.engine import LocalEngine
from robomix.media import VideoClip
from robomix.mixture.config import load_mixture
from robomix.mixture.depth import colour_camera_of
from robomix.stream import CacheBuild
from robomix.tools.check import check_mixture
from tests.support.cameras import add_video
from tests.support.datasets import smooth
from tests.support.depth import dataset_with_depth_video, millimetres
from tests.support.formats import write_hdf5

pytestmark = pytest.mark.filterwarnings("ignore::robomix.RobomixWarning")

FRAMES, SIZE = 6, (32, 40)
DOWN, ACROSS = np.mgrid[: SIZE[0], : SIZE[1]]
# Red and green hold each pixel's place, and so does its distance.
PLACES = np.stack([6 * ACROSS, 6 * DOWN, np.full(SIZE, 255)], axis=-1).astype(np.uint8)
DISTANCES = (1000 + 40 * DOWN + ACROSS).astype(np.uint16)
MOVES = {
    "enable": True,
    "tfs": {
        "turn": {"type": "RandomAffine", "kwargs": {"degrees": 30, "translate": [0.2, 0.2]}},
        "crop": {"type": "RandomResizedCrop", "kwargs": {"scale": [0.5, 1]}},
    },
}


def episodes(columns):
    still = {name: np.stack([image] * FRAMES) for name, image in columns.items()}
    return [{"action": smooth(FRAMES, 2, [number]), "task": "look", **still} for number in range(2)]


def in_memory(columns, name="arm", **fields):
    return {"name": name, "source": MemorySource(episodes(columns), 10), **fields}


def mixture_of(*datasets, camera="top_depth", **features):
    features = features or {"depth": {"camera": camera, "kind": "depth"}}
    return {"datasets": list(datasets), "features": features, "val_split_ratio": 0}


def stream_of(mixture, image_size=SIZE, **options):
    opened = Mixture.open(mixture, chunk_size=2)
    bundle = robomix.fit(opened, 100, 1200)
    return Stream(opened, bundle, batch_size=12, image_size=image_size, **options)


def errors_of(mixture):
    findings = check_mixture(load_mixture(mixture), LocalEngine(1)).to_json()["findings"]
    return [finding for finding in findings if finding["severity"] == "error"]


@pytest.fixture
def filmed(tmp_path):
    stored = millimetres(FRAMES)
    root = dataset_with_depth_video(tmp_path / "arm", stored, "gray16le", {})
    return add_video(root, "observation.images.top"), stored


@pytest.mark.parametrize("options", [{}, {"shuffle": "blocks"}, {"cache": "jpeg"}])
def test_a_batch_has_metres_at_each_offset_and_masks_a_dataset_without_depth(filmed, options):
    root, stored = filmed
    blind = in_memory({"top": PLACES}, "blind")
    depth = {"camera": "top_depth", "kind": "depth", "offsets": [-1, 0]}
    stream = stream_of(mixture_of({"root": root}, blind, depth=depth), (80, 80), **options)
    for batch in (next(stream), next(stream)):
        has_depth = np.array(batch["dataset"]) == "arm"
        assert 0 < has_depth.sum() < 12
        frames = batch["frame"][has_depth, None] + [-1, 0]
        expected = np.zeros((12, 2, 80, 80), np.float32)
        expected[has_depth, :, 8:72] = stored[frames.clip(0)] / 1000
        assert batch["depth"].dtype == np.float32
        np.testing.assert_allclose(batch["depth"], expected, rtol=1e-7)
        np.testing.assert_array_equal(batch["depth_mask"], has_depth)
        np.testing.assert_array_equal(batch["depth_is_pad"][has_depth], frames < 0)
        assert batch["depth_is_pad"][~has_depth].all()


def test_without_an_image_size_depth_is_empty_and_masked(filmed):
    batch = next(stream_of(mixture_of({"root": filmed[0]}), None))
    assert (batch["depth"].shape, batch["depth"].dtype) == ((12, 1, 0, 0), np.float32)
    assert not batch["depth_mask"].any()


def test_a_frame_is_decoded_once_for_all_offsets_and_features(filmed, monkeypatch):
    reads, read_channel = [], VideoClip.read_channel
    monkeypatch.setattr(
        VideoClip, "read_channel", lambda clip, n: reads.append(list(n)) or read_channel(clip, n)
    )
    depth = {"camera": "top_depth", "kind": "depth"}
    features = {"past": depth | {"offsets": [-2, -1, 0]}, "goal": depth | {"offsets": ["last"]}}
    next(stream_of(mixture_of({"root": filmed[0]}, **features), workers=0))
    # The first look at the camera's unit, and then the batch.
    assert reads == [[0], list(range(FRAMES))]


def test_the_frame_cache_holds_colour_alone(filmed):
    build = CacheBuild(Mixture.open(mixture_of({"root": filmed[0]})), SIZE)
    assert build.run(LocalEngine(1)).written == 1


def misalignment(depth, images):
    """The greatest distance in pixels between what the two show at one place."""
    inside = (depth > 0) & (images[..., 2] == 255)
    places = np.stack(np.divmod(np.rint(1000 * depth[inside]) - 1000, 40)[::-1], axis=-1)
    return np.abs(images[inside][:, :2] / 6 - places).max()


@pytest.mark.parametrize(
    ("camera", "fields", "slot"),
    [
        ("wrist_depth", {}, 1),
        ("wrist_depth", {"cameras": ["wrist", "top"]}, 0),
        ("wrist_depth", {"camera_options": {"wrist": {"rotate": 180}}}, 1),
        ("zed_depth", {"camera_options": {"zed_depth": {"aligned_with": "wrist"}}}, 1),
        ("zed_depth", {"cameras": ["wrist"]}, 0),
    ],
)
def test_depth_moves_with_its_colour_camera(camera, fields, slot):
    columns = {"top": PLACES, "wrist": PLACES, camera: DISTANCES}
    entry = in_memory(columns, image_transforms=MOVES, **fields)
    batch = next(stream_of(mixture_of(entry, camera=camera)))
    depth, images = batch["depth"][:, 0], batch["images"]
    assert len({image.tobytes() for image in depth}) == 12
    assert misalignment(depth, images[:, slot]) < 1
    assert images.shape[1] == 1 or misalignment(depth, images[:, 1 - slot]) > 3


def test_depth_of_an_unknown_camera_is_refused_only_where_images_move():
    columns = {"top": PLACES, "wrist": PLACES, "zed_depth": DISTANCES}

    def mixture(**fields):
        return mixture_of(in_memory(columns, **fields), camera="zed_depth")

    with pytest.raises(ConfigError, match=r'"zed_depth": {"aligned_with": "top"}'):
        stream_of(mixture(image_transforms=MOVES))
    [error] = errors_of(mixture(image_transforms=MOVES))
    assert "aligned_with" in error["message"]
    recoloured = next(stream_of(mixture(image_transforms={"enable": True})))
    np.testing.assert_allclose(recoloured["depth"][:, 0], [DISTANCES / 1000] * 12, rtol=1e-7)
    alone = {"zed_depth": {"aligned_with": "none"}}
    batch = next(stream_of(mixture(image_transforms=MOVES, camera_options=alone)))
    assert len({image.tobytes() for image in batch["depth"]}) == 12
    with pytest.raises(DataError, match="aligned_with has 'side'"):
        Mixture.open(mixture(camera_options={"zed_depth": {"aligned_with": "side"}}))


@pytest.mark.parametrize(
    ("depth", "colour", "expected"),
    [
        ("obs.agentview_depth", ["obs.eye_in_hand_image", "obs.agentview_image"], 1),
        ("observation.depth.top", ["observation.images.top", "observation.images.top_left"], 0),
        ("observation.depth_2", ["observation.image_1", "observation.image_2"], 1),
        ("observation.image_with_depth", ["observation.image", "observation.hand_image"], 0),
        ("depth", ["wrist"], 0),
        ("zed_depth", ["top"], 0),
        ("wrist_depth", ["top"], None),
        ("depth", ["top", "wrist"], None),
    ],
)
def test_the_colour_camera_is_found_by_name(depth, colour, expected):
    assert colour_camera_of(depth, colour) == (None if expected is None else colour[expected])


def test_a_scale_on_the_colour_camera_is_refused():
    options = {"top": {"depth_scale": 0.00025}}
    entry = in_memory({"top": PLACES, "top_depth": DISTANCES}, camera_options=options)
    with pytest.raises(ConfigError, match="Give it to top_depth"):
        Mixture.open(mixture_of(entry))


def test_a_state_resumes_only_with_the_same_scale():
    def scaled(scale):
        options = {"top_depth": {"depth_scale": scale}}
        return stream_of(mixture_of(in_memory({"top_depth": DISTANCES}, camera_options=options)))

    state = scaled(0.001).state_dict()
    scaled(0.001).load_state_dict(state)
    with pytest.raises(robomix.RobomixError):
        scaled(0.002).load_state_dict(state)


def test_an_unknown_unit_is_found_before_training_and_once_by_check(tmp_path):
    path = write_hdf5(tmp_path / "a.hdf5", episodes({"top_depth": DISTANCES / 1000}))
    with pytest.raises(DataError, match="depth_scale"):
        stream_of(mixture_of({"root": path})).require_videos()
    [error] = errors_of(mixture_of({"root": path}))
    assert error["kind"] == "unusable_entry" and "depth_scale" in error["message"]
    options = {"top_depth": {"depth_scale": 1}}
    assert not errors_of(mixture_of({"root": path, "camera_options": options}))


def test_check_reads_every_depth_image():
    given = episodes({"top_depth": DISTANCES / 1000})
    given[1]["top_depth"] = given[1]["top_depth"].copy()
    given[1]["top_depth"][3] *= 1000
    entry = {"name": "arm", "source": MemorySource(given, 10)}
    [error] = errors_of(mixture_of(entry))
    assert (error["kind"], error["episodes"]) == ("implausible_depth", [1])
    assert not errors_of(mixture_of(entry | {"accept": ["implausible_depth"]}))


def test_depth_in_a_colour_slot_is_refused_with_the_feature_that_reads_it():
    entry = in_memory({"top_depth": DISTANCES}, cameras=["top_depth"])
    line = '"features": {"depth": {"camera": "top_depth", "kind": "depth"}}'
    with pytest.raises(DataError, match=line):
        next(stream_of({"datasets": [entry]}))


def test_merge_refuses_a_depth_feature_and_notes_other_depth(filmed, tmp_path):
    with pytest.raises(ConfigError, match="cannot write depth"):
        robomix.merge(mixture_of({"root": filmed[0]}), tmp_path / "out", dry_run=True)
    notes = robomix.merge(filmed[0], tmp_path / "out", dry_run=True)["notes"]
    assert any("top_depth is left out" in note for note in notes)
    path = write_hdf5(tmp_path / "a.hdf5", episodes({"top_depth": millimetres(1)[0]}))
    notes = robomix.merge(path, tmp_path / "out", dry_run=True)["notes"]
    assert any("left out" in note and "top_depth" in note for note in notes)

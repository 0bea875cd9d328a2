"""Depth from each format's files, up to float32 metres."""

import io

import numpy as np
import pytest
from PIL import Image

import robomix
from robomix import DataError, MemorySource
from robomix.media import ImageClip, NamedClip, fitted_size, read_depth, resize_depth
from robomix.stream import named_clip
from tests.support.cameras import add_video
from tests.support.datasets import edit_info, episode_file, make_dataset, set_column
from tests.support.depth import dataset_with_depth_video, millimetres
from tests.support.formats import (
    encoded,
    tensor,
    write_hdf5,
    write_hdf5_files,
    write_rlds,
    write_zarr,
)

pytestmark = pytest.mark.filterwarnings("ignore::robomix.RobomixWarning")

MILLIMETRES = millimetres()
METRES = (MILLIMETRES / 1000).astype(np.float32)
SIZE = MILLIMETRES.shape[1:]
ACTIONS = np.arange(10, dtype=np.float32).reshape(5, 2)
CODES = (np.arange(MILLIMETRES.size) % 4096).astype(np.uint16).reshape(MILLIMETRES.shape)
KEY = "obs.top_depth"


def entry_of(where, **fields):
    place = {"source": where} if isinstance(where, MemorySource) else {"root": where}
    datasets = [{"name": "arm", **place, **fields}]
    return robomix.Mixture.open({"datasets": datasets, "val_split_ratio": 0}).entries[0]


def depth_of(where, frames=range(5), size=SIZE, episode=0, **fields):
    entry = entry_of(where, **fields)
    [key] = [key for key in entry.info.cameras if "depth" in key]
    clip = named_clip(entry, episode, key, entry.source.clip(episode, key))
    depth = np.stack(list(read_depth(clip, frames, size)))
    assert depth.dtype == np.float32
    return depth


def scaled(scale):
    return {"camera_options": {"top_depth": {"depth_scale": scale}}}


def written(kind, folder, depth):
    """Two episodes, of which the second has `depth`."""
    colour = np.zeros((5, 8, 8, 3), np.uint8)
    given = [
        {"action": ACTIONS + n, "obs.wrist": colour, KEY: values}
        for n, values in enumerate([np.ones_like(depth), depth])
    ]
    if kind == "memory":
        return MemorySource(given, fps=10)
    if kind in ("hdf5", "zarr"):
        return {"hdf5": write_hdf5, "zarr": write_zarr}[kind](folder / f"arm.{kind}", given)
    leaf = tensor(depth.dtype.name, *depth.shape[1:], encoding=kind.removeprefix("rlds-"))
    return write_rlds(folder / "arm", given, {KEY: leaf})


ARRAY_FORMATS = ["memory", "hdf5", "zarr", "rlds-none", "rlds-zlib"]


@pytest.mark.parametrize("kind", ARRAY_FORMATS)
@pytest.mark.parametrize("has_channel_axis", [False, True])
def test_16_bit_arrays_are_millimetres_and_take_no_slot(tmp_path, kind, has_channel_axis):
    where = written(kind, tmp_path, MILLIMETRES[..., None] if has_channel_axis else MILLIMETRES)
    np.testing.assert_allclose(depth_of(where, [1, 4], episode=1), METRES[[1, 4]], rtol=1e-7)
    entry = entry_of(where)
    assert entry.cameras == {0: "obs.wrist"}
    assert (entry.info.cameras[KEY], list(entry.info.non_colour)) == (SIZE, [KEY])
    assert has_channel_axis or entry.info.columns[KEY].width == MILLIMETRES[0].size


@pytest.mark.parametrize("kind", ARRAY_FORMATS[1:])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_other_arrays_need_a_scale(tmp_path, kind, dtype):
    where = written(kind, tmp_path, MILLIMETRES.astype(dtype))
    with pytest.raises(DataError, match=f'arm, episode 1.*"{KEY}": {{"depth_scale"'):
        depth_of(where, episode=1)
    np.testing.assert_allclose(depth_of(where, episode=1, **scaled(0.001)), METRES, rtol=1e-7)


def test_floats_in_memory_are_metres_and_what_is_no_distance_becomes_zero(tmp_path):
    stored, expected = METRES.astype(np.float64), METRES.copy()
    stored[:, 0, :5], expected[:, 0, :5] = [np.nan, np.inf, -np.inf, -1, 1e300], 0
    np.testing.assert_array_equal(
        depth_of(written("memory", tmp_path, stored), episode=1), expected
    )


def test_a_z_buffer_is_named_in_the_refusal(tmp_path):
    with pytest.raises(DataError, match="z-buffer"):
        depth_of(written("hdf5", tmp_path, np.full_like(METRES, 0.98)), episode=1)


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_implausible_distances_are_refused_unless_accepted(tmp_path, scale):
    where = written("memory", tmp_path, MILLIMETRES)
    with pytest.raises(DataError, match="depth_scale") as refusal:
        depth_of(where, episode=1, **scaled(scale))
    assert refusal.value.kind == "implausible_depth"
    accepted = depth_of(where, episode=1, accept="implausible_depth", **scaled(scale))
    np.testing.assert_allclose(accepted, MILLIMETRES * scale, rtol=1e-6)


def test_a_blind_frame_or_a_far_background_is_plausible():
    frames = np.zeros((3, 10, 10))
    frames[1, 0], frames[1, 0, 0] = 0.001, 0
    frames[2], frames[2, :2] = 1000, 0.5
    clip = NamedClip("arm", ImageClip(frames, depth_unit=1.0))
    np.testing.assert_allclose(list(read_depth(clip, range(3), (10, 10))), frames)


@pytest.mark.parametrize("scale", [0, -1, True, float("inf")])
def test_a_scale_is_a_positive_number(tmp_path, scale):
    with pytest.raises(robomix.ConfigError, match="depth_scale"):
        entry_of(written("memory", tmp_path, METRES), **scaled(scale))


def test_16_bit_png_in_hdf5(tmp_path):
    pngs = np.array([encoded(frame) for frame in MILLIMETRES])
    path = write_hdf5(tmp_path / "a.hdf5", [{"action": ACTIONS, KEY: pngs}])
    np.testing.assert_allclose(depth_of(path), METRES, rtol=1e-7)


def test_an_hdf5_file_without_frames_does_not_make_a_colour_camera_depth(tmp_path):
    jpegs = np.array([encoded(np.zeros((8, 8, 3), np.uint8), "jpeg")] * 5)
    given = [{"action": ACTIONS[:count], "obs.top": jpegs[:count]} for count in (5, 0)]
    assert entry_of(write_hdf5_files(tmp_path / "arm", given)).cameras == {0: "obs.top"}


def test_liberos_depth_is_turned_as_its_images_are(tmp_path):
    path = written("hdf5", tmp_path, MILLIMETRES)
    with pytest.importorskip("h5py").File(path, "a") as file:
        file["data"].attrs["macros_image_convention"] = "opengl"
    np.testing.assert_allclose(depth_of(path, episode=1), METRES[:, ::-1, ::-1], rtol=1e-7)


def test_depth_is_turned_clockwise_and_then_fitted(tmp_path):
    options = {"top_depth": {"rotate": 90}}
    where = written("memory", tmp_path, METRES)
    found = depth_of(where, [2], (40, 40), episode=1, camera_options=options)
    np.testing.assert_array_equal(found[0], METRES[2].T[:, ::-1][1::2, 1::2])


@pytest.mark.parametrize(
    ("description", "per_metre"),
    [("", 1000), ("Divide the depth value by 2**10 to get the depth in meters.", 1024)],
)
def test_rlds_png_follows_its_description(tmp_path, description, per_metre):
    leaf = tensor("uint16", *SIZE, 1, kind="image") | {"description": description}
    root = write_rlds(tmp_path, [{"action": ACTIONS, KEY: MILLIMETRES[..., None]}], {KEY: leaf})
    np.testing.assert_allclose(depth_of(root), MILLIMETRES / per_metre, rtol=1e-7)


def test_an_rlds_image_of_floats_is_a_png_of_their_bytes(tmp_path):
    given = [{"action": ACTIONS, KEY: METRES[..., None].view(np.uint8)}]
    root = write_rlds(tmp_path, given, {KEY: tensor("float32", *SIZE, 1, kind="image")})
    np.testing.assert_array_equal(depth_of(root, **scaled(1)), METRES)


def test_rlds_depth_of_another_type_than_declared_spares_its_episode(tmp_path):
    root = write_rlds(tmp_path, [{"action": ACTIONS, KEY: METRES}], {KEY: tensor("uint16", *SIZE)})
    assert entry_of(root).info.lengths == {0: 5}


@pytest.mark.parametrize(
    ("stored", "kind", "info"),
    [
        (MILLIMETRES, "png", {}),
        (MILLIMETRES, "tiff", {"depth_unit": "mm"}),
        (METRES, "tiff", {"depth_unit": "m"}),
        (MILLIMETRES.astype(np.float32), "tiff", {"depth_unit": "mm"}),
    ],
)
def test_lerobots_depth_images(tmp_path, stored, kind, info):
    root = make_dataset(tmp_path / "arm", lengths=(5,), version="v2.1")
    cells = [{"bytes": encoded(frame, kind), "path": None} for frame in stored]
    set_column(episode_file(root, 0), KEY, cells)
    edit_info(root, features={KEY: {"dtype": "image", "shape": [*SIZE, 1], "info": info}})
    np.testing.assert_allclose(depth_of(root), METRES, rtol=1e-7)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({}, 3.51 * (13.5 / 3.51) ** (CODES / 4095) - 3.5),
        ({"depth_min": 0.2, "depth_max": 3, "shift": 0}, 0.2 * 15 ** (CODES / 4095)),
        ({"depth_min": 0.5, "depth_max": 2, "use_log": False}, 0.5 + 1.5 * CODES / 4095),
    ],
)
def test_lerobots_depth_video_is_dequantized_and_keeps_its_holes(tmp_path, stated, expected):
    info = {"is_depth_map": True} | {f"video.{key}": value for key, value in stated.items()}
    root = dataset_with_depth_video(tmp_path / "arm", CODES, "gray12le", info)
    expected = np.where(CODES == 0, 0, expected)
    np.testing.assert_allclose(depth_of(root, [0, 3]), expected[[0, 3]], rtol=1e-6)


def test_a_16_bit_video_is_millimetres(tmp_path):
    info = {"video.is_depth_map": True, "video.pix_fmt": "gray16le"}
    root = dataset_with_depth_video(tmp_path / "arm", MILLIMETRES, "gray16le", info)
    np.testing.assert_allclose(depth_of(root), METRES, rtol=1e-7)


@pytest.mark.parametrize(
    ("pix_fmt", "info"),
    [
        ("gray12le", {}),
        ("gray10le", {"is_depth_map": True}),
        ("gray16le", {"is_depth_map": True, "video.pix_fmt": "gray16le", "video.depth_max": 5}),
        ("gray12le", {"is_depth_map": True, "video.depth_max": "far"}),
        ("gray12le", {"is_depth_map": True, "video.shift": -1}),
    ],
)
def test_a_video_whose_unit_is_unclear_needs_a_scale(tmp_path, pix_fmt, info):
    root = dataset_with_depth_video(tmp_path / "arm", CODES // 4, pix_fmt, info)
    with pytest.raises(DataError, match="depth_scale"):
        depth_of(root)
    np.testing.assert_allclose(depth_of(root, **scaled(0.01)), CODES // 4 / 100, rtol=1e-7)


def test_colour_is_not_read_as_depth(tmp_path):
    root = add_video(make_dataset(tmp_path / "arm", lengths=(5,), version="v2.1"), KEY)
    with pytest.raises(DataError, match="yuv420p"):
        depth_of(root, **scaled(1))
    Image.new("P", (8, 8)).save(palette := io.BytesIO(), "png")
    for cell in (np.zeros((8, 8, 3), np.uint8), palette.getvalue()):
        with pytest.raises(DataError, match="one channel"):
            next(read_depth(NamedClip("arm", ImageClip([cell], 1.0)), [0], SIZE))


@pytest.mark.parametrize("size", [(21, 21), (7, 100), (100, 211), (1, 1), SIZE])
def test_a_resize_takes_the_reading_under_each_pixels_middle(size):
    height, width = fitted_size(SIZE, size)
    expected = [
        [
            METRES[0, int((y + 0.5) * SIZE[0] / height), int((x + 0.5) * SIZE[1] / width)]
            for x in range(width)
        ]
        for y in range(height)
    ]
    np.testing.assert_array_equal(resize_depth(METRES[0], size), expected)

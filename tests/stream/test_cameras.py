import shutil

import numpy as np
import pytest
from PIL import Image

from robomix import ConfigError, DataError, RobomixError, RobomixWarning, Stream
from robomix.media.augment import Augmentation
from robomix.stream import letterbox
from tests.support.cameras import add_embedded_images, add_video, frame_number, video_file
from tests.support.datasets import edit_info, make_dataset
from tests.support.errors import raises_fault
from tests.support.hub import mock_hub
from tests.support.streams import fitted, samples
from tests.support.video import numbered_frame, read_number, write_video

SMALL = (32, 32)


def expected(sample, camera=0):
    return frame_number(sample["episode"], sample["frame"], camera)


def filmed(root, *keys, lengths=(30, 30)):
    make_dataset(root, lengths=lengths, version="v2.1")
    for camera, key in enumerate(keys):
        add_video(root, key, camera)
    return root


@pytest.mark.parametrize("add_camera", [add_video, add_embedded_images])
@pytest.mark.parametrize("version", ["v2.0", "v3.0"])
def test_selected_episodes_show_their_own_frames(tmp_path, version, add_camera):
    root = add_camera(make_dataset(tmp_path / "arm", version=version), "top")
    seen = samples(Stream(*fitted([{"root": root, "episodes": [1, 4]}]), image_size=SMALL), 60)
    assert [read_number(s["images"][0]) for s in seen] == [expected(s) for s in seen]


def test_robots_with_different_cameras_share_a_batch(robots):
    for sample in samples(Stream(*robots, image_size=SMALL), 64):
        cameras = {"arm": [0, 1], "hand": [2]}[sample["dataset"]]
        shown = [read_number(image) for image in sample["images"][sample["image_mask"]]]
        assert shown == [expected(sample, camera) for camera in cameras]
        assert not sample["images"][~sample["image_mask"]].any()


def test_a_wide_image_is_centred_between_black_bars_as_letterbox_does(robots):
    sample = next(s for s in samples(Stream(*robots, image_size=SMALL), 4) if s["dataset"] == "arm")
    assert sample["images"][0].any(axis=(1, 2)).nonzero()[0].tolist() == list(range(8, 24))
    served = letterbox(numbered_frame(expected(sample), (48, 96)), SMALL)
    assert np.abs(served.astype(int) - sample["images"][0]).mean() < 3


def test_only_the_cameras_asked_for_are_opened(tmp_path):
    root = filmed(tmp_path / "arm", "top", "wrist", "side")
    video_file(root, "top", 0).write_bytes(b"never read")
    video_file(root, "side", 0).write_bytes(b"never read")
    entry = {"root": root, "data_features_name_mapping": {"camera1": "wrist", "camera2": "side"}}
    for sample in samples(Stream(*fitted([entry]), image_size=SMALL, max_cameras=2), 60):
        assert sample["image_mask"].tolist() == [False, True]
        assert read_number(sample["images"][1]) == expected(sample, 1)


def test_cameras_of_other_names_and_metadata_share_a_slot(tmp_path):
    a, b = filmed(tmp_path / "a", "top", "wrist"), filmed(tmp_path / "b", "hand", "cam.fixed")
    extra = {"dtype": "video", "shape": [64, 64, 3], "video_info": {"video.codec": "h264"}}
    edit_info(b, features={"cam.fixed": extra})
    pair = fitted([a, {"root": b, "cameras": ["fixed", "hand"]}])
    for sample in samples(Stream(*pair, image_size=SMALL), 64):
        cameras = {"a": [0, 1], "b": [1, 0]}[sample["dataset"]]
        assert list(map(read_number, sample["images"])) == [expected(sample, c) for c in cameras]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cameras": ["tpo"]}, "arm: cameras has 'tpo', which the dataset lacks. .*top"),
        ({"cameras": ["wrist"]}, "could be left.wrist, right.wrist"),
        ({"cameras": ["top"], "data_features_name_mapping": {"camera0": "top"}}, "cameras"),
    ],
)
def test_an_unclear_choice_of_cameras_is_refused(tmp_path, fields, message):
    root = filmed(tmp_path / "arm", "top", "left.wrist", "right.wrist", lengths=(2,))
    with pytest.raises(RobomixError, match=message):
        fitted([{"root": root, **fields}])


def test_an_entry_without_cameras_is_masked(tmp_path):
    blind = make_dataset(tmp_path / "blind")
    edit_info(blind, features={"top": {"dtype": "video", "shape": [64, 64, 3]}})
    pair = fitted([filmed(tmp_path / "arm", "top"), {"root": blind, "cameras": []}])
    batch = next(Stream(*pair, image_size=SMALL))
    assert batch["image_mask"][:, 0].tolist() == [name == "arm" for name in batch["dataset"]]


@pytest.mark.parametrize(
    ("key", "about", "pix_fmt"),
    [
        ("a", {"info": {"video.is_depth_map": True}}, "yuv420p"),
        ("a", {"video_info": {"video.pix_fmt": "gray12le"}}, "yuv420p"),
        ("a", {"shape": [64, 64, 1]}, "yuv420p"),
        ("a", {}, "gray12le"),
        ("front_depth", {}, "yuv420p"),
    ],
)
def test_depth_takes_no_slot_unless_it_is_asked_for(tmp_path, key, about, pix_fmt):
    root = make_dataset(tmp_path / "arm", lengths=(5,), version="v2.1")
    add_video(add_video(root, key, 0, codec="hevc", pix_fmt=pix_fmt), "depth_cam.rgb", 1)
    edit_info(root, features={key: {"dtype": "video", "shape": [64, 64, 3], **about}})
    with pytest.warns(RobomixWarning, match=f"arm: {key} is not a colour camera"):
        pair = fitted([root])
    [sample] = samples(Stream(*pair, 1, image_size=SMALL), 1)
    assert list(map(read_number, sample["images"])) == [expected(sample, 1)]
    [sample] = samples(Stream(*fitted([{"root": root, "cameras": [key]}]), 1, image_size=SMALL), 1)
    assert list(map(read_number, sample["images"])) == [expected(sample, 0)]


def test_more_cameras_than_slots_are_refused_by_count(tmp_path):
    root = make_dataset(tmp_path / "arm")
    edit_info(root, features={f"c{n}": {"dtype": "image", "shape": [4, 4, 3]} for n in range(101)})
    with pytest.raises(ConfigError, match="arm: it has 101 cameras, and the limit is 100"):
        Stream(*fitted([root]))


def test_sizes_that_exhaust_memory_together_are_refused_with_the_figure(tmp_path):
    pair = fitted([filmed(tmp_path / "arm", "top", "wrist")], n_obs_history=100)
    with pytest.raises(ConfigError, match=r"history of 100 and 200 image.* about 19,2\d\d\.\d GiB"):
        Stream(*pair, batch_size=4096, image_size=(2048, 2048))


def test_history_images_lead_up_to_the_frame(tmp_path):
    pair = fitted([filmed(tmp_path / "arm", "top", lengths=(6, 7))], n_obs_history=3)
    for sample in samples(Stream(*pair, image_size=SMALL), 13):
        frames = np.maximum(sample["frame"] + np.array([-2, -1, 0]), 0)
        shown = [read_number(step[0]) for step in sample["images"]]
        assert shown == frame_number(sample["episode"], frames).tolist()


def test_a_video_one_frame_short_repeats_its_last_frame_and_says_so(tmp_path):
    root = filmed(tmp_path / "arm", "top", lengths=(30,))
    write_video(video_file(root, "top", 0), range(29))
    with pytest.warns(RobomixWarning, match="30 rows, but .* has 29 frames"):
        seen = samples(Stream(*fitted([root]), image_size=SMALL), 30)
    assert [read_number(s["images"][0]) for s in seen] == [min(s["frame"], 28) for s in seen]


def test_a_much_shorter_video_is_an_error_and_the_batch_is_not_lost(tmp_path):
    root = filmed(tmp_path / "arm", "top")
    write_video(video_file(root, "top", 0), range(20))
    stream = Stream(*fitted([root]), workers=2, image_size=SMALL)
    with raises_fault(DataError, "short_video", "arm", 0, match="top.* 30 rows.* 20 frames"):
        next(stream)
    write_video(video_file(root, "top", 0), range(30))
    assert next(stream)["position"][0] == 0


def test_one_missing_video_is_an_error_that_names_the_episode(tmp_path):
    root = filmed(tmp_path / "arm", "top")
    video_file(root, "top", 0).unlink()
    with raises_fault(DataError, "missing_video", "arm", 0, match="top"):
        next(Stream(*fitted([root]), image_size=SMALL))


def test_a_camera_without_any_video_is_masked_unless_it_is_the_last(tmp_path):
    root = filmed(tmp_path / "arm", "top", "wrist")
    pair = fitted([root])
    shutil.rmtree(video_file(root, "top", 0).parent)
    with pytest.warns(RobomixWarning, match="no videos of top"):
        assert next(Stream(*pair, 1, image_size=SMALL))["image_mask"].tolist() == [[False, True]]
    shutil.rmtree(root / "videos")
    with pytest.raises(DataError, match=r'arm: .*"cameras": \[\]'):
        Stream(*pair)
    assert next(Stream(*pair, 2, image_size=None))["images"].shape == (2, 0, 0, 0, 3)


def test_videos_come_from_the_hub_only_when_a_sample_needs_them(tmp_path):
    root = filmed(tmp_path / "arm", "top", lengths=(5, 5, 5))
    with mock_hub(tmp_path / "hub") as hub:
        hub.add("lab/filmed", root, refs=["main", "v2.1"])
        stream = Stream(*fitted([{"repo_id": "lab/filmed"}]), batch_size=1, image_size=SMALL)
        [sample] = samples(stream, 1)
        assert read_number(sample["images"][0]) == expected(sample)
        assert sum(".mp4" in str(download) for download in hub.downloads) == 1


def augmented(root, **settings):
    entry = {"root": root, "image_transforms": {"enable": True, **settings}}
    return fitted([entry], val_split_ratio=0.5, n_obs_history=2)


def test_transforms_that_were_never_enabled_are_warned_about():
    with pytest.warns(RobomixWarning, match='arm: image_transforms lacks "enable"'):
        assert Augmentation.of({"enabled": True}, "arm") is None


def test_augmentation_follows_the_position_and_spares_padding_and_validation(tmp_path):
    root = add_embedded_images(make_dataset(tmp_path / "arm", lengths=(1, 1)), "top")
    pair = augmented(root)
    images = next(Stream(*pair, batch_size=12, image_size=SMALL))["images"]
    assert len(np.unique(images, axis=0)) > 4
    assert not images[..., :4, :, :].any()
    np.testing.assert_array_equal(images[:, 0], images[:, 1])
    later = next(Stream(*pair, batch_size=5, start=7, workers=1, image_size=SMALL))
    np.testing.assert_array_equal(later["images"], images[7:])
    [sample] = samples(Stream.validation(*pair, image_size=SMALL))
    plain = letterbox(numbered_frame(expected(sample), (48, 64)), SMALL)
    np.testing.assert_array_equal(sample["images"][1, 0], plain)


@pytest.mark.parametrize(
    ("kind", "kwargs", "change"),
    [
        ("Identity", {}, lambda image: image),
        ("ColorJitter", {"brightness": [0.5, 0.5]}, lambda image: image // 2),
        ("ColorJitter", {"hue": [1 / 3, 1 / 3]}, lambda image: np.roll(image, 1, axis=2)),
        ("RandomAffine", {"degrees": [90, 90], "translate": [0, 0]}, lambda i: np.rot90(i, -1)),
    ],
)
def test_each_transform_does_what_its_name_says(kind, kwargs, change):
    image = numbered_frame(1234) * np.array([1, 0, 0], np.uint8)
    settings = {"enable": True, "tfs": {"only": {"type": kind, "kwargs": kwargs}}}
    result, boxes = image.copy(), np.array([[0, 0, 0, *image.shape[:2]]])
    Augmentation(settings, "arm").apply(result, boxes, np.zeros(1, np.uint64), 0)
    assert np.abs(result.astype(int) - change(image)).max() <= 2


@pytest.mark.parametrize(
    "transform", [{"type": "Blur"}, {"type": "ColorJitter", "kwargs": {"sharpness": 1}}]
)
def test_an_unknown_transform_is_refused_with_its_place(tmp_path, transform):
    pair = augmented(make_dataset(tmp_path / "arm"), tfs={"mine": transform})
    with pytest.raises(ConfigError, match=r"arm: image_transforms\.tfs\.mine"):
        Stream(*pair)


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: Image.fromarray(pixels).convert("RGBA"),
        lambda pixels: Image.fromarray(pixels[..., 0].astype(np.uint16) * 257),
        lambda pixels: pixels[..., 0],
        lambda pixels: pixels.transpose(2, 0, 1) / 255,
    ],
    ids=["rgba", "16-bit", "gray", "float-channels-first"],
)
def test_images_in_other_forms_give_the_same_pixels(convert):
    pixels = numbered_frame(777)
    np.testing.assert_array_equal(letterbox(convert(pixels), (64, 64)), pixels)


def test_a_photo_is_turned_upright(tmp_path):
    orientation = Image.Exif()
    orientation[0x0112] = 6
    Image.fromarray(np.rot90(numbered_frame(777))).save(tmp_path / "a.jpg", exif=orientation)
    assert read_number(letterbox(tmp_path / "a.jpg", SMALL)) == 777


@pytest.mark.parametrize("name", ["gr1_picknplace", "piper_write_light", "fixture_png_synthetic"])
def test_real_cameras_load(shared, name):
    batch = next(Stream(*fitted([shared / "datasets" / name]), batch_size=2, image_size=SMALL))
    assert batch["image_mask"].any(axis=1).all()
    assert batch["images"].any()

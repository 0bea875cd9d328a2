import io

import numpy as np
import pytest
from PIL import Image

from robomix import DataError, Stream
from robomix.media import fitted_size, load_image
from robomix.media.resize import fit
from robomix.stream import letterbox
from tests.support.cameras import add_video, video_file
from tests.support.datasets import make_dataset
from tests.support.streams import fitted, samples
from tests.support.video import plain_decode


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, (*size, 3), np.uint8)


def plain_fit(image, box):
    height, width = fitted_size(image.shape[:2], box)
    narrow = Image.fromarray(image).resize((width, len(image)), Image.Resampling.BILINEAR)
    return np.asarray(narrow.resize((width, height), Image.Resampling.BILINEAR))


def test_the_kernel_equals_pillow_to_the_bit():
    rng = np.random.default_rng(0)
    pairs = [((480, 640), (224, 224)), ((1, 1), (5, 9)), ((1, 70), (8, 8)), ((70, 1), (8, 8))]
    for size, box in [*pairs, *rng.integers(1, 150, (150, 2, 2)).tolist()]:
        image = noise(size)
        np.testing.assert_array_equal(fit(image, box), plain_fit(image, box), f"{size} {box}")


def test_any_layout_in_memory_gives_the_same_pixels():
    image = noise((40, 60))
    for view in (image[::-1], image[:, ::2], image[..., ::-1], np.asfortranarray(image)):
        np.testing.assert_array_equal(fit(view, (16, 16)), plain_fit(view.copy(), (16, 16)))


@pytest.mark.parametrize("size", [(32, 32), (50, 200), (96, 128)])
def test_a_served_frame_has_the_pixels_that_training_saw(tmp_path, size):
    root = add_video(
        make_dataset(tmp_path / "arm", lengths=[6], version="v2.1"), "top", 3, (48, 96)
    )
    recorded = plain_decode(video_file(root, "top", 0))
    for sample in samples(Stream(*fitted([root]), 6, image_size=size), 6):
        served = letterbox(recorded[sample["frame"]], size)
        np.testing.assert_array_equal(sample["images"][0], served)


@pytest.mark.parametrize("recorded", [(480, 640), (640, 480), (181, 320)])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_picture_that_a_client_letterboxed_is_not_shrunk_again(recorded, is_known):
    picture, size = noise(recorded), (96, 128)
    served = letterbox(letterbox(picture, (224, 224)), size, recorded if is_known else None)
    lit = [np.argwhere(image.any(axis=2))[[0, -1]] for image in (served, letterbox(picture, size))]
    np.testing.assert_allclose(*lit, atol=0 if is_known else 1)


def test_bars_that_were_in_the_recording_stay():
    picture = letterbox(noise((30, 64)), (64, 64))
    served = letterbox(picture, (32, 48), recorded=(64, 64))
    np.testing.assert_array_equal(served[:, 8:40], plain_fit(picture, (32, 32)))
    np.testing.assert_array_equal(letterbox(picture, (20, 20)), plain_fit(picture, (20, 20)))


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_has_pillows_pixels_and_none_if_it_is_cut_short(subsampling, progressive):
    noise, file = np.random.default_rng(0).integers(0, 256, (37, 51, 3), np.uint8), io.BytesIO()
    Image.fromarray(noise).save(file, "jpeg", subsampling=subsampling, progressive=progressive)
    loaded = load_image(file.getvalue(), (37, 51), folder=None, place="row 3")
    np.testing.assert_array_equal(loaded, Image.open(file))
    with pytest.raises(DataError, match="row 3: cannot read the image"):
        load_image(file.getvalue()[:-200], (37, 51), folder=None, place="row 3")

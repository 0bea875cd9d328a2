"""The kernels of augmentation against the plain version, on Pillow and NumPy's generator."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from scipy.ndimage import gaussian_filter

from robomix import ConfigError
from robomix.media import Augmentation
from robomix.media.draws import draw_steps

ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
    "sharpness": ImageEnhance.Sharpness,
}
TRANSFORMS = {
    "light": ("ColorJitter", {"brightness": [0.6, 1.4], "contrast": [0.6, 1.4]}),
    "saturation": ("ColorJitter", {"saturation": [0, 2]}),
    "hue": ("ColorJitter", {"hue": [-0.5, 0.5]}),
    "sharpness": ("SharpnessJitter", {"sharpness": [0, 2]}),
    "shift": ("RandomAffine", {"translate": [0.2, 0.3]}),
    "affine": ("RandomAffine", {"degrees": [-100, 100], "translate": [0.1, 0.1]}),
    "crop": ("RandomResizedCrop", {"scale": [0.3, 1], "ratio": [0.7, 1.3]}),
}


def plainly(pixels, names, key, count=3, random_order=False):
    random, image = np.random.default_rng(key), Image.fromarray(pixels)
    odds = np.ones(len(names)) / len(names)
    chosen = random.choice(len(names), min(count, len(names)), replace=False, p=odds)
    for number in random.permutation(chosen) if random_order else sorted(chosen):
        kwargs = TRANSFORMS[names[number]][1]
        if "scale" in kwargs:
            image = cropped(image, random, **kwargs)
            continue
        for keyword, amounts in sorted(kwargs.items()):
            image = changed(image, random, keyword, amounts)
    return np.asarray(image)


def changed(image, random, keyword, amounts):
    if keyword == "translate":
        across, down = (random.uniform(-most, most) for most in amounts)
        return image.rotate(0, translate=(round(across * image.width), round(down * image.height)))
    amount = random.uniform(*amounts)
    if keyword == "degrees":
        return image.rotate(-amount, Image.Resampling.BILINEAR)
    if keyword == "hue":
        hue, *others = image.convert("HSV").split()
        turned = hue.point([(level + round(amount * 256)) % 256 for level in range(256)])
        return Image.merge("HSV", (turned, *others)).convert("RGB")
    return ENHANCERS[keyword](image).enhance(amount)


def cropped(image, random, scale, ratio):
    area, stretch = random.uniform(*scale), math.exp(random.uniform(*np.log(ratio)))
    sides = np.minimum(np.sqrt([area * stretch, area / stretch]), 1) * image.size
    corner = random.uniform(size=2) * (image.size - sides)
    box = (*corner, *(corner + sides))
    return image.transform(image.size, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR)


def by_kernel(pixels, names, key, count=3, random_order=False):
    """The picture lies in a larger canvas, whose other pixels must stay."""
    tfs = {name: dict(zip(("type", "kwargs"), TRANSFORMS[name], strict=True)) for name in names}
    settings = {"tfs": tfs, "max_num_transforms": count, "random_order": random_order}
    height, width, _ = pixels.shape
    left = key[0] % 3
    canvases = np.full((2, height + 3, width + 2 * left, 3), 7, np.uint8)
    picture = canvases[1, 1 : 1 + height, left : left + width]
    picture[:] = pixels
    boxes, keys = np.array([[1, 1, left, height, width]]), np.array(key[:1], np.uint64)
    Augmentation(settings, "arm").apply(canvases, boxes, keys, key[1])
    result, picture[:] = picture.copy(), 7
    assert (canvases == 7).all()
    return result


def noise(seed, size):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def scene(seed, size=(60, 80)):
    smooth = gaussian_filter(noise(seed, size).astype(float), (3, 3, 0))
    return np.clip((smooth - 128) * 8 + 128, 0, 255).astype(np.uint8)


KEYS = st.tuples(st.integers(0, 2**64 - 1), st.integers(0, 99))
SIZES = st.tuples(st.integers(1, 40), st.integers(1, 70)) | st.just((3, 1100))


@given(KEYS, st.lists(st.floats(0.01, 9), min_size=1, max_size=9), st.integers(0, 9), st.booleans())
def test_a_key_draws_what_numpys_generator_does(key, weights, count, shuffles):
    odds, count = np.array(weights) / sum(weights), min(count, len(weights))
    ranges = np.arange(len(odds))[:, None] * [-1.0, 3.0]
    random = np.random.default_rng(key)
    chosen = random.choice(len(odds), count, replace=False, p=odds)
    chosen = list(random.permutation(chosen) if shuffles else sorted(chosen))
    keys, firsts = np.array(key[:1], np.uint64), np.arange(len(odds) + 1)
    [steps], [amounts] = draw_steps(keys, key[1], odds, count, shuffles, firsts, ranges)
    assert steps.tolist() == chosen + [-1] * (len(odds) - count)
    assert amounts[:count].tolist() == [random.uniform(*ranges[step]) for step in chosen]


@given(KEYS, SIZES, st.booleans())
def test_light_saturation_sharpness_and_shifts_are_pillows_to_the_bit(key, size, random_order):
    arguments = (
        noise(key, size),
        ["light", "saturation", "sharpness", "shift"],
        key,
        4,
        random_order,
    )
    np.testing.assert_array_equal(by_kernel(*arguments), plainly(*arguments))


@given(KEYS, SIZES, st.sampled_from(["affine", "crop"]))
def test_a_turn_or_a_crop_is_within_one_level(key, size, name):
    arguments = noise(key, size), [name], key
    assert np.abs(by_kernel(*arguments).astype(int) - plainly(*arguments)).max() <= 1


@given(KEYS)
def test_hue_differs_only_where_it_lies_between_two_of_its_256_levels(key):
    arguments = noise(key, (100, 100)), ["hue"], key
    gaps = np.abs(by_kernel(*arguments).astype(int) - plainly(*arguments))
    assert gaps.max() <= 7
    assert (gaps > 0).mean() < 0.005


@given(KEYS, st.booleans())
def test_all_of_them_together_differ_by_rounding(key, random_order):
    arguments = scene(key), [name for name in TRANSFORMS if name != "crop"], key, 6, random_order
    assert np.abs(by_kernel(*arguments).astype(int) - plainly(*arguments)).mean() < 0.1


@given(KEYS, st.booleans())
def test_a_crop_and_a_turn_are_resampled_once_and_show_the_same(key, random_order):
    arguments = scene(key), ["crop", "affine"], key, 2, random_order
    gaps = np.abs(by_kernel(*arguments).astype(int) - plainly(*arguments))
    assert np.quantile(gaps, 0.9) <= 3


@pytest.mark.parametrize("kwargs", [{"scale": 0.9}, {"scale": [0, 2]}, {"ratio": [2, 1]}])
def test_a_crop_needs_ranges(kwargs):
    with pytest.raises(
        ConfigError, match=f"arm: image_transforms.tfs.c: {next(iter(kwargs))} needs"
    ):
        Augmentation({"tfs": {"c": {"type": "RandomResizedCrop", "kwargs": kwargs}}}, "arm")


@given(KEYS, st.booleans(), st.integers(1, 7))
def test_depth_moves_with_its_colour_image_and_is_never_blended(key, random_order, count):
    """Red and green hold each pixel's place, and so does its distance."""
    down, across = np.mgrid[:60, :80]
    colour = np.zeros((1, 64, 80, 3), np.uint8)
    colour[0, 2:62] = np.stack([3 * across, 3 * down, np.full_like(down, 255)], axis=-1)
    depth = np.zeros((1, 64, 80), np.float32)
    depth[0, 2:62] = 1 + 80 * down + across
    # The colour changes take part in the draws, and change nothing.
    tfs = {
        name: {"type": kind, "kwargs": kwargs}
        if kind.startswith("Random")
        else {"type": "ColorJitter", "kwargs": {"brightness": [1, 1]}}
        for name, (kind, kwargs) in TRANSFORMS.items()
    }
    settings = {"tfs": tfs, "max_num_transforms": count, "random_order": random_order}
    arguments = np.array([[0, 2, 0, 60, 80]]), np.array(key[:1], np.uint64), key[1]
    Augmentation(settings, "arm").apply(colour, *arguments)
    Augmentation(settings, "arm").apply_to_depth(depth, *arguments)

    assert (depth == depth.round()).all()
    assert not depth[0, :2].any() and not depth[0, 62:].any()
    has_colour, has_depth = colour[..., 2] > 127, depth > 0
    assert (has_colour != has_depth).mean() < 0.02
    inside = has_depth & (colour[..., 2] == 255)
    places = np.stack(np.divmod(depth[inside] - 1, 80)[::-1], axis=-1)
    assert np.abs(colour[inside][:, :2] / 3 - places).max(initial=0) < 1.2


def test_colour_changes_leave_depth_as_it_is():
    augmentation, depth = Augmentation({}, "arm"), noise(0, (4, 9)).astype(np.float32)
    before, boxes = depth.copy(), np.array([[number, 0, 0, 9, 3] for number in range(4)])
    augmentation.apply_to_depth(depth, boxes, np.arange(4, dtype=np.uint64), 0)
    np.testing.assert_array_equal(depth, before)
    assert not augmentation.is_geometric

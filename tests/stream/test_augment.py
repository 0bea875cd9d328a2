"""The kernels of augmentation against a plain version on Pillow, and the random draws."""

import math
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from scipy import stats
from scipy.ndimage import gaussian_filter

from robomix import ConfigError
from robomix.media import Augmentation, augment_kernels

ENHANCERS = {
    augment_kernels.BRIGHTNESS: ImageEnhance.Brightness,
    augment_kernels.CONTRAST: ImageEnhance.Contrast,
    augment_kernels.SATURATION: ImageEnhance.Color,
    augment_kernels.SHARPNESS: ImageEnhance.Sharpness,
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


def augmentation_of(names, count=3, random_order=False):
    tfs = {name: dict(zip(("type", "kwargs"), TRANSFORMS[name], strict=True)) for name in names}
    settings = {"tfs": tfs, "max_num_transforms": count, "random_order": random_order}
    return Augmentation(settings, "arm")


def plainly(pixels, names, key, count=3, random_order=False):
    image, keys = Image.fromarray(pixels), np.array(key[:1], np.uint64)
    [kinds], [amounts] = augmentation_of(names, count, random_order).draw(keys, key[1])
    for step, kind in enumerate(kinds.tolist()):
        if kind == augment_kernels.CROP:
            image = cropped(image, *amounts[step : step + 4])
        elif kind not in (-1, augment_kernels.CROP_DETAIL):
            image = changed(image, kind, amounts[step])
    return np.asarray(image)


def changed(image, kind, amount):
    if kind == augment_kernels.SHIFT_ACROSS:
        return image.rotate(0, translate=(round(amount * image.width), 0))
    if kind == augment_kernels.SHIFT_DOWN:
        return image.rotate(0, translate=(0, round(amount * image.height)))
    if kind == augment_kernels.TURN:
        return image.rotate(-amount, Image.Resampling.BILINEAR)
    if kind == augment_kernels.HUE:
        hue, *others = image.convert("HSV").split()
        turned = hue.point([(level + round(amount * 256)) % 256 for level in range(256)])
        return Image.merge("HSV", (turned, *others)).convert("RGB")
    return ENHANCERS[kind](image).enhance(amount)


def cropped(image, area, log_ratio, *place):
    stretch = math.exp(log_ratio)
    sides = np.minimum(np.sqrt([area * stretch, area / stretch]), 1) * image.size
    corner = np.array(place) * (image.size - sides)
    box = (*corner, *(corner + sides))
    return image.transform(image.size, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR)


def by_kernel(pixels, names, key, count=3, random_order=False):
    """The picture lies in a larger canvas, whose other pixels must stay."""
    height, width, _ = pixels.shape
    left = key[0] % 3
    canvases = np.full((2, height + 3, width + 2 * left, 3), 7, np.uint8)
    picture = canvases[1, 1 : 1 + height, left : left + width]
    picture[:] = pixels
    boxes, keys = np.array([[1, 1, left, height, width]]), np.array(key[:1], np.uint64)
    augmentation_of(names, count, random_order).apply(canvases, boxes, keys, key[1])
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


# Neighbouring keys are the hardest case for a hash.
MANY_KEYS = np.arange(20_000, dtype=np.uint64)


@pytest.mark.parametrize("random_order", [False, True])
def test_transforms_are_drawn_by_weight_without_replacement(random_order):
    weights = {"brightness": 0.1, "contrast": 0.2, "saturation": 0.7, "hue": 0}
    tfs = {
        name: {"type": "ColorJitter", "kwargs": {name: 0.1}, "weight": 30 * weight}
        for name, weight in weights.items()
    }
    settings = {"tfs": tfs, "max_num_transforms": 2, "random_order": random_order}
    kinds, _ = Augmentation(settings, "arm").draw(MANY_KEYS, 0)
    chances, expected = list(weights.values()), Counter()
    for first, second in permutations(range(3), 2):
        chance = chances[first] * chances[second] / (1 - chances[first])
        for order in [(first, second), (second, first)]:
            expected[(*(order if random_order else sorted(order)), -1)] += chance / 2
    found = Counter(map(tuple, kinds.tolist()))
    assert found.keys() == expected.keys()
    counts = [(found[order], chance * len(MANY_KEYS)) for order, chance in expected.items()]
    assert stats.chisquare(*np.transpose(counts)).pvalue > 0.001


def test_amounts_are_uniform_and_independent_between_steps_slots_and_keys():
    augmentation = augmentation_of(["light", "affine", "crop"])
    # Brightness, contrast; degrees, across, down; area, log of the ratio, across, down.
    low = np.array([0.6, 0.6, -100, -0.1, -0.1, 0.3, math.log(0.7), 0, 0])
    high = np.array([1.4, 1.4, 100, 0.1, 0.1, 1, math.log(1.3), 1, 1])
    first, second = ((augmentation.draw(MANY_KEYS, s)[1] - low) / (high - low) for s in (0, 1))
    assert 0 <= first.min() <= first.max() <= 1
    assert min(stats.kstest(column, "uniform").pvalue for column in first.T) > 0.001
    correlations = np.corrcoef(np.hstack([first[1:], second[1:], first[:-1]]).T)
    assert np.abs(correlations - np.eye(27)).max() < 0.03


def test_a_keys_draws_do_not_depend_on_the_other_keys():
    augmentation = augmentation_of(TRANSFORMS, random_order=True)
    together, alone = augmentation.draw(MANY_KEYS[:9], 2), augmentation.draw(MANY_KEYS[5:6], 2)
    np.testing.assert_array_equal(np.array(together)[:, 5:6], alone)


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

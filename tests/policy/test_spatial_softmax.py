"""The default policy's image encoder."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch.testing import assert_close

from robomix.policy import BaselineOptions
from robomix.policy.backbone import Views
from robomix.policy.spatial_softmax import IMAGE_FEATURES, SpatialSoftmax, _cropped, locate
from robomix.policy.state_encoder import StateEncoder


@pytest.fixture
def encoder():
    torch.manual_seed(0)
    return SpatialSoftmax()


def views_of(images, seeds=None):
    return Views.of(torch.tensor(images), np.ones(images.shape[:2], bool), seeds)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)


def test_a_point_is_the_expected_place_under_its_map():
    maps = np.random.default_rng(0).normal(size=(2, 3, 4, 5, 7))
    plain = np.zeros((2, 4, 2))
    for image, point, row, column in np.ndindex(2, 4, 5, 7):
        weight = softmax(3 * maps[image, 0, point])[row, column]
        middle = 8 * np.array([row - 2, column - 3])
        plain[image, point] += weight * (middle + 2 * maps[image, 1:, point, row, column])
    np.testing.assert_allclose(locate(torch.tensor(maps).flatten(1, 2)), plain, atol=1e-6)


def test_the_shifts_undo_the_crops():
    images = np.zeros((50, 1, 96, 128, 3), np.uint8)
    images[:, :, 30, 70] = 255
    pixels, shifts = _cropped(views_of(images, seeds=range(50)))
    in_crop = (pixels[:, 0] > 0).nonzero()[:, 1:] - torch.tensor(pixels.shape[2:]) // 2
    assert (in_crop + shifts).tolist() == [[30 - 48, 70 - 64]] * 50
    # Training sees an object at every pixel of a cell.
    assert shifts.unique().tolist() == list(range(-4, 4))


def test_without_seeds_the_crop_is_in_the_centre():
    images = noise(1, 1, 96, 96)
    pixels, shifts = _cropped(views_of(images))
    assert_close(pixels, torch.tensor(images[0, :, 4:-4, 4:-4]).permute(0, 3, 1, 2) / 127.5 - 1)
    assert not shifts.any()


def test_swapping_two_cameras_changes_the_embedding(encoder):
    embed = StateEncoder(2, 1, 32, BaselineOptions())
    points = encoder(views_of(noise(1, 2, 32, 32)))
    swapped = torch.stack([points, points.flip(0)])
    first, second = embed(torch.zeros(2, 2), torch.zeros(2, dtype=int), swapped)
    assert not torch.allclose(first, second, atol=1e-2)


def test_any_number_of_missing_views_adds_nothing():
    embed = StateEncoder(2, 1, 32, BaselineOptions())
    state, heads = torch.ones(1, 2), torch.zeros(1, dtype=int)
    missing = torch.zeros(1, 100, IMAGE_FEATURES)
    assert_close(embed(state, heads, missing), embed(state, heads, None))


def test_plain_images_of_two_colours_are_told_apart(encoder):
    images = np.zeros((2, 1, 32, 32, 3), np.uint8)
    images[0, ..., 0] = images[1, ..., 1] = 255
    red, green = encoder(views_of(images))
    assert not torch.allclose(red, green, atol=1e-2)


@pytest.mark.parametrize("size", [(8, 8), (8, 200), (200, 8), (13, 17), (16, 16), (97, 131)])
def test_every_allowed_image_size_gives_the_same_features(encoder, size):
    features = encoder(views_of(noise(1, 1, *size), seeds=[0]))
    assert features.shape == (1, IMAGE_FEATURES)
    assert features.isfinite().all()


def test_it_learns_where_a_square_is_to_within_a_pixel(encoder):
    rng = np.random.default_rng(0)

    def errors(seeds):
        corners = rng.integers(4, 32, (16, 2))
        images = np.zeros((16, 1, 40, 40, 3), np.uint8)
        for image, (row, column) in zip(images, corners, strict=True):
            image[0, row : row + 5, column : column + 5] = 255
        first_point = encoder(views_of(images, seeds))[:, [0, 24]]
        return (20 + 10 * first_point - torch.tensor(corners) - 2.5).abs()

    optimizer = torch.optim.Adam(encoder.parameters(), fused=True)
    for step in range(150):
        optimizer.param_groups[0]["lr"] = 5e-3 * (1 - step / 150)
        optimizer.zero_grad()
        errors(range(step, step + 16)).mean().backward()
        optimizer.step()
    assert errors(None).mean() < 1


def test_a_plain_image_does_not_train_the_convolutions_on_rounding_errors(encoder):
    encoder(views_of(np.full((1, 1, 32, 32, 3), 70, np.uint8))).sum().backward()
    assert encoder.features[0].weight.grad.abs().max() < 1e-4

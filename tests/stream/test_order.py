from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robomix.base.random_numbers import mix
from robomix.stream.order import FrameOrder, random_keys
from robomix.stream.permutation import shuffled
from robomix.stream.schedule import WINDOW, Schedule, _spread


def draw(odds, sizes, count, *, start=0, seed=0):
    order = FrameOrder(Schedule(np.divide(odds, np.sum(odds)), sizes))
    return order.at(np.arange(start, start + count), seed)


def plain_spread(counts):
    """Tijdeman's rule, slot by slot."""
    total, slack = sum(counts), Fraction(1, max(2, 2 * len(counts) - 2))
    had, slots = [0] * len(counts), []
    for slot in range(1, total + 1):
        behind = [d for d, n in enumerate(counts) if Fraction(slot * n, total) - had[d] >= slack]
        chosen = min(behind, key=lambda d: (had[d] + 1 - slack) / counts[d])
        slots.append((chosen, had[chosen]))
        had[chosen] += 1
    return slots


def plain_mix(key, value):
    z = (key + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def plain_shuffle(seed, dataset, number, size):
    epoch, frame = divmod(number, size)
    key = plain_mix(plain_mix(plain_mix(plain_mix(0, seed), 0), dataset), epoch)
    side = 4
    while side * side < size:
        side *= 2
    while True:
        left, right = divmod(frame, side)
        for turn in range(8):
            left, right = right, left ^ plain_mix(key, right * 8 + turn) % side
        frame = left * side + right
        if frame < size:
            return frame


@given(st.lists(st.integers(1, 40), min_size=1, max_size=9))
def test_the_spreading_kernel_equals_tijdemans_rule(counts):
    assert list(zip(*_spread(np.array(counts)), strict=True)) == plain_spread(counts)


@given(st.integers(0, 2**63 - 1), st.integers(0, 2**50), st.integers(1, 10**12))
def test_the_shuffling_kernel_equals_its_plain_version(seed, number, size):
    [frame] = shuffled(seed, np.array([1]), np.array([number]), np.array([5, size]))
    assert frame == plain_shuffle(seed, 1, number, size)


def test_the_hash_is_splitmix64():
    assert mix(0, 0) == 0xE220A8397B1DCDAF


@given(
    st.lists(st.floats(1e-4, 1), min_size=1, max_size=10),
    st.integers(0, 10**6),
    st.integers(0, 99),
)
def test_every_window_of_200_is_within_two_samples_of_the_shares(odds, block, seed):
    datasets, _ = draw(odds, [50] * len(odds), 3 * WINDOW, start=block * WINDOW + 77, seed=seed)
    for dataset, share in enumerate(np.divide(odds, np.sum(odds))):
        had = np.cumsum(datasets == dataset)
        assert np.abs(had[200:] - had[:-200] - 200 * share).max() <= 2


def test_a_tiny_share_gets_its_draws_and_a_zero_share_none():
    datasets, _ = draw([0.6, 1e-5, 0, 0.39999], [9] * 4, 400_000)
    assert np.bincount(datasets).tolist()[1:3] == [4, 0]


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000])
def test_each_pass_covers_a_dataset_before_any_frame_repeats(size):
    datasets, frames = draw([1, 2], [size, 7], 3 * WINDOW)
    passes = frames[datasets == 0][: 8 * size].reshape(8, size)
    assert (np.sort(passes, axis=1) == np.arange(size)).all()
    assert size < 16 or len(np.unique(passes, axis=0)) == 8


def test_neighbouring_seeds_and_duplicate_entries_share_no_order():
    orders = []
    for seed in (0, 1):
        datasets, frames = draw([1, 1], [500, 500], 2000, seed=seed)
        orders += [*frames[datasets == 0].reshape(2, 500), *frames[datasets == 1].reshape(2, 500)]
    correlations = np.corrcoef([np.arange(500), *orders])
    assert np.abs(correlations - np.eye(9)).max() < 0.2


def test_positions_give_the_same_samples_in_any_order_and_far_out():
    positions = 10**15 + np.arange(0, 5 * WINDOW, 13)
    shuffled = np.random.default_rng(0).permutation(len(positions))
    forward = FrameOrder(Schedule([0.7, 0.3], [10**8, 5])).at(positions, 3)
    jumping = FrameOrder(Schedule([0.7, 0.3], [10**8, 5])).at(positions[shuffled], 3)
    np.testing.assert_array_equal(np.stack(forward)[:, shuffled], jumping)


def test_thousands_of_datasets_keep_their_shares():
    odds = np.random.default_rng(0).lognormal(0, 2, 3230)
    datasets, _ = draw(odds, [30_000] * 3230, 10 * WINDOW)
    expected = odds / odds.sum() * 10 * WINDOW
    assert np.abs(np.bincount(datasets, minlength=3230) - expected).max() < 2


def test_random_keys_are_even_and_differ_between_purposes():
    first, second = (random_keys(0, np.arange(6000), purpose) % 3 for purpose in (0, 1))
    assert np.abs(np.bincount((3 * first + second).astype(int)) - 6000 / 9).max() < 90

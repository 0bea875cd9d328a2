"""Copies are found, and distinct episodes are not taken for copies."""

import numpy as np
import pytest

from robomix.engine import LocalEngine
from robomix.mixture import signature_kernels
from robomix.mixture.copies import group_copies
from robomix.mixture.signatures import find_signatures, signature_of
from robomix.sources import by_episode, open_root
from tests.support.datasets import smooth


def groups(episodes):
    return group_copies(np.array([signature_of(v, str(n)) for n, v in enumerate(episodes)]))


def mixed(value):
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


@pytest.mark.parametrize("frames", [4, 60])
def test_the_kernels_equal_their_plain_versions(frames):
    values = np.random.default_rng(0).integers(-1, 2, (frames, 2)) / 10
    plain = [sum(mixed(round(value * 10) % 2**64) for value in row) % 2**64 for row in values]
    hashes = signature_kernels.frame_hashes(values, 10.0)
    assert hashes.tolist() == plain
    windows = {}
    for frame in (n for n in range(1, frames - 1) if plain[n] != plain[n - 1]):
        window = mixed(mixed(plain[frame]) ^ plain[frame + 1]) >> 20
        windows[window] = 2**20 - 1 if window in windows else frame
    items = sorted(window << 20 | frame for window, frame in windows.items())
    signature_kernels.fill_sketch(hashes, 2, 20, sketch := np.empty(8, np.uint64))
    assert sketch.tolist() == (items + [2**64 - 1] * 8)[:8]
    assert [signature_kernels.has_decimals(values, n) for n in range(3)] == [False, True, True]


def test_episodes_that_share_a_scripted_start_or_few_values_are_distinct():
    rng = np.random.default_rng(0)
    scripted = [np.vstack([smooth(25, 4), smooth(75, 4, n + 1)]) for n in range(200)]
    keyboard = [np.repeat(rng.integers(-1, 2, (20, 2)), 4, axis=0) for _ in range(200)]
    assert len(set(groups(scripted + keyboard))) == 400


def test_real_episodes_are_distinct_and_their_copies_are_found(shared):
    pytest.importorskip("zarr")
    sources = [open_root(root) for root in sorted((shared / "datasets").iterdir())]
    sources.append(open_root(shared / "other-formats/pusht.zarr"))
    found = find_signatures([(s, sorted(s.info.lengths)) for s in sources], LocalEngine())
    signatures = np.concatenate(found)
    assert len(set(group_copies(signatures))) == len(signatures) > 400
    episodes = [
        values
        for source in sources
        if "action" in source.info.columns
        for _, values in by_episode(source, source.info, sorted(source.info.lengths)[:3], "action")
        if len(values) > 30
    ]
    for decimals in range(1, 7):
        found = groups(episodes + [values[5:].round(decimals) for values in episodes])
        assert found[: len(episodes)].tolist() == found[len(episodes) :].tolist()
        assert len(set(found)) == len(episodes)

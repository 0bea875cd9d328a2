"""`shuffle="blocks"`: the order's promises, and that each block is decoded once."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robomix import ConfigError, DataError, Stream
from robomix.base import limits
from robomix.media import clips
from robomix.stream.blocks import BlockOrder
from robomix.stream.order import FrameOrder
from robomix.stream.schedule import WINDOW, Schedule
from tests.support.cameras import add_video, video_file
from tests.support.datasets import make_dataset
from tests.support.streams import fitted, places, samples

SMALL = (24, 32)
SIZES = st.lists(st.sampled_from([1, 31, 33, 700, 9000, 50_001]), min_size=3, max_size=3)
WEIGHTS = st.lists(st.sampled_from([0, 0.001, 1, 3, 50]), min_size=3, max_size=3).filter(any)
SHARES = WEIGHTS.map(lambda weights: np.divide(weights, sum(weights)).tolist())
STARTS = st.integers(1, 3 * WINDOW) | st.sampled_from([1, 2, WINDOW - 1, WINDOW, WINDOW + 1])
STAGES = st.dictionaries(STARTS, SHARES, max_size=4).map(lambda stages: sorted(stages.items()))
SEEDS = st.integers(0, 2**63 - 1)
POSITIONS = np.arange(4 * WINDOW)


@settings(max_examples=30)
@given(SHARES, SIZES, STAGES, SEEDS)
def test_datasets_come_as_under_the_frame_shuffle_and_each_frame_once_a_pass(
    shares, sizes, stages, seed
):
    datasets, frames = BlockOrder(Schedule(shares, sizes, stages)).at(POSITIONS, seed)
    assert (datasets == FrameOrder(Schedule(shares, sizes, stages)).at(POSITIONS, seed)[0]).all()
    for dataset, size in enumerate(sizes):
        own = frames[datasets == dataset]
        assert ((own >= 0) & (own < size)).all()
        assert len(np.unique(np.arange(len(own)) // size * size + own)) == len(own)


@settings(max_examples=30)
@given(SHARES, SIZES, STAGES, SEEDS, st.lists(st.integers(0, 4 * WINDOW - 1), min_size=1))
def test_a_sample_follows_from_its_position_and_from_no_later_stage(
    shares, sizes, stages, seed, some
):
    whole = np.stack(BlockOrder(Schedule(shares, sizes, stages)).at(POSITIONS, seed))
    used = BlockOrder(Schedule(shares, sizes, stages))
    used.at(np.array(some), seed ^ 1)
    assert (np.stack(used.at(np.array(some), seed)) == whole[:, some]).all()
    for count, (start, _) in enumerate(stages):
        before = BlockOrder(Schedule(shares, sizes, stages[:count])).at(POSITIONS[:start], seed)
        assert (np.stack(before) == whole[:, :start]).all()


def test_the_order_is_the_one_that_saved_states_rely_on():
    order = BlockOrder(Schedule([0.75, 0.25], [100_000, 3000], [(5000, [0.5, 0.5])]))
    _, frames = order.at(np.array([0, 1, 256, 4999, 5000, 9000, 10**12]), 7)
    assert frames.tolist() == [10756, 63803, 10740, 90056, 58842, 95886, 1667]


def runs_in(frames):
    return 1 + np.count_nonzero(np.diff(np.sort(frames)) != 1)


@pytest.mark.parametrize(("batch_size", "ranks"), [(64, 1), (64, 4), (8, 8), (32, 8), (64, 16)])
def test_a_rank_has_whole_runs_of_its_own_and_a_batch_a_frame_of_each(batch_size, ranks):
    _, frames = BlockOrder(Schedule([1.0], [10**7])).at(POSITIONS[WINDOW : 2 * WINDOW], 0)
    for own in frames.reshape(-1, ranks, batch_size).swapaxes(0, 1):
        assert own.size / runs_in(own.ravel()) >= 32 / max(1, batch_size * ranks / 256)
        assert all(runs_in(batch) >= batch_size - 1 for batch in own)


def test_a_small_dataset_is_mixed_as_well_as_a_large_one():
    _, frames = BlockOrder(Schedule([1.0], [2000])).at(POSITIONS[:1984], 0)
    assert np.mean([len(set(batch // 50)) for batch in frames.reshape(-1, 64)]) > 28


@pytest.fixture
def filmed(tmp_path, own_cache):
    arm = add_video(make_dataset(tmp_path / "arm", version="v2.1"), "top", gop=30)
    add_video(arm, "wrist", 1, gop=30)
    crane = add_video(make_dataset(tmp_path / "crane", dims=2), "top", 2, gop=30)
    augmented = {"root": crane, "image_transforms": {"enable": True}}
    return fitted([arm, augmented, {"vqa": "dummy"}], weights=[3, 2, 1], n_obs_history=2)


class SameOrder:
    """Without the stream's reading ahead."""

    def __init__(self, mixture):
        order = BlockOrder.of(mixture)
        self.entries, self.fingerprint, self.at = order.entries, "same", order.at


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 64},
        {"batch_size": 7, "workers": 3, "rank": 2, "world_size": 3, "start": WINDOW - 50},
        {"batch_size": 50, "workers": 2, "rank": 1, "world_size": 200},
    ],
)
@pytest.mark.parametrize("memory", [2**40, 2**20])
def test_reading_ahead_changes_no_batch(filmed, monkeypatch, options, memory):
    monkeypatch.setattr(limits, "memory", lambda: memory)
    plain = Stream(*filmed, image_size=SMALL, order=SameOrder(filmed[0]), **options)
    ahead = Stream(*filmed, image_size=SMALL, shuffle="blocks", **options)
    for expected, batch in islice(zip(plain, ahead, strict=True), 5):
        np.testing.assert_equal(batch, expected)


def test_a_frame_is_decoded_once_for_a_window(filmed, monkeypatch):
    decoded, read = Counter(), clips.read_frames

    def counted(path, numbers, box):
        decoded.update((path, number) for number in numbers)
        return read(path, numbers, box)

    monkeypatch.setattr(clips, "read_frames", counted)
    with Stream(*filmed, 256, workers=2, image_size=SMALL, shuffle="blocks") as stream:
        samples(stream, 10 * 256)
    assert len(decoded) == 3 * 150
    # The next window's have begun.
    assert max(decoded.values()) <= 2


def test_a_state_resumes_with_any_sizes_but_not_with_the_other_shuffle(filmed):
    stream = Stream(*filmed, 16, seed=3, image_size=None, shuffle="Blocks")
    next(stream)
    state, coming = stream.state_dict(), places(samples(stream, 20))
    ranks = [Stream(*filmed, 10, 0, r, 2, image_size=None, shuffle="blocks") for r in (0, 1)]
    for rank in ranks:
        rank.load_state_dict(state)
    assert [place for rank in ranks for place in places(samples(rank, 10))] == coming
    with pytest.raises(ConfigError, match="shuffles blocks, not frames"):
        Stream(*filmed, image_size=None).load_state_dict(state)
    with pytest.raises(ConfigError, match="Did you mean 'blocks'"):
        Stream(*filmed, shuffle="block")


def test_a_damaged_video_stops_the_first_batch_that_shows_it_and_no_earlier(filmed, tmp_path):
    order = places(samples(Stream(*filmed, image_size=None, shuffle="blocks"), 300))
    first = next(n for n, (name, episode, _) in enumerate(order) if (name, episode) == ("arm", 2))
    video_file(tmp_path / "arm", "wrist", 2).write_bytes(b"not a video")
    stream = Stream(*filmed, 1, workers=2, image_size=SMALL, shuffle="blocks")
    assert places(samples(stream, first)) == order[:first]
    with pytest.raises(DataError, match="arm, episode 2, wrist"):
        next(stream)

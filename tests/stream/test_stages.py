import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robomix import ConfigError, Mixture, Stream
from robomix.stream.order import FrameOrder
from robomix.stream.schedule import WINDOW, Schedule
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset, write_mixture
from tests.support.streams import fitted, places, samples

SIZES = [7, 50, 1000]
WEIGHTS = st.lists(st.sampled_from([0, 0.01, 1, 3, 9]), min_size=3, max_size=3).filter(any)
STARTS = st.one_of(
    st.integers(1, 3 * WINDOW), st.sampled_from([1, 2, WINDOW - 1, WINDOW, WINDOW + 1])
)
SEEDS = st.integers(0, 99)


def staged(starts):
    return st.dictionaries(starts, WEIGHTS, max_size=5).map(lambda found: sorted(found.items()))


def order(first, stages):
    later = [(start, np.divide(weights, sum(weights))) for start, weights in stages]
    return FrameOrder(Schedule(np.divide(first, sum(first)), SIZES, later))


@given(WEIGHTS, staged(STARTS), SEEDS)
def test_each_stage_has_its_shares_and_every_pass_goes_on(first, stages, seed):
    datasets, frames = order(first, stages).at(np.arange(4 * WINDOW), seed)
    for (start, weights), (stop, _) in pairwise([(0, first), *stages, (4 * WINDOW, None)]):
        counts = np.bincount(datasets[start:stop], minlength=3)
        assert np.abs(counts - np.divide(weights, sum(weights)) * (stop - start)).max() < 3
        assert not counts[np.equal(weights, 0)].any()
    for dataset, size in enumerate(SIZES):
        own = frames[datasets == dataset]
        # Unique pairs of a pass and a frame: none repeats before all have come.
        assert len(np.unique(np.arange(len(own)) // size * size + own)) == len(own)


@given(WEIGHTS, staged(STARTS).filter(len), SEEDS)
def test_a_stage_changes_nothing_before_its_start(first, stages, seed):
    before = np.arange(stages[-1][0])
    np.testing.assert_array_equal(
        order(first, stages).at(before, seed), order(first, stages[:-1]).at(before, seed)
    )


@given(WEIGHTS, staged(STARTS), SEEDS, st.lists(st.integers(0, 4 * WINDOW - 1), min_size=1))
def test_a_sample_is_found_without_the_others(first, stages, seed, positions):
    used = order(first, stages)
    used.at(np.array([4 * WINDOW]), seed + 1)
    whole = np.stack(used.at(np.arange(4 * WINDOW), seed))
    alone = order(first, stages).at(np.array(positions), seed)
    np.testing.assert_array_equal(alone, whole[:, positions])


def test_a_stage_with_the_same_shares_changes_nothing_even_far_out():
    positions = 10**15 + np.arange(2 * WINDOW)
    again = order([1, 3, 9], [(10**15 + start, [1, 3, 9]) for start in (-77, 5, 6, WINDOW)])
    np.testing.assert_array_equal(again.at(positions, 0), order([1, 3, 9], []).at(positions, 0))


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    lengths = {"a": (2, 2), "b": (4, 5), "c": (6, 6, 4)}
    found = [make_dataset(folder / name, lengths=own) for name, own in lengths.items()]
    add_video(found[2], "top")
    return found


@pytest.fixture(scope="module")
def bundle(roots):
    return fitted(roots, chunk_size=2)[1]


def opened(roots, first, stages, **fields):
    later = [{"from": start, "weights": weights} for start, weights in stages]
    config = {"datasets": [{"root": root} for root in roots], "weights": first, "stages": later}
    return Mixture.open(config | {"val_split_ratio": 0} | fields, chunk_size=2)


@settings(max_examples=8)
@given(first=WEIGHTS, stages=staged(st.integers(1, 20)), seed=SEEDS)
def test_a_stream_restores_at_every_step_with_any_batch_size(roots, bundle, first, stages, seed):
    mixture = opened(roots, first, stages)
    expected = places(samples(Stream(mixture, bundle, 32, seed, image_size=None), 32))
    stream = Stream(mixture, bundle, 1, seed, image_size=None)
    for position in range(24):
        state = json.loads(json.dumps(stream.state_dict()))
        size, rank = position % 3 + 1, position % 2
        resumed = Stream(mixture, bundle, size, rank=rank, world_size=2, image_size=None)
        resumed.load_state_dict(state)
        assert places(samples(resumed, size)) == expected[position + rank * size :][:size]
        assert places(samples(stream, 1)) == [expected[position]]


def test_a_resume_accepts_another_future_and_refuses_another_past(roots, bundle):
    def stream(*stages, start=0):
        return Stream(opened(roots, [1, 1, 0], stages), bundle, 4, start=start, image_size=None)

    past = (5, [0, 1, 1])
    state = stream(past, (30, "uniform"), start=12).state_dict()
    for stages in ([past], [past, (12, [1, 0, 0])], [(5, [0, 7, 7]), (30, "frames")]):
        resumed = stream(*stages)
        resumed.load_state_dict(state)
        assert places(samples(resumed, 30)) == places(samples(stream(*stages), 42))[12:]
    for stages, start in [([], 5), ([(5, [1, 1, 1])], 5), ([past, (11, [1, 0, 0])], 11)]:
        refused = stream(*stages)
        with pytest.raises(ConfigError, match=f'from sample {start} .* "from": 12 or later'):
            refused.load_state_dict(state)
        assert refused.position == 0
    assert stream(past, start=5).state_dict() == stream(start=5).state_dict()


def test_an_entry_that_starts_later_is_streamed_with_its_camera(roots, bundle):
    mixture = opened(roots, [1, 1, 0], [(3, [0, 0, 1])])
    assert mixture.fingerprint == opened(roots, [1, 1, 0], []).fingerprint
    batch = next(pickle.loads(pickle.dumps(Stream(mixture, bundle, 6, image_size=(16, 16)))))
    assert batch["dataset"][3:] == ["c"] * 3
    assert batch["image_mask"][:, 0].tolist() == [False] * 3 + [True] * 3


def test_a_stage_takes_any_form_of_weights(roots):
    stages = [(10, "Uniform"), (20, {"power": 0.5}), (30, "frames")]
    mixture = opened(roots, [1, 0, 0], stages)
    assert [stage.start for stage in mixture.stages] == [0, 10, 20, 30]
    expected = {9: [1, 0, 0], 10: [1, 1, 1], 29: [2, 3, 4], 10**9: [4, 9, 16]}
    for position, odds in expected.items():
        shares = list(mixture.shares_at(position).values())
        assert shares == pytest.approx(np.divide(odds, sum(odds)))
    assert opened(roots, [1, 0, 0], [(0, [0, 1, 0])]).shares == {"a": 0, "b": 1, "c": 0}


def test_listed_weights_follow_patterns_and_skipped_entries(roots):
    entries = [roots[0].parent / "gone", roots[0].parent / "[ab]", roots[2]]
    mixture = opened(entries, None, [(5, [100, 1, 2])], skip_broken=True)
    assert mixture.shares_at(5) == {"a": 0.25, "b": 0.25, "c": 0.5}


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([{"from": 5, "weights": [1, 1]}], r"stages\[0\]: there are 2 weights for 3"),
        ([{"from": 5, "weights": [0, 0, 0]}], "nothing to train on from sample 5 on"),
        ([{"from": 5, "weights": "uniform"}] * 2, "from 5 follows from 5.*rising"),
        ([{"form": 5, "weights": "uniform"}], "Did you mean 'from'"),
        ([{"from": True, "weights": "uniform"}], r"stages\[0\].from: needs a number"),
        ([{"from": -1, "weights": "uniform"}], r"stages\[0\].from"),
        ([{"from": 5}], r"stages\[0\].weights: Field required"),
        ([5], "a stage is an object like"),
    ],
)
def test_wrong_stages_are_refused_with_their_place(roots, stages, message):
    with pytest.raises(ConfigError, match=message):
        Mixture.open({"datasets": [{"root": root} for root in roots], "stages": stages})


def test_plan_shows_the_stages_and_the_passes(roots, cli, tmp_path):
    stages = [{"from": 1000, "weights": [0, 1, 1]}]
    fields = {"weights": [1, 0, 0], "stages": stages, "val_split_ratio": 0}
    file = write_mixture(tmp_path / "mixture.json", roots, **fields)
    plan = json.loads(cli("plan", file, "--json", "--samples", 1288).out)
    assert [dataset["passes"] for dataset in plan["datasets"]] == [250, 16, 9]
    assert plan["stages"][1] == {"start": 1000, "shares": {"a": 0, "b": 0.5, "c": 0.5}}
    shown = cli("plan", file, "--samples", 1288).out
    assert all(text in shown for text in ("from 1,000", "250.00", "over 1,288 samples."))

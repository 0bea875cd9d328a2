import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from robomix import DataError, Mixture, fit
from robomix.bundle.statistics import QUANTILES, compute
from robomix.bundle.statistics.compute import compute_statistics, moments_of
from robomix.bundle.statistics.quantiles import Intervals, Search, merge_bins, sorted_quantiles
from robomix.engine import LocalEngine
from tests.support.datasets import make_dataset

LEVELS = list(QUANTILES.values())
NUMBERS = st.floats(-1e30, 1e30) | st.floats(-1, 1) | st.sampled_from([0.0, -0.0, 1.0, 5e-324])
BLOCKS = arrays(np.float64, st.tuples(st.integers(1, 60), st.integers(1, 3)), elements=NUMBERS)


def head_stats(entries, chunk_size=4, **fields):
    tagged = [{"robot_type": "arm", "control_mode": "joint", **entry} for entry in entries]
    mixture = Mixture.open({"datasets": tagged, "val_split_ratio": 0, **fields}, chunk_size)
    return mixture, compute_statistics(mixture, LocalEngine()).heads["arm::joint"]


def assert_describes(summary, values):
    values = np.asarray(values, np.float64)
    assert summary.count == len(values)
    np.testing.assert_array_equal([summary.min, summary.max], [values.min(0), values.max(0)])
    np.testing.assert_array_equal(
        [getattr(summary, name) for name in QUANTILES], np.quantile(values, LEVELS, axis=0)
    )
    np.testing.assert_allclose(summary.mean, values.mean(0), rtol=1e-10, atol=1e-14)
    np.testing.assert_allclose(summary.std, values.std(0), rtol=1e-7, atol=1e-14)


def searched_quantiles(blocks, sample):
    search = Search(moments_of(np.concatenate(blocks)), sample)
    while intervals := search.intervals():
        total = intervals.empty_bins()
        for block in blocks:
            bins = intervals.empty_bins()
            intervals.tally(block, bins)
            merge_bins(total, bins)
        search.narrow(intervals, total)
    return search.quantiles()


@given(BLOCKS)
def test_both_ways_to_quantiles_equal_numpy(values):
    expected = np.quantile(values, LEVELS, axis=0)
    np.testing.assert_array_equal(sorted_quantiles(values), expected)
    for sample in (values, values[:1]):
        np.testing.assert_array_equal(
            searched_quantiles(np.array_split(values, 2), sample), expected
        )


def test_the_search_copes_with_ties_outliers_and_a_misleading_sample():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200_001, 4)).astype(np.float32)
    values[:, 1] = values[:, 1] > 1
    values[7, 2] = 1e30
    values[:, 3] = np.exp(values[:, 3] * 12)
    expected = np.quantile(values.astype(np.float64), LEVELS, axis=0)
    for sample in (values[::50], np.sort(values, axis=0)[-100:]):
        np.testing.assert_array_equal(
            searched_quantiles(np.array_split(values, 3), sample), expected
        )


def test_the_tally_kernel_equals_its_plain_version():
    values = np.random.default_rng(0).integers(0, 40, (5000, 3)) / 4
    intervals = Intervals(np.array([0, 2, 2, 3]), np.array([[1, 3], [5, 9], [0, 8.0]]))
    bins = np.tile([0, np.inf, -np.inf], (3, 1 + 4, 1))
    intervals.tally(values, bins)
    gaps = [values[:, 0] < 1, (values[:, 0] > 3) & (values[:, 0] < 5), values[:, 2] < 0]
    assert bins[:, 0, 0].tolist() == [gap.sum() for gap in gaps]
    for dim, (low, high), counted in zip([0, 0, 2], intervals.bounds, bins[:, 1:], strict=True):
        inside = values[(values[:, dim] >= low) & (values[:, dim] <= high), dim]
        slots = np.minimum(((inside - low) / (high - low) * 4).astype(int), 3)
        groups = [inside[slots == slot] for slot in range(4)]
        assert counted.tolist() == [[len(group), group.min(), group.max()] for group in groups]


@given(BLOCKS)
def test_the_moments_kernel_equals_numpy(values):
    moments, slack = moments_of(values), 1e-12 * np.abs(values).max() + 1e-300
    np.testing.assert_array_equal([moments.min, moments.max], [values.min(0), values.max(0)])
    np.testing.assert_allclose(
        [moments.mean, moments.std], [values.mean(0), values.std(0)], atol=slack
    )


@pytest.mark.parametrize("task_values", [compute.TASK_VALUES, 200], ids=["sorted", "searched"])
def test_a_head_pools_its_members_training_frames(tmp_path, monkeypatch, task_values):
    monkeypatch.setattr(compute, "TASK_VALUES", task_values)
    monkeypatch.setattr(compute, "PIECE_VALUES", 64)
    rng = np.random.default_rng(0)
    data = {
        "A": [(1e6 + rng.normal(size=(n, 2))).astype(np.float32) for n in (50, 9, 70, 31)],
        "B": [1e6 + rng.normal(3, 5, size=(n, 2)) for n in (20, 45, 8)],
    }
    entries = [{"root": make_dataset(tmp_path / name, data[name])} for name in data]
    mixture, stats = head_stats(entries, val_split_ratio=0.3, weights=[1, 100])
    pooled = np.vstack([data[e.name][n] for e in mixture.robots for n in e.train.episodes])
    assert_describes(stats["actions"], pooled)
    assert_describes(stats["state"], pooled / 2)


def test_a_short_extreme_episode_does_not_move_q99(tmp_path):
    root = make_dataset(tmp_path, [np.linspace(0, 1, 995), np.full(5, 100.0)])
    assert head_stats([{"root": root}])[1]["actions"].q99 == pytest.approx(0.995, abs=1e-3)


def test_excluded_episodes_and_stored_statistics_play_no_part(tmp_path):
    episodes = [np.linspace(0, 1, 10)[:, None]] * 3
    root = make_dataset(tmp_path, [*episodes, np.full(10, 1e6)])
    (root / "meta/stats.json").write_text("not even JSON")
    stats = head_stats([{"root": root, "excluded_episodes": [3]}])[1]
    assert_describes(stats["actions"], np.vstack(episodes))


@pytest.mark.parametrize("profile", ["default", "lerobot"])
def test_a_dataset_that_stores_no_quantiles_gets_real_ones(tmp_path, profile):
    values = np.append(np.linspace(0, 1, 999), 2)
    roots = [make_dataset(tmp_path / name, [values], robot_type=name) for name in ("old", "new")]
    for root, quantiles in zip(roots, [{}, {"q01": [0.01], "q99": [0.99]}], strict=True):
        stored = {"min": [0], "max": [2], "mean": [0.5], "std": [0.3], "count": [1000]}
        columns = dict.fromkeys(("action", "observation.state"), stored | quantiles)
        (root / "meta/stats.json").write_text(json.dumps(columns))
    mixture = Mixture.open({"datasets": [{"root": root} for root in roots]}, chunk_size=4)
    chosen = {} if profile == "default" else {"profile": profile}
    bundle = fit(mixture, 100, normalization="quantile", **chosen)
    for name in ("old", "new"):
        ends = bundle.normalize(np.array([[0.01], [0.99]]), name)
        np.testing.assert_allclose(ends, [[-1], [1]], atol=0.01)


@pytest.mark.parametrize(("cap", "stride"), [(None, 1), (7, 3)])
def test_delta_statistics_are_over_chunk_steps_after_the_transform(tmp_path, cap, stride):
    state = 100 + np.arange(20.0)[:, None] / 1000
    root = make_dataset(tmp_path / "A", [state + 0.01], states=[state])
    entry = {"root": root, "use_delta_joint_actions": True, "delta_action_state_map": {0: 0}}
    mixture, stats = head_stats([entry], delta_stats_max_rows=cap)
    assert_describes(stats["actions"], mixture.chunks("A", 0)[0][::stride].reshape(-1, 1))
    assert stats["actions"].max == pytest.approx(0.013)
    assert_describes(stats["state"], state)


def test_values_that_overflow_are_refused(tmp_path):
    root = make_dataset(tmp_path / "A", [np.array([0, 1e200])], states=[np.zeros(2)])
    with pytest.raises(DataError, match="A: actions dimension 0 holds values that are too large"):
        head_stats([{"root": root}])

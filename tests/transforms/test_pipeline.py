"""Inverse after forward is the identity, and each shortcut equals the plain route."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robomix
from robomix import DataError
from robomix.transforms import (
    Anchors,
    Groups,
    Normalize,
    Normalizer,
    Pad,
    Pipeline,
    Relative,
    RelativeGroups,
    Resample,
    Rotations,
    Select,
    Values,
    pipeline,
)
from tests.support.sources import LENGTHS, episodes
from tests.support.streams import fitted

ACTIONS, STATE = 4, 3


def normalizers(dims):
    def vectors(low, high):
        return st.lists(st.floats(low, high), min_size=dims, max_size=dims).map(np.array)

    return st.builds(Normalizer, vectors(-100, 100), vectors(0.01, 100))


def indices(dims):
    return st.none() | st.permutations(range(dims)).map(tuple)


PAIRS = st.dictionaries(st.integers(0, ACTIONS - 1), st.integers(0, STATE - 1), min_size=1)
STRATEGIES = st.sampled_from(["nearest", "linear"])
STEPS = {
    Select: st.builds(Select, indices(ACTIONS), indices(STATE)),
    Resample: st.builds(Resample, st.just(5), st.just(10.0), st.floats(1, 50), STRATEGIES),
    Relative: PAIRS.map(lambda pairs: Relative(tuple(sorted(pairs.items())))),
    Normalize: st.builds(Normalize, normalizers(ACTIONS), normalizers(STATE)),
    Pad: st.builds(Pad, st.just(ACTIONS), st.just(7), st.sampled_from([(), (-1.0,) * 7])),
}
# Any steps, in any order and repeated, with the one that changes the width at the end.
PIPELINES = st.builds(
    lambda steps, pad: Pipeline((*steps, *pad)),
    st.lists(st.one_of(steps for kind, steps in STEPS.items() if kind is not Pad), max_size=5),
    st.lists(STEPS[Pad], max_size=1),
)


def random_values(seed):
    rng = np.random.default_rng(seed)
    return Values(rng.normal(0, 50, (2, 5, ACTIONS)), rng.normal(0, 50, (2, 3, STATE)))


def assert_round_trip(transform, values):
    before = [array.copy() for array in values[:2]]
    restored = transform.inverse(transform.forward(values))
    for role in (0, 1):
        np.testing.assert_allclose(restored[role], before[role], rtol=0, atol=1e-4)
        np.testing.assert_array_equal(values[role], before[role], "a step wrote into its argument")


def test_every_listed_step_is_tested_here():
    """Those of groups need poses for values, and are in test_groups.py."""
    kinds = [*STEPS, Groups, RelativeGroups, Rotations]
    assert {f"{kind.__module__}:{kind.__name__}" for kind in kinds} == set(pipeline.STEPS)


@pytest.mark.parametrize("kind", STEPS)
@given(data=st.data(), seed=st.integers(0, 99))
def test_each_step_inverts(kind, data, seed):
    assert_round_trip(data.draw(STEPS[kind]), random_values(seed))


@given(PIPELINES, st.integers(0, 99))
def test_random_pipelines_invert_and_survive_storing(steps, seed):
    values = random_values(seed)
    assert_round_trip(steps, values)
    loaded = Pipeline.from_json(json.loads(json.dumps(steps.to_json())))
    np.testing.assert_equal(loaded.forward(values)[:2], steps.forward(values)[:2])


@given(PIPELINES)
def test_the_layout_has_the_width_of_the_values(steps):
    result = steps.forward(random_values(0))
    for role, stored_width in (("actions", ACTIONS), ("state", STATE)):
        assert (steps.layout(role).width or stored_width) == getattr(result, role).shape[-1]


@given(st.lists(STEPS[Select], max_size=3))
def test_the_layout_says_where_each_dimension_was_stored(selections):
    steps = Pipeline(tuple(selections))
    numbered = steps.forward(Values(np.arange(ACTIONS), np.arange(STATE)))
    assert steps.layout("actions").of_kept(range(ACTIONS)) == numbered.actions.tolist()
    assert steps.layout("state").names(list("abc")) == ["abc"[dim] for dim in numbered.state]


@given(PIPELINES, st.integers(0, 99))
def test_actions_are_restored_from_a_trace_of_the_state_alone(steps, seed):
    values = random_values(seed)
    trace = steps.trace(values._replace(actions=values.actions[:, :0]))
    restored = steps.restore(steps.forward(values).actions, trace)
    np.testing.assert_allclose(restored, values.actions, rtol=0, atol=1e-4)


def test_restoring_uses_the_true_state_where_normalizing_lost_it():
    flat = Normalizer(np.zeros(1), np.zeros(1), constant=(0,))
    steps = Pipeline((Relative(((0, 0),)), Normalize(Normalizer(np.zeros(1), np.ones(1)), flat)))
    trace = steps.trace(Values(np.empty((1, 0, 1)), np.full((1, 1, 1), 7.0)))
    assert steps.restore(np.ones((1, 2, 1)), trace).tolist() == [[[8], [8]]]


def test_the_dimensions_that_select_dropped_stay_out():
    select, values = Select(actions=(3, 0)), random_values(0)
    restored = select.inverse(select.forward(values)).actions
    np.testing.assert_array_equal(restored, values.actions[..., [0, 3]])


def test_an_unknown_step_is_never_passed_over():
    with pytest.raises(DataError, match="lacks the step 'mirror'"):
        Pipeline.from_json([{"step": "mirror"}])


@pytest.mark.parametrize("strategy", ["nearest", "linear"])
def test_selecting_in_the_column_cache_equals_the_plain_route(strategy):
    entry = {"source": robomix.MemorySource(episodes(), 10), "action_index": [2, 0]}
    entry |= {"use_delta_joint_actions": True, "delta_action_state_map": {0: 1}}
    config = {"datasets": [entry], "action_freq": 7, "vector_resample_strategy": strategy}
    [opened] = robomix.Mixture.open(config | {"n_obs_history": 3}, chunk_size=6).robots
    lengths, rows = np.repeat(LENGTHS, LENGTHS), np.arange(sum(LENGTHS))
    first_rows = np.repeat(np.cumsum(LENGTHS) - LENGTHS, LENGTHS)
    stored = (
        np.concatenate([e[name] for e in episodes()]) for name in ("action", "observation.state")
    )
    anchors = Anchors(first_rows, rows - first_rows, lengths, (-2, -1, 0))
    np.testing.assert_equal(opened.samples(rows), opened.pipeline.forward(Values(*stored, anchors)))


def test_the_tokenizers_own_zeros_equal_padded_ones():
    source = robomix.MemorySource(episodes(), 10)
    mixture, bundle = fitted([{"source": source, "name": "a"}], action_dim=8)
    normalized = bundle.normalize(mixture.chunks("a", 0)[0], "a")
    padded = bundle.head("a").pad.forward(Values(normalized, np.empty(0))).actions
    assert padded.shape[-1] == 8
    assert bundle.tokenize(normalized).tolist() == bundle.tokenizer.encode(padded)


def test_statistics_of_the_state_are_the_same_through_a_step_that_leaves_it_alone(monkeypatch):
    entry = {"source": robomix.MemorySource(episodes(), 10), "name": "a"}
    entry |= {"use_delta_joint_actions": True, "delta_action_state_map": {0: 1}}
    shortcut = fitted([entry])[1].stats
    monkeypatch.setattr(Relative, "changes_state", True)
    assert fitted([entry])[1].stats == shortcut

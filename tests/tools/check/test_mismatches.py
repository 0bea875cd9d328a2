"""Each undeclared mismatch is found in the odd dataset, and its lines pool that dataset."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robomix import Mixture
from robomix.engine import LocalEngine
from robomix.mixture.config import load_mixture
from robomix.tools.check import disagreements, survey_entries
from tests.support.datasets import make_dataset
from tests.tools.check.arms import (
    ARM,
    arm,
    later,
    mended,
    mismatches,
    mixture,
    named,
    pasted,
    picks,
)

DEGREES = 180 / np.pi


def peers(stored=np.asarray, **fields):
    return [arm(name, picks(seed), stored, **fields) for seed, name in enumerate("ab", 1)]


def assert_holds(opened, name, episodes, lead=1):
    entry = opened.entry(name)
    np.testing.assert_allclose(entry.values("actions"), np.vstack(episodes), atol=1e-4)
    states = np.vstack([later(values, lead) for values in episodes])
    np.testing.assert_allclose(entry.values("state"), states, atol=1e-4)


def reverse(values):
    return values * [1, 1, 1, -1] + [0, 0, 0, 1]


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [((0, 1), (1, 0)), ((-1, 1), (1, -1)), ((0, 100), (100, 0)), ((0, 1), (255, 0)),
     ((0, 1), (1, -1)), ((0, 0.08), (1, 0))],
)  # fmt: skip
def test_a_reversed_gripper_is_named_and_its_lines_turn_it_round(usual, odd, place):
    def between(closed, opened):
        return lambda values: values * [1, 1, 1, opened - closed] + [0, 0, 0, closed]

    entries = peers(between(*usual))
    # It has the most frames, and is the odd one all the same.
    entries.insert(place, arm("odd", picks(0, count=8), between(*odd)))
    found = mismatches(mixture(*entries))
    assert named(found) == [("odd", "gripper_polarity")]
    assert "wrong one" not in found[0].message
    expected = list(map(between(*usual), picks(0, count=8)))
    assert_holds(mended(mixture(*entries), found), "odd", expected)


def test_of_two_grippers_either_may_be_the_odd_one():
    (finding,) = mismatches(mixture(arm("odd", picks(0), reverse), arm("a", picks(1, count=4))))
    assert finding.dataset == "odd"
    assert "only two datasets" in finding.message
    assert '"kind": "gripper", "dims": [3], "closed": 1, "open": 0' in finding.fix


def test_a_gripper_that_is_reversed_in_the_actions_alone_keeps_its_state():
    document = mixture(*peers(), arm("odd", picks(0), actions=reverse))
    (finding,) = mismatches(document)
    assert finding.place == "actions dimension 3"
    assert_holds(mended(document, [finding]), "odd", picks(0))


def test_objects_in_the_gripper_count_for_more_than_where_it_starts():
    def holding(name, seed, starts_closed, stored=np.asarray):
        entry = arm(name, [reverse(v) if starts_closed else v for v in picks(seed, frames=240)])
        rows = []
        for number, table in enumerate(entry["source"].read(range(3), ["action"])):
            actions = table.columns["action"]
            state = later(actions, 2)
            state[:, 3] = np.maximum(state[:, 3], 0.4 * (number > 0))
            rows.append({"action": stored(actions), "observation.state": stored(state)})
        return entry | {"source": type(entry["source"])(rows, 30)}

    usual = holding("a", 1, False), holding("b", 2, False)
    assert mismatches(mixture(*usual, holding("other task", 0, True))) == []
    (finding,) = mismatches(mixture(*usual, holding("odd", 0, True, reverse)))
    assert (finding.dataset, "objects stop it" in finding.message) == ("odd", True)


@pytest.mark.parametrize(
    ("usual", "odd", "line"),
    [
        (1, [DEGREES] * 3 + [1], '"angle_unit": "deg"'),
        ([DEGREES] * 3 + [1], 1, '"scale": 57.29578'),
        (1, [1000] * 3 + [1], '"scale": 0.001'),
        ([1000] * 3 + [1], 1, '"scale": 1000'),
        (1, [1, 1, 1, 100], '"closed": 0, "open": 100'),
        (1, [1000, DEGREES, DEGREES, 1], '"angle_unit": "deg"'),
    ],
)
def test_other_units_come_with_their_conversion(usual, odd, line):
    document = mixture(arm("odd", picks(0), lambda v: v * odd), *peers(lambda v: v * usual))
    found = mismatches(document)
    assert named(found) == [("odd", "head_ranges")] * 2
    assert line in found[0].fix
    opened = mended(document, found[:1])
    np.testing.assert_allclose(
        opened.entry("odd").values("actions"), np.vstack(picks(0)) * usual, rtol=1e-5
    )


def test_lines_for_several_members_and_faults_fit_together():
    document = mixture(
        *peers(),
        arm("c", picks(3)),
        arm("both", picks(0), lambda v: reverse(v) * [DEGREES, DEGREES, DEGREES, 1]),
        arm("moved", picks(4), lambda v: reverse(v)[:, ::-1], action_index=[3, 2, 1, 0],
            state_index=[3, 2, 1, 0]),
    )  # fmt: skip
    found = mismatches(document)
    assert set(named(found)) == {
        ("both", "head_ranges"),
        ("both", "gripper_polarity"),
        ("moved", "gripper_polarity"),
    }
    # One at a time, too: the second is then asked beside a member that has groups.
    half = pasted(document, found[:1])
    for opened in (mended(document, found), mended(half, mismatches(half))):
        assert_holds(opened, "both", picks(0))
        assert_holds(opened, "moved", picks(4))


def test_a_head_of_deltas_moves_to_groups_as_a_whole():
    def deltas(*dims):
        return {"use_delta_joint_actions": True, "delta_action_state_map": {d: d for d in dims}}

    order = {"action_index": [3, 2, 1, 0], "state_index": [3, 2, 1, 0]}
    usual = [
        *peers(**deltas(0, 2)),
        arm("c", picks(3), lambda v: v[:, ::-1], **deltas(3, 1), **order),
    ]
    sound = Mixture.open(mixture(*usual, arm("odd", picks(0), **deltas(0, 2))))
    odd = arm("odd", picks(0), lambda v: reverse(v) * [*[DEGREES] * 3, 1], **deltas(0, 2))
    opened = mended(mixture(*usual, odd), mismatches(mixture(*usual, odd))[:1])
    for name in sound.names:
        np.testing.assert_allclose(opened.chunks(name, 0)[0], sound.chunks(name, 0)[0], atol=1e-6)


def posed(name, seed, stored=1, closed=0, **pose):
    groups = {
        "hand": {"kind": "pose", "dims": list(range(6)), "rotation": "euler", "axes": "xyz"} | pose,
        "grip": {"kind": "gripper", "dims": [6], "closed": closed, "open": 1 - closed},
    }
    episodes = picks(seed, joints=6)
    return arm(name, episodes, lambda v: v * stored, action_groups=groups, state_groups=groups)


@pytest.mark.parametrize("space", [{}, {"rotation": "quat_wxyz", "relative": True}])
def test_values_are_judged_as_declared_and_a_wrong_declaration_is_corrected(space):
    stored, usual = [1000] * 3 + [DEGREES] * 3 + [1], [posed("a", 1), posed("b", 2)]
    right = mixture(*usual, posed("c", 0, stored, unit="mm", angle_unit="deg"), action_space=space)
    assert mismatches(right) == []

    wrong = mixture(*usual, posed("c", 0, stored, closed=1, angle_unit="deg"), action_space=space)
    found = mismatches(wrong)
    assert set(named(found)) == {("c", "head_ranges"), ("c", "gripper_polarity")}
    assert '"unit": "mm"' in found[0].fix
    expected = Mixture.open(right).chunks("c", 0)[0]
    np.testing.assert_allclose(mended(wrong, found).chunks("c", 0)[0], expected, atol=1e-6)


def test_degrees_that_a_pose_takes_for_radians_are_found_in_one_dataset_alone():
    found = mismatches(mixture(posed("a", 0, [1] * 3 + [DEGREES] * 3 + [1])))
    assert [(f.kind, f.place) for f in found] == [
        ("angle_unit", "action_groups.hand"),
        ("angle_unit", "state_groups.hand"),
    ]
    assert '"angle_unit": "deg"' in found[0].fix


def test_a_member_without_groups_gets_those_of_its_head():
    def converted(values):
        matrices = Rotation.from_euler("xyz", values[:, 3:6]).as_matrix()
        return np.hstack([values[:, :3] * 1000, matrices[:, :2].reshape(-1, 6), values[:, 6:]])

    document = mixture(posed("a", 1), posed("b", 2), arm("c", picks(0, joints=6), converted))
    opened = mended(document, mismatches(document))
    expected = Mixture.open(mixture(posed("c", 0))).entry("c").values("actions")
    np.testing.assert_allclose(opened.entry("c").values("actions"), expected, atol=1e-6)


def test_one_arm_is_held_against_the_same_arm_of_two():
    def sided(name, seed, sides, stored=np.asarray):
        groups, episodes = (
            {},
            [np.hstack(pair) for pair in zip(picks(seed), picks(seed + 9), strict=True)],
        )
        for side in sides:
            first = 4 * (side == "right")
            groups[side] = {"kind": "joints", "dims": [first, first + 1, first + 2]}
            groups[f"{side} hand"] = {"kind": "gripper", "dims": first + 3, "closed": 0, "open": 1}
        # The left arm has other sizes, and its gripper starts closed.
        episodes = [
            np.hstack([reverse(v[:, :4]) * [0.01, 0.01, 0.01, 1], v[:, 4:]]) for v in episodes
        ]
        return arm(name, episodes, stored, action_groups=groups, state_groups=groups)

    usual = [sided("a", 1, ["left", "right"]), sided("b", 2, ["left", "right"])]
    usual.append(sided("left", 3, ["left"]))
    sound = mixture(*usual, sided("right", 0, ["right"]))
    assert mismatches(sound) == []

    def spoiled(values):
        return np.hstack([values[:, :4], reverse(values[:, 4:]) * [DEGREES, DEGREES, DEGREES, 1]])

    document = mixture(*usual, sided("right", 0, ["right"], spoiled))
    found = mismatches(document)
    assert set(named(found)) == {("right", "head_ranges"), ("right", "gripper_polarity")}
    expected = Mixture.open(sound).entry("right").values("actions")
    np.testing.assert_allclose(
        mended(document, found).entry("right").values("actions"), expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("lead", "fps", "words"),
    [(7, 30, "lead the state by 7.0 frames"), (-3, 30, "lag the state by 3.0 frames"),
     (0, 10, "lead the state by 0.0 frames")],
)  # fmt: skip
def test_actions_out_of_step_with_the_state(lead, fps, words):
    document = mixture(arm("odd", picks(0), lead=lead, fps=fps), *peers(fps=fps))
    found = mismatches(document)
    assert named(found) == [("odd", "action_lag")]
    assert words in found[0].message
    assert len(set(mended(document, found).heads.values())) == 2


def test_a_frame_more_or_another_rate_is_no_lag():
    entries = arm("c", picks(0), lead=2), arm("slow", picks(3), fps=5)
    assert mismatches(mixture(*peers(), *entries)) == []


def steps(values):
    return np.column_stack([np.diff(values[:, :3], axis=0, prepend=values[:1, :3]), values[:, 3]])


@pytest.mark.parametrize(("usual", "odd"), [(None, steps), (steps, None)])
def test_deltas_beside_absolute_actions_are_one_finding(usual, odd):
    document = mixture(arm("odd", picks(0), actions=odd), *peers(actions=usual))
    found = mismatches(document)
    assert named(found) == [("odd", "action_form")]
    assert found[0].message.startswith(f"the actions look like {'deltas' if odd else 'absolute'}")
    assert len(set(mended(document, found).heads.values())) == 2


def test_many_sound_members_are_quiet():
    assert mismatches(mixture(*(arm(f"d{seed}", picks(seed)) for seed in range(25)))) == []


@pytest.fixture(scope="module")
def so101(shared):
    """By name, the episodes of the real SO-101 datasets, as (actions, state)."""
    opened = Mixture.open({"datasets": [{"root": shared / "datasets/so101_*"}]})
    return {
        entry.name: [
            (entry.values("actions")[rows].copy(), entry.values("state")[rows].copy())
            for rows in map(slice, entry.whole.first_rows, np.cumsum(entry.whole.lengths))
        ]
        for entry in opened.robots
    }


def turned(values):
    return values * [1, 1, 1, 1, 1, -1] + [0, 0, 0, 0, 0, 100]


def in_radians(values):
    return values / ([DEGREES] * 5 + [1])


ALTERED = {
    "gripper_polarity": lambda a, s: (turned(a), turned(s)),
    "head_ranges": lambda a, s: (in_radians(a), in_radians(s)),
    "action_lag": lambda a, s: (later(a, 5), s),
    "action_form": lambda a, s: (a - s * [1, 1, 1, 1, 1, 0], s),
}


@pytest.fixture(scope="module")
def real(so101, shared, tmp_path_factory):
    """By name and kind, an entry of each real dataset: as it is for None, else an altered copy."""
    folder, entries = tmp_path_factory.mktemp("altered"), {}
    joints = Mixture.open(shared / "datasets/so101_allen").entries[0].dimension_names("actions")
    for name, episodes in so101.items():
        entries[name, None] = {"root": shared / "datasets" / name, "name": name, **ARM}
        for kind, alter in ALTERED.items():
            actions, states = zip(*(alter(*episode) for episode in episodes), strict=True)
            names = {"action": joints, "observation.state": joints}
            root = make_dataset(folder / kind / name, actions, states=states, names=names)
            entries[name, kind] = {"root": root, "name": f"{name} {kind}", **ARM}
    return entries


def test_every_head_of_real_datasets_is_quiet_until_one_is_altered(so101, real):
    config = load_mixture(mixture(*real.values()))
    openings, surveys = survey_entries(config, LocalEngine(threads=1), images=False)
    entries = dict(zip(real, (opening.entry for opening in openings), strict=True))
    heads = [head for size in range(2, 6) for head in combinations(so101, size)]
    assert len(heads) == 26
    for head in heads:
        assert list(disagreements([entries[name, None] for name in head], surveys, config)) == []
        for odd, kind in product(head, ALTERED):
            members = [entries[name, kind if name == odd else None] for name in head]
            found = list(disagreements(members, surveys, config))
            [(dataset, found_kind)] = set(named(found))
            assert found_kind == kind
            if len(head) > 2:
                assert dataset == f"{odd} {kind}"
            else:
                assert "only two" in found[0].message + found[0].fix


@pytest.mark.parametrize("kind", ["gripper_polarity", "head_ranges"])
@pytest.mark.parametrize("odd", ["so101_allen", "so101_robby_v6"])
def test_the_lines_give_an_altered_real_dataset_its_values_back(so101, real, odd, kind):
    document = mixture(*(real[name, kind if name == odd else None] for name in so101))
    values = mended(document, mismatches(document)).entry(f"{odd} {kind}").values("actions")
    np.testing.assert_allclose(values, np.vstack([actions for actions, _ in so101[odd]]), atol=1e-3)

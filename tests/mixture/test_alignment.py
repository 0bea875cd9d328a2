import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robomix
from robomix.integrations.opentau.mixture import plain_mixture
from robomix.mixture import CameraSlots
from tests.support.cameras import add_embedded_images
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.streams import fitted, samples

ARM = {"robot_type": "arm", "control_mode": "joint"}
CENTRES = {"x": 0, "y": 10, "z": 20}
DELTAS = {"use_delta_joint_actions": True}


@pytest.fixture
def arm(tmp_path):
    """Makes an entry whose joints, each in a range of its own, are stored in the order given."""

    def make(name, joints="xyz", cameras="", state=None, **fields):
        state = state or joints
        motion = [smooth(12, 3, [ord(name), episode]) for episode in range(3)]

        def stored(order):
            dims = ["xyz".index(joint) for joint in order.lower()]
            return [(values + list(CENTRES.values()))[:, dims] for values in motion]

        names = {"action": list(joints), "observation.state": list(state)}
        root = make_dataset(tmp_path / name, stored(joints), states=stored(state), names=names)
        for camera in cameras.split():
            add_embedded_images(root, f"observation.images.{camera}", size=(8, 8))
        return {"root": root, **ARM, **fields}

    return make


def opened(*entries, **options):
    return robomix.Mixture.open({"datasets": list(entries), "val_split_ratio": 0}, 8, **options)


def joints_of(mixture, role="actions"):
    """For each entry, its joints in their order, as the values show them."""
    means = (entry.values(role).mean(axis=0) for entry in mixture.robots)
    return ["".join("xyz"[round(value / 10)] for value in mean) for mean in means]


def slots_of(mixture):
    return [
        {key.rpartition(".")[2]: slot for slot, key in entry.cameras.items()}
        for entry in mixture.robots
    ]


def test_joints_take_the_first_order_of_their_head(arm):
    other_robot = arm("d", "zyx", robot_type="other")
    mixture = opened(arm("a"), arm("b", "ZXY", state="yxz"), arm("c", "zxy"), other_robot)
    assert joints_of(mixture) == joints_of(mixture, "state") == ["xyz", "xyz", "xyz", "zyx"]


def test_the_way_back_gives_each_dataset_its_stored_order(arm):
    everything = DELTAS | {"delta_action_state_map": {0: 0, 1: 1, 2: 2}}
    b = arm("b", "zxy", **everything)
    mixture, bundle = fitted([arm("a", **everything), b])
    alone = opened({"root": b["root"]})
    chunks, _ = mixture.chunks("b", 0)
    restored = bundle.restore(chunks, alone.robots[0].values("state")[:12], "b")
    np.testing.assert_allclose(restored, alone.chunks("b", 0)[0], atol=1e-6)
    assert plain_mixture(bundle)["datasets"][1]["action_index"] == [1, 2, 0]


@pytest.mark.parametrize("pairs", [{1: 1, 2: 2}, {0: 0, 1: 1}])
def test_a_delta_map_moves_with_its_joints_or_is_the_one_map_of_all(arm, pairs):
    a = arm("a", **DELTAS, delta_action_state_map={0: 0, 1: 1})
    b = arm("b", "zxy", **DELTAS, delta_action_state_map=pairs)
    mixture, bundle = fitted([a, b])
    for chunks, _ in (mixture.chunks("a", 0), mixture.chunks("b", 0)):
        np.testing.assert_allclose(chunks[:, 0].mean(axis=0), [0, 0, 20], atol=2)
    bundle.require_match(opened(b))


def test_stated_orders_stay_and_are_followed(arm):
    stated = arm("b", "zxy", "wrist top", action_index=[0, 2, 1]) | {"cameras": ["wrist", "top"]}
    mixture = opened(arm("a", "xyz", "top wrist"), stated)
    assert joints_of(mixture) == ["zyx", "zyx"]
    assert slots_of(mixture) == [{"wrist": 0, "top": 1}] * 2


def test_a_stated_correction_of_wrong_names_is_not_undone(arm):
    stated = arm("b", "xyz", "top wrist", action_index=[1, 0, 2]) | {"cameras": ["wrist", "top"]}
    mixture = opened(arm("a", "xyz", "top wrist"), stated)
    assert joints_of(mixture) == ["xyz", "yxz"]
    assert slots_of(mixture) == [{"top": 0, "wrist": 1}, {"wrist": 0, "top": 1}]


@pytest.mark.parametrize(
    ("layouts", "expected"),
    [
        (["wrist top", "top wrist"], [{"wrist": 0, "top": 1}] * 2),
        (["top wrist", "Wrist"], [{"top": 0, "wrist": 1}, {"Wrist": 1}]),
        (["top wrist", "front side"], [{"top": 0, "wrist": 1}, {"front": 0, "side": 1}]),
        (["top wrist", "front top"], [{"top": 0, "wrist": 1}, {"top": 0, "front": 2}]),
        (["top", "wrist", "top wrist"], [{"top": 0}, {"wrist": 1}, {"top": 0, "wrist": 1}]),
    ],
)
def test_a_camera_has_one_slot_in_all_heads(arm, layouts, expected):
    pairs = zip("abc", layouts, strict=False)
    entries = [arm(name, cameras=layout, robot_type=name) for name, layout in pairs]
    assert slots_of(opened(*entries)) == expected


@given(st.lists(st.lists(st.sampled_from(["top", "side", "wrist", "left_hand"]), unique=True)))
def test_no_camera_is_lost_or_has_two_slots(stored):
    slots, seen = CameraSlots(), {}
    layouts = [slots.layout_of(dict(enumerate(names))) for names in stored]
    slots.add_as_stored(layouts)
    placed = list(map(slots.keys_by_slot, layouts))
    assert placed[:1] == [dict(enumerate(names)) for names in stored[:1]]
    for names, cameras in zip(stored, placed, strict=True):
        assert sorted(cameras.values()) == sorted(names)
        assert all(seen.setdefault(name, slot) == slot for slot, name in cameras.items())


def test_subsets_and_new_entries_follow_the_bundle(arm, tmp_path):
    a, b = arm("a", "xyz", "top wrist"), arm("b", "zxy", "wrist top")
    c = arm("c", "yzx", "wrist top")
    fitted([a, b])[1].save(tmp_path / "bundle")
    bundle = robomix.Bundle.load(tmp_path / "bundle")
    assert joints_of(opened(b)) == ["zxy"]
    for mixture in (bundle.as_recorded(opened(b)), opened(b, recorded=bundle.recorded)):
        bundle.require_match(mixture)
        assert bundle.as_recorded(mixture) is mixture
        assert (joints_of(mixture), slots_of(mixture)) == (["xyz"], [{"top": 0, "wrist": 1}])
    bundle.require_match(opened(b, a))
    extended = robomix.fit(opened(c, b), extend=bundle)
    record = extended.manifest.datasets["c"]
    assert record.actions.names == record.state.names == ["x", "y", "z"]
    assert record.cameras == bundle.manifest.datasets["a"].cameras


def test_the_first_conventions_align_nothing(arm):
    a, b = arm("a", "xyz", "top wrist"), arm("b", "zxy", "wrist top")
    mixture = opened(a | {"conventions": 1}, b | {"conventions": 1})
    assert joints_of(mixture) == ["xyz", "zxy"]
    assert slots_of(mixture) == [{"top": 0, "wrist": 1}, {"wrist": 0, "top": 1}]


def test_a_merge_aligns_untagged_datasets(arm, tmp_path):
    entries = [{"root": arm("a")["root"]}, {"root": arm("b", "zxy")["root"]}]
    with pytest.warns(robomix.RobomixWarning):
        robomix.merge(opened(*entries), tmp_path / "merged")
    actions = opened({"root": tmp_path / "merged"}).robots[0].values("actions")
    assert np.abs(actions - list(CENTRES.values())).max() < 5


def test_plan_shows_what_was_moved(arm, cli, tmp_path):
    entries = [arm("a", "xyz", "top wrist"), arm("b", "zxy", "wrist", state="xyz")]
    path = write_mixture(tmp_path / "mixture.json", entries)
    first, second = json.loads(cli("plan", path, "--json").out)["datasets"]
    assert "aligned" not in first
    slots = {"observation.images.wrist": 1}
    assert second["aligned"] == {"action_index": [1, 2, 0], "camera_slots": slots}
    assert "[1, 2, 0]" in cli("plan", path).out.partition("Aligned by name")[2]


def test_the_shared_pair_shows_top_and_wrist_in_the_same_slots(shared):
    roots = [shared / f"faults/cameras_{name}_first" for name in ("top", "wrist")]
    mixture, bundle = fitted(roots)
    seen = samples(robomix.Stream(mixture, bundle, 8, image_size=(64, 64)), 16)
    assert {sample["dataset"] for sample in seen} == {root.name for root in roots}
    # The first block of the top camera is lit, and the second of the wrist camera.
    for sample in seen:
        np.testing.assert_array_equal(sample["images"][:, 8, [8, 24], 0] > 127, np.eye(2))


@pytest.mark.parametrize(("dims", "count"), [([0, 1, 2], 1), (["x", "y", "z"], 0)])
def test_check_finds_groups_that_number_other_joints(arm, cli, tmp_path, dims, count):
    groups = {"action_groups": {"arm": {"kind": "joints", "dims": dims}}}
    path = write_mixture(tmp_path / "mixture.json", [arm("a", **groups), arm("b", "zxy", **groups)])
    findings = json.loads(cli("check", path, "--json").out)["findings"]
    assert [f["dataset"] for f in findings if f["kind"] == "joint_names"] == ["b"] * count

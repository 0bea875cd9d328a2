"""Poses that are computed from joints, and the way back."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

import robomix
from robomix import ConfigError, DataError, Mixture
from robomix.mixture.urdf import read_chain
from robomix.transforms import ROT6D
from tests.support.datasets import make_dataset
from tests.support.errors import raises_fault
from tests.support.motions import CHUNK, FRAMES, STEPS, entry, fit, opened
from tests.support.urdf import (
    EVERY_TYPE,
    FIVE_JOINTS,
    SIX_JOINTS,
    plain_poses,
    pose_group,
    urdf_text,
    wandering,
)

RADIANS = wandering(FRAMES + 1, 5)


def chain_of(folder, joints):
    return read_chain(Path(pose_group(folder, joints)["urdf"]), "tool_link")


def arm(hand, stored=RADIANS, **fields):
    return entry(stored[1:], stored[:-1], {"hand": hand}, **fields)


def test_forward_kinematics_equals_the_plain_version(tmp_path):
    joints = np.random.default_rng(0).uniform(-4, 4, (50, 4))
    poses = chain_of(tmp_path, EVERY_TYPE).poses(joints.reshape(5, 10, 4))
    np.testing.assert_allclose(poses.reshape(50, 9), plain_poses(EVERY_TYPE, joints), atol=1e-12)


def test_forward_kinematics_equals_mujocos(tmp_path):
    mujoco = pytest.importorskip("mujoco")
    options = '<mujoco><compiler fusestatic="false"/></mujoco></robot>'
    model = mujoco.MjModel.from_xml_string(urdf_text(EVERY_TYPE).replace("</robot>", options))
    data, chain = mujoco.MjData(model), chain_of(tmp_path, EVERY_TYPE)
    for joints in np.random.default_rng(0).uniform(-2, 2, (20, 4)):
        data.qpos[:] = joints
        mujoco.mj_kinematics(model, data)
        tool = data.body("tool_link")
        np.testing.assert_allclose(chain.poses(joints), [*tool.xpos, *tool.xmat[:6]], atol=1e-12)


def test_a_namespace_and_a_byte_order_mark_change_nothing(tmp_path):
    text = urdf_text(EVERY_TYPE).replace("<robot ", '<robot xmlns="urn:robots" ')
    (tmp_path / "other.urdf").write_text(text, "utf-8-sig")
    assert read_chain(tmp_path / "other.urdf", "tool_link") == chain_of(tmp_path, EVERY_TYPE)


def test_base_link_starts_the_chain_later(tmp_path):
    hand = pose_group(tmp_path, base_link="shoulder_lift_link", dims=[2, 3, 4])
    poses = opened(arm(hand)).entry("a").values("actions")
    np.testing.assert_allclose(poses, plain_poses(FIVE_JOINTS[2:], RADIANS[1:, 2:]), atol=1e-12)


@pytest.mark.parametrize("relative", [False, True, "base"])
def test_joints_in_any_unit_come_back_from_a_bundle_without_the_urdf(tmp_path, relative):
    joints = wandering(FRAMES + 1, 4)
    units = {"unit": "mm", "angle_unit": "deg", "scale": [2, -1, 0.5, 1], "offset": [5, 0, 9, -3]}
    stored = (joints * [1000, *[180 / np.pi] * 3] - units["offset"]) / units["scale"]
    hand = pose_group(tmp_path, EVERY_TYPE, dims=[3, 2, 1, 0], **units)
    stored = stored[:, ::-1]
    mixture = opened(arm(hand, stored), action_space={"relative": relative, "rotation": "rotvec"})
    poses = mixture.entry("a").values("actions")
    np.testing.assert_allclose(poses, plain_poses(EVERY_TYPE, joints[1:]), atol=1e-12)
    chunks = mixture.chunks("a", 0)[0]
    fit(mixture).save(tmp_path / "bundle")
    Path(hand["urdf"]).unlink()
    bundle = robomix.Bundle.load(tmp_path / "bundle")
    bundle.require_match(mixture)
    back = bundle.restore(chunks, stored[:-1], "a")
    np.testing.assert_allclose(back.reshape(-1, 4), stored[1:][STEPS], atol=1e-4)


@pytest.mark.parametrize("rotation", [[0, 0, 0.3], [0.2, -0.4, 0.1]])
def test_five_joints_get_the_pose_that_scipy_finds_nearest_within_the_limits(tmp_path, rotation):
    chain = chain_of(tmp_path, FIVE_JOINTS)
    start = np.array([0.2, 0.1, 1.1, 0.3, 0])
    pose = plain_poses(FIVE_JOINTS, [[0.3, 0.2, 1.3, 0.2, 0.1]])
    turned = Rotation.from_rotvec(rotation) * Rotation.from_matrix(ROT6D.matrices(pose[:, 3:]))
    pose[:, 3:] = ROT6D.values(turned.as_matrix())

    def errors(joints):
        reached = plain_poses(FIVE_JOINTS, [joints])
        turn = turned * Rotation.from_matrix(ROT6D.matrices(reached[:, 3:])).inv()
        return [*(reached - pose)[0, :3] * 10 / chain.length, *turn.as_rotvec()[0]]

    expected = least_squares(errors, start, bounds=chain.limits, ftol=1e-14, xtol=1e-14).x
    [joints] = chain.follow(pose, start)
    np.testing.assert_allclose(joints, expected, atol=1e-5)
    assert joints[2] == 1.2


def test_the_arm_keeps_the_posture_of_its_state(tmp_path):
    chain = chain_of(tmp_path, SIX_JOINTS)
    joints = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    flipped = joints * [1, 1, 1, 1, -1, 1] + [0, 0, 0, np.pi, 0, 3 * np.pi]
    for posture in (joints, flipped):
        solved = chain.follow(chain.poses(joints[None]), posture + 0.1)
        np.testing.assert_allclose(solved, [posture], atol=1e-7)


def test_a_small_motion_that_would_spin_the_wrist_is_an_error(tmp_path):
    chain = chain_of(tmp_path, SIX_JOINTS)
    sideways = chain.poses(np.array([[0, 0, 0, 1.5, 0.05, -1.5]]))
    with pytest.raises(DataError, match="forearm_roll would have to jump"):
        chain.follow(sideways, np.array([0, 0, 0, 0, 0.05, 0]))


def test_bad_poses_and_states_are_errors(tmp_path):
    mixture = opened(arm(pose_group(tmp_path)))
    bundle, chunks = fit(mixture), mixture.chunks("a", 0)[0]
    with raises_fault(DataError, "joint_limits", "a", None, "shoulder_pan at"):
        bundle.restore(chunks, np.degrees(RADIANS[:-1]), "a")
    for distance in (0.3, 1e6):
        chunks[3, 2, 0] += distance
        with raises_fault(DataError, "out_of_reach", "a", None, "step 2 of chunk 3"):
            bundle.restore(chunks, RADIANS[:-1], "a")
    with raises_fault(DataError, "not_finite", "a", None):
        bundle.restore(np.zeros((CHUNK, 9)), RADIANS[0], "a")


def test_the_limits_widen_to_the_recorded_actions_and_no_further(tmp_path):
    beyond = RADIANS + np.array([0, 0, 0.9, 0, 0])
    mixture = opened(arm(pose_group(tmp_path), beyond))
    bundle = fit(mixture)
    back = bundle.restore(mixture.chunks("a", 0)[0], beyond[:-1], "a")
    np.testing.assert_allclose(back.reshape(-1, 5), beyond[1:][STEPS], atol=1e-7)
    further = plain_poses(FIVE_JOINTS, beyond[:CHUNK] * [1, 1, 0, 1, 1] + [0, 0, 1.4, 0, 0])
    elbow = bundle.restore(further, beyond[0], "a")[:, 2]
    assert beyond[1:, 2].max() > 1.2 and (elbow == beyond[1:, 2].max()).all()


@pytest.mark.parametrize("state", ["as stored", "joints in degrees", "other values"])
def test_the_states_joints_are_found_or_missed_loudly(tmp_path, state):
    in_degrees = {"kind": "joints", "dims": [4, 3, 2, 1, 0], "angle_unit": "deg"}
    states, groups = {
        "as stored": (RADIANS[:-1], None),
        "joints in degrees": (np.degrees(RADIANS[:-1, ::-1]), {"hand": in_degrees}),
        "other values": (RADIANS[:-1], {"force": {"kind": "values", "dims": [*range(5)]}}),
    }[state]
    mixture = opened(
        entry(RADIANS[1:], states, {"hand": pose_group(tmp_path)}, state_groups=groups)
    )
    bundle, chunks = fit(mixture), mixture.chunks("a", 0)[0]
    if state == "other values":
        with pytest.raises(ConfigError, match="Add a group of the same name to state_groups"):
            bundle.restore(chunks, states, "a")
    else:
        back = bundle.restore(chunks, states, "a").reshape(-1, 5)
        np.testing.assert_allclose(back, RADIANS[1:][STEPS], atol=1e-7)


@pytest.mark.parametrize(
    ("stored", "fields", "kind", "fix"),
    [
        (np.degrees(RADIANS), {}, "angle_unit", '"angle_unit": "deg"'),
        (RADIANS, {"angle_unit": "deg"}, "angle_unit", '"angle_unit": "rad"'),
        (2048 + 650 * RADIANS, {"angle_unit": "deg"}, "joint_limits", "scale"),
        (RADIANS + np.array([0, 0, 1.8, 0, 0]), {}, "joint_limits", "elbow_flex runs from"),
    ],
)
def test_joints_that_cannot_be_as_declared_are_refused(tmp_path, stored, fields, kind, fix):
    hand = pose_group(tmp_path, **fields)
    with raises_fault(DataError, kind, "a", None, fix):
        fit(opened(arm(hand, stored)))
    assert "a" in fit(opened(arm(hand, stored, accept=[kind]))).manifest.datasets


def test_another_urdf_no_longer_matches_the_bundle(tmp_path):
    bundle = fit(opened(arm(pose_group(tmp_path))))
    longer = [*FIVE_JOINTS[:-1], ("tool", "fixed", (0.11, 0, 0), (0, 0, 0), (0, 0, 0), None)]
    with pytest.raises(ConfigError, match="tool_link, version"):
        bundle.require_match(opened(arm(pose_group(tmp_path, longer))))


def test_the_urdf_is_found_beside_the_file_and_names_must_be_in_its_order(tmp_path, cli):
    names = [f"{joint[0]}.pos" for joint in FIVE_JOINTS[:5]][::-1]
    columns = {"action": names, "observation.state": names}
    make_dataset(tmp_path / "a", [RADIANS[1:]], states=[RADIANS[:-1]], names=columns)
    file = tmp_path / "mixture.json"

    def write(dims):
        groups = {"hand": pose_group(tmp_path, urdf="arm.urdf", dims=dims)}
        file.write_text(json.dumps({"datasets": [{"root": "a", "action_groups": groups}]}))

    write([0, 1, 2, 3, 4])
    with pytest.raises(ConfigError, match=re.escape("Write dims: [4, 3, 2, 1, 0]")):
        Mixture.open(file)
    write(names[::-1])
    (tmp_path / "elsewhere").mkdir()
    cli("check", file, "--write", tmp_path / "elsewhere/clean.yaml")
    assert Mixture.open(tmp_path / "elsewhere/clean.yaml").entry("a").action_dim == 9


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</robot>", "", "not valid XML"),
        ("<robot ", '<?xml version="1.0" encoding="nope"?><robot ', "not valid XML"),
        ("<robot ", '<!DOCTYPE r [<!ENTITY e SYSTEM "other.xml">]><robot ', "DOCTYPE"),
        ("robot", "mujoco", "outermost element"),
        ("</robot>", '<x:if xmlns:x="urn:xacro"/></robot>', "Expand them"),
        ("tool_link", "tip", "Choose from: base, shoulder_pan_link, .*, tip"),
        ('"fixed"', '"floating"', "only revolute, continuous, prismatic, fixed"),
        ('"fixed"', '"continuous"', "all zeros"),
        ('<parent link="base"/>', "", "has no <parent"),
        ('<parent link="base"/>', '<parent link="tool_link"/>', "loop"),
        ('<parent link="base"/>', '<parent link="floor"/>', "'floor' .* is not a link"),
        ('xyz="0.1 0 0"', 'xyz="0.1 nan 0"', "tool has <origin xyz="),
        ('xyz="0.1 0 0"', 'xyz="${length} 0 0"', "tool has <origin xyz="),
        ('<limit lower="-1.2" upper="1.2"/>', "", "elbow_flex needs a <limit"),
        ('upper="1.2"/>', 'upper="1.2"/><mimic joint="x"/>', "such as shoulder_lift_link"),
    ],
)
def test_a_malformed_urdf_is_explained(tmp_path, old, new, message):
    hand = pose_group(tmp_path)
    Path(hand["urdf"]).write_text(urdf_text(FIVE_JOINTS).replace(old, new))
    with pytest.raises(ConfigError, match=rf"^a: action_groups\.hand: .*arm\.urdf: .*{message}"):
        opened(arm(hand))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"urdf": "absent.urdf"}, "does not exist"),
        ({"urdf": "."}, "not a file"),
        ({"urdf": None}, "needs urdf"),
        ({"link": ""}, "needs a link. Choose from: base, "),
        ({"link": "tool"}, "Did you mean 'tool_link'.* Choose from: base, "),
        ({"link": "base"}, "no joint moves"),
        ({"base_link": "floor"}, "Choose from: base, shoulder_pan_link"),
        ({"dims": [0, 1]}, "5 joints move tool_link: shoulder_pan, .*, wrist_roll"),
        ({"rotation": "rotvec"}, "has no rotation"),
    ],
)
def test_a_wrong_group_is_explained(tmp_path, fields, message):
    with pytest.raises(ConfigError, match=message):
        opened(arm(pose_group(tmp_path, **fields)))


def test_a_real_frankas_joints_give_its_recorded_poses(shared):
    panda = {"kind": "pose", "urdf": shared / "urdf/panda.urdf", "link": "panda_hand"}
    recorded = {"kind": "pose", "rotation": "quat_wxyz"}
    columns = ["state.joints", "state.eef_position", "state.eef_quaternion"]
    fields = {
        "root": shared / "datasets/franka_internvla_sim",
        "data_features_name_mapping": {"actions": "state.joints", "state": columns},
        "state_groups": {
            "computed": panda | {"dims": [*range(7)]},
            "recorded": recorded | {"dims": [*range(7, 14)]},
        },
    }
    state = opened(fields).robots[0].values("state")
    np.testing.assert_allclose(state[:, :9], state[:, 9:], atol=1e-5)


@pytest.mark.parametrize("name", ["so101_allen", "so101_robby_v5"])
def test_real_so101_chunks_go_to_poses_and_back(shared, name):
    urdf = shared / "urdf/so101_new_calib.urdf"
    hand = {"kind": "pose", "urdf": urdf, "link": "gripper_frame_link", "angle_unit": "deg"}
    groups = {"hand": hand | {"dims": [0, 1, 2, 3, 4]}}
    root = shared / "datasets" / name
    fields = {"root": root, "action_groups": groups, "state_groups": groups}
    relative = {"action_space": {"relative": "base"}}
    with pytest.raises(DataError, match=r"joint_calibration.*stop at exactly 100"):
        fit(Mixture.open({"datasets": [fields], **relative}, 50))
    fields["accept"] = ["joint_calibration"]
    mixture = Mixture.open({"datasets": [fields], **relative}, 50)
    rows = np.arange(0, 2500, 10)
    stored = Mixture.open(root, 50).robots[0].samples(rows)
    bundle = fit(mixture)
    back = bundle.restore(mixture.robots[0].chunks(rows)[0], stored.state[:, 0], name)
    np.testing.assert_allclose(back, stored.actions[..., :5], atol=1e-3)

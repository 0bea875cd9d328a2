"""The state that `init` writes is what a real robot could send."""

import warnings

import numpy as np
import pytest

import robomix
from tests.support.datasets import make_dataset
from tests.support.formats import write_hdf5
from tests.tools.check.arms import picks

ARM = "obs.robot{0}_eef_pos obs.robot{0}_eef_quat obs.robot{0}_gripper_qpos"
ROBOMIMIC = "states obs.object obs.robot0_joint_pos next_obs.robot0_eef_pos"
LIBERO = "obs.ee_states obs.gripper_states"
ISAAC = "states.articulation.robot.joint_position states.rigid_object.cube.root_pose"


def opened_quietly(path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        mixture = robomix.Mixture.open(path)
    assert [str(w.message) for w in caught if "held" not in str(w.message)] == []
    return mixture


@pytest.mark.parametrize(
    ("stored", "state"),
    [
        (f"{ROBOMIMIC} {ARM.format(0)}", ARM.format(0)),
        (f"{ROBOMIMIC} {ARM.format(1)} {ARM.format(0)}", f"{ARM.format(0)} {ARM.format(1)}"),
        (f"states robot_states obs.joint_states {LIBERO}", LIBERO),
        (f"{ISAAC} obs.joint_pos obs.joint_vel obs.object_position obs.actions", "obs.joint_pos"),
        ("state.arm state.object_pose state.gripper", "state.arm state.gripper"),
        ("obs.joint_pos obs.joint_target obs.mug_pos obs.gripper", "obs.joint_pos obs.gripper"),
        ("states joint_torques obs.object obs.mug_pos", ""),
    ],
)  # fmt: skip
def test_the_state_is_the_robots_and_no_command_asks_about_it(tmp_path, stored, state):
    values = {name: picks(n)[0] for n, name in enumerate(["actions", *stored.split()])}
    robomix.init(write_hdf5(tmp_path / "demo.hdf5", [values]), tmp_path / "m.yaml")
    [entry] = opened_quietly(tmp_path / "m.yaml").entries
    expected = np.hstack([np.empty((90, 0)), *(values[name] for name in state.split())])
    np.testing.assert_allclose(entry.values("state"), expected, rtol=1e-6)


def test_push_t_loses_the_pose_of_its_block(tmp_path):
    widths = {"action": 2, "state": 5, "keypoint": 18, "n_contacts": 1}
    values = {name: np.random.default_rng(n).random((30, n)) for name, n in widths.items()}
    robomix.init(write_hdf5(tmp_path / "demo.hdf5", [values]), tmp_path / "m.yaml")
    [entry] = opened_quietly(tmp_path / "m.yaml").entries
    np.testing.assert_allclose(entry.values("state"), values["state"][:, :2])


def test_a_dataset_whose_only_state_is_an_objects_pose_gets_no_state(tmp_path):
    values = {"actions": picks(0)[0], "state.cube_pose": picks(1)[0]}
    robomix.init(write_hdf5(tmp_path / "demo.hdf5", [values]), tmp_path / "m.yaml")
    [entry] = opened_quietly(tmp_path / "m.yaml").entries
    assert (entry.config.columns("state"), entry.state_dim) == ([], 0)


def test_an_absent_state_an_inferred_prompt_and_an_absent_robot_are_confirmed(record, tmp_path):
    make_dataset(tmp_path / "data/bare", picks(7), columns={"observation.state": None})
    values = {"action": picks(8)[0], "instruction": np.array([b"wipe"] * 90)}
    write_hdf5(tmp_path / "data/told.hdf5", [values])
    record("arm", robot_type=None), record("named")
    robomix.init(tmp_path / "data", tmp_path / "m.yaml")
    mixture = opened_quietly(tmp_path / "m.yaml")
    assert (mixture.entry("bare").state_dim, mixture.entry("told.hdf5").prompts([0])) == (
        0,
        ["wipe"],
    )
    assert (mixture.heads["named"], mixture.heads["arm"]) == ("arm::joint", "arm::joint_2")

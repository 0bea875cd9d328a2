"""Full turns and flipped quaternions matter under deltas and linear resampling, and only there."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robomix import Mixture, RobomixWarning
from tests.tools.check.arms import arm, mended, mismatches, mixture, named, picks

LINEAR = {"action_freq": 47, "vector_resample_strategy": "linear"}


def deltas(*dims):
    return {"use_delta_joint_actions": True, "delta_action_state_map": {dim: dim for dim in dims}}


def yawing(turn=2 * np.pi, low=-0.5):
    """Dimension 2 swings about the end of its range, which starts at `low` turns."""

    def stored(values):
        yaw = (values[:, 2] / 20 % 1 + low) * turn
        return np.column_stack([values[:, :2], yaw, values[:, 3]])

    return stored


def flipping(values):
    quaternions = Rotation.from_rotvec(values[:, :3] / 4 + [3.1, 0, 0]).as_quat()
    quaternions *= np.sign(quaternions[:, 3:])
    return np.hstack([values[:, :3], quaternions, values[:, 3:]])


def largest_turn(opened, name="a"):
    """Of dimension 2, between two steps of a chunk, the short way round, in radians."""
    return np.abs(np.angle(np.exp(1j * np.diff(opened.chunks(name, 0)[0][..., 2])))).max()


@pytest.mark.parametrize("stored", [yawing(), yawing(low=0), yawing(360), yawing(360, 0)])
def test_a_full_turn_under_deltas(stored):
    document = mixture(arm("a", picks(0), stored, **deltas(0, 2)))
    (finding,) = mismatches(document)
    assert (finding.kind, finding.place) == ("angle_wrap", "actions dimension 2")
    before, after = (
        m.chunks("a", 0)[0] for m in (Mixture.open(document), mended(document, [finding]))
    )
    assert np.abs(before[..., 2]).max() > 6 > 0.6 > np.abs(after[..., 2]).max()
    np.testing.assert_allclose(after[..., [0, 1, 3]], before[..., [0, 1, 3]], atol=1e-6)


@pytest.mark.parametrize("turn", [2 * np.pi, 360])
def test_a_full_turn_under_linear_resampling(turn):
    document = mixture(arm("a", picks(0), yawing(turn)), **LINEAR, n_obs_history=2)
    (finding,) = mismatches(document)
    assert finding.place == "actions dimension 2 and state dimension 2"
    assert largest_turn(mended(document, [finding])) < 0.1


@pytest.mark.parametrize(("entry", "fields"), [(deltas(*range(7)), {}), ({}, LINEAR)])
def test_a_quaternion_that_flips(entry, fields):
    document = mixture(arm("a", picks(0), flipping, **entry), **fields)
    (finding,) = mismatches(document)
    assert (finding.kind, finding.place) == ("angle_wrap", "actions dimensions 3-6")
    chunks = mended(document, [finding]).chunks("a", 0)[0]
    assert chunks.shape[-1] == 10
    assert np.abs(np.diff(chunks[..., :9], axis=1)).max() < 0.25


def test_a_quaternion_without_a_position_is_no_longer_blended():
    document = mixture(arm("a", picks(0), lambda values: flipping(values)[:, 3:]), **LINEAR)
    chunks = mended(document, mismatches(document)).chunks("a", 0)[0]
    np.testing.assert_allclose(np.linalg.norm(chunks[..., :4], axis=-1), 1)


def test_actions_and_a_state_that_keep_their_angles_in_other_ranges():
    def turned(values):
        return values + np.array([0, 0, 2 * np.pi, 0])

    document = mixture(arm("a", picks(0), actions=turned, **deltas(2)))
    (finding,) = mismatches(document)
    assert "a full turn of 2 pi from the state" in finding.message
    assert np.abs(mended(document, [finding]).chunks("a", 0)[0][..., 2]).max() < 2


def test_the_rest_of_the_head_is_given_the_same_groups():
    document = mixture(
        arm("a", picks(0), yawing(360), **deltas(2)),
        arm("b", picks(1), lambda values: values * [1, 1, 100, 1], **deltas(2)),
    )
    found = mismatches(document)
    assert named(found) == [("a", "angle_wrap")]
    assert np.abs(mended(document, found).entry("b").values("actions")[:, 2]).max() < 1.8


@pytest.mark.parametrize("fields", [LINEAR, {"action_space": {"relative": True}}])
def test_declared_joints_that_wrap_without_saying_so(fields):
    groups = {"arm": {"kind": "joints", "dims": [0, 1, 2], "angle_unit": "deg"}}
    entry = arm("a", picks(0), yawing(360), action_groups=groups, state_groups=groups)
    (finding,) = mismatches(mixture(entry, **fields))
    assert '"wraps": [false, false, true]' in finding.fix
    assert largest_turn(mended(mixture(entry, **fields), [finding])) < 0.1


@pytest.mark.parametrize(
    ("entry", "fields"),
    [
        ({}, {}),
        (deltas(0, 1), {}),
        ({}, {"action_freq": 47}),
        ({}, LINEAR | {"action_freq": 15}),
    ],
)
def test_a_wrap_that_no_step_minds_is_quiet(entry, fields):
    assert mismatches(mixture(arm("a", picks(0), yawing(), **entry), **fields)) == []


@pytest.mark.parametrize(
    "stored",
    [
        lambda v: v * [1, 1, 1, 6] - [0, 0, 0, 3],  # A hand that is sent from -3 to 3.
        lambda v: v * 45,  # Degrees, which do move by 6.28 in a frame.
        lambda v: (
            v * [1, 1, 0.01, 1] + [0, 0, 3.13 * np.sign(v[0, 0]), 0]
        ),  # Only between episodes.
    ],
)
def test_other_jumps_are_quiet(stored):
    entry = arm("a", picks(0, count=6), stored, lead=0, **deltas(0, 1, 2, 3))
    assert mismatches(mixture(entry, **LINEAR)) == []


def test_the_shared_fault(shared):
    document = mixture({"root": shared / "faults/yaw_wraps", "name": "a", **deltas(2)})
    with pytest.warns(RobomixWarning, match="head of its own"):
        opened = mended(document, mismatches(document))
    for episode in opened.entry("a").whole.episodes.tolist():
        assert np.abs(opened.chunks("a", episode)[0][..., 2]).max() <= 0.2


@pytest.mark.parametrize("rotation", ["eef_rotation", "eef_quaternion"])
def test_the_rotations_of_a_real_franka(shared, rotation):
    mapping = {
        role: [f"{prefix}.eef_position", f"{prefix}.{rotation}"]
        for role, prefix in (("actions", "action"), ("state", "state"))
    }
    entry = {"root": shared / "datasets/franka_internvla_sim", "name": "a", **deltas(*range(6))}
    document = mixture(entry | {"data_features_name_mapping": mapping})
    chunks = mended(document, mismatches(document)).chunks("a", 0)[0]
    assert np.abs(np.diff(chunks, axis=1)).max() < 0.2

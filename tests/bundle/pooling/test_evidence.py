"""Faults that only `check` reports, and sound data that looks a little like them."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import robomix
from robomix import DataError, Mixture
from robomix.bundle.pooling import require_poolable
from robomix.engine import LocalEngine
from robomix.mixture.config import load_mixture
from robomix.tools.check import check_mixture
from tests.support.datasets import make_dataset
from tests.tools.check.arms import ARM, arm, mended, mismatches, mixture, named, pasted, picks

DEGREES = 180 / np.pi


def reaching(seed):
    """Each joint has a range of its own, as on a real arm."""
    centres = np.array([0.0, -1.5, 1.2, 2.5, -0.6, 0.0])
    return [values * [1, 0.5, 0.4, 0.3, 0.2, 1] + centres for values in picks(seed, joints=5)]


def head(stored=np.asarray, peers="ab", **fields):
    usual = [arm(name, reaching(seed)) for seed, name in enumerate(peers, 1)]
    return mixture(*usual, arm("odd", reaching(0), stored, **fields))


@pytest.mark.parametrize("peers", ["a", "abc"])
@pytest.mark.parametrize(
    ("stored", "dim"),
    [
        (lambda v: v + np.eye(6)[1] * np.pi / 2, 1),
        (lambda v: v - [0, 0, 0, 0.8, 0, 0], 3),
        (lambda v: v * [1, 1, -1, 1, 1, 1], 2),
        (lambda v: v * [1, 1, 1, 1, 1, 2] - [0, 0, 0, 0, 0, 1], 5),
    ],
)
def test_one_dimension_with_another_zero_sign_or_range(stored, dim, peers):
    found = mismatches(head(stored, peers))
    assert [(f.dataset, f.kind, f.severity, f.place) for f in found] == [
        ("odd", "dimension_range", "warning", f"{role} dimension {dim}")
        for role in ("actions", "state")
    ]


def test_actions_that_lie_beside_the_state_in_one_dimension():
    [finding] = mismatches(head(actions=lambda values: values + np.eye(6)[0] * 0.3))
    assert (finding.kind, finding.place) == ("dimension_range", "actions dimension 0")
    assert "differs from the state by 0.29" in finding.message


@pytest.mark.parametrize("order", [[0, 2, 1, 3, 4, 5], [5, 0, 1, 2, 3, 4], [5, 4, 3, 2, 1, 0]])
def test_unnamed_dimensions_in_another_order(order):
    document = head(lambda values: values[:, order])
    found = mismatches(document)
    assert named(found) == [("odd", "dimension_order")] * 2
    values = mended(document, found).entry("odd").values("actions")
    np.testing.assert_allclose(values, np.vstack(reaching(0)), atol=1e-6)


def test_an_order_that_the_ranges_do_not_settle_gets_no_index():
    odd = arm("odd", picks(0), lambda values: np.roll(values * [50, 50, 50, 1], 1, axis=1))
    usual = [arm(name, picks(n), lambda v: v * [50, 50, 50, 1]) for n, name in enumerate("ab", 1)]
    found = mismatches(mixture(*usual, odd))
    assert named(found) == [("odd", "dimension_order")] * 2
    assert "Set in" not in found[0].fix


STORED = {
    "quat_xyzw": lambda rotations: rotations.as_quat(),
    "quat_wxyz": lambda rotations: np.roll(rotations.as_quat(), 1, axis=1),
    "rot6d": lambda rotations: rotations.as_matrix()[:, :2].reshape(-1, 6),
    "rot6d_columns": lambda rotations: rotations.inv().as_matrix()[:, :2].reshape(-1, 6),
    "rotvec": lambda rotations: rotations.as_rotvec(),
    "xyz": lambda rotations: rotations.as_euler("xyz"),
    "ZYX": lambda rotations: rotations.as_euler("ZYX"),
}


def stored_as(form):
    def stored(values):
        rotations = Rotation.from_rotvec(values[:, 3:6] / 5) * Rotation.from_rotvec([1.9, 0.9, 0.2])
        return np.hstack([values[:, :3], STORED[form](rotations)])

    return stored


def hand(form):
    fields = {"rotation": "euler", "axes": form} if len(form) == 3 else {"rotation": form}
    dims = list(range(stored_as(form)(np.zeros((1, 6))).shape[1]))
    return {"hand": {"kind": "pose", "dims": dims, **fields}}


def posed(name, seed, stored, declared):
    groups = {"action_groups": hand(declared), "state_groups": hand(declared)}
    return arm(name, picks(seed, joints=6), stored_as(stored), **groups)


@pytest.mark.parametrize("peers", ["a", "ab"])
@pytest.mark.parametrize(
    ("stored", "declared"),
    [("quat_wxyz", "quat_xyzw"), ("rot6d_columns", "rot6d"), ("ZYX", "xyz"), ("rotvec", "xyz")],
)
def test_a_rotation_that_is_declared_wrongly(stored, declared, peers):
    usual = [posed(name, seed, "quat_xyzw", "quat_xyzw") for seed, name in enumerate(peers, 1)]
    sound = mixture(*usual, posed("odd", 0, stored, stored))
    assert mismatches(sound) == []
    document = mixture(*usual, posed("odd", 0, stored, declared))
    found = mismatches(document)
    assert named(found) == [("odd", "rotation_convention")] * 2
    assert f'"{stored}"' in found[0].message
    if "Set in" in found[0].fix:
        values, expected = mended(document, found), Mixture.open(sound)
        np.testing.assert_allclose(*(m.entry("odd").values("state") for m in (values, expected)))


def test_actions_whose_rotation_is_stored_otherwise_than_the_states():
    entry = posed("a", 0, "quat_xyzw", "quat_xyzw")
    entry |= arm(
        "a",
        picks(0, joints=6),
        stored_as("quat_xyzw"),
        actions=lambda v: v[:, [0, 1, 2, 6, 3, 4, 5]],
    )
    [finding] = mismatches(mixture(entry))
    assert (finding.kind, finding.place) == ("rotation_convention", "action_groups.hand")
    assert mismatches(pasted(mixture(entry), [finding])) == []


def test_a_quaternion_that_is_declared_against_its_names_is_refused(tmp_path):
    episodes = [np.float32(stored_as("quat_wxyz")(v)) for v in picks(0, joints=6)]
    root = make_dataset(
        tmp_path / "a", episodes, names={"action": ["x", "y", "z", "qw", "qx", "qy", "qz"]}
    )
    document = mixture({"root": root, "name": "a", "action_groups": hand("quat_xyzw"), **ARM})
    with pytest.raises(DataError, match="names these dimensions qw, qx, qy, qz"):
        require_poolable(Mixture.open(document))
    require_poolable(mended(document, mismatches(document)))


def rates(document):
    result = check_mixture(load_mixture(document), LocalEngine(threads=1), images=False)
    return [finding for finding in result.findings if finding.kind == "frame_rates"]


def test_another_frame_rate():
    [finding] = rates(head(fps=10))
    assert finding.dataset == "odd"
    assert pasted(head(fps=10), [finding])["action_freq"] == 10
    assert rates(pasted(head(fps=10), [finding])) == rates(head(fps=29.97)) == []


def test_rollouts_that_start_with_the_gripper_at_the_other_end_are_not_reversed():
    rollouts = picks(0)
    for values in rollouts:
        values[:8, 3] = 0
    assert mismatches(mixture(arm("a", picks(1)), arm("b", picks(2)), arm("odd", rollouts))) == []


def test_steps_in_degrees_are_scaled_and_not_called_joints():
    def steps(values):
        return np.diff(values, axis=0, prepend=values[:1])

    usual = [arm(name, picks(seed), actions=steps) for seed, name in enumerate("ab", 1)]
    odd = arm("odd", picks(0), lambda v: v * [DEGREES, DEGREES, DEGREES, 1], actions=steps)
    lines = mismatches(mixture(*usual, odd))[0].lines
    assert {group["kind"] for group in lines["action_groups"].values()} == {"values"}


def test_init_does_not_propose_a_hands_steps_as_joints(shared, tmp_path):
    pytest.importorskip("h5py")
    folders = [shared / "other-formats" / name for name in ("robosuite_demos", "bridge_rlds")]
    robomix.init(folders, tmp_path / "mixture.yaml", images=False)
    text = (tmp_path / "mixture.yaml").read_text()
    assert "{kind: values" in text
    assert "{kind: joints" not in text

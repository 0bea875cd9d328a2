"""A strong mismatch is refused wherever statistics are taken, until declared or accepted."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import robomix
from robomix import DataError, Mixture, Stream
from robomix.bundle.pooling import measuring, require_poolable
from tests.support.datasets import make_dataset, write_mixture
from tests.tools.check.arms import ARM, arm, mismatches, mixture, pasted, picks

DEGREES = 180 / np.pi
POSE = ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]


def fit(document, **options):
    sizes = {} if options else {"total_chunks": 200, "vocab_size": 1200}
    return robomix.fit(Mixture.open(document), **sizes, **options)


def refusal(document):
    with pytest.raises(DataError) as raised:
        require_poolable(Mixture.open(document))
    return raised.value


def errors(document):
    return {(f.dataset, f.kind) for f in mismatches(document) if f.severity == "error"}


def head(odd, usual=1, joints=6, **fields):
    scales = {"a": usual, "b": usual, "odd": odd}
    entries = [
        arm(name, picks(seed, joints=joints), lambda v, scale=scale: v * scale)
        for seed, (name, scale) in enumerate(scales.items())
    ]
    entries[-1] |= fields
    return mixture(*entries)


@pytest.mark.parametrize(
    ("odd", "usual"),
    [
        ([DEGREES] * 6 + [1], 1),
        ([1] * 6 + [100], [DEGREES] * 6 + [100]),
        ([1000] * 3 + [1] * 4, 1),
        ([1] * 3 + [DEGREES] * 3 + [1], 1),
        ([1000] * 3 + [DEGREES] * 3 + [1], 1),
        ([1] * 7, [1000] * 3 + [1] * 4),
        ([1] * 6 + [100], 1),
    ],
)
def test_other_units_are_refused_with_lines_that_work(odd, usual):
    document = head(odd, usual)
    error = refusal(document)
    assert (error.dataset, error.kind) == ("odd", "head_ranges")
    assert errors(document) == {("odd", "head_ranges")}

    declared = Mixture.open(pasted(document, [SimpleNamespace(dataset="odd", fix=str(error))]))
    require_poolable(declared)
    expected = np.vstack(picks(2, joints=6)) * usual
    np.testing.assert_allclose(declared.entry("odd").values("actions"), expected, rtol=1e-5)

    assert '"accept": ["idle", "head_ranges"]' in str(refusal(head(odd, usual, accept=["idle"])))
    accepted = head(odd, usual, accept=["head_ranges"])
    require_poolable(Mixture.open(accepted))
    assert mismatches(accepted) == []


@pytest.mark.parametrize(
    ("odd", "usual"),
    [
        (0.25, 1),  # A task with small movements.
        ([1 / 57] * 7 + [1] * 7, 1),  # One of two arms rests near zero.
        ([1] * 7 + [57] * 7, 57),
        ([0.01, 0.01, 1e-5, 1e-4, 1e-4, 1e-4, 1], [0.01] * 3 + [0.2] * 3 + [1]),  # Planar deltas.
        ([1, 1, 1, 1, 0.001, 1, 1], 1),
    ],
)
def test_a_task_that_leaves_dimensions_at_rest_is_not_refused_and_gets_no_lines(odd, usual):
    document = head(odd, usual, joints=max(np.size(odd), 7) - 1)
    require_poolable(Mixture.open(document))
    for finding in mismatches(document):
        assert finding.severity == "warning"
        assert not finding.lines or "gripper" in finding.lines["action_groups"]
        assert "joints" not in (finding.lines or {}).get("action_groups", ())


@pytest.mark.parametrize("accepting", [0, 1])
def test_of_two_datasets_either_may_accept(accepting):
    entries = [arm("a", picks(0)), arm("b", picks(1), lambda values: values * DEGREES)]
    assert refusal(mixture(*entries)).kind == "head_ranges"
    entries[accepting]["accept"] = ["head_ranges"]
    require_poolable(Mixture.open(mixture(*entries)))


def test_deltas_beside_absolute_actions_are_refused_as_such():
    def small_steps(values):
        return np.diff(values, axis=0, prepend=values[:1]) * [0.2, 0.2, 0.2, 1]

    document = mixture(
        arm("a", picks(0)), arm("b", picks(1)), arm("odd", picks(2), actions=small_steps)
    )
    assert refusal(document).kind == "action_form"
    assert errors(document) == {("odd", "action_form")}


def test_degrees_that_a_pose_takes_for_radians_are_refused():
    groups = {"hand": {"kind": "pose", "dims": list(range(6)), "rotation": "rotvec"}}
    entry = arm("a", picks(0, joints=5), lambda values: values * 50, action_groups=groups)
    assert refusal(mixture(entry)).kind == "angle_unit"


def test_a_matching_head_is_only_sampled(monkeypatch):
    monkeypatch.setattr(measuring, "summaries_of", None)
    assert require_poolable(Mixture.open(head(1))) is None


def test_the_shared_yaw_is_refused_until_it_is_declared(shared):
    entry = {"root": shared / "faults/yaw_wraps", "name": "a", **ARM}
    entry |= {"use_delta_joint_actions": True, "delta_action_state_map": {2: 2}}
    with pytest.raises(DataError, match="full turn") as raised:
        fit(mixture(entry))
    assert raised.value.kind == "angle_wrap"
    declared = pasted(mixture(entry), [SimpleNamespace(dataset="a", fix=str(raised.value))])
    [fitted] = fit(declared).heads.values()
    assert max(-fitted.stats["actions"].min[2], fitted.stats["actions"].max[2]) <= 0.2
    assert fit(mixture(entry | {"accept": ["angle_wrap"]})).heads


@pytest.fixture
def roots(tmp_path):
    scales = {"a": 1, "b": 1, "odd": DEGREES}
    return [
        make_dataset(tmp_path / name, [np.float32(v * scale) for v in picks(seed)])
        for seed, (name, scale) in enumerate(scales.items())
    ]


@pytest.mark.parametrize("command", ["fit", "train", "weigh", "merge"])
def test_each_command_refuses_and_writes_nothing(command, roots, cli, tmp_path):
    if command in ("train", "weigh"):
        pytest.importorskip("torch")
    file = write_mixture(tmp_path / "mix.json", [{"root": root} for root in roots], defaults=ARM)
    out = tmp_path / ("out.json" if command == "weigh" else "out")
    outcome = cli(command, file, "--out", out)
    assert outcome.code == 1
    assert "odd: head_ranges" in outcome.err
    assert '"angle_unit": "deg"' in outcome.err
    assert not out.is_file()
    assert not list(out.rglob("*.json"))


def test_write_keeps_a_mismatch_and_says_that_it_will_be_refused(roots, cli, tmp_path):
    file = write_mixture(tmp_path / "mix.json", [{"root": root} for root in roots], defaults=ARM)
    outcome = cli("check", file, "--write", tmp_path / "clean.json")
    assert outcome.code == 1
    assert "will refuse it: odd (head_ranges)" in outcome.err
    written = json.loads((tmp_path / "clean.json").read_text())["datasets"]
    assert [entry.get("excluded_episodes") for entry in written] == [None] * 3


@pytest.mark.parametrize("scale", [10, DEGREES, 0.001])
def test_merge_refuses_untagged_datasets_of_another_scale(scale, cli, tmp_path):
    entries = [
        {"root": make_dataset(tmp_path / name, [np.float32(v * factor) for v in picks(seed)])}
        for seed, (name, factor) in enumerate({"a": 1, "odd": scale}.items())
    ]
    file = write_mixture(tmp_path / "mix.json", entries)
    require_poolable(Mixture.open(file))
    outcome = cli("merge", file, "--out", tmp_path / "out")
    assert (outcome.code, "head_ranges" in outcome.err) == (1, True)
    write_mixture(file, entries, defaults={"accept": ["head_ranges"]})
    assert cli("merge", file, "--out", tmp_path / "out").code == 0


def test_a_stored_bundle_keeps_working_with_its_mixture():
    bundle, opened = fit(head(DEGREES, accept=["head_ranges"])), Mixture.open(head(DEGREES))
    assert len(next(Stream(opened, bundle, 4))["actions"]) == 4
    extended = robomix.fit(opened, extend=bundle)
    assert extended.report["extension"]["datasets"] == []


@pytest.fixture(scope="module")
def parent():
    return fit(mixture(arm("old", picks(0), lambda values: values * [1, 0, 1, 1])))


@pytest.mark.parametrize("change", [np.asarray, lambda v: v * [1, 0, 1, 1] + [0, 0.5, 0, 0]])
def test_a_dimension_that_was_constant_in_the_parent_is_refused(parent, change):
    entry = arm("new", picks(1), change)
    with pytest.raises(DataError, match=r"actions dimension 1: .*--refit-head") as raised:
        fit(mixture(entry), extend=parent)
    assert (raised.value.dataset, raised.value.kind) == ("new", "was_constant")
    accepted = fit(mixture(entry | {"accept": ["was_constant"]}), extend=parent)
    assert accepted.report["extension"]["datasets"][0]["lost"] == ["actions 1", "state 1"]
    for fixed in (
        fit(mixture(entry), extend=parent, refit_heads=["arm::joint"]),
        fit(mixture(entry | {"control_mode": "other"}), extend=parent),
    ):
        assert fixed.report["extension"]["datasets"][0]["lost"] == []


def test_new_data_is_compared_with_a_parent_whose_datasets_are_gone(parent):
    def new(scale):
        return mixture(arm("new", picks(1), lambda values: values * [scale, 0, scale, 1]))

    with pytest.raises(DataError, match="another scale than those that the bundle's head"):
        fit(new(DEGREES), extend=parent)
    assert fit(new(2), extend=parent).parent == parent.fingerprint


def test_lines_say_that_they_turn_a_gripper_and_do_not_if_that_is_accepted():
    def stored(values):
        return values * [DEGREES, DEGREES, DEGREES, -1] + [0, 0, 0, 1]

    def message(**fields):
        odd = arm("odd", picks(0), stored, **fields)
        return str(refusal(mixture(arm("a", picks(1)), arm("b", picks(2)), odd)))

    assert "also flip the gripper" in message()
    assert '"closed": 1, "open": 0' in message()
    assert '"closed": 0, "open": 1' in message(accept=["gripper_polarity"])

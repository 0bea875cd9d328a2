"""`init` on a file that exists: it adds what is new, and keeps every byte that is there."""

import json
import re
import shutil

import numpy as np
import pytest

import robomix
from robomix.mixture.config import load_mixture
from tests.support.datasets import edit_info
from tests.support.formats import write_hdf5
from tests.support.hub import mock_hub
from tests.tools.check.arms import mismatches, picks
from tests.tools.init.test_cameras import film, slots_of


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mixture.yaml"


@pytest.fixture
def again(path):
    """Run `init` again, and return the heads of what it added, having lost no byte."""

    def run():
        before = path.read_bytes()
        report = robomix.init(path.parent / "data", path)
        after = iter(path.read_bytes())
        assert all(byte in after for byte in before)
        assert (path.read_bytes() == before) == (not report["datasets"])
        added = {dataset["name"]: dataset["head"] for dataset in report["datasets"]}
        assert added.items() <= robomix.Mixture.open(path).heads.items()
        return added

    return run


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_new_datasets_join_the_heads_as_the_user_has_named_them(record, path, again):
    record("a"), record("b")
    robomix.init(path.parent / "data", path)
    edit(path, "control_mode: joint", "control_mode: mine  # Checked.\n    robot_type: koch")
    stamp = path.stat().st_mtime_ns
    assert (again(), path.stat().st_mtime_ns) == ({}, stamp)

    record("c"), record("later/a"), record("crane", robot_type="crane")
    record("reordered", lambda v: v[:, ::-1], ["gripper", "roll", "lift", "pan"])
    record("degrees", lambda v: v * [57.3, 57.3, 57.3, 1])
    edit_info(record("stated"), control_mode="velocity")
    assert again() == {
        **dict.fromkeys(["c", "later/a", "reordered"], "koch::mine"),
        "crane": "crane::joint",
        "degrees": "arm::joint",
        "stated": "arm::velocity",
    }
    mixture = robomix.Mixture.open(path)
    assert mixture.names[:2] == ["a", "b"]
    assert mixture.entry("reordered").dimension_names("actions")[0] == "pan"
    assert "It does not join koch::mine: head_ranges" in path.read_text()
    assert (mismatches(path), again()) == ([], {})


def test_a_dataset_that_does_not_fit_gets_another_mode(record, path, again):
    record("a")
    robomix.init(path.parent / "data", path)
    record("wide", joints=["pan", "lift", "roll", "flex", "gripper"], robot_type="ARM")
    assert again() == {"wide": "ARM::joint_2"}


def test_a_new_dataset_gets_the_conversions_of_the_members_that_it_resembles(record, path, again):
    def in_degrees(values):
        return values * [*[180 / np.pi] * 3, 1]

    record("rad"), record("deg", in_degrees)
    path.write_text("""\
action_space: {relative: true}
defaults:
  control_mode: joint
  action_groups: &usual
    arm: {kind: joints, dims: [0, 1, 2], angle_unit: rad}
    hand: {kind: gripper, dims: [3], closed: 0, open: 1}
  state_groups: *usual
datasets:
  - root: data/rad
  - root: data/deg
    action_groups: &deg {arm: {angle_unit: deg}}
    state_groups: *deg
""")
    record("new deg", in_degrees), record("new rad")
    record("unnamed", joints=["a", "b"])
    with pytest.warns(robomix.RobomixWarning, match="unusable: unnamed.*action_groups"):
        assert again() == {"new deg": "arm::joint", "new rad": "arm::joint"}
    mixture = robomix.Mixture.open(path)
    for name, seed in (("new deg", 2), ("new rad", 3)):
        np.testing.assert_allclose(
            mixture.entry(name).values("actions"), np.vstack(picks(seed)), atol=1e-5
        )


def test_new_cameras_follow_the_slots_that_the_user_has(path, again):
    film(path.parent / "data", ["top wrist", "front"])
    path.write_text(
        "datasets:\n- {root: data/d0, cameras: [wrist, top]}\n"
        "- {root: data/d1, data_features_name_mapping: {camera1: observation.images.front}}\n"
    )
    film(path.parent / "data", ["top wrist", "side hand", "top front"], first=2)
    assert len(again()) == 3
    assert slots_of(path) == ["hand wrist", "front side top", "front"]


def test_what_is_listed_or_was_taken_out_is_not_added(record, path, again, cli):
    data = path.parent / "data"
    record("deleted"), record("a, #1"), record("kept")
    (record("broken") / "meta/info.json").write_text("{")
    robomix.init(data, path)
    text = path.read_text()
    for name in ("pattern1", "pattern2", "spelled", "linked", "off", "off, too", "flow", "old1"):
        record(name)
    (data / "suite").mkdir()
    write_hdf5(data / "suite/one.hdf5", [{"actions": picks(50)[0]}])
    (path.parent / "link").symlink_to(data / "linked")
    path.write_text(f"""\
datasets:
  - root: data/kept
  - root: data/pattern*
  - root: {data}/../data/spelled/
  - root: link
  - root: data/suite
  # - root: data/off  # Too noisy.
#  - root: data/off, too
  # - {{"root": 'data/flow', name: x}}
  # - root: data/old?
  # See root: https://example.invalid/data
{text[text.index("# LEFT OUT") :]}""")
    assert again() == {}
    printed = cli("init", data, "--out", path)
    assert "is unchanged" in printed.out and "and 3 more" in printed.out
    assert "warning" not in printed.err

    shutil.rmtree(data / "broken")
    record("broken")
    edit(path, "# ADDED: data/deleted\n", "")
    assert sorted(again()) == ["broken", "deleted"]
    assert len(robomix.init(data, path, force=True)["datasets"]) == 13


def test_a_hub_id_is_added_once(record, path, tmp_path):
    with mock_hub(tmp_path) as hub:
        hub.add("lab/pour", record("../remote"), refs=["v2.1"])
        robomix.init(record("local"), path)
        added = [robomix.init("lab/pour", path)["datasets"] for _ in range(2)]
        assert [[dataset["head"] for dataset in run] for run in added] == [["arm::joint"], []]


A, B = "root: data/a, control_mode: joint", "root: data/b, control_mode: joint"
BLOCK = f"datasets:\n  - {{{A}}}\n  - {{{B}}}"


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        (BLOCK, None),
        (f"{BLOCK}\n# About the weights.\nweights: [3, 2]  # Mine.", [3, 2, 2]),
        (f"weights:\n- 0\n- 0.5  # b\n{BLOCK}\n...\n", [0, 0.5, 0.5]),
        (f"{BLOCK}\nweights: [\n  1e-5,  # a\n  2  # b\n]\n", [1e-5, 2, 1e-5]),
        (f"{BLOCK}\nweights: &w [3, 2,]\nstages: [{{from: 9, weights: *w}}]", [3, 2, 2]),
        (f"{BLOCK}\nweights: uniform\nstages:\n- from: 9\n  weights:\n  - 1\n  - 4", "uniform"),
        (f"datasets:\n- {{{A}, weight: 3}}\n- {{{B}, weight: 2}}\n", [3, 2, 2]),
        (f"defaults: {{weight: 5}}\ndatasets:\n- {{{A}, weight: 3}}\n- {{{B}}}\n", [3, 5, 5]),
        (f"datasets: [{{{A}}}, {{{B}}}]  # Both.\nseed: 3", None),
        (f"datasets: [\n  {{{A}}},\n  {{{B}}},  # b, last\n]\n", None),
        (f"{{datasets: [{{{A}}}, {{{B}}}], weights: [1, 1]}}", [1, 1, 1]),
        (f"datasets: &all\n    -   {{{A}}}\n    -\n      root: >-\n       data/b\nseed: 3", None),
        (f"dataset_mixture:\n  datasets:\n  - {{{A}}}\n  - {{{B}}}\nsteps: 9", None),
        ("datasets:\n- {root: 'data/[ab]', control_mode: joint}\nweights: [2]", [2, 2, 2]),
    ],
)  # fmt: skip
def test_any_style_of_file_is_extended_with_valid_weights(record, path, again, text, weights):
    record("a"), record("b"), record("c")
    path.write_text(text)
    assert again() == {"c": "arm::joint"}
    assert load_mixture(path).weights == weights


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_the_encoding_and_the_line_ends_are_kept(record, path, again, encoding):
    record("a"), record("b"), record("größe")
    path.write_bytes(f"\ufeff# Für mich\n{BLOCK}".replace("\n", "\r\n").encode(encoding))
    assert again() == {"größe": "arm::joint"}
    assert not re.search(r"(?<!\r)\n", path.read_bytes().decode(encoding))


def test_a_commented_field_stays_with_its_entry(record, path, again):
    record("a"), record("b")
    path.write_text(
        "datasets:\n  - root: data/a\n    # trim: {start: 1}\n#    fps: 5\n# Seed:\nseed: 3\n"
    )
    again()
    edit(path, "# trim", "trim")
    edit(path, "#    fps", "    fps")
    first, second = load_mixture(path).datasets
    assert (first.trim.start, first.fps, second.trim, second.fps) == (1, 5, None, None)
    assert "# Seed:\nseed: 3\n" in path.read_text()


def test_a_link_and_the_permissions_are_kept(record, path, again, tmp_path):
    record("a"), record("b"), record("c")
    (target := tmp_path / "data/shared.yaml").write_text(BLOCK)
    target.chmod(0o600)
    path.symlink_to(target)
    assert again() == {"c": "arm::joint"}
    assert (path.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("datasets: {$ref: list.json}", "another file"),
        (f"{BLOCK}\nweights: {{$ref: weights.json}}", "2 weights for 3 datasets"),
        (f"{BLOCK}\nwieghts: [1, 2]", "Did you mean 'weights'"),
        ("", "is empty"),
    ],
)
def test_a_file_that_cannot_be_extended_is_left_alone(record, path, cli, tmp_path, text, words):
    record("a"), record("b"), record("c")
    (tmp_path / "list.json").write_text(json.dumps([{"root": "data/a"}]))
    (tmp_path / "weights.json").write_text("[1, 2]")
    path.write_text(text)
    outcome = cli("init", tmp_path / "data", "--out", path)
    assert (outcome.code, path.read_text()) == (2, text)
    assert words in outcome.err and "--force" in outcome.err
    assert not list(tmp_path.glob(".*"))


def test_a_file_with_edits_by_name_can_grow(record, path, again):
    record("a")
    path.write_text("datasets:\n  - root: data/a\nedits: {a: {episode_tasks: {0: wave}}}\n")
    record("b")
    assert list(again()) == ["b"]

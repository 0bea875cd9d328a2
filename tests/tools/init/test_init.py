import json
import os

import numpy as np
import pytest
from jsonschema import Draft7Validator

import robomix
from robomix.mixture.config import load_mixture, read_values, schema_text
from tests.support.datasets import edit_info, episode_file, make_dataset, set_column
from tests.support.hub import mock_hub
from tests.tools.check.arms import mismatches, picks
from tests.tools.init.comments import uncommented


def together(mixture):
    heads = {}
    for name, head in mixture.heads.items():
        heads.setdefault(head, []).append(name)
    return sorted(map(sorted, heads.values()))


def test_only_compatible_datasets_share_a_head(record, drafted, tmp_path):
    for name in ("a", "b", "deep/down/c"):
        record(name)
    record("spelled", robot_type="ARM")
    record("reordered", lambda v: v[:, ::-1], ["gripper", "roll", "lift", "pan"])
    record("degrees", lambda v: v * [57.3, 57.3, 57.3, 1])
    record("degrees too", lambda v: v * [57.3, 57.3, 57.3, 1])
    record("reversed", lambda v: v * [1, 1, 1, -1] + [0, 0, 0, 1])
    record("wide", joints=["pan", "lift", "roll", "flex", "gripper"])
    record("hand", joints=["x", "y", "z", "gripper"])
    record("other", robot_type="crane")
    record("nameless", robot_type=None)
    record("nameless too", robot_type=None)
    edit_info(record("stated"), control_mode="joint")
    mixture = drafted()

    alone = ["hand", "nameless", "nameless too", "other", "reversed", "stated", "wide"]
    assert together(mixture) == [
        ["a", "b", "c", "reordered", "spelled"],
        ["degrees", "degrees too"],
        *([name] for name in alone),
    ]
    assert (mixture.heads["stated"], mixture.heads["hand"]) == ("arm::joint", "arm::eef")
    assert mixture.entry("reordered").dimension_names("actions")[0] == "pan"
    assert mixture.config.split == "stable"
    assert not any(entry.config.has_groups for entry in mixture.entries)
    assert mismatches(tmp_path / "mixture.yaml") == []


def test_the_commented_groups_pool_a_dataset_that_was_kept_apart(record, drafted, tmp_path):
    record("odd", lambda v: v * [*[180 / np.pi] * 3, -1] + [0, 0, 0, 1])
    record("a"), record("b")
    assert drafted().heads["odd"] == "arm::joint_2"
    path = tmp_path / "mixture.yaml"
    before, odd = path.read_text().split("== arm::joint_2")
    assert "GUESS: gripper_polarity" in odd and "GUESS: head_ranges" in odd
    path.write_text(f"{before}{uncommented(odd).replace('joint_2', 'joint')}")
    assert mismatches(path) == []
    mixture = robomix.Mixture.open(path)
    assert together(mixture) == [["a", "b", "odd"]]
    np.testing.assert_allclose(mixture.entry("odd").values("actions"), np.vstack(picks(0)), 1e-5)


def test_a_pose_is_proposed_with_its_units(record, drafted, tmp_path):
    names = ["x", "y", "z", "roll", "pitch", "yaw", "grip"]
    record("a", lambda v: v * [400, 400, 400, 90, 40, 90, 255], names)
    drafted()
    path = tmp_path / "mixture.yaml"
    path.write_text(uncommented(path.read_text()))
    pose, gripper = load_mixture(path).datasets[0].action_groups.values()
    assert (pose.unit, pose.rotation, pose.angle_unit, gripper.open) == ("mm", "euler", "deg", 255)


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ("delta_joints eef_position joints gripper_width", "joints gripper_width"),
        ("eef_position eef_rotation eef_quaternion", "eef_position eef_rotation"),
        ("left_joints left_velocity right_joints right_velocity", "left_joints right_joints"),
    ],
)
def test_one_of_several_action_columns_is_a_marked_choice(drafted, tmp_path, columns, chosen):
    stored = {f"action.{name}": picks(n) for n, name in enumerate(columns.split())}
    make_dataset(tmp_path / "data/a", picks(9), columns={"action": None} | stored)
    [entry] = drafted().entries
    assert entry.config.columns("actions") == [f"action.{name}" for name in chosen.split()]
    assert "# CHOICE: actions: " in (tmp_path / "mixture.yaml").read_text()


def test_broken_datasets_stop_neither_init_nor_the_fit(record, drafted, tmp_path):
    root = record("partly")
    episode_file(root, 0).unlink()
    set_column(episode_file(record("nan"), 1), "action", [[np.nan] * 4] * 90)
    set_column(episode_file(record("huge"), 2), "action", [[1e200] * 4] * 90)
    set_column(episode_file(record("task"), 1), "task_index", [7] * 90)
    record("all nan", lambda values: values * np.nan)
    (record("metadata") / "meta/info.json").write_text("{\n")
    (record("lost") / "meta/info.json").unlink()
    make_dataset(tmp_path / "data/no actions", columns={"action": None})
    with pytest.warns(robomix.RobomixWarning, match="unusable: all nan, metadata, no actions"):
        mixture = drafted()
    excluded = {entry.name: entry.config.excluded_episodes for entry in mixture.entries}
    assert excluded == {"partly": [0], "nan": [1], "huge": [2], "task": [1]}
    text = (tmp_path / "mixture.yaml").read_text()
    assert text.count("# LEFT OUT: ") == 4
    assert "no action column" in text


ODD_NAMES = [
    "a[1]", "a1", "*", 'say "hi"', "it's", "two\nlines", "no", "null", "010", "1e3", "~", "- x",
    "a: b #c", " padded ", "back\\slash", "öl\u2028", "\U0001f916", "{a}", "$ref", "  ", "<<",
    os.fsdecode(b"caf\xe9"),
]  # fmt: skip


def test_any_folder_name_stays_that_folder(drafted, tmp_path):
    roots = [
        make_dataset(tmp_path / "data/new", lengths=[4], seed=n).rename(tmp_path / "data" / name)
        for n, name in enumerate(ODD_NAMES)
    ]
    # Beside them, so that each name is a whole root.
    mixture = drafted(out=tmp_path / "data/mixture.yaml")
    assert sorted(entry.config.root.find() for entry in mixture.entries) == sorted(roots)


def test_links_and_equal_names(record, drafted, tmp_path):
    record("monday/pick"), record("tuesday/pick"), record(".trash/old"), record("../beside")
    data = tmp_path / "data"
    (data / "alias").symlink_to("tuesday/pick")
    (data / "linked").symlink_to(record("../elsewhere/far"))
    (data / "monday/up").symlink_to("..")
    (data / "monday/out").symlink_to("../..")
    (data / "circle").symlink_to("circle")
    (data / "dangling").symlink_to("nowhere")
    assert sorted(drafted().names) == ["linked", "monday/pick", "tuesday/pick"]


def test_roots_are_relative_to_the_file(record, drafted, tmp_path, monkeypatch):
    record("a")
    (tmp_path / "real/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/deep")
    monkeypatch.chdir(tmp_path)
    drafted("data", "link/new/mixture.yml")
    moved = tmp_path.with_name(f"{tmp_path.name} moved")
    moved.mkdir()
    for name in ("data", "real"):
        (tmp_path / name).rename(moved / name)
    assert robomix.Mixture.open(moved / "real/deep/new/mixture.yml").names == ["a"]


def test_the_first_line_names_a_schema_that_accepts_the_file(record, tmp_path):
    roots = [record("a"), record("degrees", lambda v: v * [57.3, 57.3, 57.3, 1])]
    out = tmp_path / "new/mixture.yaml"
    robomix.init(roots, out)
    name = out.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    Draft7Validator(json.loads((out.parent / name).read_text())).validate(read_values(out))


@pytest.mark.parametrize("is_older_copy", [True, False])
def test_only_an_older_copy_of_the_schema_is_replaced(record, tmp_path, is_older_copy):
    schema = tmp_path / "mixture.schema.json"
    before = schema_text() + "\n" if is_older_copy else "mine"
    schema.write_text(before)
    robomix.init(record("a"), tmp_path / "mixture.yaml")
    assert schema.read_text() == (schema_text() if is_older_copy else before)


def test_a_file_is_replaced_only_on_request(record, cli, tmp_path):
    root, out = record("a"), tmp_path / "mine.yaml"
    out.write_text("mine")
    refused = cli("init", root, "--out", out)
    assert (refused.code, "--force" in refused.err, out.read_text()) == (2, True, "mine")
    report = json.loads(cli("init", root, "--out", out, "--force", "--json").out)
    assert [(d["name"], d["head"], d["frames"]) for d in report["datasets"]] == [
        ("a", "arm::joint", 270)
    ]
    assert robomix.Mixture.open(out).names == ["a"]


@pytest.mark.parametrize(
    ("folder", "out", "code", "words"),
    [
        ("empty", "m.yaml", 1, "holds no dataset"),
        ("absent", "m.yaml", 2, "does not exist. Give a folder"),
        ("notes.txt", "m.yaml", 2, "is not a dataset"),
        ("empty", "m.json", 2, ".yaml"),
        ("empty", "empty", 2, "is a folder"),
    ],
)
def test_wrong_calls_write_nothing(cli, tmp_path, folder, out, code, words):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").touch()
    outcome = cli("init", tmp_path / folder, "--out", tmp_path / out)
    assert (outcome.code, words in outcome.err) == (code, True)
    assert not (tmp_path / out).is_file()


@pytest.mark.parametrize(("ends", "is_gripper"), [((0, 0.04), True), ((-1.59, -1.55), False)])
def test_a_joint_that_barely_moves_is_not_taken_for_a_gripper(record, tmp_path, ends, is_gripper):
    scale, offset = [1, 1, 1, ends[1] - ends[0]], [0, 0, 0, ends[0]]
    record("arm", lambda v: v * scale + offset, [f"joint_{number}" for number in range(4)])
    robomix.init(tmp_path / "data", tmp_path / "mixture.yaml")
    assert ("kind: gripper" in (tmp_path / "mixture.yaml").read_text()) == is_gripper


def test_hub_ids_beside_a_folder(record, drafted, tmp_path):
    with mock_hub(tmp_path) as hub:
        hub.add("lab/pour", record("../remote"), refs=["v2.1"])
        record("local")
        mixture = drafted([tmp_path / "data", "lab/pour", "lab/pour", "lab/absent"])
    assert together(mixture) == [["lab/pour", "local"]]
    assert "LEFT OUT: lab/absent" in (tmp_path / "mixture.yaml").read_text()


def test_the_real_datasets_fit_unedited_and_with_every_guess(shared, tmp_path):
    path = tmp_path / "mixture.yaml"
    report = robomix.init(shared / "datasets", path)
    mixture = robomix.Mixture.open(path)
    robomix.fit(mixture, total_chunks=300)
    assert (len(mixture.names), report["skipped"]) == (13, [])
    assert [len(names) for names in together(mixture)] == [1] * 8 + [5]
    assert mismatches(path) == []
    path.write_text(uncommented(path.read_text()))
    declared = robomix.Mixture.open(path)
    declared.load()
    assert sum(entry.config.has_groups for entry in declared.entries) == 9

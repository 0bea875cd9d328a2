import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robomix
from robomix import ConfigError, DataError, Mixture, RobomixWarning
from robomix.mixture import head_key
from robomix.mixture.config import EntryConfig, entry_names
from tests.support.datasets import edit_info, make_dataset


def names(*repo_ids):
    return entry_names([EntryConfig(repo_id=repo_id) for repo_id in repo_ids])


@pytest.mark.parametrize(
    ("given_names", "expected"),
    [
        ("A B C", "A B C"),
        ("A B A", "A#0 B A#1"),
        ("A A A", "A#0 A#1 A#2"),
        ("A B A B", "A#0 B#0 A#1 B#1"),
        ("A A#0 A", "A#1 A#0 A#2"),
    ],
)
def test_repeated_names_get_counters(given_names, expected):
    assert names(*given_names.split()) == expected.split()


@given(st.lists(st.sampled_from(["A", "A#0", "A#1", "A#0#0", "B"]), max_size=8))
def test_names_are_always_unique(repo_ids):
    assert len(set(names(*repo_ids))) == len(repo_ids)


def test_vqa_and_repo_ids_share_one_counter():
    entries = [EntryConfig(vqa="x"), EntryConfig(repo_id="x"), EntryConfig(vqa="dummy")]
    assert entry_names(entries) == ["x#0", "x#1", "dummy"]


def test_an_entry_with_no_name_takes_its_folder_or_class():
    class Captions(list):
        pass

    entries = [
        EntryConfig(name="mine", repo_id="lab/arm"),
        EntryConfig(root="data/arm/"),
        EntryConfig(dataset=Captions()),
        EntryConfig(dataset=Captions()),
    ]
    assert entry_names(entries) == ["mine", "arm", "Captions#0", "Captions#1"]


def test_an_entry_that_names_nothing_is_refused():
    with pytest.raises(ConfigError, match="Give repo_id, root or vqa"):
        Mixture.open({"datasets": [{}]})


@pytest.mark.parametrize(
    ("robot", "mode", "head"),
    [(" arm ", "joint", "arm::joint"), ("", "joint", "A#1"), ("arm", "Unknown", "A#1")],
)
def test_a_head_is_the_tags_or_else_the_deduplicated_name(robot, mode, head):
    assert head_key("A#1", robot, mode) == head


def test_one_repo_twice_without_tags_gets_two_heads_with_their_own_statistics(tmp_path):
    ramp = np.linspace(0, 1, 20)
    entry = {"repo_id": "A", "root": make_dataset(tmp_path, [ramp, ramp + 100])}
    config = {"datasets": [entry | {"episodes": [0]}, entry | {"episodes": [1]}]}
    with pytest.warns(RobomixWarning) as caught:
        mixture = Mixture.open(config, chunk_size=4)
    messages = [str(warning.message) for warning in caught]
    assert any("falls back" in message and "control_mode" in message for message in messages)
    assert any("Duplicate" in message and "A (A#0, A#1)" in message for message in messages)
    assert mixture.heads == {"A#0": "A#0", "A#1": "A#1"}
    heads = robomix.fit(mixture, total_chunks=100).stats["heads"]
    assert [heads[key]["actions"]["max"] for key in ("A#0", "A#1")] == [[1], [101]]


def test_one_repo_twice_with_different_mappings_reads_its_own_columns(tmp_path):
    root = make_dataset(tmp_path, [np.ones((5, 2))], columns={"other": [np.full((5, 3), 7.0)]})
    entries = [
        {"repo_id": "A", "root": root, "data_features_name_mapping": {"actions": column}}
        for column in ("action", "other", ["other", "action"])
    ]
    mixture = Mixture.open({"datasets": entries}, chunk_size=1)
    firsts = [mixture.chunks(name, 0)[0][0, 0].tolist() for name in mixture.names]
    assert firsts == [[1, 1], [7, 7, 7], [7, 7, 7, 1, 1]]


def test_overrides_beat_the_stored_tags_even_when_empty(tmp_path):
    root = make_dataset(tmp_path, robot_type="arm")
    edit_info(root, control_mode="joint")
    overrides = {"a": {}, "b": {"robot_type": "other"}, "c": {"control_mode": ""}}
    entries = [{"name": name, "root": root, **fields} for name, fields in overrides.items()]
    heads = Mixture.open({"datasets": entries}).heads
    assert heads == {"a": "arm::joint", "b": "other::joint", "c": "c"}


def test_tags_that_differ_only_in_spelling_are_warned_about(tmp_path):
    root = make_dataset(tmp_path, robot_type="arm")
    entries = [{"root": root, "control_mode": mode} for mode in ("joint_pos", "Joint-Pos", "eef")]
    with pytest.warns(RobomixWarning, match="heads arm::Joint-Pos, arm::joint_pos differ only"):
        Mixture.open({"datasets": entries})


@pytest.mark.parametrize("tag", ["robot_type", "control_mode"])
def test_a_required_tag_must_be_there(tmp_path, tag):
    config = {
        "datasets": [{"root": make_dataset(tmp_path / "A")}],
        f"require_non_empty_{tag}": True,
    }
    with pytest.raises(ConfigError, match=f"A: {tag} is empty"):
        Mixture.open(config)


def test_unequal_widths_in_one_head_name_both_members(tmp_path):
    entries = [
        {
            "root": make_dataset(tmp_path / name, dims=dims, robot_type="arm"),
            "control_mode": "joint",
        }
        for name, dims in (("A", 6), ("B", 7))
    ]
    with pytest.raises(DataError, match=r"B has action width 7.*A in the same head arm::joint"):
        Mixture.open({"datasets": entries})


def test_delta_and_absolute_actions_cannot_share_a_head(tmp_path):
    entry = {"root": make_dataset(tmp_path, robot_type="arm"), "control_mode": "joint"}
    delta = {"use_delta_joint_actions": True, "delta_action_state_map": {0: 0}}
    with pytest.raises(DataError, match="with delta actions"):
        Mixture.open({"datasets": [entry, entry | delta]})


def test_a_vqa_entry_is_named_and_shared_but_gives_no_chunks(tmp_path):
    entries = [{"root": make_dataset(tmp_path / "A")}, {"vqa": "dummy"}]
    mixture = Mixture.open({"datasets": entries, "weights": [3, 1]}, chunk_size=4)
    assert mixture.shares == {"A": 0.75, "dummy": 0.25}
    with pytest.raises(ConfigError, match="no action chunks"):
        mixture.chunks("dummy", 0)
    report = robomix.fit(mixture, total_chunks=100).report
    assert [(d["name"], d["fitted_chunks"]) for d in report["datasets"]] == [("A", 100)]

"""Datasets as people publish them: each oddity is read right and said once, or refused by name."""

import json
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robomix import ConfigError, DataError, Mixture
from tests.support.datasets import (
    edit_info,
    edit_lines,
    edit_table,
    episode_file,
    make_dataset,
    set_column,
)
from tests.support.errors import raises_fault

# Every value tells its episode and frame.
ACTIONS = [
    100.0 * n + np.arange(length)[:, None] + [0, 0.5] for n, length in enumerate([4, 6, 3, 5])
]
EXPECTED = {episode: actions.tolist() for episode, actions in enumerate(ACTIONS)}
LISTING = "meta/episodes/chunk-000/file-000.parquet"


def shared_file(root, number=0):
    return root / f"data/chunk-000/file-{number:03d}.parquet"


@pytest.fixture
def v2(tmp_path):
    return make_dataset(tmp_path / "v2", ACTIONS, version="v2.1", tasks=list("abab"))


@pytest.fixture
def v3(tmp_path):
    return make_dataset(tmp_path / "v3", ACTIONS, episodes_per_file=2, tasks=list("abab"))


def open_entry(root, **fields):
    entry = {"name": "A", "root": root, "robot_type": "arm", "control_mode": "joint", **fields}
    return Mixture.open({"datasets": [entry], "val_split_ratio": 0}, chunk_size=1)


def read(root, **fields):
    """Episode to its actions, and the warnings given."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        mixture = open_entry(root, **fields)
    episodes = mixture.plan()["datasets"][0]["train_episodes"]
    actions = {episode: mixture.chunks("A", episode)[0][:, 0].tolist() for episode in episodes}
    return actions, [str(warning.message) for warning in caught]


def assert_read_with_one_warning(root, words, expected=EXPECTED):
    actions, messages = read(root)
    assert actions == expected
    assert len(messages) == 1, messages
    assert messages[0].startswith("A: ")
    assert words in messages[0]


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_every_version_gives_the_same_rows_without_a_warning(tmp_path, version):
    assert read(make_dataset(tmp_path, ACTIONS, version=version)) == (EXPECTED, [])


def test_an_unknown_version_is_refused(v3):
    edit_info(v3, codebase_version="v4.0")
    with pytest.raises(DataError, match=r"A: .*'v4.0'.*reads v2.0, v2.1 and v3.0"):
        read(v3)


def test_gaps_keep_their_ids_and_a_leftover_file_is_not_used(v2):
    edit_lines(v2 / "meta/episodes.jsonl", lambda rows: [rows[0], *rows[2:]])
    edit_info(v2, total_episodes=3, total_frames=12)
    assert_read_with_one_warning(v2, "episode_000001", {n: EXPECTED[n] for n in (0, 2, 3)})
    assert read(v2, episodes=[1])[0] == {1: EXPECTED[1]}


def test_a_wrong_file_pointer_is_followed_by_episode_id(v3):
    set_column(v3 / LISTING, "data/file_index", [0, 0, 0, 1])
    assert_read_with_one_warning(v3, "episode 2 is in data/chunk-000/file-001.parquet")


@pytest.mark.parametrize("template", ["data/{episode_index}.parquet", "data/{x.__class__}", None])
def test_a_wrong_template_is_worked_around(v2, template):
    edit_info(v2, data_path=template)
    assert_read_with_one_warning(v2, "data_path")


@pytest.mark.parametrize(
    "template", ["../{episode_index}.parquet", "/tmp/x", "C:\\x", "a\\..\\..\\b"]
)
def test_a_template_cannot_lead_outside_the_dataset(v2, template):
    edit_info(v2, video_path=template, features={"camera": {"dtype": "video"}})
    with pytest.raises(DataError, match="leads outside"):
        open_entry(v2).robots[0].source.clip(0, "camera")
    edit_info(v2, data_path=template)
    with pytest.raises(DataError, match="leads outside"):
        read(v2)


def test_stale_totals_yield_to_the_rows(v3):
    edit_info(v3, total_frames=999)
    assert_read_with_one_warning(v3, "total_frames 999 (the rows give 18)")


def test_a_wrong_length_yields_to_the_rows(v3):
    set_column(v3 / LISTING, "length", [4, 2, 3, 5])
    assert_read_with_one_warning(v3, "episode 1 has 6 rows, not 2")


def test_a_copied_file_is_not_read_twice(v2):
    copy = shutil.copy(episode_file(v2, 1), v2 / "data/chunk-000/copy of episode_000001.parquet")
    set_column(copy, "action", [[0.0, 0.0]] * 6)
    assert_read_with_one_warning(v2, "episode 1 in data/chunk-000/copy of")


def test_stray_files_are_ignored(v2):
    for name in ("._episode_000000.parquet", "notes.txt", "tmp.parquet"):
        (v2 / "data/chunk-000" / name).write_text("junk")
    assert_read_with_one_warning(v2, "tmp.parquet")


def test_renumbered_files_go_by_their_names(v2):
    set_column(episode_file(v2, 2), "episode_index", [0] * 3)
    assert_read_with_one_warning(v2, "episode_000002")


def test_v3_rows_under_v2_metadata_are_read(v2, v3):
    shutil.rmtree(v3 / "meta")
    shutil.copytree(v2 / "meta", v3 / "meta")
    assert_read_with_one_warning(v3, "data_path")


def test_v2_files_that_claim_v3_are_read(v2):
    edit_info(v2, codebase_version="v3.0")
    assert read(v2)[0] == EXPECTED


@pytest.mark.parametrize("layout", ["v2", "v3"])
def test_missing_bookkeeping_columns_are_rebuilt(layout, request):
    root = request.getfixturevalue(layout)
    for path in root.glob("data/*/*"):
        edit_table(path, lambda table: table.select(["action", "observation.state"]))
    assert_read_with_one_warning(root, "no episode_index column")
    assert open_entry(root).robots[0].prompts([0, 4]) == ["a", "b"]


def test_a_dataset_with_only_info_is_read_from_its_rows(v2):
    for path in (v2 / "meta").glob("*.jsonl"):
        path.unlink()
    assert_read_with_one_warning(v2, "lists no episodes")


def test_shuffled_rows_are_put_in_order(v3):
    edit_table(shared_file(v3), lambda table: table.take(np.random.default_rng(0).permutation(10)))
    assert_read_with_one_warning(v3, "out of order")


def test_an_episode_split_over_two_files_is_joined(v3):
    whole = pa.concat_tables(pq.read_table(shared_file(v3, n)) for n in (0, 1))
    pq.write_table(whole[:7], shared_file(v3, 0), row_group_size=2)
    pq.write_table(whole[7:], shared_file(v3, 1), row_group_size=3)
    assert read(v3) == (EXPECTED, [])
    assert read(v3, episodes=[3])[0] == {3: EXPECTED[3]}


def test_a_later_first_frame_is_harmless(v2):
    set_column(episode_file(v2, 0), "frame_index", [3, 4, 5, 6])
    assert_read_with_one_warning(v2, "does not count up from 0 in episodes 0")


def test_rows_are_not_joined_across_missing_frames(v2, cli, tmp_path):
    set_column(episode_file(v2, 0), "frame_index", [0, 1, 5, 6])
    with pytest.raises(DataError, match=r"episode 0 .* frames are missing"):
        read(v2)
    assert read(v2, accept=["frame_gaps"]) == (EXPECTED, [])
    assert read(v2, conventions=1)[0] == EXPECTED
    assert cli("check", v2, "--write", tmp_path / "clean.json").code == 1
    assert Mixture.open(tmp_path / "clean.json").entries[0].whole.episodes.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.float16()), pa.large_list(pa.float32()), pa.list_(pa.float64(), 2)],
    ids=str,
)
def test_other_numeric_types_give_the_same_values(v2, kind):
    for episode in range(4):
        set_column(episode_file(v2, episode), "action", pa.array(EXPECTED[episode]).cast(kind))
        set_column(
            episode_file(v2, episode), "episode_index", [float(episode)] * len(ACTIONS[episode])
        )
    assert read(v2) == (EXPECTED, [])


def test_integer_flag_and_nested_columns_are_joined(tmp_path):
    root = make_dataset(tmp_path, [np.array([[2**40], [3]])], version="v2.1")
    set_column(episode_file(root, 0), "closed", [True, False])
    set_column(episode_file(root, 0), "pose", [[[1, 2], [3, 4]], [[5, 6], [7, 8]]])
    actions, _ = read(root, data_features_name_mapping={"actions": ["action", "closed", "pose"]})
    assert actions == {0: [[2**40, 1, 1, 2, 3, 4], [3, 0, 5, 6, 7, 8]]}


def with_columns(root, *names):
    columns = {"action": None} | {
        name: [a[:, [n % 2]] for a in ACTIONS] for n, name in enumerate(names)
    }
    return make_dataset(root, ACTIONS, columns=columns)


def test_another_name_for_the_action_is_found(tmp_path):
    root = make_dataset(tmp_path, ACTIONS, columns={"action": None, "actions": ACTIONS})
    assert_read_with_one_warning(root, "actions is read as the actions")


def test_split_columns_are_joined_in_order(tmp_path):
    root = with_columns(tmp_path, "action.left_arm", "action.gripper")
    assert_read_with_one_warning(root, "action.left_arm + action.gripper")


def test_alternative_action_columns_are_the_users_choice(tmp_path):
    root = with_columns(tmp_path, "action.joint_position", "action.eef_pose", "action.gripper")
    with pytest.raises(ConfigError, match=r"A: .*action.eef_pose.*data_features_name_mapping"):
        read(root)


def test_modality_json_orders_split_columns_and_names_slices(tmp_path):
    root = with_columns(tmp_path, "action.gripper", "action.arm")
    parts = {
        name: {"start": 0, "end": 1, "original_key": f"action.{name}"}
        for name in ("arm", "gripper")
    }
    modality = {"action": parts, "state": {"wrist": {"start": 1, "end": 2}}}
    (root / "meta/modality.json").write_text(json.dumps(modality))
    assert read(root)[0][0][1] == [1.5, 1]
    assert read(root, data_features_name_mapping={"actions": "state.wrist"})[0][0][1] == [0.75]


def test_a_dataset_without_state_has_an_empty_one(tmp_path):
    root = make_dataset(tmp_path, ACTIONS, columns={"observation.state": None})
    assert_read_with_one_warning(root, "the state is empty")
    assert open_entry(root).robots[0].samples([0]).state.shape == (1, 1, 0)


def test_a_missing_column_offers_the_nearest(v2):
    with pytest.raises(DataError, match=r"A: .*'actoin', which is missing. Did you mean 'action'"):
        read(v2, data_features_name_mapping={"actions": "actoin"})


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-8])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (cut_short, "is unreadable"),
        (
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
            "git lfs pull",
        ),
    ],
)
def test_a_lost_file_names_its_episodes_which_can_be_excluded(v3, damage, cause):
    damage(shared_file(v3, 1))
    with pytest.raises(DataError, match=rf"A: episode 2, 3 .*file-001.*{cause}.*excluded_episodes"):
        read(v3)
    assert read(v3, excluded_episodes=[2, 3]) == ({0: EXPECTED[0], 1: EXPECTED[1]}, [])


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("action", [[0, 0], [0, np.nan], [0, 0]], "episode 2, frame 1: actions dimension 1 is NaN"),
        ("action", [[0.0, 0], [0, 0], [None, 0]], "episode 2, frame 2: actions dimension 0 is NaN"),
        (
            "observation.state",
            [[np.inf, 0]] * 3,
            "episode 2, frame 0: state dimension 0 is infinite",
        ),
        ("action", [[0.0, 0], [0, 0, 0], [0]], "episode 2, frame 1: action has 3 values"),
        ("action", [[0.0, 0], None, [0, 0]], "episode 2, frame 1: action has 0 values"),
        ("action", [["a", "b"]] * 3, "episode 2, frame 0: action does not hold numbers"),
        ("frame_index", [0, 1, 1], "episode 2 cannot be read: .*twice"),
        ("episode_index", [2, 2.5, 2], "episode 2 cannot be read: .*row 1"),
    ],
)
def test_a_bad_value_names_its_place_and_can_be_excluded(v2, column, values, message):
    set_column(episode_file(v2, 2), column, values)
    with pytest.raises(DataError, match=f"^A: {message}"):
        read(v2)
    assert list(read(v2, excluded_episodes=[2])[0]) == [0, 1, 3]


def test_a_column_missing_from_one_file_is_named(v2):
    edit_table(episode_file(v2, 2), lambda table: table.drop_columns("action"))
    with raises_fault(DataError, "malformed_rows", "A", 2, match="'action'"):
        read(v2)


@pytest.mark.parametrize("column", ["task", "__index_level_0__", "instruction"])
def test_tasks_are_joined_on_their_id_whatever_the_column_and_order(v3, column):
    pq.write_table(
        pa.table({"task_index": [2, 0, 1], column: list("zxy")}), v3 / "meta/tasks.parquet"
    )
    assert open_entry(v3).robots[0].prompts([0, 4, 10]) == ["x", "y", "x"]


def test_without_a_task_table_the_episode_list_gives_the_prompts(v2):
    (v2 / "meta/tasks.jsonl").unlink()
    assert_read_with_one_warning(v2, "no task table")
    assert open_entry(v2).robots[0].prompts([0, 4]) == ["a", "b"]


def test_an_unknown_task_id_is_reported_and_spares_the_actions(v2):
    set_column(episode_file(v2, 1), "task_index", [1, 1, 7, 7, 1, 1])
    assert read(v2)[0] == EXPECTED
    with raises_fault(DataError, "unknown_task", "A", 1, match="task_index 7.* frame 2"):
        open_entry(v2).robots[0].prompts([0])


def test_opentaus_usual_response_mapping_needs_no_such_column(v2):
    entry = open_entry(v2, data_features_name_mapping={"response": "response"}).robots[0]
    assert entry.responses([0]) == [""]


def test_text_columns_can_be_the_prompt_and_response(tmp_path):
    root = make_dataset(tmp_path, [np.zeros(2)], version="v2.1")
    set_column(episode_file(root, 0), "say", ["up", "down"])
    mapping = {"prompt": "say", "response": "say"}
    entry = open_entry(root, data_features_name_mapping=mapping).robots[0]
    assert entry.prompts([1, 0]) == entry.responses([1, 0]) == ["down", "up"]

"""Prompts and responses, wherever a LeRobot dataset keeps them."""

import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robomix import ConfigError, DataError, Mixture, RobomixWarning, Stream
from robomix.mixture import EntryAnnotations
from tests.support.datasets import edit_lines, episode_file, make_dataset, set_column
from tests.support.streams import fitted

ROWS = range(8)


@pytest.fixture
def root(tmp_path):
    return make_dataset(tmp_path / "A", lengths=[4, 4], tasks=["cook", "wash"], version="v2.1")


def fill(root, name, values):
    for episode in (0, 1):
        set_column(episode_file(root, episode), name, values)


def entry(root, **mapping):
    config = {"datasets": [{"root": root, "data_features_name_mapping": mapping}]}
    return Mixture.open(config).robots[0]


def warned(root, **fields):
    """What loading says about texts."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Mixture.open({"datasets": [{"root": root, **fields}]}).load()
    said = [str(warning.message) for warning in caught]
    return [line for line in said if "prompt" in line or "response" in line]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize("kind", ["subtask", "skill"])
def test_an_id_column_is_joined_to_its_own_table(root, kind, suffix):
    fill(root, f"{kind}_index", [1, 1, 0, 0])
    records = [{f"{kind}_index": 1, kind: "reach"}, {f"{kind}_index": 0, kind: "grasp"}]
    table = root / f"meta/{kind}s.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(records), table)
    else:
        table.write_text("\n".join(map(json.dumps, records)))
    opened = entry(root, response=f"{kind}_index")
    assert opened.responses(ROWS) == ["reach", "reach", "grasp", "grasp"] * 2
    assert opened.prompts([0, 4]) == ["cook", "wash"]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("subtask_index", [0, 0, 1, 1], "whole numbers, but .*no readable table"),
        ("frame_index", [0, 1, 2, 3], "whole numbers, but .*no readable table"),
        ("reward", [0.0, 0.0, 1.0, 1.0], "holds no text"),
    ],
)
def test_numbers_without_a_table_are_no_response(root, name, values, message):
    fill(root, name, values)
    with pytest.raises(DataError, match=f"A: the column '{name}' .*{message}"):
        entry(root, response=name)


def test_persistent_language_holds_from_its_timestamp_on(root):
    said = [("subtask", "grasp", 0.3), ("plan", "reach, grasp", 0), ("subtask", "reach", 0.1)]
    rows = [{"style": s, "content": c, "timestamp": float(np.float32(t))} for s, c, t in said]
    fill(root, "timestamp", np.float32([0, 0.1, 0.2, 0.3]))
    fill(root, "language_persistent", [rows] * 4)
    opened = entry(root, response="language_persistent", prompt="language_persistent.plan")
    assert opened.responses(ROWS) == ["", "reach", "reach", "grasp"] * 2
    assert opened.prompts(ROWS) == ["reach, grasp"] * 8


def test_an_episode_with_a_new_task_loses_the_rephrasings_of_its_old_one(root):
    rows = [{"style": style, "content": "x", "timestamp": 0.0} for style in ("task_aug", "plan")]
    fill(root, "timestamp", np.float32([0, 0.1, 0.2, 0.3]))
    fill(root, "language_persistent", [rows] * 4)
    mixture = Mixture.open({"datasets": [{"root": root, "episode_tasks": {1: "fry"}}]})
    annotations = EntryAnnotations(mixture.robots[0])
    styles = [[m["style"] for m in annotations.of(episode).persistent_at(0)] for episode in (0, 1)]
    assert styles == [["task_aug", "plan"], ["plan"]]


def test_a_response_that_is_always_empty_is_warned_about(root):
    fill(root, "language_persistent", [[]] * 4)
    [warning] = warned(root, data_features_name_mapping={"response": "language_persistent"})
    assert "A: the response column language_persistent is empty in every frame" in warning


def test_an_annotation_that_words_the_task_otherwise_is_offered(root):
    column = "annotation.human.action.task_description"
    for episode in (0, 1):
        set_column(episode_file(root, episode), column, [episode] * 4)
    assert warned(root) == []
    edit_lines(root / "meta/tasks.jsonl", lambda old: [*old, {"task_index": 2, "task": "fry it"}])
    fill(root, column, [2] * 4)
    [warning] = warned(root)
    assert f'{{"prompt": ["{column}"]}}' in warning
    assert entry(root, prompt=column).prompts([0, 7]) == ["fry it"] * 2
    assert warned(root, data_features_name_mapping={"prompt": "task"}) == []


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("blank", ["", "  ", " |  | "])
def test_blank_prompts_are_listed_by_episode(tmp_path, blank, version):
    root = make_dataset(tmp_path / "A", tasks=["a", blank, "b", blank, "c"], version=version)
    [warning] = warned(root)
    assert "A: episodes 1, 3: the prompt is blank." in warning
    assert warned(root, excluded_episodes=[1, 3]) == []


def test_a_substitution_that_matches_no_task_is_warned_about(root):
    [warning] = warned(root, prompt_substitutions={"Cook": ["fry"], "wash": ["rinse"]})
    assert "A: prompt_substitutions has 'Cook', which matches no task" in warning
    assert "'cook'" in warning
    assert warned(root, prompt_substitutions={"wash": ["rinse"]}, episodes=[0]) == []


def test_a_stream_does_not_resume_on_other_texts(root):
    state = Stream(*fitted([root]), image_size=None).state_dict()
    edit_lines(root / "meta/tasks.jsonl", lambda old: [old[0] | {"task": "bake"}, old[1]])
    stream = Stream(*fitted([root]), image_size=None)
    with pytest.raises(ConfigError, match="its texts and columns differs"):
        stream.load_state_dict(state)


def test_the_shared_faults(shared):
    subtasks = entry(shared / "faults/subtasks", response="subtask_index")
    texts = subtasks.responses(range(subtasks.whole.lengths[0]))
    assert list(dict.fromkeys(texts)) == ["reach", "grasp"]
    with pytest.warns(RobomixWarning, match="episodes 1, 3: the prompt is blank"):
        Mixture.open(shared / "faults/blank_prompts").load()

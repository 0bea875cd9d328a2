import json
import re

import pytest

import robomix
from robomix.sources import MemorySource
from robomix.tools.check.placeholders import is_placeholder
from tests.support.datasets import make_dataset, smooth
from tests.tools.check.rig import excluded, summary

PLACEHOLDERS = [
    "X", " x.", "xxx", "\uff38", "я", "b''", "123", "0.0", "test", "Test 2", "test_task_01", "TODO",
    "task", "Task 0", "<task>", "None", "null", "nan", "N/A", "no instruction", "Default task",
    "my first task", "Your task description here", "this is a test", "do the task", "asdf",
    "do something", "Execute the robot action.", "foo bar", "lorem ipsum", "测试", "THE TASK",
]  # fmt: skip
REAL = [
    "push", "lift", "up", "go", "run", "empty", "sample", "reset", "can", "推", "抓", "밀", "押す",
    "ดึง", "दो", "взять", "e4", "draw X", "write the letter a", "press 1", "test the switch",
    "pick up the test tube", "task: fold", "pick the bar", "do the dishes", "PushT", "a b", "", "|",
]  # fmt: skip


def test_placeholders_are_told_from_short_and_foreign_tasks():
    assert [text for text in PLACEHOLDERS + REAL if is_placeholder(text)] == PLACEHOLDERS


def suggested(finding, text):
    return json.loads(re.search(r"\{.*\}", finding["fix"])[0].replace("THE TASK", text))


def test_the_finding_lists_the_episodes_and_each_fix_removes_it(check, mend, tmp_path):
    root = make_dataset(tmp_path / "a", tasks=["X", "push", "test", "X", "推"])
    [finding] = check(root)
    assert summary([finding]) == [("warning", "placeholder_prompt", [0, 2, 3])]
    assert "'X', 'test'" in finding["message"]
    assert excluded(mend(root)) == {"a": []}
    for fields in (
        {"prompt_corrections": suggested(finding, "lift")},
        {"episode_tasks": {0: "lift", 2: "drop", 3: "wipe"}},
        {"prompt_substitutions": {"X": ["lift"], "test": ["drop", "let go"]}},
        {"accept": ["placeholder_prompt"]},
    ):
        assert check({"root": root, **fields}) == []


def test_the_fix_for_a_correction_that_is_a_placeholder_names_the_stored_text(check, tmp_path):
    root = make_dataset(tmp_path / "a", tasks=["X"] * 5)
    [finding] = check({"root": root, "prompt_corrections": {"X": "THE TASK"}})
    assert suggested(finding, "lift") == {"X": "lift"}


@pytest.mark.parametrize(("second", "episodes"), [("N/A", [[0]]), ("", [])])
def test_every_column_that_a_sample_can_draw_is_checked(second, episodes):
    values = smooth(20, 2)
    columns = {"action": values, "observation.state": values, "task": "lift"}
    source = MemorySource([columns | {"other": ["raise"] * 10 + [second] * 10}], fps=10)
    mapping = {"prompt": ["task", "other"]}
    entry = {"name": "a", "source": source, "data_features_name_mapping": mapping}
    findings = robomix.check({"datasets": [entry], "val_split_ratio": 0})["findings"]
    assert [f["episodes"] for f in findings if f["kind"] == "placeholder_prompt"] == episodes

import pyarrow as pa
import pytest

from tests.support.datasets import edit_lines, episode_file, make_dataset, set_column
from tests.tools.check.rig import excluded, summary

ANNOTATION = "annotation.human.action.task_description"


def with_column(root, name, cell):
    make_dataset(root, lengths=[12] * 3, version="v2.1")
    for episode in range(3):
        set_column(episode_file(root, episode), name, pa.array([cell] * 12))
    return root


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("blank", ["", "  ", " | | "])
def test_blank_prompts_are_listed_by_episode(check, tmp_path, version, blank):
    root = make_dataset(
        tmp_path / "a", tasks=["lift", blank, "push", blank, "lift"], version=version
    )
    assert summary(check(root)) == [("warning", "blank_prompt", [1, 3])]
    assert check({"root": root, "excluded_episodes": [1, 3]}) == []
    assert check({"root": root, "prompt_corrections": {blank: "tidy up"}}) == []
    # Validation would still get the blank prompt.
    (finding,) = check({"root": root, "prompt_substitutions": {blank: ["tidy up"]}})
    assert f'"prompt_corrections": {{"{blank}": "THE TASK"}}' in finding["fix"]


def test_a_blank_prompt_is_said_once_and_its_episode_is_kept(cli, mend, tmp_path):
    root = make_dataset(tmp_path / "a", tasks=["lift", "", "push", "push", "lift"])
    outcome = cli("check", root, "--report", tmp_path / "page.html")
    assert (outcome.out + outcome.err).count("the prompt is blank") == 1
    assert excluded(mend(root)) == {"a": []}


def test_a_substitution_that_matches_no_task_comes_with_the_nearest(check, tmp_path):
    root = make_dataset(tmp_path / "a", tasks=["lift the cup"] * 4 + ["push"])
    (finding,) = check({"root": root, "prompt_substitutions": {"Lift the cup.": ["raise it"]}})
    assert (finding["severity"], finding["kind"]) == ("warning", "unused_substitution")
    assert "'Lift the cup.'" in finding["message"] and "'lift the cup'" in finding["fix"]
    assert (
        check({"root": root, "episodes": [0, 1], "prompt_substitutions": {"push": "shove"}}) == []
    )


@pytest.mark.parametrize(("text", "kinds"), [("", ["blank_response"]), ("reach", [])])
def test_a_response_that_is_always_empty_is_a_warning(check, tmp_path, text, kinds):
    root = with_column(tmp_path / "a", "step", text)
    findings = check({"root": root, "data_features_name_mapping": {"response": "step"}})
    assert summary(findings) == [("warning", kind, []) for kind in kinds]


@pytest.mark.parametrize("cell", [0.0, 0])
def test_numbers_without_a_table_are_no_response(check, tmp_path, cell):
    root = with_column(tmp_path / "a", "reward", cell)
    (finding,) = check({"root": root, "data_features_name_mapping": {"response": "reward"}})
    assert (finding["kind"], "'reward'" in finding["message"]) == ("unusable_entry", True)


def test_a_column_that_words_the_task_otherwise_is_offered(check, tmp_path):
    root = with_column(tmp_path / "a", ANNOTATION, 1)
    better = {"task_index": 1, "task": "put the red block in the bowl"}
    edit_lines(root / "meta/tasks.jsonl", lambda rows: [*rows, better])
    (finding,) = check(root)
    assert (finding["severity"], finding["kind"]) == ("warning", "other_prompt")
    assert ANNOTATION in finding["fix"]
    for choice in (ANNOTATION, "task"):
        assert check({"root": root, "data_features_name_mapping": {"prompt": choice}}) == []

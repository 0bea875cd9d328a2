import json

import pytest

from tests.checks.rig import summary

EXPECTED = {
    "gaps_at_joins": [],
    "short_span": [("error", "short_video", [0])],
    "trimmed_rows": [("note", "long_video", [0, 1])],
    "open_gop": [],
    "intra_refresh": [],
    "no_vui": [],
    "subtasks": [],
    "blank_prompts": [("warning", "blank_prompt", [1, 3])],
    "depth_first": [("note", "non_colour_camera", [])],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_each_shared_fault_gives_its_finding_and_no_other(check, mend, shared, name):
    entry = {"root": shared / "faults" / name}
    if name == "subtasks":
        entry["data_features_name_mapping"] = {"response": "subtask_index"}
    assert summary(check(entry)) == EXPECTED[name]
    (kept,) = json.loads(mend(entry).read_text())["datasets"]
    assert kept.get("excluded_episodes") == ([0] if name == "short_span" else None)

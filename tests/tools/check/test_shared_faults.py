"""The shared faults give their right values with default settings.

The tests of HDF5, Zarr, texts, filters, wrapping angles and alignment hold the remaining rows.
"""

import json

import numpy as np
import pytest

import robomix
from tests.support.datasets import write_mixture
from tests.support.streams import fitted, samples
from tests.support.video import read_number
from tests.tools.check.rig import TOP, summary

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


def one_epoch(root, **options):
    mixture, bundle = fitted([root])
    frames = mixture.robots[0].whole.frames
    with robomix.Stream(mixture, bundle, frames, image_size=64, **options) as stream:
        return samples(stream, frames)


@pytest.mark.parametrize(
    "name",
    ["gaps_at_joins", "trimmed_rows", "open_gop", "intra_refresh", "no_vui", "depth_first"],
)
def test_every_row_shows_its_own_number_in_slot_0(shared, name):
    for sample in one_epoch(shared / "faults" / name):
        expected = 100 * sample["episode"] + sample["frame"] + 8 * (name == "trimmed_rows")
        assert sample["image_mask"].tolist() == [True]
        assert read_number(np.maximum(sample["images"][0], 70)) == expected


def test_a_short_span_is_an_error_with_both_counts(shared):
    with pytest.raises(robomix.DataError, match=r"episode 0.* 30 rows.* 28 frames"):
        one_epoch(shared / "faults/short_span")


def test_no_action_and_no_statistic_of_last_step_is_below_2(shared):
    root = shared / "faults/last_step"
    drawn = one_epoch(root, raw=True)
    assert len({(int(sample["episode"]), int(sample["frame"])) for sample in drawn}) == 6 * 19
    assert min(sample["actions"].min() for sample in drawn) > 2
    [head] = fitted([root])[1].heads.values()
    assert head.stats["actions"].min.min() > 2


def test_no_episode_of_stray_video_is_kept_or_streamed(cli, shared, tmp_path):
    roots = [shared / "faults/stray_video", shared / "faults/gaps_at_joins"]
    given = write_mixture(tmp_path / "given.json", roots)
    cli("check", given, "--write", tmp_path / "checked.json")
    cli("init", *roots, "--out", tmp_path / "drafted.yaml")
    for name in ("checked.json", "drafted.yaml"):
        assert list(robomix.Mixture.open(tmp_path / name).names) == ["gaps_at_joins"]
    with pytest.raises(robomix.DataError, match=rf"episode 0, {TOP}: .* another episode's images"):
        one_epoch({"root": roots[0], "episodes": [0, 1, 2]})

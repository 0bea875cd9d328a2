import numpy as np
import pyarrow as pa

import robomix
from robomix.tools.check import Finding, group_findings
from tests.support.datasets import episode_file, make_dataset, set_column, smooth, write_mixture


def test_the_worst_kind_comes_first_and_each_finding_is_kept():
    findings = [
        Finding.at([1], "note", "long_video", "m", "f").of("a"),
        Finding.at([1], "warning", "short_video", "m", "f").of("a"),
        Finding.at([1, 2, 3], "warning", "idle", "m", "f").of("a"),
        *(Finding.at([4], "warning", "made_up", "m", name).of(name) for name in "ab"),
        Finding.at([7], "error", "short_video", "m", "f").of("b"),
    ]
    groups = [group.to_json() for group in group_findings(findings)]
    assert [(g["severity"], g["kind"], g["datasets"], g["episodes"], g["fix"]) for g in groups] == [
        ("error", "short_video", ["b"], 1, "f"),
        ("warning", "made_up", ["a", "b"], 2, None),
        ("warning", "idle", ["a"], 3, "f"),
        ("warning", "short_video", ["a"], 1, "f"),
        ("note", "long_video", ["a"], 1, "f"),
    ]
    assert groups[1]["findings"] == [finding.to_json() for finding in findings[3:5]]


def test_identical_errors_are_shown_once_with_their_datasets(cli, tmp_path):
    actions = [smooth(30, 3, n) for n in range(3)]
    actions[1][3, 1] = np.nan
    root = make_dataset(tmp_path / "arm", actions)
    entries = [{"root": root, "name": f"arm{n}"} for n in range(18)]
    page = tmp_path / "check.html"
    shown = cli("check", write_mixture(tmp_path / "m.json", entries), "--report", page).out
    assert shown.startswith("error: not_finite in 18 episodes of 18 datasets\n  arm0, arm1, ")
    assert shown.count("is NaN") == page.read_text().count("dimension 1 is NaN") == 1
    assert ">18</b><span>errors" in page.read_text() and "arm16, arm17" in page.read_text()


def test_findings_give_their_frames_as_the_dataset_numbers_them(tmp_path):
    actions = [smooth(300, 3, n) for n in range(8)]
    actions[1][13, 1] = np.nan
    actions[2][41, 0] = -900
    actions[3][65:245] = actions[3][65]
    root = make_dataset(tmp_path / "arm", actions, states=[smooth(300, 3, 9)] * 8)
    findings = robomix.check({"datasets": [{"root": root, "trim": {"start": 5}}]})["findings"]
    frames = {f["kind"]: [tuple(at.values()) for at in f["frames"]] for f in findings}
    assert frames == {"not_finite": [(1, 13, 13)], "outlier": [(2, 41, 41)], "idle": [(3, 65, 244)]}


def test_faults_in_the_timestamps_give_their_frames(tmp_path):
    root = make_dataset(tmp_path / "arm", lengths=[30] * 3, version="v2.1")
    times = np.arange(30, dtype=np.float32) / 30
    set_column(episode_file(root, 1), "timestamp", pa.array(times + (np.arange(30) > 11)))
    set_column(episode_file(root, 2), "timestamp", pa.array(np.minimum(times, times[20])))
    findings = robomix.check({"datasets": [{"root": root, "trim": {"start": 5}}]})["findings"]
    frames = {f["kind"]: [tuple(at.values()) for at in f["frames"]] for f in findings}
    assert frames == {"timestamp_gap": [(1, 11, 12)], "timestamp_order": [(2, 21, 21)]}

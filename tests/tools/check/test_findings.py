import numpy as np
import pytest

from tests.support.datasets import (
    edit_info,
    edit_lines,
    edit_table,
    episode_file,
    make_dataset,
    set_column,
    smooth,
)
from tests.tools.check.rig import summary

ARM = {"robot_type": "arm", "control_mode": "joint"}


def motions(count=5, frames=200, seed=0):
    return [smooth(frames, 3, [seed, episode]) for episode in range(count)]


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_a_tidy_dataset_has_no_findings(check, tmp_path, version):
    assert check(make_dataset(tmp_path / "a", version=version)) == []


def test_every_fault_of_one_dataset_is_found_in_one_pass(check, tmp_path):
    actions = motions(8, 30)
    actions[1][4, 2], actions[2][0, 0] = np.nan, np.inf
    root = make_dataset(tmp_path / "a", actions, states=motions(8, 30, 1), version="v2.1")
    episode_file(root, 3).unlink()
    episode_file(root, 4).write_bytes(episode_file(root, 4).read_bytes()[:-8])
    set_column(episode_file(root, 5), "task_index", [0] * 29 + [7])
    set_column(episode_file(root, 6), "action", [[0.0] * 3] * 29 + [[0.0] * 2])
    findings = check(root, tmp_path / "absent", make_dataset(tmp_path / "b", seed=5))

    assert [(f["dataset"], f["kind"], f["episodes"]) for f in findings] == [
        ("a", "missing_file", [3]),
        ("a", "unreadable_file", [4]),
        ("a", "malformed_rows", [6]),
        ("a", "not_finite", [1, 2]),
        ("a", "unknown_task", [5]),
        ("absent", "unusable_entry", []),
    ]
    assert "episode_000003.parquet" in findings[0]["message"]
    assert "episode_000004.parquet" in findings[1]["message"]
    assert "episode 1, frame 4: actions dimension 2 is NaN" in findings[3]["message"]
    assert (findings[4]["place"], "task_index 7" in findings[4]["message"]) == ("episode 5", True)


@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        (lambda path: path.unlink(), "missing_file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8]), "unreadable_file"),
    ],
)
def test_a_bad_shared_file_is_named_with_all_its_episodes(check, tmp_path, damage, kind):
    root = make_dataset(tmp_path / "a", episodes_per_file=3)
    damage(root / "data/chunk-000/file-001.parquet")
    findings = check(root)
    assert summary(findings) == [("error", kind, [3, 4])]
    assert "file-001.parquet" in findings[0]["message"]


def test_damage_inside_a_file_spares_the_other_files(check, tmp_path):
    root = make_dataset(tmp_path / "a", version="v2.1")
    content = episode_file(root, 2).read_bytes()
    episode_file(root, 2).write_bytes(content[:4] + bytes(60) + content[64:])
    assert summary(check(root)) == [("error", "unreadable_file", [2])]


def test_a_nan_in_a_shared_file_blames_its_own_episode_alone(check, tmp_path):
    states = motions(4, 40_000)
    states[1][39_999, 0] = np.nan
    root = make_dataset(tmp_path / "a", motions(4, 40_000, 1), states=states)
    (finding,) = check(root)
    assert finding["episodes"] == [1]
    assert "episode 1, frame 39999: state dimension 0" in finding["message"]


def test_faults_outside_the_selection_are_not_reported(check, tmp_path):
    actions = motions()
    actions[1][0, 0] = actions[2][0, 2] = np.nan
    root = make_dataset(tmp_path / "a", actions, states=motions(seed=1), version="v2.1")
    episode_file(root, 3).unlink()
    assert check({"root": root, "excluded_episodes": [1, 3], "action_index": [0, 1]}) == []


def test_a_hundred_missing_files_make_a_few_findings(check, tmp_path):
    root = make_dataset(tmp_path / "a", lengths=[30] * 102, version="v2.1")
    for episode in range(2, 102):
        episode_file(root, episode).unlink()
    findings = check(root)
    assert len(findings) == 4
    assert [e for finding in findings for e in finding["episodes"]] == list(range(2, 102))


def test_metadata_that_disagrees_with_the_rows_is_a_warning(check, tmp_path):
    root = make_dataset(tmp_path / "a", version="v2.1")
    edit_info(root, total_frames=7)
    edit_lines(root / "meta/episodes.jsonl", lambda rows: [rows[0] | {"length": 9}, *rows[1:]])
    assert [(f["severity"], f["kind"]) for f in check(root)] == [
        ("warning", "wrong_length"),
        ("warning", "stale_totals"),
    ]


def test_constant_and_nearly_constant_dimensions_are_told_apart(check, tmp_path):
    actions = motions()
    for values in actions:
        values[:, 1:] = 0.5, 0.0
    actions[3][:5, 2] = 1.0
    names = {"action": ["lift", "dead", "rare"]}
    root = make_dataset(tmp_path / "a", actions, states=motions(seed=1), names=names)
    assert [(f["kind"], f["place"]) for f in check(root)] == [
        ("constant", "actions dimension 1 (dead)"),
        ("nearly_constant", "actions dimension 2 (rare)"),
    ]


@pytest.mark.parametrize("frames", [slice(7, 8), slice(None)])
@pytest.mark.parametrize("size", [1e3, 1e15])
def test_a_wild_frame_or_episode_is_an_outlier(check, tmp_path, frames, size):
    actions = [values.astype(np.float64) for values in motions(4)]
    root = make_dataset(tmp_path / "a", actions, states=motions(4, seed=1), version="v2.1")
    actions[2][frames, 1] += size
    set_column(episode_file(root, 2), "action", actions[2].tolist())
    findings = check(root)
    assert summary(findings) == [("warning", "outlier", [2])]
    assert "actions dimension 1" in findings[0]["message"]


def test_a_small_move_of_a_joint_that_seldom_moves_is_no_outlier(check, tmp_path):
    states = motions(seed=1)
    for episode, values in enumerate(states):
        values[:, 0] *= 0.1 if episode == 2 else 0.005
    assert check(make_dataset(tmp_path / "a", motions(), states=states)) == []


def test_rest_is_idle_but_slow_motion_is_not(check, tmp_path):
    actions = motions(frames=600)
    actions[1][120:420] = actions[1][120] + np.random.default_rng(0).normal(0, 1e-4, (300, 3))
    actions[2][:60] = actions[2][60]
    actions[3][:] = np.linspace(0, 0.3, 600)[:, None]
    findings = check(make_dataset(tmp_path / "a", actions))
    assert summary(findings) == [("warning", "idle", [1])]
    assert "10.0 s in episode 1, from frame 120" in findings[0]["message"]


def test_lost_frames_show_in_timestamps_but_jitter_does_not(check, tmp_path):
    root = make_dataset(tmp_path / "a", lengths=[30] * 5, fps=10, version="v2.1")
    grid = np.arange(30) / 10
    jitter = np.random.default_rng(0).uniform(-0.04, 0.04, 30)
    set_column(episode_file(root, 0), "timestamp", grid + jitter)
    set_column(episode_file(root, 1), "timestamp", grid + 0.1 * (grid > 1.05))
    set_column(episode_file(root, 2), "timestamp", grid + jitter + 2 * (grid > 0.55))
    set_column(episode_file(root, 3), "timestamp", grid % 2)
    findings = check(root)
    assert summary(findings) == [
        ("warning", "timestamp_gap", [1, 2]),
        ("warning", "timestamp_order", [3]),
    ]
    assert "0.2 s in episode 1 after frame 10" in findings[0]["message"]


def test_a_wrong_fps_is_one_finding(check, tmp_path):
    root = make_dataset(tmp_path / "a", fps=10)
    edit_info(root, fps=30)
    assert summary(check(root)) == [("warning", "wrong_fps", [])]


def test_timestamps_are_optional(check, tmp_path):
    root = make_dataset(tmp_path / "a")
    edit_table(root / "data/chunk-000/file-000.parquet", lambda t: t.drop_columns("timestamp"))
    assert check(root) == []


def test_episodes_of_one_frame_are_checked(check, tmp_path):
    assert check(make_dataset(tmp_path / "a", lengths=[1, 1, 1, 1, 2, 30])) == []


def test_episodes_copied_into_another_dataset_are_duplicates(check, tmp_path):
    first = make_dataset(tmp_path / "a", motions())
    copies = [*motions(2, seed=1), motions()[4].astype(np.float64), motions(2, seed=1)[0]]
    findings = check(first, make_dataset(tmp_path / "b", [c.astype(np.float64) for c in copies]))
    assert [(f["dataset"], f["kind"], f["episodes"]) for f in findings] == [
        ("b", "duplicate", [2]),
        ("b", "duplicate", [3]),
    ]
    assert "episode 4 of a" in findings[0]["message"]


def test_one_dataset_listed_twice_is_no_duplicate(check, tmp_path):
    root = make_dataset(tmp_path / "a")
    assert check(root, root) == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.degrees, "degrees pooled with radians"),
        (lambda values: values * [1, 1, 1000], "other units"),
        (lambda values: values * 1e15, "about 1e+15 times larger"),
        (lambda values: values + 5, "another calibration"),
    ],
)
def test_the_member_of_a_head_with_other_ranges_is_named(check, tmp_path, change, cause):
    sets = {"odd": [change(v) for v in motions()], "b": motions(seed=1), "c": motions(seed=2)}
    roots = [make_dataset(tmp_path / n, a, states=motions(seed=3)) for n, a in sets.items()]
    (finding,) = check(*({"root": root, **ARM} for root in roots))
    assert (finding["dataset"], finding["kind"]) == ("odd", "head_ranges")
    assert cause in finding["message"]
    assert check(*roots) == []


def test_reordered_joints_come_with_the_index_that_mends_them(check, tmp_path):
    orders = {"a": "xyz", "b": "xyz", "c": "zxy"}
    a, b, c = (
        {"root": make_dataset(tmp_path / n, seed=ord(n), names={"action": list(order)}), **ARM}
        for n, order in orders.items()
    )
    assert check(a, b, c) == []
    (finding,) = check(*(entry | {"action_index": [0, 1, 2]} for entry in (a, b, c)))
    assert (finding["dataset"], finding["kind"]) == ("c", "joint_names")
    assert '"action_index": [1, 2, 0]' in finding["fix"]
    assert check(a, b, c | {"action_index": [1, 2, 0]}) == []


def test_unequal_widths_in_a_head_are_an_error(check, tmp_path):
    roots = [make_dataset(tmp_path / str(n), dims=dims, seed=n) for n, dims in enumerate([3, 4, 3])]
    (finding,) = check(*({"root": root, **ARM} for root in roots))
    assert (finding["dataset"], finding["severity"]) == ("1", "error")


def test_the_real_mixture_gives_what_is_there_and_no_more(cli, shared):
    outcome = cli("check", shared / "mixtures/real.json")
    assert outcome.code == 0
    assert len(outcome.out.splitlines()) < 25
    for fact in ("71 of 81 episodes", "(joint_4_vel)", "s in episode", "no videos"):
        assert fact in outcome.out


@pytest.mark.parametrize("size", [1e20, -1e60, 1e200])
@pytest.mark.parametrize("column", ["action", "observation.state"])
def test_values_that_overflow_a_batch_are_an_error(check, tmp_path, size, column):
    root = make_dataset(tmp_path / "a", motions(4), version="v2.1")
    values = motions(4)[2].astype(np.float64)
    values[7, 1] = size
    set_column(episode_file(root, 2), column, values.tolist())
    assert summary(check(root)) == [("error", "too_large", [2]), ("warning", "outlier", [2])]


JOINTS = {"action": ["shoulder_pan", "elbow_flex", "wrist_roll"]}


def robots(tmp_path, *types, **fields):
    return [
        {"root": make_dataset(tmp_path / f"d{n}", seed=n, robot_type=name, names=JOINTS), **fields}
        for n, name in enumerate(types)
    ]


@pytest.mark.parametrize(
    "types",
    [("so_follower", "so101_follower"), ("so100_follower", "so_follower"), ("aloha", "aloha-2b")],
)
def test_one_robot_under_two_names_comes_with_the_name_that_pools_it(check, tmp_path, types):
    first, second = robots(tmp_path, *types, control_mode="joint")
    (finding,) = check(first, second)
    assert (finding["dataset"], finding["severity"], finding["kind"]) == (
        "d1",
        "warning",
        "robot_names",
    )
    assert all(name in finding["message"] for name in types)
    assert finding["fix"].endswith(f'"robot_type": "{types[0]}".')
    assert check(first, second | {"robot_type": types[0]}) == []


def test_one_name_pools_nothing_without_a_control_mode(check, tmp_path):
    (finding,) = check(*robots(tmp_path, "so_follower", "so101_follower"))
    assert "control_mode" in finding["fix"]


@pytest.mark.parametrize(
    "types",
    [("ur5", "ur10"), ("so100_follower", "so101_follower"), ("koch_follower", "so101_follower")],
)
def test_other_robots_with_the_same_joints_are_no_namesakes(check, tmp_path, types):
    assert check(*robots(tmp_path, *types, control_mode="joint")) == []


@pytest.mark.parametrize("other", [{"control_mode": "velocity"}, {"action_index": [0, 1]}])
def test_namesakes_that_could_not_share_a_head_are_left_alone(check, tmp_path, other):
    first, second = robots(tmp_path, "so_follower", "so101_follower", control_mode="joint")
    assert check(first, second | other) == []

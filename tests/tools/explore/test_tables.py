"""The data behind the Overview and Episodes screens."""

import json
from unittest.mock import patch

import numpy as np
import pytest

import robomix
from robomix.runs import EpisodeLossWriter
from robomix.tools.check import decoding
from tests.support.cameras import add_video, video_file
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.explore import exploring
from tests.support.player import images
from tests.support.sources import LOG_ROOTS, ROOTS, episodes
from tests.tools.explore.untidy import LENGTHS, MARKUP, ODD_NAME


def listed(app, **query):
    """The (dataset, episode) of each row on a page of the table."""
    return [(row["dataset"], row["episode"]) for row in app.get("/api/episodes", **query)["rows"]]


def odd(*numbers):
    return [(ODD_NAME, number) for number in numbers]


def test_the_totals_and_tasks_are_those_of_the_plan(tmp_path):
    entries = [
        {"root": make_dataset(tmp_path / "a", fps=10, tasks=list("xxyyz")), "trim": {"start": 2}},
        make_dataset(tmp_path / "b", fps=50, seed=1),
    ]
    path = write_mixture(tmp_path / "mixture.json", entries, weights=[3, 1])
    with exploring(path) as app:
        totals, tasks = app.get("/api/overview"), app.get("/api/tasks")["rows"]
        assert [row["share"] for row in app.get("/api/datasets")["rows"]] == [0.75, 0.25]
    assert (totals["episodes"], totals["frames"]) == (10, 290)
    assert totals["seconds"] == pytest.approx(140 / 10 + 150 / 50)
    assert tasks == [{**task, "datasets": 1} for task in robomix.plan(path)["tasks"]]


def test_the_findings_are_those_of_a_quick_check(untidy):
    expected = robomix.check(untidy.workspace.path, quick=True)["findings"]
    groups = untidy.get("/api/findings")["groups"]
    shown = [group["kind"] for group in groups for _ in range(group["count"])]
    assert sorted(shown) == sorted(finding["kind"] for finding in expected)
    errors = {group["kind"]: group for group in groups if group["severity"] == "error"}
    assert {"unusable_entry", "head_widths", "not_finite", "head_ranges"} <= errors.keys()
    [unit] = [row for row in errors["head_ranges"]["rows"] if row["role"] == "actions"]
    assert (unit["datasets"], unit["head"]) == (["radians"], "arm::joint")
    [finding] = untidy.get("/api/findings/episode", dataset=ODD_NAME, episode=3)["findings"]
    assert finding["frames"] == [{"episode": 3, "first": 7, "last": 7}]
    assert finding["fix"] == errors["not_finite"]["fix"]
    assert "as `robomix check --write` does" in finding["fix"]


def test_a_thorough_check_leads_to_a_damaged_frame_and_decodes_each_video_once(tmp_path):
    root = add_video(make_dataset(tmp_path / "arm", version="v2.1", fps=10), "top")
    video = video_file(root, "top", 1)
    data = bytearray(video.read_bytes())
    start, stop = data.index(b"mdat") + 4, data.index(b"moov") - 4
    middle = (start + stop) // 2
    data[middle:stop] = b"\xff" * (stop - middle)
    video.write_bytes(data)
    path = write_mixture(tmp_path / "mixture.json", [root])

    def decoded_episodes():
        app.finish_check()
        assert listed(app, finding="unreadable_video") == [("arm", 1)]
        found = sorted(call.args[0][1] for call in decode.call_args_list)
        decode.reset_mock()
        return found

    with (
        exploring(path) as app,
        patch.object(decoding, "_decode", wraps=decoding._decode) as decode,
    ):
        assert app.post("/api/findings/thorough").status == 200
        assert decoded_episodes() == [0, 1, 2, 3, 4]
        [row] = app.get("/api/episodes", finding="unreadable_video")["rows"]
        [frame] = [badge["frame"] for badge in row["findings"] if badge["severity"] == "error"]
        *before, [damaged] = images(app, "arm", 1, 0, frame + 1)
        assert "Cannot decode" in damaged and not any(isinstance(one, str) for [one] in before)

        write_mixture(path, [{"root": root, "excluded_episodes": [4]}])
        assert decoded_episodes() == [1]
        app.post("/api/reload")
        assert decoded_episodes() == [0, 1, 2, 3]
        app.post("/api/findings/thorough", is_on=False)
        app.finish_check()
        assert listed(app, finding="unreadable_video") == []


def test_the_background_check_does_not_download_the_videos_of_a_bucket(s3, tmp_path):
    root = s3.upload(add_video(make_dataset(tmp_path / "arm", version="v2.1"), "top"))
    with exploring({"datasets": [{"root": root}]}) as app:
        app.post("/api/findings/thorough")
        app.finish_check()
        images(app, "arm", 2)
    videos = {key.rpartition("/")[2] for key, _ in s3.sent if key.endswith(".mp4")}
    # The first video is opened for its header, and the third is the one that was played.
    assert videos == {"episode_000000.mp4", "episode_000002.mp4"}


def test_radians_are_a_spike_among_degrees(untidy):
    found = untidy.get("/api/distributions", head="arm::joint")
    assert [member["name"] for member in found["members"]] == [ODD_NAME, "degrees", "radians"]
    _, degrees, radians = (member["width"] for member in found["members"])
    assert degrees == pytest.approx(1, rel=0.2) and 1 / radians == pytest.approx(57.3, rel=0.2)
    for dimension in found["dimensions"]:
        _, degrees, radians = np.ptp(dimension["ranges"], axis=1)
        assert 40 < degrees / radians < 80
        _, degrees, radians = np.count_nonzero(dimension["heights"], axis=1)
        assert radians <= 2 < 25 < degrees


def test_a_large_head_shows_its_most_unusual_members():
    def entry(number):
        actions = smooth(200, 2, number) * (50 if number == 9 else 1)
        source = robomix.MemorySource([{"action": actions, "observation.state": actions}], fps=10)
        return {
            "source": source,
            "name": f"n{number}",
            "robot_type": "arm",
            "control_mode": "joint",
        }

    with exploring({"datasets": [entry(number) for number in range(12)]}) as app:
        members = app.get("/api/distributions", head="arm::joint")["members"]
    assert members[0]["name"] == "n9"
    assert [member["datasets"] for member in members] == [1] * 7 + [5]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"task": "fold the towel"}, odd(0, 2)),
        ({"task": "fold"}, []),
        ({"task": MARKUP}, odd(1)),
        ({"q": "DRAWER open"}, odd(3)),
        ({"q": "cups 5"}, odd(5)),
        ({"q": "min_frames"}, odd(6)),
        ({"dataset": ODD_NAME, "split": "val"}, odd(0)),
        ({"dataset": ODD_NAME, "split": "unused"}, odd(2, 3, 6)),
        ({"min_frames": 41, "max_frames": 43}, odd(1, 2, 3)),
        ({"min_idle": 30}, odd(5)),
        ({"finding": "not_finite"}, odd(3)),
        ({"dataset": ODD_NAME, "sort": "task"}, odd(1, 0, 2, 3, 4, 5, 6, 7)),
        ({"dataset": "wide", "split": "broken", "max_frames": 20}, [("wide", 4)]),
        ({"dataset": "absent"}, []),
    ],
)
def test_filters(untidy, query, expected):
    assert listed(untidy, **query) == expected


def test_sorting_puts_unknown_values_last_in_both_directions(untidy):
    for order, place in (("desc", 0), ("asc", 4)):
        rows = listed(untidy, dataset=ODD_NAME, sort="idle", order=order)
        assert rows[place] == (ODD_NAME, 5)
        assert rows[5:] == odd(2, 3, 6)
    assert listed(untidy, dataset=ODD_NAME, sort="findings", order="desc")[0] == (ODD_NAME, 3)


def test_the_idle_share_is_what_skip_idle_skips(untidy):
    document = json.loads(untidy.workspace.path.read_text())
    entry = document["datasets"][0] | {"excluded_episodes": [2, 3], "skip_idle": True}
    with exploring({**document, "datasets": [entry]}) as skipping:
        [row] = skipping.get("/api/episodes", q="cups 5")["rows"]
    [share] = [row["idle"] for row in untidy.get("/api/episodes", q="cups 5")["rows"]]
    assert row["used_frames"] == round((1 - share) * LENGTHS[5]) < row["frames"] == LENGTHS[5]


def test_pages_cover_the_table_once_and_end_at_the_last(untidy):
    first, second, beyond = (listed(untidy, sort="frames", page=page) for page in (1, 2, 99))
    assert len(first) == 50 and len({*first, *second}) == 67 and beyond == second


@pytest.mark.parametrize("query", ["sort=__class__", "page=0", "min_frames=many"])
def test_a_bad_query_is_explained(untidy, query):
    reply = untidy.request("GET", f"/api/episodes?{query}")
    assert reply.status == 400 and query.partition("=")[0] in reply.json()["error"]


def test_a_mixture_without_a_usable_dataset_still_opens(tmp_path):
    with exploring(write_mixture(tmp_path / "mixture.json", [tmp_path / "absent"])) as app:
        app.finish_check()
        assert app.get("/api/overview")["problem"] == "No entry of the mixture can be used."
        assert listed(app, sort="task", q="a") == app.get("/api/tasks")["rows"] == []
        assert app.get("/api/findings")["groups"][0]["kind"] == "unusable_entry"


def test_a_run_gives_its_split_and_then_its_losses(tmp_path):
    root = make_dataset(tmp_path / "arm", lengths=[20] * 12)
    mixture = robomix.Mixture.open(root, chunk_size=5, seed=3)
    [entry] = mixture.robots
    assert entry.val.episodes.tolist() != robomix.Mixture.open(root).robots[0].val.episodes.tolist()
    checkpoint = tmp_path / "run" / "checkpoints" / "last"
    robomix.fit(mixture, total_chunks=50, scale=10).save(checkpoint / "bundle")
    (tmp_path / "run" / "metrics.jsonl").touch()
    with exploring(root, tmp_path / "run") as app:
        assert listed(app, split="val") == [("arm", e) for e in entry.val.episodes.tolist()]
        assert app.get("/api/episodes")["loss_step"] is None
        losses = np.ones(entry.whole.frames, np.float32)
        losses[4 * 20 + 6] = 21
        writer = EpisodeLossWriter(checkpoint, 7, mixture, ["arm"], None)
        writer.add(entry, np.arange(len(losses)), losses)
        writer.finish()
        worst = app.get("/api/episodes", sort="loss", order="desc")["rows"][0]
        assert [worst[key] for key in ("episode", "loss", "max_loss", "max_frame")] == [4, 2, 21, 6]
        assert listed(app, min_loss=1.5) == [("arm", 4)]


def test_a_folder_that_is_no_run_is_refused(tmp_path, cli):
    outcome = cli("explore", make_dataset(tmp_path / "arm"), "--run", tmp_path)
    assert outcome.code == 2 and "robomix train" in outcome.err


def test_every_format_is_listed_from_disk_and_from_a_bucket(tmp_path, s3):
    given = episodes()
    roots = {name: write(tmp_path / str(n), given) for n, (name, write) in enumerate(ROOTS.items())}
    roots["bucket"] = s3.upload(roots["lerobot video"])
    entries = [{"root": str(root), "name": name} for name, root in roots.items()]
    roots["mcap"] = LOG_ROOTS["mcap"](tmp_path / "logs", given)
    topics = {"actions": "action.values", "state": "observation.state"}
    log = {"root": str(roots["mcap"]), "name": "mcap", "fps": 10}
    entries.append({**log, "data_features_name_mapping": topics})
    with exploring({"datasets": entries}) as app:
        app.finish_check()
        assert app.get("/api/overview")["unusable"] == 0
        assert not app.get("/api/findings")["error"]
        for name in roots:
            rows = app.get("/api/episodes", dataset=name)["rows"]
            assert len(rows) == len(given)
            assert all(row["frames"] and row["idle"] is not None for row in rows)
        for head in app.get("/api/overview")["heads"]:
            assert app.get("/api/distributions", head=head["head"])["dimensions"]


def test_vqa_data_is_in_the_overview_but_not_in_the_table(tmp_path):
    with exploring(
        {"datasets": [{"root": make_dataset(tmp_path / "arm")}, {"vqa": "dummy"}]}
    ) as app:
        app.finish_check()
        assert [row.get("is_vqa") for row in app.get("/api/datasets")["rows"]].count(True) == 1
        assert app.get("/api/overview")["episodes"] == app.get("/api/episodes")["all"] == 5
        assert not app.get("/api/findings")["error"]


def test_each_way_of_leaving_an_episode_out_is_named(tmp_path):
    actions = [smooth(length, 3, length) for length in (30, 31, 32, 2, 5, 33, 34, 35)]
    actions[5][:] = actions[5][0]
    entry = {
        "root": make_dataset(tmp_path / "arm", actions),
        "episodes": list(range(7)),
        "excluded_episodes": [6],
        "transforms": [{"drop_steps": {"first": 2}}],
        "trim": {"start": 4},
        "skip_idle": True,
    }
    with exploring({"datasets": [entry], "action_chunk": 5}) as app:
        rows = app.get("/api/episodes")["rows"]
    assert [(row["frames"], row["used_frames"]) for row in rows[:2]] == [(30, 24), (31, 25)]
    assert [row["reason"] for row in rows[3:]] == [
        "Removed by transforms",
        "Removed by trim",
        "Removed by skip_idle",
        "Listed in excluded_episodes",
        "Not listed in episodes",
    ]


def test_a_left_out_episode_whose_task_was_not_read_is_not_said_to_have_none(tmp_path):
    edits = {"excluded_episodes": [0, 1], "episode_tasks": {1: "wave"}}
    with exploring({"datasets": [{"root": ROOTS["rlds"](tmp_path, episodes()), **edits}]}) as app:
        rows = app.get("/api/episodes", split="excluded")["rows"]
        assert [row["tasks"] for row in rows] == [[], ["wave"]]
        assert listed(app, no_task=True) == []

from collections import Counter, defaultdict
from unittest.mock import patch

import numpy as np
import pytest

import robomix
from robomix.cli.plan import print_plan
from robomix.mixture import episode_tasks, task_plan
from tests.support.datasets import edit_lines, make_dataset, smooth, write_mixture
from tests.support.streams import fitted, places, samples
from tests.support.tasks import entry_with_tasks

KITCHEN = [
    [("open", 10), ("pour", 6), ("open", 5)],
    [("pour", 30)],
    [("por", 9)],
    [("wipe", 12), ("open", 4)],
    [("skip", 20)],
    [("cut", 1), ("pour", 8)],
]


def kitchen(**fields):
    return entry_with_tasks("kitchen", KITCHEN, prompt_corrections={"por": "pour"}, **fields)


def opened(*entries, **fields):
    return robomix.Mixture.open({"datasets": list(entries), "val_split_ratio": 0, **fields}, 4)


def test_the_plan_agrees_with_what_the_streams_draw():
    filters = {"keep": {"task": "o"}, "trim": {"start": 1}, "keep_frames": {"good": True}}
    desk = entry_with_tasks("desk", [[("pour", 7)], [("stack", 13)]], fps=20, val_episodes=[])
    mixture, bundle = fitted(
        [kitchen(val_episodes=[3], **filters), desk, {"vqa": "dummy"}],
        weights=[5, 3, 2],
        stages=[{"from": 2000, "weights": [1, 1, 0]}],
    )
    tasks = {task["task"]: task for task in mixture.plan(4000)["tasks"]}
    assert list(tasks) == ["pour", "stack", "open", "wipe"]
    drawn = samples(robomix.Stream(mixture, bundle, 1000, image_size=None), 4000)
    held_out = [
        (prompt, episode)
        for batch in robomix.Stream.validation(mixture, bundle, dataset="kitchen", image_size=None)
        for prompt, episode in zip(batch["prompt"], batch["episode"], strict=True)
    ]
    frames = defaultdict(set)
    for sample, place in zip(drawn, places(drawn), strict=True):
        frames[sample["prompt"]].add(place)
    counts = [Counter(s["prompt"] for s in stage) for stage in (drawn[:2000], drawn[2000:])]
    for text, task in tasks.items():
        assert task["stage_shares"] == pytest.approx([c[text] / 2000 for c in counts], abs=0.005)
        assert task["share"] == task["stage_shares"][0]
        assert task["frames"] == len(frames[text])
        assert task["episodes"] == len({frame[:2] for frame in frames[text]})
        seconds = sum(1 / {"kitchen": 10, "desk": 20}[name] for name, *_ in frames[text])
        assert task["hours"] == pytest.approx(seconds / 3600)
        draws = counts[0][text] + counts[1][text]
        assert task["passes"] * task["frames"] == pytest.approx(draws, abs=10)
        episodes = [episode for prompt, episode in held_out if prompt == text]
        assert (task["val_frames"], task["val_episodes"]) == (len(episodes), len(set(episodes)))
    assert tasks["pour"]["datasets"] == ["kitchen", "desk"]
    assert sum(task["share"] for task in tasks.values()) == pytest.approx(0.8)


def test_an_episode_has_its_distinct_tasks_in_their_order():
    [entry] = opened(kitchen(episodes=[0, 2, 3])).robots
    assert episode_tasks(entry) == {0: ["open", "pour"], 2: ["pour"], 3: ["wipe", "open"]}


def test_a_reworded_task_stays_one_task_and_shows_its_wordings(capsys):
    wordings = {"pour": ["pour", "tip"], "skip": ["jump"]}
    plan = opened(kitchen(prompt_substitutions=wordings)).plan(100)
    first = plan["tasks"][0]
    assert (first["task"], first["wordings"]) == ("pour", {"kitchen": ["pour", "tip"]})
    print_plan(plan)
    shown = capsys.readouterr().out
    assert "'pour' in 2 wordings" in shown and "'skip' as 'jump'" in shown


def test_the_table_is_short_and_tasks_stay_text(cli, tmp_path):
    tasks = ["[red]a[/b]\x1b[2J\n\u202eb", "long " * 999, *(f"lift {n}" for n in range(12))]
    root = make_dataset(tmp_path / "arm", lengths=[50, 40, *[5] * 12], tasks=tasks)
    path = write_mixture(tmp_path / "m.json", [root], val_split_ratio=0)
    shown = cli("plan", path).out
    assert r"'[red]a[/b]\x1b[2J\n\u202eb'" in shown
    assert max(map(len, shown.splitlines())) < 130
    assert shown.count("'lift") == 8 and "13.3% of the samples" in shown and "--tasks 14" in shown
    assert cli("plan", path, "--tasks", 14).out.count("'lift") == 12
    assert "hours" not in cli("plan", path, "--tasks", 0).out


def test_a_dataset_whose_tasks_cannot_be_read_is_named_and_stops_nothing(cli, tmp_path):
    states = [smooth(9, 3), np.full((9, 3), np.nan, np.float32)]
    roots = [
        make_dataset(tmp_path / "nan", lengths=[9, 9], states=states),
        make_dataset(tmp_path / "lost", lengths=[9, 9], tasks=["a", "b"], seed=1, version="v2.1"),
        make_dataset(tmp_path / "valid", seed=2),
    ]
    edit_lines(roots[1] / "meta/tasks.jsonl", lambda rows: rows[:1])
    path = write_mixture(tmp_path / "m.json", roots)
    plan = robomix.plan(path)
    assert {name for task in plan["tasks"] for name in task["datasets"]} == {"nan", "valid"}
    assert "task table lacks" in plan["datasets"][1]["tasks_error"]
    assert "The tasks of lost cannot be read" in cli("plan", path).out


def test_the_plan_reads_only_the_prompts_of_a_large_dataset_and_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(task_plan, "SMALL_BYTES", 100)

    def columns_read(root, **options):
        mixture = opened({"root": str(root), "balance": "task", "trim": {"start": 1}})
        source = type(mixture.robots[0].source)
        with patch.object(source, "read", autospec=True, side_effect=source.read) as read:
            plan = mixture.plan(100, **options)
        return [call.args[2] for call in read.call_args_list], plan.get("tasks")

    new, fitted_before = (
        make_dataset(tmp_path / folder / "arm", lengths=[9, 5], tasks=["a", "b"])
        for folder in ("new", "fitted")
    )
    assert columns_read(new, tasks=False) == ([], None)
    read, tasks = columns_read(new)
    assert read == [["task_index"]]
    assert [(task["task"], task["frames"]) for task in tasks] == [("a", 8), ("b", 4)]
    assert columns_read(new) == ([], tasks)
    opened({"root": str(fitted_before), "trim": {"start": 1}}).load()
    assert columns_read(fitted_before) == ([], tasks)

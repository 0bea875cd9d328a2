import json
import re

import numpy as np
import pytest

import robomix
from robomix.reports.html import write_report
from robomix.tools.weigh import examples, proxies, weigh
from tests.support.datasets import make_dataset, write_mixture
from tests.support.spoilt import spoil

# A test spoils held-out episodes with huge values.
HEAD = {"robot_type": "arm", "control_mode": "step", "accept": ["head_ranges"]}


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr(proxies, "STEPS", 100)


def reaching(count, seed, turn=0.0):
    """Steps towards a goal, or to one side of it, from a hand that is pushed about."""
    random, found = np.random.default_rng(seed), []
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    for goal in random.uniform(-1, 1, (count, 2)):
        hand = goal + np.cumsum(random.normal(0, 0.3, (20, 2)), axis=0)
        state = np.hstack([hand, np.tile(goal, (20, 1))])
        found.append(
            {"action": np.tanh(goal - hand) @ rotation, "observation.state": state, "task": "reach"}
        )
    return found


def spoilt(fault, seed):
    return [spoil(episode, fault, 3, n) for n, episode in enumerate(reaching(20, seed))]


def mixture(datasets, **fields):
    entries = [{"name": n, "source": robomix.MemorySource(own, 10)} for n, own in datasets.items()]
    return robomix.Mixture.open({"datasets": entries, "defaults": HEAD, **fields}, chunk_size=1)


def shares(report):
    return {dataset["name"]: dataset["share"] for dataset in report["datasets"]}


def test_spoilt_helpers_get_next_to_nothing_and_sound_ones_a_real_share():
    faults = {name: spoilt(name, n) for n, name in enumerate(("mirrored", "delayed", "shuffled"))}
    report = weigh(
        mixture({"a": reaching(20, 5), "t": reaching(6, 6), "b": reaching(20, 7), **faults}), ["t"]
    )
    learned = shares(report)
    assert max(learned[name] for name in faults) < 0.02
    assert min(learned["a"], learned["b"]) > 0.3 and sum(learned.values()) == pytest.approx(1)
    assert [d["verdict"] for d in report["datasets"][3:]] == ["conflicts"] * 3
    assert "do better on the learned weights" in report["conclusion"]


def test_datasets_that_are_alike_stay_near_their_own_weights():
    alike = mixture({name: reaching(60, n) for n, name in enumerate("tab")}, weights=[5, 3, 2])
    report = weigh(alike, ["t", "a"])
    assert shares(report) == pytest.approx(dict(alike.shares), abs=0.03)
    assert "do better" not in report["conclusion"]


def test_held_out_episodes_are_never_read_and_the_seed_decides():
    def weighed(target):
        opened = mixture({"t": target, "a": spoilt("delayed", 1)}, val_split_ratio=0.3)
        return opened.robots[0].val.episodes, weigh(opened, ["t"], episodes=True)

    held, first = weighed(target := reaching(7, 0))
    for number in held:
        target[number] = target[number] | {"action": 99 - target[number]["action"]}
    assert weighed(target)[1] == first


def test_no_proxy_draws_from_the_fold_that_scores_it():
    table = examples.gather(
        mixture({"t": reaching(3, 0), "a": reaching(9, 1)}, val_split_ratio=0), ["t"], False
    )
    for fold in range(examples.FOLDS):
        rows = proxies._draws(table, np.array([[0.25, 0.75]]), fold, np.random.default_rng(0))[
            0
        ].ravel()
        for number, source in enumerate(table.sources):
            unseen, own = (
                set(table.episodes[source.fold(fold)]),
                rows[table.datasets[rows] == number],
            )
            assert unseen and set(table.episodes[own]) == set(range((3, 9)[number])) - unseen
            assert len(own) / len(rows) == (0.25, 0.75)[number]


def test_without_a_target_the_worst_off_gains():
    other = [episode | {"task": "go around"} for episode in reaching(20, 1, turn=2)]
    report = weigh(mixture({"big": reaching(20, 0), "small": other}, weights=[99, 1]))
    assert shares(report)["small"] > 0.1
    assert report["datasets"][1]["verdict"] == "behind"


@pytest.mark.parametrize("fault", ["mirrored", "shuffled"])
def test_without_a_target_spoilt_data_never_gains(fault):
    opened = mixture(
        {"a": reaching(20, 0), "b": reaching(20, 1), "bad": spoilt(fault, 2)}, weights=[5, 4, 1]
    )
    report = weigh(opened)
    assert shares(report)["bad"] <= 0.1 + 1e-9
    assert report["datasets"][2]["verdict"] == "conflicts"
    assert "--target" in report["conclusion"]


def test_the_headline_says_so_where_the_target_alone_does_better():
    other = [episode | {"task": "go around"} for episode in reaching(20, 1, turn=2)]
    report = weigh(mixture({"t": reaching(30, 0), "other": other}, weights=[1, 9]), ["t"])
    errors = {row["weights"]: row["effect"] for row in report["comparisons"]}
    assert errors["the target alone"] < errors["learned"]
    assert report["conclusion"].startswith("Proxies do best on the target alone")


def test_the_command_keeps_a_page_that_it_did_not_write(tmp_path, cli):
    root, page = make_dataset(tmp_path / "a"), tmp_path / "notes.html"
    for write in (lambda: page.write_text("mine"), lambda: write_report(page, title="A run")):
        write()
        before = page.read_bytes()
        assert "would replace" in cli("weigh", root, "--out", tmp_path / "notes.yaml").err
        assert page.read_bytes() == before and not (tmp_path / "notes.yaml").exists()


def test_many_datasets_of_several_robots_are_judged_in_groups(monkeypatch):
    monkeypatch.setattr(examples, "MOST_SOURCES", 2)
    wide = [{"action": np.tile(e["action"], 3)} for e in reaching(1, 0)]
    entries = [
        {"name": f"{n}", "source": robomix.MemorySource(reaching(3, n), 10)} | HEAD
        for n in range(5)
    ]
    entries += [{"name": "wide", "source": robomix.MemorySource(wide, 10)}]
    report = weigh(
        robomix.Mixture.open({"datasets": entries, "weights": [1, 0, 1, 1, 1, 1]}), ["0"]
    )
    assert sorted(d["group_size"] for d in report["datasets"]) == [1, 2, 2, 3, 3, 3]
    assert shares(report)["1"] == 0 and sum(shares(report).values()) == pytest.approx(1)


def test_the_command_writes_a_mixture_a_page_and_the_worst_episodes(tmp_path, cli):
    datasets = {"t": reaching(6, 0), "<b>a": reaching(20, 1), "bad": spoilt("mirrored", 2)}
    datasets["<b>a"][7]["action"] *= -1
    entries = []
    for number, (name, own) in enumerate(datasets.items()):
        columns = ([e["action"] for e in own], [e["observation.state"] for e in own])
        make_dataset(tmp_path / f"{number}", columns[0], states=columns[1])
        entries.append({"name": name, "root": f"{number}", "keep": {"min_frames": 2}} | HEAD)
    path = write_mixture(tmp_path / "mixture.json", entries, action_chunk=1, val_split_ratio=0)
    out = tmp_path / "elsewhere/weighed.yaml"
    done = cli("weigh", path, "--target", "t", "--out", out, "--episodes")
    assert re.search(r"<b>a: look at these, .* excluded_episodes: \[.*\b7\b", done.out)
    again = robomix.Mixture.open(out)
    assert again.shares["bad"] < 0.01 and again.config.datasets[0].keep.min_frames == 2
    page = out.with_suffix(".html").read_text()
    assert "&lt;b&gt;a" in page and "<b>a" not in page and "the target alone" in page
    assert '<td class="name"><span class="error">episode 7 ' in page
    report = json.loads(cli("weigh", path, "--out", out, "--json").out)
    assert [own["weights"] for own in report["comparisons"]][1:] == [
        "learned",
        "by frames",
        "uniform",
    ]
    assert "is an input" in cli("weigh", path, "--out", path).err
    assert "Did you mean 'bad'" in cli("weigh", path, "--out", out, "--target", "badd").err


def test_a_target_needs_two_training_episodes():
    with pytest.raises(robomix.ConfigError, match="t: a target needs actions and two training"):
        weigh(mixture({"t": reaching(2, 0), "a": reaching(5, 1)}), ["t"])

import json
import shutil

import numpy as np
import pytest

import robomix
from robomix import ConfigError, RobomixWarning
from robomix.training import validate
from tests.support import environments  # noqa: F401  (registers them)
from tests.support.datasets import make_dataset, write_mixture
from tests.support.policies import TINY
from tests.support.runs import tiny_run

TASK = {
    "env": "Watched-v0",
    "prompt": "move",
    "dataset": "arm",
    "keys": {"state": ["arm/joints", "arm/grip"]},
}
HELD_OUT = [0, 1, 2]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Trains on `arm` and `<b>crane`, whose held-out episodes are equally long."""
    folder = tmp_path_factory.mktemp("compared")
    roots = {
        n: make_dataset(folder / f"d{s}", lengths=[12] * 6, seed=s)
        for s, n in enumerate(["arm", "<b>crane"])
    }

    def run(name, held_out=HELD_OUT, weights=(3, 1), fit=None, chunk_size=6, **settings):
        entries = [{"root": root, "name": n, "val_episodes": HELD_OUT} for n, root in roots.items()]
        entries[0]["val_episodes"] = held_out
        path = write_mixture(folder / f"{name}.json", entries, weights=weights)
        mixture = robomix.Mixture.open(write_mixture(folder / "fit.json", entries), chunk_size)
        bundle = robomix.fit(mixture, total_chunks=100, vocab_size=256, **fit or {})
        options = {
            "bundle": bundle,
            "val_samples": None,
            "chunk_size": chunk_size,
            "batch_size": 36,
        }
        return tiny_run(path, folder / name, **options | settings)

    return run


@pytest.fixture(scope="module")
def first(trained):
    return trained("first", rollouts={"tasks": [TASK], "episodes": 4})


def figures(run, part="validation"):
    return {(row["name"], row.get("joint", row["metric"])) for row in run[part]}


def test_differences_are_paired_by_episode_and_weighted_as_the_first_run(
    trained, first, cli, tmp_path
):
    other = trained("other", weights=(1, 1), steps=5, rollouts={"tasks": [TASK], "episodes": 3})
    page = tmp_path / "page.html"
    outcome = cli("compare", first, other, "--out", page, "--json")
    result = json.loads(outcome.out)
    assert "warning" not in outcome.err
    rows = {
        row["name"]: row for row in result["runs"][1]["validation"] if row["metric"] == "L1 Loss"
    }
    before, after = validate(first), validate(other)
    for name in ("arm", "<b>crane"):
        means = [
            [np.divide(*v.by_episode("L1 Loss", name)[e]) for e in HELD_OUT]
            for v in (before, after)
        ]
        changes = np.subtract(means[1], means[0])
        assert rows[name]["difference"] == pytest.approx(changes.mean())
        assert rows[name]["standard_error"] == pytest.approx(changes.std(ddof=1) / 3**0.5)
    assert rows[None]["first"] == pytest.approx(before.result()["Validation/L1 Loss"])
    errors = 0.75 * rows["arm"]["standard_error"], 0.25 * rows["<b>crane"]["standard_error"]
    assert rows[None]["standard_error"] == pytest.approx(np.hypot(*errors))
    assert [(r["metric"], r["episodes"]) for r in result["runs"][1]["rollouts"]] == [
        ("Success", 3),
        ("Score", 3),
    ]
    differing = {(row["part"], row["key"]): row["values"] for row in result["differing"]}
    assert differing == {
        ("settings", "steps"): [2, 5],
        ("settings", "rollouts.episodes"): [4, 3],
        ("mixture", "datasets.arm.share"): [0.75, 0.5],
        ("mixture", "datasets.<b>crane.share"): [0.25, 0.5],
    }
    # Aggregates of other shares are other figures.
    assert (
        "Validation/L1 Loss"
        in result["runs"][0]["curves"].keys() - result["runs"][1]["curves"].keys()
    )
    assert "&lt;b&gt;crane" in page.read_text() and "<b>crane" not in page.read_text()
    assert (
        "other (step 5) against first (step 2)" in cli("compare", first, other, "--out", page).out
    )


def test_other_held_out_episodes_leave_the_common_ones_in_robot_units(trained, first):
    with pytest.warns(RobomixWarning) as caught:
        run = robomix.compare([first, trained("split", held_out=[1, 2, 3])])["runs"][1]
    said = " ".join(str(warning.message) for warning in caught)
    assert "held-out episodes of arm differ" in said and "normalization of arm differs" in said
    assert figures(run) == {("<b>crane", "L1 Loss"), ("<b>crane", "MSE Loss")}
    assert {(row["name"], row["episodes"]) for row in run["joints"]} == {
        ("arm", 2),
        ("<b>crane", 3),
    }
    assert list(run["curves"]) == ["Training/Step Seconds"]


@pytest.mark.parametrize(
    ("name", "changes", "words", "metrics"),
    [
        ("scale", {"fit": {"scale": 20}}, "the tokens of", {"L1 Loss", "MSE Loss"}),
        ("mode", {"fit": {"normalization": "min-max"}}, "the normalization of", set()),
        ("chunk", {"chunk_size": 4}, "the chunks of", set()),
        (
            "type",
            {"policy": {"type": "precise", "options": TINY}},
            "define their losses",
            {"L1 Loss", "CE Loss", "Accuracy"},
        ),
    ],
)
def test_only_figures_that_mean_the_same_are_compared(
    trained, first, name, changes, words, metrics
):
    run = robomix.compare([first, trained(name, **changes)])["runs"][1]
    assert {metric for _, metric in figures(run)} == metrics
    assert bool(run["joints"]) == (name != "chunk") and not run["rollouts"]
    assert any(words in sentence for sentence in run["warnings"])
    assert {key.split("/")[1] for key in run["curves"]} == metrics | {"Step Seconds"}


def test_a_checkpoint_without_its_validation_is_measured_again(first, tmp_path):
    old = shutil.copytree(first, tmp_path / "first")
    (old / "checkpoints/best/validation.json").unlink()
    result = robomix.compare([first, old / "checkpoints/best"])
    assert [run["name"] for run in result["runs"]] == ["first", "best"]
    assert {row["difference"] for row in result["runs"][1]["validation"]} == {0}
    assert "Validation/L1 Loss" in result["runs"][1]["curves"]


def test_one_run_or_a_folder_without_one_is_refused(first, tmp_path):
    with pytest.raises(ConfigError, match="from 2 to"):
        robomix.compare([first])
    with pytest.raises(ConfigError, match="holds no checkpoint"):
        robomix.compare([first, tmp_path])

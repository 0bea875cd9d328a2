"""Edits of single episodes: where they are written, and what they must not change."""

import difflib
import shutil

import numpy as np
import pytest

import robomix
from robomix.base.errors import ConfigError
from robomix.engine import LocalEngine
from robomix.mixture import open_entries
from robomix.mixture.editing import EpisodeEdit, MixtureFile, propose
from tests.support.datasets import make_dataset, smooth
from tests.support.formats import write_hdf5_files
from tests.support.sources import episodes

pytestmark = pytest.mark.filterwarnings("ignore::robomix.RobomixWarning")

EXCLUDE = {"kind": "exclude", "dataset": "a", "episode": 1}
INCLUDE = EXCLUDE | {"kind": "include"}
TRIM = EXCLUDE | {"kind": "trim", "first": 2, "last": 9}
TASK = EXCLUDE | {"kind": "task", "task": "yes"}
NO_SPLIT = "val_split_ratio: 0\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proposals")
    for seed, name in enumerate("ab"):
        make_dataset(folder / "data" / name, seed=seed)
    shutil.copytree(folder / "data/a", folder / "copy")
    actions = [smooth(20, 3, seed) for seed in range(4)]
    actions[1][0] = actions[2][5] = np.nan
    make_dataset(folder / "nan", actions)
    (folder / "entry.yaml").write_text("root: data/a\nexcluded_episodes: [0]\n")
    (folder / "list.yaml").write_text("- root: data/a\n- root: data/b\n")
    (folder / "recipe.yaml").write_text("excluded_episodes: [0]\n")
    return folder


def proposed(folder, text, *edits):
    file = MixtureFile(folder / "mixture.yaml", text.encode())
    openings = open_entries(file.config, LocalEngine(), drop_faulty=True)
    return propose(file, openings, [EpisodeEdit(**edit) for edit in edits], LocalEngine())


def edited(folder, text, *edits):
    return proposed(folder, text, *edits).file.content.decode()


def sides(folder, text):
    config = MixtureFile(folder / "mixture.yaml", text.encode()).config
    return {
        (entry.name, episode): is_held_out
        for entry in robomix.Mixture.open(config).entries
        for episode, is_held_out in zip(entry.whole.episodes.tolist(), entry.held_out, strict=True)
    }


def test_each_kind_of_edit_adds_its_lines_and_can_be_taken_back(folder):
    start = f"# Mine\n{NO_SPLIT}datasets:\n  - root: 'data/a'   # first\n"
    end = "\n  # second\n  - root: data/b\n"
    text = edited(folder, start + end, EXCLUDE | {"episode": 3}, TRIM, TASK)
    added = """\
    excluded_episodes: [3]
    episode_trims:
      1: {first: 2, last: 9}
    episode_tasks:
      1: "yes"
"""
    assert text == start + added + end
    back = [INCLUDE | {"episode": 3}, EXCLUDE | {"kind": "trim"}, EXCLUDE | {"kind": "task"}]
    assert edited(folder, text, *back) == start + end


IN_EDITS = ["+edits:", "+  a:", "+    excluded_episodes: [1]"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("datasets:\n- root: data/*\n", IN_EDITS),
        ("datasets: {$ref: list.yaml}\n", IN_EDITS),
        ("datasets:\n- &arm\n  root: data/a\n- <<: *arm\n  root: data/b\n", IN_EDITS),
        ("datasets:\n- {root: data/a, excluded_episodes: &bad [0]}\n"
         "- {root: data/b, excluded_episodes: *bad}\n", IN_EDITS),
        ("datasets:\n- &arm {root: data/b, excluded_episodes: [0]}\n- <<: *arm\n  root: data/a\n",
         ["+  excluded_episodes: [0, 1]"]),
        ("datasets:\n- $ref: entry.yaml\n", ["+  excluded_episodes: [0, 1]"]),
        ("defaults: {excluded_episodes: [0]}\ndatasets:\n- root: data/a\n- root: data/b\n",
         ["+  excluded_episodes: [0, 1]"]),
        ("datasets:\n- root: data/a\n  recipe: recipe.yaml\n", ["+  excluded_episodes: [1]"]),
        ("datasets:\n- root: data/a\n  episodes: [1, 2]\n- root: data/a\n  name: c\n",
         ["+  excluded_episodes: [1]"]),
        ("datasets:\n- root: data/a\n  val_episodes: [1, 2]\n", ["+  excluded_episodes: [1]"]),
    ],
)  # fmt: skip
def test_an_edit_changes_only_its_own_dataset(folder, text, expected):
    text = NO_SPLIT + text
    after = edited(folder, text, EXCLUDE)
    lines = difflib.unified_diff(text.splitlines(), after.splitlines(), n=0, lineterm="")
    assert list(lines)[3:] == expected
    before = sides(folder, text)
    assert sides(folder, after) == {key: side for key, side in before.items() if key != ("a", 1)}
    assert sides(folder, edited(folder, after, INCLUDE)) == before
    others = proposed(folder, text, TRIM, TASK).file
    changed = [(bool(e.episode_trims), bool(e.episode_tasks)) for e in others.config.datasets]
    assert changed == [(name == "a", name == "a") for name in others.names]


def test_a_train_config_in_json_stays_json(folder):
    text = '{"dataset_mixture": {"val_split_ratio": 0, "datasets": [{"root": "data/a"}]}}'
    assert edited(folder, text, TASK) == text.replace('a"}', 'a", "episode_tasks": {"1": "yes"}}')


def test_an_inherited_trim_is_replaced_at_both_ends(folder):
    text = "defaults: {episode_trims: {1: {first: 5, last: 9}}}\ndatasets:\n- root: data/a\n"
    after = proposed(folder, text, TRIM | {"last": None}).file
    assert dict(after.config.datasets[0].episode_trims[1]) == {"first": 2, "last": None}


def test_a_shared_exclusion_is_not_lifted_for_all(folder):
    text = "datasets:\n- root: data/*\n  excluded_episodes: [1, 2]\n"
    with pytest.raises(ConfigError, match=r"(?s)others share.*a:\n  excluded_episodes: \[2\]"):
        proposed(folder, text, INCLUDE)


@pytest.mark.parametrize("settings", ["", "split: ranked\nval_split_ratio: 0.3\n"])
@pytest.mark.parametrize("other", ["data/b", "copy"])
def test_no_exclusion_moves_another_episode(folder, settings, other):
    text = f"{settings}datasets:\n- root: data/a\n- root: {other}\n"
    before, pinned = sides(folder, text), 0
    for episode in range(5):
        proposal = proposed(folder, text, EXCLUDE | {"episode": episode})
        after = proposal.file.content.decode()
        assert sides(folder, after) == {k: v for k, v in before.items() if k != ("a", episode)}
        assert sides(folder, edited(folder, after, INCLUDE | {"episode": episode})) == before
        assert ("val_episodes" in after) == any("now lists" in note for note in proposal.notes)
        pinned += "val_episodes" in after
    assert pinned < 5
    assert pinned or other == "copy"


def test_the_split_of_a_run_with_another_seed_is_the_one_that_is_kept(folder):
    text = "datasets:\n- root: data/a\n"
    splits = {seed: sides(folder, f"seed: {seed}\n{text}") for seed in range(6)}
    seed = next(seed for seed, split in splits.items() if split != splits[0])
    [held_out] = [episode for (_, episode), is_held_out in splits[seed].items() if is_held_out]
    file = MixtureFile(folder / "mixture.yaml", text.encode())
    openings = open_entries(file.config, LocalEngine(), drop_faulty=True)
    edit = EpisodeEdit(**EXCLUDE | {"episode": held_out})
    proposal = propose(file, openings, [edit], LocalEngine(), {"seed": seed})
    assert proposal.file.config.datasets[0].val_episodes == [held_out]
    assert "a has no validation episode left" in proposal.notes[-1]


def test_held_out_episodes_that_were_excluded_earlier_return_to_validation(folder):
    text = "val_split_ratio: 0.5\ndatasets:\n- root: data/a\n"
    before = sides(folder, text)
    held_out = [episode for (_, episode), is_held_out in before.items() if is_held_out]
    assert len(held_out) > 1
    for edit in (EXCLUDE, INCLUDE):
        for episode in held_out:
            text = edited(folder, text, edit | {"episode": episode})
    assert sides(folder, text) == before


def test_a_broken_mixture_can_be_repaired_one_episode_at_a_time(folder):
    text = edited(folder, f"{NO_SPLIT}datasets:\n- {{root: nan, name: a}}\n", TRIM)
    text = edited(folder, text, EXCLUDE | {"episode": 2})
    robomix.Mixture.open(MixtureFile(folder / "mixture.yaml", text.encode()).config).load()
    for edit in (INCLUDE | {"episode": 2}, TRIM | {"first": 0}):
        with pytest.raises(ConfigError, match=r"would not open after this edit. a: .* is NaN"):
            proposed(folder, text, edit)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([EXCLUDE | {"dataset": "c"}], "has no dataset 'c'"),
        ([EXCLUDE | {"episode": 5}], "a: there is no episode 5"),
        ([INCLUDE], "nothing to change"),
        ([TRIM | {"last": 40}], "a: episode_trims: episode 1 has frames 0 to 39"),
        ([TRIM | {"first": 10}], "a: episode_trims.1: keeps no frame"),
        ([TASK | {"task": " "}], "a: episode_tasks.1: the task is blank"),
        ([EXCLUDE | {"episode": n} for n in range(5)], "would not open.*nothing to train on"),
    ],
)
def test_a_bad_edit_is_refused(folder, edits, message):
    with pytest.raises(ConfigError, match=message):
        proposed(folder, "datasets:\n- root: data/a\n", *edits)


def test_episodes_whose_numbers_can_move_are_written_by_name(tmp_path):
    root = write_hdf5_files(tmp_path / "a", episodes())
    (root / "episode_1.hdf5").rename(root / "cup.hdf5")
    text = f"{NO_SPLIT}datasets:\n- root: a\n"
    info = robomix.sources.open(root).info
    number = next(number for number, name in info.episode_names.items() if "cup" in name)
    edits = [edit | {"episode": number, "last": 5} for edit in (TRIM, TASK)]
    after = proposed(tmp_path, text, *edits).file
    assert list(after.config.datasets[0].episode_trims) == [info.episode_names[number]]
    entry = robomix.Mixture.open(after.config).robots[0]
    assert (entry.whole.lengths.min(), entry.episode_tasks) == (4, {number: "yes"})

"""`check --write` and `weigh` change a copy of the user's file, and keep the rest of its text."""

import json
import shutil

import numpy as np
import pytest

import robomix
from robomix.mixture.config import load_mixture
from robomix.tools.check import entry_fields, write_mixture
from tests.support.datasets import make_dataset, smooth

TEXT = """\
# My arms
datasets:
  - root: data/a   # has a NaN
    episode_trims: {0: {first: 2}}
  - root: 'data/b'
weights: [1, 3]  # b matters more
"""
CLEANED = TEXT.replace("2}}\n", "2}}\n    excluded_episodes: [1]\n").replace("'", "")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    actions = [smooth(20, 3, seed) for seed in range(4)]
    actions[1][5] = np.nan
    make_dataset(folder / "data/a", actions)
    make_dataset(folder / "data/b", seed=9)
    (folder / "list.yaml").write_text("- root: data/a\n- root: data/b\n")
    (folder / "copy_fixes.py").write_text("def same(episode):\n    return episode\n")
    return folder


def cleaned(folder, text, name="clean.yaml"):
    (folder / "mixture.yaml").write_text(text)
    robomix.check(folder / "mixture.yaml", write=folder / name)
    assert robomix.check(folder / name)["errors"] == 0
    return shortened(folder, (folder / name).read_text())


def shortened(folder, text):
    """A written file's text without `folder` in its paths, which must all be absolute."""
    assert " data" not in text
    return text.replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TEXT, CLEANED),
        (
            "datasets:\n- root: data/b\n- root: gone  # old\nweights:\n- 1  # b\n- 2\n",
            "datasets:\n- root: data/b\n# - root: gone  # old\nweights:\n- 1  # b\n",
        ),
        (
            "root: data\ndatasets:\n- root: '*'  # all\nweights: [2]\n",
            "root: data\ndatasets:\n- root: a  # all\n  excluded_episodes: [1]\n- root: b\n"
            "weights: [2, 2]\n",
        ),
        (
            "datasets:\n- &arm {root: data/a}\n- {<<: *arm, root: data/b}\n",
            "datasets:\n- &arm {root: data/a}\n- {<<: *arm, root: data/b}\n"
            "edits:\n  a:\n    excluded_episodes: [1]\n",
        ),
        (
            "# Mine\ndatasets: {$ref: list.yaml}\n",
            "# Mine\ndatasets:\n  - root: data/a\n    excluded_episodes: [1]\n  - root: data/b\n",
        ),
    ],
)
def test_a_cleaned_copy_differs_only_where_it_must(folder, text, expected):
    assert cleaned(folder, text) == expected


@pytest.mark.parametrize("name", ["clean.yaml", "out/clean.yaml", "clean.json"])
def test_a_copy_still_finds_the_data_and_the_code_after_it_has_moved(folder, tmp_path, name):
    cleaned(
        folder, "datasets:\n- root: data/a\n  transforms: [{python: 'copy_fixes:same'}]\n", name
    )
    [entry] = robomix.Mixture.open(shutil.copy(folder / name, tmp_path)).entries
    assert entry.config.root.text == str(folder / "data/a")
    assert entry.config.excluded_episodes == [1]


def test_json_has_every_entry_written_out(folder):
    text = "defaults: {fps: 10}\ndatasets:\n- root: data/*\nedits: {b: {excluded_episodes: [0]}}\n"
    written = json.loads(cleaned(folder, text, "clean.json"))
    assert written == {
        "datasets": [
            {"root": "data/a", "excluded_episodes": [1], "fps": 10},
            {"root": "data/b", "excluded_episodes": [0], "fps": 10},
        ]
    }


def test_a_copy_that_cannot_keep_the_text_is_written_in_full(folder):
    text = "datasets:\n- &arm {root: gone}\n- {<<: *arm, root: data/b}\n"
    with pytest.warns(robomix.RobomixWarning, match="lacks the comments"):
        assert "root: data/b" in cleaned(folder, text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CLEANED, CLEANED.replace("[1, 3]", "[0.25, 0.75]")),
        (
            "defaults: {weight: 1}\ndatasets:\n- root: data/a  # a\n- root: data/b\n",
            "defaults: {weight: 1}\ndatasets:\n- root: data/a  # a\n  weight: 0.25\n"
            "- root: data/b\n  weight: 0.75\n",
        ),
        (
            "datasets:\n- root: data/*\nweights: uniform  # for now\n",
            "datasets:\n- root: data/a\n- root: data/b\nweights: [0.25, 0.75]  # for now\n",
        ),
    ],
)
def test_new_weights_are_written_where_the_file_has_its_weights(folder, text, expected):
    source, out = folder / "mixture.yaml", folder / "weighed.yaml"
    source.write_text(text)
    entries = robomix.Mixture.open(source).entries
    document = {"datasets": list(map(entry_fields, entries)), "weights": [0.25, 0.75]}
    write_mixture(out, document, entries, source)
    assert shortened(folder, out.read_text()) == expected
    assert load_mixture(out).weights == [0.25, 0.75]

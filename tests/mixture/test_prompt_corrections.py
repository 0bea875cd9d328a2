import numpy as np
import pytest

import robomix
from robomix.integrations.opentau.mixture import plain_mixture
from robomix.mixture import text_oddities, texts_digest
from tests.support.datasets import make_dataset
from tests.support.sources import ROOTS, episodes
from tests.support.streams import fitted

CORRECTIONS = {"lfit": "lift"}


@pytest.fixture
def root(tmp_path):
    return make_dataset(tmp_path / "a", tasks=["lfit", "push", "lfit", "lift", "push"])


def opened(root, **fields):
    return robomix.Mixture.open({"datasets": [{"root": root, **fields}], "val_split_ratio": 0}, 4)


def prompts_of(mixture):
    (entry,) = mixture.robots
    return entry.prompts(entry.whole.first_rows)


def test_training_rewords_the_corrected_prompt_and_validation_gets_it(root):
    entry = {"root": root, "val_episodes": [0], "prompt_corrections": CORRECTIONS}
    mixture, bundle = fitted([entry | {"prompt_substitutions": {"lift": ["raise"]}}])
    training = next(iter(robomix.Stream(mixture, bundle, 64, image_size=None)))
    assert set(training["prompt"]) == {"raise", "push"}
    held_out = robomix.Stream.validation(mixture, bundle, 8, image_size=None)
    assert {prompt for batch in held_out for prompt in batch["prompt"]} == {"lift"}
    with pytest.warns(robomix.RobomixWarning, match="written as prompt_substitutions"):
        (exported,) = plain_mixture(bundle)["datasets"]
    assert "prompt_corrections" not in exported
    assert exported["prompt_substitutions"] == {"lfit": ["raise"], "lift": ["raise"]}


def test_a_merge_holds_the_corrected_prompts(root, tmp_path):
    for right in ("lift", "raise"):
        mixture = opened(root, prompt_corrections={"lfit": right})
        robomix.merge(mixture, tmp_path / "merged", force=True)
        assert prompts_of(opened(tmp_path / "merged")) == [right, "push", right, "lift", "push"]


@pytest.mark.parametrize("name", ["lerobot v3.0", "rlds", "hdf5 file"])
def test_keep_task_and_the_stream_state_follow_corrections(tmp_path, name):
    root = ROOTS[name](tmp_path, episodes())
    digests = {texts_digest(opened(root).robots[0])}
    for stored, expected in (("task 0", [0, 2, 4]), ("task 1", [1, 3])):
        fields = {"prompt_corrections": {stored: "pour"}}
        digests.add(texts_digest(opened(root, **fields).robots[0]))
        kept = opened(root, keep={"task": "pour"}, **fields).robots[0].whole.episodes
        np.testing.assert_array_equal(kept, expected)
    assert len(digests) == 3


def test_keys_that_match_no_prompt_are_named(root):
    fields = {
        "prompt_corrections": CORRECTIONS | {"Push": "shove"},
        "prompt_substitutions": {"lfit": ["raise"]},
    }
    first, second = (oddity for oddity, _ in text_oddities(opened(root, **fields).robots[0]))
    assert first.message.startswith("prompt_corrections has 'Push'")
    assert second.message.startswith("prompt_substitutions has 'lfit'")
    assert "after prompt_corrections" in second.fix


def test_a_correction_that_matches_in_no_entry_is_refused(root, tmp_path):
    mistyped = {"prompt_corrections": {"lfitt": "lift"}}
    mixture = opened(root, **mistyped)
    for _ in range(2):
        with pytest.raises(robomix.ConfigError, match=r"'lfitt', which matches no task.*'lfit'"):
            mixture.load()
    opened(root, accept=["unused_substitution"], **mistyped).load()
    other = make_dataset(tmp_path / "b", seed=1, tasks=["wipe"] * 5)
    datasets = [{"root": other}, {"root": root}]
    shared = {"datasets": datasets, "defaults": {"prompt_corrections": CORRECTIONS}}
    robomix.Mixture.open(shared).load()

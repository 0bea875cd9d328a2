"""A version 3 bundle, with conventions, splits and signatures. `v3-split/` is never rewritten."""

import json
from pathlib import Path

import numpy as np

import robomix

FOLDER = Path(__file__).parent / "v3-split"


def stored_mixture(episodes=range(10), seed=1, change=lambda values: values):
    """The bundle extends one that was fitted on the first six episodes, with seed 0."""
    waves = [(np.arange(30)[:, None] ** 2 * [n + 1, 1] % 97) / 64 for n in episodes]
    source = robomix.MemorySource([{"action": change(wave)} for wave in waves], 10)
    entries = [{"source": source, "name": "arm"}, {"vqa": "dummy", "episodes": list(range(12))}]
    return robomix.Mixture.open({"datasets": entries, "val_split_ratio": 0.4}, 4, seed)


def test_it_repeats_its_split_and_a_stream_resumes_on_the_same_samples():
    expected = json.loads((FOLDER / "expected.json").read_text())
    bundle = robomix.Bundle.load(FOLDER / "bundle")
    stream = robomix.Stream(stored_mixture(), bundle, 12, image_size=None)
    stream.load_state_dict(expected["state"])
    batch = next(stream)
    assert {key: batch[key].tolist() for key in expected["batch"]} == expected["batch"]


def test_its_signatures_still_identify_rounded_and_trimmed_copies():
    bundle = robomix.Bundle.load(FOLDER / "bundle")
    copies = stored_mixture(range(9, -1, -1), seed=2, change=lambda values: values[3:].round(2))
    held_out = copies.following(bundle.manifest.inherited).entry("arm").val.episodes
    assert sorted(9 - held_out) == bundle.manifest.datasets["arm"].val_episodes

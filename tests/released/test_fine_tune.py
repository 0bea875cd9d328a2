"""Version 3 of a checkpoint's record. The files in `fine_tune/` are never rewritten.

It is a fine-tune's, within the second stage of a mixture with the stable split.
"""

import json
from pathlib import Path

import numpy as np

import robomix
from robomix.runs import recorded_for_run
from robomix.training import read_record
from tests.support.datasets import make_dataset
from tests.support.old_bundles import as_version_2
from tests.support.streams import places, samples

STORED = Path(__file__).parent / "fine_tune"


def stored_mixture(folder, **fields):
    waves = [np.abs((np.arange(6 + n)[:, None] * [1, 3] + n) % 16 - 8) * 4 for n in range(8)]
    entries = [{"root": make_dataset(folder / name, waves, fps=10)} for name in ("arm", "twin")]
    stages = [{"from": 5, "weights": [1, 3]}, {"from": 21, "weights": "uniform"}]
    config = {"datasets": entries, "weights": [1, 0], "stages": stages, "split": "stable"}
    return robomix.Mixture.open(config | {"val_split_ratio": 0.25} | fields, 4)


def test_its_stream_goes_on_with_the_same_samples(tmp_path):
    mixture = stored_mixture(tmp_path, defaults={"conventions": 1})
    stream = robomix.Stream(mixture, robomix.fit(mixture, 100, 128), image_size=None)
    stream.load_state_dict(read_record(STORED).stream)
    expected = json.loads((STORED / "expected.json").read_text())
    assert places(samples(stream, len(expected))) == list(map(tuple, expected))


def test_its_lineage_still_prevents_a_leak(tmp_path):
    other = {"root": make_dataset(tmp_path / "other"), "conventions": 1}
    mixture = robomix.Mixture.open({"datasets": [other]}, 4)
    bundle = as_version_2(robomix.fit(mixture, 100, 128), tmp_path / "bundle")
    # Resuming the run must not make its fine-tunes forget its ancestors.
    bundle = bundle.for_training(mixture)
    (parent,) = read_record(STORED).ancestors
    recorded = recorded_for_run(None, bundle, [parent])
    arm = {"root": make_dataset(tmp_path / "moved/arm", lengths=[6] * 8, seed=1)}
    tuned = robomix.Mixture.open({"datasets": [arm], "val_split_ratio": 1}, recorded=recorded)
    assert tuned.entry("arm").val.episodes.tolist() == [5, 7]

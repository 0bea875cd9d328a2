"""A version 2 bundle of a filtered dataset without a rate. `v2-no-rate/` is never rewritten."""

import json
from pathlib import Path

import numpy as np

import robomix
from tests.support.formats import write_rlds

FOLDER = Path(__file__).parent / "v2-no-rate"


def stored_mixture(folder):
    waves = [np.abs((np.arange(20)[:, None] * [1, 3] + n) % 16 - 8) + 2.0 for n in range(6)]
    episodes = [{"action": wave[np.minimum(np.arange(20), 12)]} for wave in waves]
    entry = {"root": write_rlds(folder / "arm", episodes), "trim": {"start": 1}, "skip_idle": True}
    return robomix.Mixture.open({"datasets": [entry], "val_split_ratio": 0.2}, 4)


def test_it_serves_its_mixture_and_a_stream_resumes_on_the_same_samples(tmp_path):
    expected = json.loads((FOLDER / "expected.json").read_text())
    stream = robomix.Stream(stored_mixture(tmp_path), robomix.Bundle.load(FOLDER / "bundle"), 6)
    stream.load_state_dict(expected["state"])
    batch = next(stream)
    assert {key: batch[key].tolist() for key in expected["batch"]} == expected["batch"]

"""Version 4 of a checkpoint. The files in `v4/` are never rewritten.

It has a `precise` policy, rollouts among its settings, and its own validation.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import robomix
from robomix.training import read_record

V4 = Path(__file__).parent / "v4"
OBSERVATION = {"state": [[0.1, 0.2, 0.3], [0.2, 0.1, 0.4]], "prompt": "move the block"}


@pytest.fixture(scope="module")
def expected():
    return json.loads((V4 / "expected.json").read_text())


@pytest.mark.parametrize("method", ["flow", "tokens"])
def test_it_gives_the_same_actions(expected, method):
    actions = robomix.Policy.load(V4 / "checkpoint", method=method, device="cpu").infer(OBSERVATION)
    np.testing.assert_allclose(actions["actions"], expected[method], atol=1e-4)


def test_it_is_compared_without_its_dataset(expected):
    assert read_record(V4 / "checkpoint").best.metric == "Success"
    run = robomix.compare([V4 / "checkpoint"] * 2)["runs"][1]
    figures = [row["first"] for part in ("validation", "joints", "rollouts") for row in run[part]]
    assert figures == pytest.approx(expected["figures"])

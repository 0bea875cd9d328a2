"""A run of the policy type `baseline`, with a camera and Muon's state.

The files in `v5-baseline/` are never rewritten.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import robomix

STORED = Path(__file__).parent / "v5-baseline"


def image(number):
    """A pattern of whole numbers, so that it has the same bits on every machine."""
    rows, columns, channels = np.indices((32, 32, 3))
    return ((rows + number) * (columns + 3) * (channels + 5) % 251).astype(np.uint8)


def mixture_fields():
    frames = np.arange(12.0)
    episodes = [
        {
            "action": np.stack([frames + number, frames * frames], axis=1),
            "observation.state": np.stack([frames, frames + number], axis=1),
            "observation.images.top": np.stack([image(frame + number) for frame in range(12)]),
            "task": "push",
        }
        for number in range(3)
    ]
    entry = {"name": "arm", "source": robomix.MemorySource(episodes, 10), "val_episodes": [2]}
    return {"datasets": [entry], "action_chunk": 4}


def actions(run, method):
    policy = robomix.Policy.load(run / "checkpoints/last", method=method, device="cpu")
    return policy.infer({"state": [3, 4], "images": [image(4)], "prompt": "push"})["actions"]


def loss_after_two_more_steps(run):
    result = robomix.train(mixture_fields(), run, resume=True, steps=32)
    return result.metrics[-1]["Validation/Loss"]


@pytest.fixture(scope="module")
def expected():
    return json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("method", ["flow", "tokens"])
def test_it_gives_the_same_actions(expected, method):
    np.testing.assert_allclose(actions(STORED / "run", method), expected[method], atol=0.001)


def test_it_resumes_with_the_same_loss(expected, tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    assert loss_after_two_more_steps(run) == pytest.approx(expected["loss"], rel=0.0002)

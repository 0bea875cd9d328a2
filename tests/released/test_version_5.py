"""Version 5 of a checkpoint, with version 2 of a stream's state. `v5/` is never rewritten.

It has a policy of the user's own, which reads a normalized feature at spaced offsets.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import robomix
from robomix.policy import masked_l1
from robomix.training import load_checkpoint, read_record

V5 = Path(__file__).parent / "v5"
OBSERVATION = {"state": [1, 2], "force": [[30], [70]], "prompt": "press"}


class Pressing(torch.nn.Module):
    def __init__(self, request):
        super().__init__()
        self.layer = torch.nn.Linear(4, 6)

    def forward(self, batch):
        return {"Loss": masked_l1(self.sample_actions(batch), batch)}

    def sample_actions(self, observation, generator=None):
        inputs = torch.cat([observation["state"], observation["force"].flatten(1)], dim=1)
        return self.layer(inputs).unflatten(1, (3, 2))


def mixture_fields():
    """The values are whole numbers, so that they have the same bits on every machine."""
    frames = np.arange(12.0)
    episodes = [
        {
            "action": np.stack([frames + number, frames * frames], axis=1),
            "observation.state": np.stack([frames, frames + number], axis=1),
            "wrench": 10 * frames + number,
            "task": "press",
        }
        for number in range(3)
    ]
    features = {
        "actions": {"offsets": [-1, 0, 1]},
        "force": {"column": "wrench", "offsets": [-3, 0], "normalize": "quantile"},
    }
    entry = {"name": "arm", "source": robomix.MemorySource(episodes, 10), "val_episodes": [2]}
    return {"datasets": [entry], "features": features}


@pytest.fixture(scope="module")
def expected():
    return json.loads((V5 / "expected.json").read_text())


def test_it_gives_the_same_actions(expected):
    policy = robomix.Policy.load(V5 / "checkpoint", policy=Pressing, device="cpu")
    np.testing.assert_allclose(policy.infer(OBSERVATION)["actions"], expected["actions"], atol=1e-4)


def test_its_stream_continues_with_the_same_samples(expected):
    bundle = load_checkpoint(V5 / "checkpoint", policy=Pressing).bundle
    mixture = robomix.Mixture.open(mixture_fields(), recorded=bundle.recorded)
    stream = robomix.Stream(mixture, bundle, 4, image_size=None)
    stream.load_state_dict(read_record(V5 / "checkpoint").stream)
    batch = next(iter(stream))
    for key, values in expected["next_batch"].items():
        np.testing.assert_allclose(batch[key], values, atol=1e-6, err_msg=key)

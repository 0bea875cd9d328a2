"""Serving a run that was started from a policy object, which a checkpoint cannot name."""

import numpy as np
import pytest
import torch

from robomix import ConfigError
from robomix.policy import masked_l1
from robomix.serving import Policy
from tests.support.runs import CHUNK, tiny_run

ARM = {"state": [0.1, 0.2, 0.3], "prompt": "move the block", "dataset": "arm#0"}
FACTORY = "tests.serving.test_own_policy:Constant"


class Constant(torch.nn.Module):
    def __init__(self, request=None):
        super().__init__()
        self.chunk = torch.nn.Parameter(torch.zeros(CHUNK, 3))

    def sample_actions(self, batch, generator=None):
        return self.chunk.expand(len(batch["state"]), -1, -1)

    def forward(self, batch):
        return {"Loss": masked_l1(self.sample_actions(batch), batch)}


@pytest.fixture(scope="module")
def own_run(mixture_file):
    return tiny_run(mixture_file, mixture_file.parent / "own", policy=Constant())


@pytest.mark.parametrize("source", [Constant(), Constant, FACTORY])
def test_the_module_or_its_factory_takes_the_trained_weights(own_run, source):
    policy = Policy.load(own_run, policy=source)
    untrained = policy.bundle.unnormalize(np.zeros((CHUNK, 3)), "arm#0")
    actions = policy.infer(ARM)["actions"]
    assert 1e-6 < np.abs(actions - untrained).max() < 0.1


def test_without_one_the_error_says_what_to_pass(own_run):
    with pytest.raises(ConfigError, match=r"policy=\.\.\..*--policy package"):
        Policy.load(own_run)


def test_the_command_takes_a_factory(cli, own_run, monkeypatch):
    servers = []
    monkeypatch.setattr(
        "robomix.tools.serve._run_until_stopped", lambda server, *_: servers.append(server)
    )
    assert cli("serve", own_run, "--policy", FACTORY).code == 0
    wanted = Policy.load(own_run, policy=Constant).infer(ARM)["actions"]
    np.testing.assert_array_equal(servers[0].policy.infer(ARM)["actions"], wanted)

"""Rollouts at each validation, and the choice of `best` by them."""

import json
import os
import signal

import pytest
import torch

from robomix import ConfigError, RobomixError
from robomix.reports.validation import read_metrics
from robomix.training import load_checkpoint, read_record, train
from tests.support import environments
from tests.support.datasets import make_dataset, write_mixture
from tests.support.policies import TINY, losses

TASK = {"env": "Watched-v0", "prompt": "move", "keys": {"state": ["arm/joints", "arm/grip"]}}
SETTINGS = {"steps": 6, "val_every": 2, "batch_size": 4, "val_samples": 2, "workers": 0}


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("played")
    return write_mixture(folder / "mixture.json", [make_dataset(folder / "arm")], action_chunk=4)


def played(mixture, out, task=TASK, **settings):
    rollouts = {"tasks": [task], "episodes": 3}
    return train(
        mixture, out, **{"policy": {"options": TINY}, "rollouts": rollouts} | SETTINGS | settings
    )


class Peaking(torch.nn.Module):
    """Its loss falls for ever, but its actions are highest at step 4."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("steps", torch.tensor(0.0))

    def forward(self, batch):
        self.steps += self.training
        return {"Loss": (0 * self.weight - self.steps).expand(len(batch["dataset"]))}

    def sample_actions(self, batch, generator=None):
        assert not self.training and "actions" not in batch
        return (-abs(self.steps - 4)).expand(len(batch["head"]), 4, 3)


@pytest.mark.parametrize(("metric", "step"), [("Score", 4), (None, 6), ("Loss", 6)])
def test_best_is_chosen_by_the_metric_and_a_tie_goes_to_the_later(mixture, tmp_path, metric, step):
    result = played(mixture, tmp_path, policy=Peaking(), best_metric=metric)
    assert result.best_step == load_checkpoint(tmp_path, policy=Peaking()).step == step
    assert read_record(tmp_path / "checkpoints/best").best.metric == (metric or "Success")
    assert "Closed-loop rollouts" in (tmp_path / "report.html").read_text()


def test_the_command_gives_a_checkpoint_the_figures_that_its_run_logged(cli, mixture, tmp_path):
    run, tasks = tmp_path / "run", tmp_path / "tasks.json"
    result = played(mixture, run)
    tasks.write_text(json.dumps({"tasks": [TASK]}))
    options = ["--last", "--episodes", 3, "--seed", 2_000_000, "--json"]
    report = json.loads(cli("rollout", run, "--tasks", tasks, *options).out)
    assert result.metrics[-1]["Rollout/Watched-v0/Score"] == report["mean"]["score"]
    assert json.loads((run / "checkpoints/last/validation.json").read_text())["rollouts"] == report
    unplayed = losses(played(mixture, tmp_path / "plain", rollouts=None).metrics)
    assert unplayed.items() < losses(result.metrics).items()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"task": TASK | {"env": "Nowhere-v0"}}, "Cannot make the environment"),
        ({"task": TASK | {"promt": "move"}}, "Did you mean 'prompt'"),
        ({"task": {"env": "Wide-v0", "prompt": "move"}}, "Wide-v0 takes 7"),
        ({"rollouts": None, "best_metric": "Success"}, "needs `rollouts`"),
    ],
)
def test_a_wrong_task_stops_the_run_before_its_first_step(mixture, tmp_path, changes, words):
    with pytest.raises(ConfigError, match=words):
        played(mixture, tmp_path, **changes)
    assert not read_metrics(tmp_path)


@pytest.mark.parametrize("cause", ["signal", "fault"])
def test_a_run_that_is_stopped_in_a_rollout_resumes_as_if_unbroken(
    mixture, tmp_path, monkeypatch, cause
):
    unbroken, reset = played(mixture, tmp_path / "unbroken"), environments.Watched.reset

    def stopping(self, *, seed, options=None):
        if seed == 2_000_001 and cause == "signal":
            os.kill(os.getpid(), signal.SIGTERM)
        elif seed == 2_000_001:
            raise RuntimeError("the simulator broke")
        return reset(self, seed=seed)

    with monkeypatch.context() as patch, pytest.raises((SystemExit, RobomixError)):
        patch.setattr(environments.Watched, "reset", stopping)
        played(mixture, tmp_path / "run")
    assert read_record(tmp_path / "run/checkpoints/last").step == 2
    assert losses(train(mixture, tmp_path / "run", resume=True).metrics) == losses(unbroken.metrics)


def test_a_checkpoint_alone_never_gets_a_module_imported(cli, mixture, tmp_path):
    task = TASK | {"env": "tests.support.environments:Watched-v0"}
    played(mixture, tmp_path / "run", task, steps=1)
    (tmp_path / "tasks.json").write_text(json.dumps({"tasks": [task]}))
    resume = ["train", mixture, "--out", tmp_path / "run", "--resume", "--steps", 2]
    refused = cli(*resume)
    assert refused.code == 2 and task["env"] in refused.err
    assert "rollouts  Success 0.0000" in cli(*resume, "--rollouts", tmp_path / "tasks.json").err

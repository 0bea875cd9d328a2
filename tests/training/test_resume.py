import json
import shutil
import signal
import subprocess
import sys

import pytest

from robomix import ConfigError, DataError
from robomix.reports.validation import read_metrics
from robomix.training import load_checkpoint, train
from tests.support.policies import LinearPolicy, losses
from tests.support.trainers import launched, outcomes

# Dies while the checkpoint of step 6 is half written, after that step was logged.
KILLED = """
import os, signal, sys
from robomix.cli import main
from robomix.training import checkpoints

write, written = checkpoints.write_tensors, []
def dying(path, tensors):
    write(path, tensors)
    written.append(path)
    if len(written) == 5:
        os.kill(os.getpid(), signal.SIGKILL)
checkpoints.write_tensors = dying
main(sys.argv[1:])
"""


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "run")


def weights(run):
    return (run / "checkpoints/last/model.safetensors").read_bytes()


def test_a_killed_run_resumes_to_the_same_losses_and_weights(finished, command, cli, tmp_path):
    run = tmp_path / "run"
    killed = subprocess.run([sys.executable, "-c", KILLED, *command], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert (load_checkpoint(run, "last").step, read_metrics(run)[-1]["step"]) == (3, 6)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "Train')

    assert cli("train", command[1], "--out", run, "--resume").code == 0
    assert losses(read_metrics(run)) == losses(finished.metrics)
    assert len(read_metrics(run)) == len(finished.metrics)
    assert weights(run) == weights(finished.folder)
    assert len(list((run / "checkpoints").iterdir())) == 2


@pytest.mark.parametrize("average", [0, 0.1])
def test_an_extended_run_equals_a_longer_one_even_with_dropout(quick_train, tmp_path, average):
    options = {"policy": LinearPolicy, "optimizer": {"average": average}}
    whole = quick_train(tmp_path / "whole", **options)
    quick_train(tmp_path / "parts", steps=3, **options)
    parts = quick_train(tmp_path / "parts", resume=True, seed=None, **options)
    assert losses(parts.metrics) == losses(whole.metrics)


def test_two_processes_train_as_one(quick_train, command, tmp_path):
    # These images have plain areas. A rounding error can switch a ReLU for such an area as a whole,
    # which changes the gradient of the convolutions by several percent.
    convolutions = "backbone.stem.features"
    one = quick_train(tmp_path / "one", freeze=[convolutions])
    with launched([*command, "--freeze", convolutions], ranks=2) as ranks:
        printed = [(code, "Mixture (weighted)" in out) for code, out, _ in outcomes(ranks)]
    assert printed == [(0, True), (0, False)]
    two = losses(read_metrics(tmp_path / "run"))
    assert two == pytest.approx(losses(one.metrics), abs=1e-3)


def test_a_run_is_never_overwritten_and_a_finished_one_stays(finished, copied, cli, command):
    refused = cli(*command)
    assert refused.code == 2 and "--resume" in refused.err
    assert cli(*command, "--resume").code == 0
    assert read_metrics(copied) == finished.metrics and weights(copied) == weights(finished.folder)


def test_resuming_refuses_other_settings_and_other_weights(copied, mixture_file, tmp_path):
    with pytest.raises(ConfigError, match="batch_size was 8, now 4"):
        train(mixture_file, copied, resume=True, batch_size=4)
    reweighted = json.loads(mixture_file.read_text()) | {"weights": [1, 1, 1, 1]}
    with pytest.raises(ConfigError, match=r"weights.* changed"):
        train(reweighted, copied, resume=True)


def test_a_checkpoint_loads_on_its_own_without_the_datasets(copied, tmp_path, monkeypatch):
    monkeypatch.delattr("robomix.mixture.Mixture.open")
    checkpoint = load_checkpoint((copied / "checkpoints/last").rename(tmp_path / "moved"))
    assert (checkpoint.step, checkpoint.cameras, checkpoint.image_size) == (6, 1, (32, 32))
    observation = {
        "head": ["arm::joint"],
        "prompt": ["move"],
        "state": checkpoint.bundle.head("hand").state.center[None],
    }
    ids = checkpoint.policy.generate_tokens(observation)
    assert checkpoint.bundle.decode(ids, "arm::joint").shape == (1, 4, 3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", b"cut", "model.safetensors is damaged"),
        ("checkpoint.json", b"[]", "checkpoint.json is damaged"),
        ("checkpoint.json", b'{"format_version": 99}', "Upgrade robomix"),
    ],
)
def test_a_damaged_or_newer_checkpoint_is_refused(copied, name, content, message):
    (copied / "checkpoints/last" / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        load_checkpoint(copied, "last")


def test_validating_a_folder_that_is_no_run_is_a_wrong_call(cli, tmp_path):
    outcome = cli("validate", tmp_path)
    assert outcome.code == 2 and "holds no checkpoint" in outcome.err

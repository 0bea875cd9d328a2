"""Signals and launchers. Those tests that need several real processes are in tests/slow."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from robomix.policy import Policy
from robomix.training import load_checkpoint, read_metrics
from tests.support.policies import LinearPolicy, losses
from tests.support.trainers import launched, outcomes, wait_for_a_step


def signal_at(monkeypatch, *numbers, call, training=True):
    """Raise signals in the built-in policy's `call`-th forward of training or of validation."""
    forward, calls = Policy.forward, []

    def signalling(self, batch):
        calls.append(self.training)
        if self.training == training and calls.count(training) == call:
            for number in numbers:
                signal.raise_signal(number)
        return forward(self, batch)

    monkeypatch.setattr(Policy, "forward", signalling)


def test_a_terminated_process_leaves_a_checkpoint_of_its_last_step(command, tmp_path):
    with launched([*command, "--steps", 10**6, "--val-every", 10**6]) as (trainer,):
        wait_for_a_step(trainer)
        trainer.terminate()
        ((code, _, printed),) = outcomes([trainer])
    step = load_checkpoint(tmp_path / "run", "last").step
    assert code == 128 + signal.SIGTERM and f"step {step}; go on with --resume" in printed
    assert step >= read_metrics(tmp_path / "run")[-1]["step"] >= 2


@pytest.mark.parametrize(
    ("number", "moment", "step"),
    [
        pytest.param(signal.SIGTERM, {"call": 5}, 5, id="between rows"),
        pytest.param(signal.SIGINT, {"call": 2}, 2, id="at a row"),
        pytest.param(signal.SIGUSR1, {"call": 3}, 3, id="before a validation"),
        pytest.param(signal.SIGTERM, {"call": 2, "training": False}, 3, id="in a validation"),
        pytest.param(signal.SIGTERM, {"call": 6}, 6, id="in the last step"),
    ],
)
def test_a_stopped_run_resumes_to_the_rows_and_weights_of_an_unbroken_one(
    finished, cli, command, tmp_path, monkeypatch, number, moment, step
):
    run, handler = tmp_path / "run", signal.getsignal(number)
    signal_at(monkeypatch, number, **moment)
    assert cli(*command).code == 128 + number
    assert load_checkpoint(run, "last").step == step and signal.getsignal(number) == handler
    assert not any("Validation/Loss" in row for row in read_metrics(run) if row["step"] == step)

    assert cli(*command, "--resume").code == 0
    assert losses(read_metrics(run)) == losses(finished.metrics)
    assert len(read_metrics(run)) == len(finished.metrics)
    for name in ("best/model.safetensors", "last/training.safetensors"):
        name = f"checkpoints/{name}"
        assert (run / name).read_bytes() == (finished.folder / name).read_bytes()


@pytest.mark.parametrize(
    ("number", "raised", "step"),
    [(signal.SIGINT, KeyboardInterrupt, 0), (signal.SIGTERM, SystemExit, 2)],
)
def test_only_a_second_interrupt_gives_up_the_step(
    quick_train, tmp_path, monkeypatch, number, raised, step
):
    signal_at(monkeypatch, number, number, call=2)
    with pytest.raises(raised):
        quick_train(tmp_path)
    assert load_checkpoint(tmp_path, "last").step == step


def test_the_programs_own_handler_runs_after_the_checkpoint(quick_train, tmp_path, monkeypatch):
    seen = []
    signal_at(monkeypatch, signal.SIGUSR1, call=2)
    previous = signal.signal(
        signal.SIGUSR1, lambda *_: seen.append(load_checkpoint(tmp_path, "last").step)
    )
    try:
        assert quick_train(tmp_path).step == 2
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert seen == [2]


def test_training_works_outside_the_main_thread(quick_train, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(quick_train, tmp_path, steps=1, policy=LinearPolicy).result().step == 1


@pytest.mark.parametrize("kind", ["FSDP", "DEEPSPEED", "MEGATRON_LM", "PARALLELISM_CONFIG"])
def test_a_launcher_that_would_split_the_model_is_refused(cli, command, monkeypatch, kind):
    monkeypatch.setenv(f"ACCELERATE_USE_{kind}", "true")
    refused = cli(*command)
    assert refused.code == 2 and kind in refused.err and "Launch with torchrun" in refused.err

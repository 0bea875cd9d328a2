"""Signals, read faults and launchers. Tests with several real processes are in tests/slow."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import robomix
from robomix import DataError
from robomix.policy import Policy
from robomix.reports.validation import read_metrics
from robomix.training import load_checkpoint
from tests.support.cameras import add_video, video_file
from tests.support.datasets import make_dataset, write_mixture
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
    assert code == 128 + signal.SIGTERM and f"step {step}. Continue with --resume" in printed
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


def test_a_sample_that_cannot_be_read_costs_none_of_the_steps_before_it(
    finished, quick_train, tmp_path, monkeypatch
):
    read = robomix.Stream.__next__

    def failing(stream):
        if stream.position == 36:  # The second of step 5's two batches.
            raise DataError("The video has 20 frames for 30 rows.")
        return read(stream)

    with monkeypatch.context() as patch, pytest.raises(DataError, match="20 frames"):
        patch.setattr(robomix.Stream, "__next__", failing)
        quick_train(tmp_path, accumulation=2)
    assert load_checkpoint(tmp_path, "last").step == 4
    resumed = quick_train(tmp_path, resume=True)
    assert losses(resumed.metrics) == pytest.approx(losses(finished.metrics), abs=1e-3)


def test_a_held_out_video_that_breaks_costs_no_step_and_is_validated_once_mended(
    quick_train, tmp_path
):
    camera, run = "observation.images.top", tmp_path / "run"
    root = add_video(make_dataset(tmp_path / "data", lengths=[30] * 2, version="v2.1"), camera)
    mixture = write_mixture(tmp_path / "mixture.json", [root], val_split_ratio=0.5, action_chunk=4)
    opened = robomix.Mixture.open(mixture)
    bundle = robomix.fit(opened, total_chunks=200, vocab_size=128)
    (episode,) = set(
        next(iter(robomix.Stream.validation(opened, bundle, image_size=None)))["episode"]
    )
    video = video_file(root, camera, episode)
    sound = video.read_bytes()

    options = {"bundle": bundle, "policy": LinearPolicy, "steps": 3}
    with pytest.raises(DataError, match=video.name):
        quick_train(run, mixture, on_log=lambda row: video.write_bytes(b"cut"), **options)
    assert load_checkpoint(run, "last", policy=LinearPolicy).step == 3
    video.write_bytes(sound)
    assert quick_train(run, mixture, resume=True, **options).best_step == 3

"""The loss by dataset, the spikes, and rebuilding the batch of a step."""

import shutil

import numpy as np
import pytest

from robomix import ConfigError
from robomix.mixture.config import load_mixture
from robomix.reports.validation import read_metrics
from robomix.runs import (
    BatchLosses,
    LossLog,
    LossState,
    TrainedRun,
    dataset_loss_key,
    read_run_metrics,
    read_spikes,
    spikes,
)
from robomix.training import train
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.policies import ActionSize, losses

QUICK = {"images": False, "workers": 0, "batch_size": 8, "policy": ActionSize}


def batch_of(values, names="a", first=0, is_shared=False):
    values, rows = np.array(values, np.float32), np.arange(len(values))
    datasets = [names[row % len(names)] for row in rows]
    mean = float(values.mean())
    return BatchLosses(
        datasets, 0 * rows, rows, first + rows, mean, {} if is_shared else {"Loss": values}
    )


def logged_spikes(folder, steps, **options):
    log = LossLog(LossState(), datasets=1)
    log.open(folder, 0)
    for step, values in enumerate(steps, start=1):
        log.add(step, [batch_of(values, **options)])
    return read_spikes(folder)


def falling(steps=200):
    """Noisy losses of 32 samples that fall as they do at the start of training."""
    noise = np.random.default_rng(0).lognormal(0, 0.25, (steps, 32))
    return noise * (0.5 + 10 / np.arange(1, steps + 1))[:, None]


def test_one_bad_sample_is_a_spike_although_the_mean_hides_it(tmp_path):
    steps = falling()
    assert logged_spikes(tmp_path, steps) == []
    steps[149, 7] = 5
    [spike] = logged_spikes(tmp_path, steps)
    assert spike["step"] == 150
    assert spike["loss"] < 1.5 * spike["usual_loss"]
    assert spike["samples"][0] == {
        "dataset": "a",
        "episode": 0,
        "frame": 7,
        "position": 7,
        "loss": 5,
    }
    assert spike["losses"] == pytest.approx(steps[149].tolist(), rel=1e-3)


def test_a_term_that_is_often_high_spikes_beside_a_larger_one(tmp_path):
    log = LossLog(LossState(), datasets=1)
    log.open(tmp_path, 0)
    for step, errors in enumerate(falling() / 20, start=1):
        errors[5] += step % 3 == 0
        batch = batch_of(6 + errors)
        log.add(step, [batch._replace(terms={**batch.terms, "MSE Loss": errors})])
    found = [spike for spike in read_spikes(tmp_path) if spike["step"] > 100]
    assert [spike["step"] for spike in found] == [*range(102, 200, 3)]
    assert {(spike["metric"], spike["samples"][0]["frame"]) for spike in found} == {("MSE Loss", 5)}


def test_a_noisy_dataset_does_not_hide_a_spike_of_a_quiet_one(tmp_path):
    log = LossLog(LossState(), datasets=2)
    log.open(tmp_path, 0)
    steps = falling() * np.tile([1, 20], 16)
    steps[149, 6] = 5
    for step, values in enumerate(steps, start=1):
        log.add(step, [batch_of(values, "ab")])
    [spike] = read_spikes(tmp_path)
    assert (spike["step"], spike["samples"][0]["frame"]) == (150, 6)


def test_a_loss_for_a_whole_batch_spikes_with_its_samples_unranked(tmp_path):
    steps = falling()
    steps[99] *= 5
    steps[149, 0] = np.nan
    found = logged_spikes(tmp_path, steps, is_shared=True)
    assert [spike["step"] for spike in found] == [100, 150]
    assert [sample["loss"] for sample in found[0]["samples"]] == [None] * 32


def test_only_the_largest_spikes_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(spikes, "MOST_SPIKES", 3)
    steps = np.ones((200, 2))
    steps[29::10, 0] = 100 + np.arange(18) % 9 + np.arange(18) / 100
    assert [spike["step"] for spike in logged_spikes(tmp_path, steps)] == [110, 190, 200]
    assert len(read_metrics(tmp_path, spikes.SPIKES_FILE)) <= 6


def test_the_losses_of_many_datasets_wait_for_a_validation():
    log = LossLog(LossState(), datasets=1000)
    log.add(1, [batch_of([3, 4], "ab", first=2), batch_of([1, 2], "ab")])
    assert log.row(is_validation=False) == {}
    log.add(2, [batch_of([8], "a")])
    assert log.row(is_validation=True) == {"Training/a/Loss": 4, "Training/b/Loss": 3}
    assert log.row(is_validation=True) == {}


@pytest.fixture(scope="module")
def spiky(tmp_path_factory):
    """A mixture in which frame 10 of one training episode is far off, and an unbroken run on it."""
    folder = tmp_path_factory.mktemp("spiky")
    actions = [smooth(40, 3, seed) for seed in range(6)]
    actions[2][10] += 100
    arm = {"root": make_dataset(folder / "arm", actions), "val_split_ratio": 0}
    hand = make_dataset(folder / "hand", dims=4)
    mixture = write_mixture(folder / "mixture.json", [arm, hand], action_chunk=2)
    return mixture, train(mixture, folder / "run", steps=90, log_every=10, **QUICK)


def test_the_spikes_and_the_datasets_losses_are_those_of_the_rebuilt_batches(spiky):
    run = spiky[1].folder
    trained = TrainedRun.open(run)
    batches = {step: trained.batch(step).batch for step in range(11, 91)}

    def is_bad(batch):
        is_near = (batch["episode"] == 2) & np.isin(batch["frame"], [9, 10])
        return is_near & np.equal(batch["dataset"], "arm")

    assert len(read_spikes(run)) >= 2
    for spike in read_spikes(run):
        batch = batches[spike["step"]]
        assert spike["samples"][0]["position"] in batch["position"][is_bad(batch)]
    names = np.concatenate([batches[step]["dataset"] for step in range(11, 21)])
    sizes = np.concatenate([abs(batches[s]["actions"]).mean(axis=(1, 2)) for s in range(11, 21)])
    row = read_run_metrics(run)[1]
    for name in ("arm", "hand"):
        assert row[dataset_loss_key(name)] == pytest.approx(sizes[names == name].mean())
    assert "Loss by dataset" in (run / "report.html").read_text()
    with pytest.raises(ConfigError, match="no record of step 91"):
        trained.batch(91)


def test_a_resumed_run_with_accumulation_logs_the_same(spiky, tmp_path):
    mixture, unbroken = spiky
    first_spike = read_spikes(unbroken.folder)[0]["step"]

    def crash(row):
        if row["step"] > first_spike:
            raise ZeroDivisionError

    options = QUICK | {"steps": 90, "log_every": 10, "bundle": unbroken.bundle}
    with pytest.raises(ZeroDivisionError):
        train(mixture, tmp_path, checkpoint_every=20, on_log=crash, **options)
    assert read_spikes(tmp_path)
    resumed = train(mixture, tmp_path, resume=True, accumulation=2, **options)
    assert losses(resumed.metrics) == pytest.approx(losses(unbroken.metrics))
    assert [(s["step"], s["samples"]) for s in read_spikes(tmp_path)] == [
        (s["step"], s["samples"]) for s in read_spikes(unbroken.folder)
    ]
    for step in (1, 90):
        assert TrainedRun.open(tmp_path).batch(step).batch["position"][0] == 8 * (step - 1)


def test_a_batch_is_rebuilt_as_the_policy_got_it_after_an_edit_and_a_move(mixture_file, tmp_path):
    data = shutil.copytree(mixture_file.parent / "hand", tmp_path / "before" / "hand")
    entry = {"root": "before/hand", "image_transforms": {"enable": True}}
    mixture = write_mixture(tmp_path / "mixture.json", [entry], action_chunk=2)
    seen = []

    class Watching(ActionSize):
        def forward(self, batch):
            if self.training:
                seen.append({key: batch[key].numpy().copy() for key in ("images", "actions")})
            return super().forward(batch)

    options = QUICK | {"policy": Watching, "images": True, "image_size": (16, 16)}
    train(mixture, tmp_path / "run", steps=2, accumulation=2, shuffle="blocks", **options)
    moved = data.parent.rename(tmp_path / "after") / "hand"
    with pytest.raises(ConfigError, match="moved or changed"):
        TrainedRun.open(tmp_path / "run")
    edited = load_mixture(write_mixture(mixture, [{"root": moved, "excluded_episodes": [0]}]))
    batch, note = TrainedRun.open(tmp_path / "run", edited).batch(2)
    assert note is None
    for key in ("images", "actions"):
        assert (batch[key] == np.concatenate([seen[2][key], seen[3][key]])).all()
    shutil.rmtree(moved)
    make_dataset(moved, lengths=[9] * 4, dims=5)
    with pytest.raises(ConfigError, match="moved or changed"):
        TrainedRun.open(tmp_path / "run", edited)


def test_the_copy_of_a_mixture_has_its_namesakes_and_its_vqa_rows(finished):
    trained = TrainedRun.open(finished.folder)
    assert trained.mixture.names == ["lab/arm#0", "hand", "lab/arm#1", "questions"]
    assert trained.batch(6).batch["position"].tolist() == [*range(40, 48)]

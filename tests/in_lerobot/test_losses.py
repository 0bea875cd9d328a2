"""The losses of `launch lerobot` runs: by dataset, in spikes and along episodes."""

import json
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import robomix
from robomix.integrations.lerobot.batches import Converter
from robomix.integrations.lerobot.training_log import TrainingLog
from robomix.runs import TrainedRun, read_run_metrics, read_spikes
from robomix.training import RunPredictor
from tests.in_lerobot.support import ACT, CHUNK, POLICIES, arm, launch
from tests.support.datasets import smooth
from tests.support.explore import exploring
from tests.support.player import pixels


@pytest.fixture
def seen():
    """The stream's batches as the policy is trained on them."""
    batches, convert = [], Converter.__call__

    def noting(self, batch, device):
        keys = ("images", "actions", "position")
        batches.append({key: np.asarray(batch[key]).copy() for key in keys if key in batch})
        return convert(self, batch, device)

    with patch.object(Converter, "__call__", noting):
        yield batches


def require_rebuilt(run, step, batch):
    rebuilt, note = run.batch(step)
    assert note is None
    for key, values in batch.items():
        assert (rebuilt[key] == values).all(), key


def test_act_leads_from_a_spike_to_the_corrupt_frame(seen):
    values = [90 * smooth(61, 6, episode) for episode in range(3)]
    values[1][31] += 5000  # The action of frame 30.
    entries = [
        arm("wide", ["top"], values=values, size=(32, 32)) | {"val_split_ratio": 0},
        arm("narrow", ["top"], dims=4, size=(32, 32), episodes=4),
    ]
    options = ["--dataset.image_transforms.enable=true", "--policy.use_vae=false"]
    last = launch(entries, [*ACT, *options, "--steps=40"])
    trained = seen[:40]
    del seen[:]
    resume = [f"--config_path={last}/pretrained_model/train_config.json", "--resume=true"]
    robomix.launch("lerobot", "out.json", [*resume, "--steps=70", "--batch_size=4"])
    trained += seen[:30]
    Path("out.json").unlink()

    worst = [spike["samples"][0] for spike in read_spikes("out")]
    assert worst
    assert {(sample["dataset"], sample["episode"]) for sample in worst} == {("wide", 1)}
    assert all(30 - CHUNK < sample["frame"] <= 31 for sample in worst)
    rows = read_run_metrics("out")
    assert [row["step"] for row in rows] == [*range(10, 71, 10)]
    run = TrainedRun.open("out")
    for step in (1, 40, 41, 70):
        require_rebuilt(run, step, trained[step - 1])
    names = np.concatenate([run.batch(step).batch["dataset"] for step in range(1, 11)])
    mean = np.mean([rows[0][f"Training/{name}/Loss"] for name in names])
    # ACT weights each sample by its unpadded steps.
    assert mean == pytest.approx(rows[0]["Training/Loss"], rel=0.05)

    losses = robomix.validate("out", episodes=True, stride=2)
    peak = max(losses.episodes, key=lambda episode: episode["max_loss"])
    assert (peak["dataset"], peak["episode"], peak["split"]) == ("wide", 1, "train")
    assert peak["max_frame"] in (28, 30)
    prediction = RunPredictor.load("out").predict("narrow", 0, 2)
    assert prediction.predicted.shape == prediction.recorded.shape == (CHUNK, 4)
    assert prediction.loss == pytest.approx(losses.along("narrow", 0).losses[1])


def test_the_app_shows_a_launched_runs_losses_batches_and_predictions():
    launch([arm("arm", ["top"], size=(32, 32))], ACT)
    with exploring("out.json", Path("out")) as app:
        assert app.get("/api/loss")["last_step"] == 2
        [sample, *_] = app.get("/api/batch", step=2)["samples"]
        image = app.request("GET", f"/api/batch/image?step=2&sample={sample['number']}&image=0")
        assert list(pixels(image.body).shape[:2]) == sample["image_size"]
        query = {key: sample[key] for key in ("dataset", "episode", "frame")}
        while (chunk := app.get("/api/player/chunk", **query, mode="normalized")).get("is_loading"):
            time.sleep(0.1)
    assert chunk["note"] is None
    np.testing.assert_allclose(chunk["recorded"], sample["actions"], atol=1e-3)
    assert np.shape(chunk["predicted"]) == np.shape(chunk["recorded"])


def test_diffusion_has_the_same_noise_for_a_frame_in_any_batch(seen):
    launch([arm("arm", ["top"], size=(32, 32))], POLICIES["diffusion"])
    require_rebuilt(TrainedRun.open("out"), 2, seen[1])
    assert "Training/arm/Loss" in read_run_metrics("out")[-1]
    predictor = RunPredictor.load("out")
    every = predictor.losses("arm", 0).losses
    assert len(set(every.tolist())) == len(every) == 12
    assert predictor.losses_at("arm", 0, [5, 3]) == pytest.approx(every[[5, 3]])
    assert predictor.predict("arm", 0, 5).frames.tolist() == [4, 5, 6, 7]


def test_a_launch_that_crashes_keeps_the_spike_of_its_last_step():
    add = TrainingLog.add

    def crash_after_a_spike(self, loss, terms):
        steps.append(loss)
        add(self, 1e6 if len(steps) == 23 else loss, terms)
        if len(steps) == 23:
            raise MemoryError

    steps = []
    with (
        patch.object(TrainingLog, "add", crash_after_a_spike),
        pytest.warns(robomix.RobomixWarning, match="records spikes"),
        pytest.raises(MemoryError),
    ):
        launch([arm("arm", ["top"], size=(32, 32))], [*ACT, "--steps=40"])
    assert read_spikes("out")[-1]["step"] == 23
    assert len(TrainedRun.open("out").batch(23).batch["frame"])


def test_a_launch_whose_mixture_was_edited_resumes_from_its_copy():
    entries = [arm("arm", ["top"], size=(32, 32), episodes=4)]
    last = launch(entries, POLICIES["diffusion"])
    before = robomix.validate("out").result()
    mixture = json.loads(Path("out.json").read_text())
    mixture["datasets"][0]["excluded_episodes"] = [1]
    Path("out.json").write_text(json.dumps(mixture))
    assert robomix.validate("out").result() == before
    resume = [f"--config_path={last}/pretrained_model/train_config.json", "--resume=true"]
    with pytest.raises(robomix.ConfigError, match=r"as_trained/mixture\.json as the mixture"):
        robomix.launch("lerobot", "out.json", [*resume, "--steps=5"])
    robomix.launch("lerobot", "out/robomix/as_trained/mixture.json", [*resume, "--steps=5"])
    assert read_run_metrics("out")[-1]["step"] == 5

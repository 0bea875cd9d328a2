"""From a run's loss curve, through the samples of a step, to the frames that caused a spike."""

import json
import re
import shutil
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

from robomix.base.errors import ConfigError
from robomix.policy import Policy
from robomix.runs import TrainedRun, read_spikes
from robomix.tools.explore.workspace import Workspace
from tests.released.test_released import V1, released_mixture
from tests.support.cameras import add_video, frame_number
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.explore import exploring
from tests.support.player import curves, follow_largest_spike, pixels, shown_numbers
from tests.support.runs import CHUNK, tiny_run

expect = pytest.importorskip("playwright.sync_api").expect

EPISODE, CORRUPTED = 3, range(40, 43)
STEPS, BATCH_SIZE = 70, 8
MARKUP = "<b>lift</b> & place"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A mixture file, its run, and the batch that the model got at each step."""
    folder = tmp_path_factory.mktemp("spike")
    states = [smooth(90, 3, seed) for seed in range(8)]
    actions = [values.copy() for values in states]
    actions[EPISODE][CORRUPTED, 1] += 60
    arm = make_dataset(folder / "arm", actions, states=states, tasks=[MARKUP] * 8)
    add_video(arm, "observation.images.top", size=(32, 32))
    mixture = write_mixture(
        folder / "mixture.json",
        [arm, make_dataset(folder / "crane", robot_type="crane", dims=2)],
        action_chunk=CHUNK,
        defaults={"image_transforms": {"enable": True}},
        val_split_ratio=0,
    )
    seen, forward = [], Policy.forward

    def recording(self, batch):
        if self.training:
            seen.append({key: np.array(batch[key]) for key in ("images", "actions", "frame")})
        return forward(self, batch)

    with patch.object(Policy, "forward", recording):
        run = tiny_run(
            mixture, folder / "run", steps=STEPS, batch_size=BATCH_SIZE, image_size=[32, 32]
        )
    return mixture, run, seen


@pytest.fixture(scope="module")
def app(trained):
    with exploring(*trained[:2]) as served:
        yield served


def test_the_largest_spike_leads_to_the_corrupted_frames(page, app):
    sample, peak = follow_largest_spike(page, app)
    assert (sample["dataset"], sample["episode"]) == ("arm", EPISODE)
    assert set(range(sample["frame"], sample["frame"] + CHUNK)) & set(CORRUPTED)
    assert peak in CORRUPTED
    assert shown_numbers(page) == [frame_number(EPISODE, peak)]
    chunk = f"frames {sample['frame']} to {sample['frame'] + CHUNK - 1}"
    expect(page.locator(".band-key.current")).to_contain_text(chunk)
    expect(page.locator("[data-group=chunk] .predicted")).to_have_count(3)
    expect(page.locator(".loss-key")).to_contain_text(
        re.compile(r"Loss after step \d+, [\d.]+ to [\d.]+ ·")
    )


def test_a_steps_samples_are_exactly_those_that_the_model_got(app, trained):
    step = max(read_spikes(trained[1]), key=lambda spike: spike["ratio"])["step"]
    got, samples = trained[2][step - 1], app.get("/api/batch", step=step)["samples"]
    assert sorted(sample["number"] for sample in samples) == list(range(BATCH_SIZE))
    assert samples[0]["loss"] == max(sample["loss"] for sample in samples)
    for sample in samples:
        number, actions = sample["number"], np.transpose(sample["actions"])
        assert sample["frame"] == got["frame"][number]
        np.testing.assert_allclose(actions, got["actions"][number, :, : actions.shape[1]], 0, 1e-4)
        if sample["dataset"] == "arm":
            reply = app.request("GET", f"/api/batch/image?step={step}&sample={number}&image=0")
            np.testing.assert_array_equal(pixels(reply.body), got["images"][number, 0])


def test_a_step_without_a_spike_is_ranked_by_the_checkpoint(page, app):
    page.goto(app.url("/loss"))
    expect(page.locator(".legend").last).to_have_text("armcrane")
    page.get_by_role("spinbutton").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator(".batch-sample .loss")).to_have_count(BATCH_SIZE)
    losses = [float(text.split()[1]) for text in page.locator(".loss").all_text_contents()]
    assert losses == sorted(losses, reverse=True)
    expect(page.locator(".prompt", has_text=MARKUP).first).to_be_visible()
    assert parse_qs(urlsplit(page.url).query) == {"step": ["2"]}

    page.goto(app.url("/batch", step=STEPS + 1))
    expect(page.get_by_role("alert")).to_contain_text(f"no record of step {STEPS + 1}")


def test_normalized_values_are_those_of_the_batches(app, trained):
    batch = TrainedRun.open(trained[1]).batch(1).batch
    name, episode, frame = (batch[key][0] for key in ("dataset", "episode", "frame"))
    dims = batch["action_dim_mask"][0]
    actions = curves(app, name, episode, "actions", "normalized")
    np.testing.assert_allclose(actions[frame], batch["actions"][0, 0, dims], rtol=1e-6)
    query = {"dataset": name, "episode": episode, "frame": frame, "mode": "normalized"}
    chunk = np.transpose(app.get("/api/player/chunk", **query)["recorded"])
    np.testing.assert_allclose(chunk, batch["actions"][0][:, dims], rtol=1e-6)


def test_the_batches_stay_the_same_after_an_edit(app, trained, tmp_path):
    mixture, run, _ = trained
    edited = json.loads(mixture.read_text())
    edited["datasets"][0]["excluded_episodes"] = [EPISODE]
    step = read_spikes(run)[0]["step"]
    with exploring(write_mixture(tmp_path / "edited.json", **edited), run) as after:
        assert after.get("/api/batch", step=step) == app.get("/api/batch", step=step)


def test_the_screens_explain_a_missing_run_and_follow_one_that_is_training(page, trained, tmp_path):
    with exploring(trained[0]) as app:
        page.goto(app.url("/loss"))
        expect(page.get_by_role("alert")).to_contain_text("--run RUN")
    (tmp_path / "metrics.jsonl").touch()
    with exploring(trained[0], tmp_path) as app:
        page.goto(app.url("/loss"))
        expect(page.get_by_text("logged no training loss")).to_be_visible()
        shutil.copy(trained[1] / "metrics.jsonl", tmp_path / "logged")
        (tmp_path / "logged").replace(tmp_path / "metrics.jsonl")
        expect(page.get_by_text(f"{STEPS} steps")).to_be_visible()
        page.goto(app.url("/player", dataset="arm", episode=0))
        expect(page.locator("[data-group=chunk]")).to_contain_text("not saved a checkpoint yet")
        expect(page.locator(".cameras")).to_have_attribute("data-frame", "0")
        for name in ("as_trained", "checkpoints"):
            (tmp_path / name).symlink_to(trained[1] / name)
        expect(page.get_by_role("button", name="Normalized")).to_be_visible()
        assert app.get("/api/batch", step=1)["count"] == BATCH_SIZE


@pytest.mark.parametrize("name", ["other", "arm"])
def test_a_run_of_another_mixture_is_refused_even_if_a_name_is_the_same(trained, tmp_path, name):
    with pytest.raises(ConfigError, match=r"trained on other data .* Explore .*mixture\.json"):
        Workspace(make_dataset(tmp_path / name, seed=99), trained[1])


def test_statistics_are_not_applied_to_actions_that_have_become_deltas(trained, tmp_path):
    edited = json.loads(trained[0].read_text())
    edited["datasets"][0] |= {"use_delta_joint_actions": True, "delta_action_state_map": {0: 0}}
    query = "dataset=arm&episode=0&group=actions&mode=normalized"
    with exploring(write_mixture(tmp_path / "edited.json", **edited), trained[1]) as app:
        reply = app.request("GET", f"/api/player/curves?{query}")
    assert "statistics do not apply" in reply.json()["error"]


def test_a_run_of_the_first_release_has_its_curve_and_statistics_but_no_batches(tmp_path):
    with exploring(released_mixture(tmp_path), V1 / "run") as app:
        assert app.get("/api/loss")["training"]["x"] == [2]
        assert np.abs(curves(app, "lab/arm#1", 0, "actions", "normalized")).max() < 5
        assert "earlier version" in app.request("GET", "/api/batch?step=1").json()["error"]

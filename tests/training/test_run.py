import json
import shutil

import pytest
import torch

import robomix
from robomix import ConfigError, DataError, RobomixWarning
from robomix.reports.validation import METRICS, read_metrics
from robomix.training import load_checkpoint, validate
from tests.support.datasets import make_dataset, write_mixture
from tests.support.policies import TINY_EXPERT, LinearPolicy, losses, save_tiny_vlm

SHARES = {"lab/arm#0": 0.4, "hand": 0.3, "lab/arm#1": 0.1, "questions": 0.2}


def test_every_metric_is_logged_per_dataset_and_weighted_by_the_formula(finished):
    rows = [row for row in finished.metrics if "Validation/Loss" in row]
    assert [row["step"] for row in finished.metrics] == [2, 3, 4, 6]
    assert [row["step"] for row in rows] == [3, 6]
    for metric in METRICS:
        shares = dict(SHARES)
        if metric in ("MSE Loss", "L1 Loss"):
            del shares["questions"]
            assert f"Validation/questions/{metric}" not in rows[-1]
        total = sum(w * rows[-1][f"Validation/{name}/{metric}"] for name, w in shares.items())
        assert rows[-1][f"Validation/{metric}"] == pytest.approx(total / sum(shares.values()))
        assert f"Validation/by_head/arm::joint/{metric}" in rows[-1]
    assert rows[-1]["Standard Error/Loss"] > 0
    assert 0 < rows[-1]["Training/Data Wait Share"] < 1
    assert rows[1]["Validation/Loss"] < rows[0]["Validation/Loss"]
    assert "lab/arm#1" in (finished.folder / "report.html").read_text()


def test_validate_reproduces_the_runs_own_figures(finished, cli):
    printed = json.loads(cli("validate", finished.folder, "--last", "--json").out)
    assert printed == {k: v for k, v in finished.metrics[-1].items() if "Training/" not in k}
    table = cli("validate", finished.folder / "checkpoints/last").out
    assert "lab/arm#1" in table and "by_head/arm::joint" in table and "by_head/hand" not in table


def test_the_command_fits_a_bundle_when_given_none(cli, mixture_file, config_file, tmp_path):
    options = ["--config", config_file, "--no-images", "--steps", 2, "--chunk-size", 3]
    outcome = cli("train", mixture_file, "--out", tmp_path, *options)
    assert outcome.code == 0
    assert "Mixture (weighted)" in outcome.out and "waiting for data" in outcome.err
    checkpoint = load_checkpoint(tmp_path)
    assert (checkpoint.step, checkpoint.bundle.chunk_size, checkpoint.image_size) == (2, 3, None)


def test_accumulation_changes_no_loss(finished, quick_train, tmp_path):
    accumulated = quick_train(tmp_path, accumulation=4, workers=0)
    assert losses(accumulated.metrics) == pytest.approx(losses(finished.metrics), abs=1e-3)


def test_bfloat16_is_used_for_training_and_stays_close(finished, quick_train, tmp_path):
    mixed = quick_train(tmp_path, mixed_precision="bf16").metrics[0]["Training/Loss"]
    assert mixed != finished.metrics[0]["Training/Loss"]
    assert mixed == pytest.approx(finished.metrics[0]["Training/Loss"], rel=0.02)


def test_a_time_limit_ends_the_run_with_a_validated_checkpoint(quick_train, tmp_path):
    result = quick_train(tmp_path, steps=10**6, max_minutes=1e-9)
    assert result.step == result.best_step == load_checkpoint(tmp_path).step == 1


def test_without_held_out_episodes_no_checkpoint_is_best(quick_train, tmp_path):
    root = make_dataset(tmp_path / "data")
    fields = {"val_split_ratio": 0, "action_chunk": 2, "n_obs_history": 2}
    mixture = write_mixture(tmp_path / "mixture.json", [root], **fields)
    with pytest.warns(RobomixWarning, match="no samples"):
        result = quick_train(tmp_path / "run", mixture, bundle=None, steps=1)
    assert result.best_step is None and result.metrics[-1]["Validation/Loss"] == 0
    with pytest.warns(RobomixWarning, match="Using the last"):
        assert load_checkpoint(tmp_path / "run").history == 2


@pytest.mark.parametrize("frozen", [True, False])
def test_a_pretrained_backbone_trains_and_loads_again(quick_train, tmp_path, frozen):
    options = {"model": save_tiny_vlm(tmp_path / "vlm"), "frozen": frozen, **TINY_EXPERT}
    config = {"policy": {"type": "pretrained", "options": options}, "image_size": [24, 32]}
    result = quick_train(tmp_path / "run", config=config, steps=2, batch_size=4, val_samples=2)
    again = validate(tmp_path / "run", max_per_dataset=2).result()
    assert again["Validation/Loss"] == pytest.approx(result.metrics[-1]["Validation/Loss"])


def test_a_users_factory_trains_but_is_imported_from_a_checkpoint_only_on_request(cli, command):
    factory, run = "tests.support.policies:LinearPolicy", command[-1]
    assert cli(*command, "--policy", factory).code == 0
    for call in (["validate", run], [*command, "--resume"]):
        refused = cli(*call)
        assert refused.code == 2 and factory in refused.err
    assert cli(*command, "--resume", "--policy", factory, "--steps", 7).code == 0
    table = cli("validate", run, "--trust-factory").out
    assert "L1 Loss" in table and "CE Loss" not in table
    checkpoint = load_checkpoint(run, "last", trust_factory=True)
    bias = checkpoint.policy.layer.bias.tolist()
    assert (checkpoint.folder / "bias.txt").read_text() == str(bias)


class Scripted(torch.nn.Module):
    def __init__(self, metrics):
        super().__init__()
        self.weight, self.metrics = torch.nn.Parameter(torch.ones(())), metrics

    def forward(self, batch):
        return self.metrics(batch, self.weight * torch.ones(len(batch["dataset"])))


def test_the_best_checkpoint_outlives_later_and_worse_ones(quick_train, tmp_path):
    policy = Scripted(lambda batch, ones: {"Loss": ones, "L1 Loss": -ones})
    result = quick_train(tmp_path, policy=policy)
    best, last = (load_checkpoint(tmp_path, w, policy=Scripted(None)) for w in ("best", "last"))
    assert (result.best_step, best.step, last.step) == (3, 3, 6)
    assert best.policy.weight > last.policy.weight == result.policy.weight
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["best", "last"]


def test_a_nan_loss_names_its_dataset_and_the_run_can_start_again(quick_train, tmp_path):
    def metrics(batch, ones):
        return {
            "Loss": ones.where(torch.tensor([n != "hand" for n in batch["dataset"]]), torch.nan)
        }

    with pytest.raises(DataError, match=r"not finite at step 1 for hand \(episode \d, frame \d"):
        quick_train(tmp_path, policy=Scripted(metrics))
    assert quick_train(tmp_path, policy=LinearPolicy).step == 6


def test_a_policy_that_averages_over_the_batch_is_told_so(quick_train, tmp_path):
    with pytest.raises(ConfigError, match="one value per sample"):
        quick_train(tmp_path, policy=Scripted(lambda batch, ones: {"Loss": ones.mean()}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--chunk-size", 5], "chunk_size is 5, but was 4"),
        (["--seed", 5], "the seed is 5, but was 0"),
        (["--steps", 0], "steps: Input should be greater"),
        (["--policy", "smal"], "Did you mean 'small'"),
        (["--policy", "no_such_module:build"], "Cannot import the policy factory"),
        (["--policy", "pretrained"], "policy.options: unknown key 'width'"),
        (["--tracker", "wand"], "'wandb' or 'tensorboard'"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(
    cli, command, tmp_path, options, message
):
    outcome = cli(*command, *options)
    assert outcome.code == 2 and message in outcome.err
    assert not (tmp_path / "run").exists()


def test_wrong_settings_from_python_are_refused(quick_train, mixture_file, tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'val_every'"):
        quick_train(tmp_path, val_evry=3)
    with pytest.raises(ConfigError, match="multiple of 3"):
        quick_train(tmp_path, accumulation=3)
    with pytest.raises(ConfigError, match="was opened with 4"):
        quick_train(tmp_path, robomix.Mixture.open(mixture_file), chunk_size=9)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("steps: true", "steps"),
        ("seed: false", "seed"),
        ("optimizer: {learning_rate: true}", "optimizer.learning_rate"),
        ("policy: {options: {depth: true}}", "depth"),
    ],
)
def test_a_switch_is_not_read_as_a_number(quick_train, tmp_path, text, place):
    (tmp_path / "train.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"{place}: needs a number"):
        quick_train(tmp_path / "run", config=tmp_path / "train.yaml", max_minutes=1e-9)


def test_tensorboard_gets_the_rows(quick_train, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    result = quick_train(tmp_path, policy=LinearPolicy, trackers=["tensorboard"])
    events = (
        EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("Validation/hand/Loss")
    )
    assert [event.step for event in events] == [3, 6]
    assert events[-1].value == pytest.approx(result.metrics[-1]["Validation/hand/Loss"])


def test_the_newest_offline_wandb_session_holds_every_row_once(quick_train, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for folder in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path / folder))
    import wandb

    run, logs = tmp_path / "run", []
    for options in ({"steps": 3}, {"resume": True}):
        try:
            quick_train(run, policy=LinearPolicy, trackers=["wandb"], **options)
        finally:
            wandb.teardown()
        (log,) = (run / "wandb").glob("offline-run-*/*.wandb")
        logs.append((log.name, log.read_bytes()))
        shutil.rmtree(run / "wandb")
    (first_id, first), (second_id, newest) = logs
    assert first_id == second_id and b"Validation/lab/arm#1/L1 Loss" in newest
    marks = [repr(row["Training/Step Seconds"]).encode() for row in read_metrics(run)]
    assert all(mark in newest for mark in marks)
    assert newest.count(marks[0]) == first.count(marks[0])

"""What the launchers share, with no trainer. tests/interop runs the real ones."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import robomix
from robomix import ConfigError, RobomixWarning
from robomix.integrations.launching import Feed, Hooks, Needs, Request, warn_unless_known
from robomix.validation import read_metrics
from tests.support.datasets import make_dataset
from tests.support.streams import places, samples

NEEDS = Needs("lerobot", chunk_size=8, chunk_setting="--policy.chunk_size")


@pytest.fixture
def mixture(tmp_path):
    roots = [make_dataset(tmp_path / name, dims=dims) for name, dims in (("arm", 3), ("crane", 5))]
    datasets = [{"root": str(root)} for root in roots]
    return {"datasets": datasets, "weights": [3, 1], "val_split_ratio": 0.4}


def started(mixture, out, checkpoint=None, rank=0, world_size=1, batch_size=4, **request):
    feed = Feed(Request(mixture, [], **request), NEEDS, out, checkpoint)
    shards = {"rank": rank, "world_size": world_size, "batch_size": batch_size}
    feed.start(seed=0, workers=0, image_size=(8, 8), **shards)
    return feed


def frame_as_loss(batch):
    return {"Loss": batch["frame"] + 100.0 * (batch["dataset"][0] == "crane")}


def test_a_hook_gets_arguments_however_they_are_passed_and_is_undone():
    def load(config, shuffle=True):
        return config, shuffle

    script = SimpleNamespace(load=load)
    with Hooks("trainer", ["1.0"]) as hooks:
        hooks.wrap(script, "load", lambda call, shuffle: call(shuffle=not shuffle))
        assert script.load("a") == ("a", False)
        assert script.load(config="b", shuffle=False) == ("b", True)
        hooks.require_called("load")
    assert script.load is load


def test_a_name_that_has_moved_or_is_passed_by_stops_the_run():
    script = SimpleNamespace(load=lambda config: None)
    with Hooks("trainer", ["1.0"]) as hooks:
        with pytest.raises(ConfigError, match=r"has no \w+\.make\. Install trainer 1\.0"):
            hooks.wrap(script, "make", lambda call: None)
        with pytest.raises(ConfigError, match="load takes no cfg"):
            hooks.wrap(script, "load", lambda call, cfg: None)
        hooks.wrap(script, "load", lambda call: None)
        with pytest.raises(ConfigError, match="no longer calls load"):
            hooks.require_called("load")
    with pytest.warns(RobomixWarning, match=r"tested with trainer 1\.0, and this is 2\.0"):
        warn_unless_known("trainer", "2.0", ["1.0"])


def test_ranks_share_the_stream_and_a_resume_goes_on_with_other_sizes(mixture, tmp_path):
    whole = places(samples(started(mixture, tmp_path / "one").stream, 24))
    ranks = [started(mixture, tmp_path / "two", rank=rank, world_size=2) for rank in (0, 1)]
    assert [place for feed in ranks for place in places(samples(feed.stream, 4))] == whole[:8]
    ranks[0].save(tmp_path / "checkpoint", step=1)
    resumed = started(mixture, tmp_path / "two", tmp_path / "checkpoint", batch_size=16)
    assert resumed.step == 1
    assert places(samples(resumed.stream, 16)) == whole[8:]


def test_validation_is_weighted_logged_and_the_same_on_any_number_of_ranks(mixture, tmp_path):
    alone = started(mixture, tmp_path / "one")
    row = alone.validate(5, frame_as_loss)
    arm, crane = row["Validation/arm/Loss"], row["Validation/crane/Loss"]
    assert row["Validation/Loss"] == pytest.approx(0.75 * arm + 0.25 * crane)
    assert read_metrics(tmp_path / "one/robomix") == [{"step": 5} | row]

    states, calls = [], []
    for rank in (2, 1, 0):
        calls.append([])
        merged = started(mixture, tmp_path / "three", rank=rank, world_size=3).validate(
            5,
            lambda batch: calls[-1].append(batch["dataset"][0]) or frame_as_loss(batch),
            lambda own: states.append(own) or states,
        )
    assert merged == pytest.approx(row)
    # A sharded model hangs unless every rank runs it equally often.
    assert calls[0] == calls[1] == calls[2]


def test_a_resume_drops_the_rows_after_its_checkpoint(mixture, tmp_path):
    feed = started(mixture, tmp_path)
    feed.validate(1, frame_as_loss)
    feed.save(tmp_path / "checkpoint", step=1)
    feed.validate(2, frame_as_loss)
    started(mixture, tmp_path, tmp_path / "checkpoint")
    assert [row["step"] for row in read_metrics(tmp_path / "robomix")] == [1]


def test_the_fitted_bundle_has_exact_statistics_of_the_training_episodes(mixture, tmp_path):
    feed = started(mixture, tmp_path / "out")
    entry = feed.mixture.entry("arm")
    rows = entry.values("actions")[entry.train.rows(np.arange(entry.train.frames))]
    bundle = robomix.Bundle.load(tmp_path / "out/robomix/bundle")
    normalized = bundle.normalize(rows, "arm")
    np.testing.assert_allclose([normalized.mean(0), normalized.std(0) - 1], 0, atol=1e-5)


def test_conflicts_with_the_policy_are_refused(mixture, tmp_path):
    with pytest.raises(ConfigError, match=r"action_chunk 50, but lerobot's --policy.chunk_size"):
        started(mixture | {"action_chunk": 50}, tmp_path)
    bundle = started(mixture, tmp_path).bundle
    with pytest.raises(ConfigError, match="The bundle has chunks of 8 steps"):
        Feed(Request(mixture, [], bundle), replace(NEEDS, chunk_size=4), tmp_path)
    with pytest.raises(ConfigError, match=r"has no robomix/launch\.json"):
        started(mixture, tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["lerobt", "m.yaml"], "Did you mean 'lerobot'"),
        (["openpi", "m.yaml", "--image-size", "32"], "sets the size of the images itself"),
        (["openpi", "m.yaml", "--", "debug", "--exp-name=x"], "openpi is not installed"),
        (["opentau", "m.yaml"], "opentau is not installed"),
    ],
)
def test_the_command_says_what_is_wrong(cli, monkeypatch, args, advice):
    monkeypatch.setitem(sys.modules, args[0], None)
    outcome = cli("launch", *args)
    assert outcome.code == 2
    assert advice in outcome.err

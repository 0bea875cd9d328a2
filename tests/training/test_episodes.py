"""`validate --episodes`, its side tables, and `RunPredictor`."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from robomix import ConfigError, Mixture
from robomix.runs import read_episode_losses
from robomix.training import RunPredictor, load_checkpoint, train, validate
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.policies import ActionSize

LENGTH = 24


@pytest.fixture(scope="module")
def run(finished, tmp_path_factory):
    return shutil.copytree(finished.folder, tmp_path_factory.mktemp("episodes") / "run")


@pytest.fixture(scope="module")
def measured(run):
    return validate(run, episodes=True)


def size_run(folder, entries, policy=ActionSize, **fields):
    """A mixture file, and the checkpoint of one step of `policy` on it."""
    mixture = write_mixture(folder / "mixture.json", entries, action_chunk=2, **fields)
    train(mixture, folder / "run", policy=policy, steps=1, batch_size=8, images=False, workers=0)
    return mixture, load_checkpoint(folder / "run", "last", policy=policy)


def arm_with_a_jump(folder):
    """Frame 10 of episode 2 is far off, and episode 5 never moves."""
    actions = [smooth(LENGTH, 3, seed) for seed in range(8)]
    actions[5][:] = 0.5
    states = [values.copy() for values in actions]
    actions[2][10] += 30
    return make_dataset(folder / "arm", actions, states=states)


def test_every_episode_has_its_split_and_the_held_out_ones_give_the_validation(
    run, measured, mixture_file
):
    validation = validate(run).result()
    for entry in Mixture.open(mixture_file).robots:
        mine = [episode for episode in measured.episodes if episode["dataset"] == entry.name]
        held_out = [episode for episode in mine if episode["split"] == "val"]
        assert sorted(e["episode"] for e in mine) == entry.whole.episodes.tolist()
        assert sorted(e["episode"] for e in held_out) == entry.val.episodes.tolist()
        mean = np.average([e["loss"] for e in held_out], weights=[e["samples"] for e in held_out])
        assert mean == pytest.approx(validation[f"Validation/{entry.name}/Loss"], rel=1e-4)
    assert read_episode_losses(run) == measured
    assert sorted(path.name for path in measured.tables.values()) == [
        "hand.parquet",
        "lab_arm_0.parquet",
        "lab_arm_1.parquet",
    ]


def test_a_frame_has_one_loss_however_it_is_asked_for(run, measured):
    frames, losses = measured.along("hand", 2)
    predictor = RunPredictor.load(run)
    some = predictor.losses("hand", 2, stride=4)
    assert frames.tolist() == [*range(9)]
    assert some.frames.tolist() == [0, 4, 8]
    np.testing.assert_allclose(some.losses, losses[::4], rtol=1e-4)
    np.testing.assert_allclose(predictor.losses_at("hand", 2, [7, 1]), losses[[7, 1]], rtol=1e-4)
    prediction = predictor.predict("hand", 2, 7)
    assert prediction.loss == pytest.approx(losses[7], rel=1e-4)
    assert prediction.frames.tolist() == [7, 8, 8, 8]
    assert prediction.is_pad.tolist() == [False, False, True, True]
    assert prediction.predicted.shape == (4, 5)
    assert (prediction.recorded == predictor.mixture.chunks("hand", 2)[0][7]).all()
    assert measured.along("hand", 99) is None
    for place, message in [
        (("hand", 2, 9), "no frame 9"),
        (("hand", 99, 0), "did not use episode 99"),
        (("questions", 0, 0), "VQA entry"),
    ]:
        with pytest.raises(ConfigError, match=message):
            predictor.predict(*place)


def test_the_command_measures_one_dataset_and_keeps_the_others(run, measured, tmp_path, cli):
    options = ["--episodes", "--dataset", "lab/arm#1", "--stride", "5", "--out", str(tmp_path)]
    printed = json.loads(cli("validate", run, *options, "--json").out)
    assert printed["tables"] == {"lab/arm#1": str(tmp_path / "lab_arm_1.parquet")}
    assert {(e["dataset"], e["samples"]) for e in printed["episodes"]} == {("lab/arm#1", 3)}
    assert len(read_episode_losses(run).episodes) == len(measured.episodes)
    assert "Held-out episodes, highest loss first: 2 of 2." in cli("validate", run, *options).out


@pytest.mark.parametrize("options", [{"stride": 2}, {"episodes": True, "max_per_dataset": 2}])
def test_an_option_without_an_effect_is_refused(options):
    with pytest.raises(ConfigError, match="--episodes"):
        validate("run", **options)


def test_the_table_is_joined_as_it_is_to_an_entry_with_transforms_and_filters(tmp_path):
    root = arm_with_a_jump(tmp_path)
    (tmp_path / "cuts.py").write_text(
        "def late(episode):\n    return {name: cells[3:] for name, cells in episode.items()}\n"
    )
    entry = {
        "root": root,
        "transforms": [{"python": "cuts:late"}],
        "trim": {"end": 2},
        "skip_idle": True,
        "keep": {"where": {"episode_index": {"below": 7}}},
    }
    mixture, checkpoint = size_run(tmp_path, [entry], action_freq=5)
    with pytest.raises(ConfigError, match="would import cuts:late"):
        validate(checkpoint, episodes=True)
    losses = validate(checkpoint, episodes=True, mixture=mixture)
    assert {episode["episode"] for episode in losses.episodes} == {0, 1, 2, 3, 4, 6}
    worst, *others = losses.episodes
    limit = max(episode["max_loss"] for episode in others)
    frames, values = losses.along("arm", 2)
    assert frames.tolist() == [*range(3, LENGTH - 2)]
    assert worst["episode"] == 2
    high = frames[values > limit].tolist()
    assert high[-1] == 10

    def reopened(**fields):
        joined = entry | {"join": str(losses.tables["arm"])} | fields
        file = write_mixture(tmp_path / "next.json", [joined], action_chunk=2, action_freq=5)
        return Mixture.open(file).entry("arm")

    before, kept = reopened(), reopened(keep_frames={"loss": {"at_most": limit}})
    places = [
        {*zip(*e.locate(e.kept.rows(range(e.kept.frames))), strict=True)} for e in (before, kept)
    ]
    assert places[0] - places[1] >= {(2, frame) for frame in high}
    assert {episode for episode, _ in places[0] - places[1]} == {2}
    assert kept.val.episodes.tolist() == before.val.episodes.tolist()
    where = {"episode_loss": {"below": worst["loss"] * 0.99}}
    assert reopened(keep={"where": where}).whole.episodes.tolist() == [0, 1, 3, 4, 6]
    weighted = reopened(loss_weight="loss")
    assert (
        weighted.loss_weights(weighted.rows_at(np.full(len(frames), 2), frames)) == values
    ).all()


def test_a_table_follows_stored_frame_numbers_and_outlasts_an_edit_of_the_mixture(tmp_path):
    root = arm_with_a_jump(tmp_path)
    for path in root.glob("data/*/*.parquet"):
        rows = pq.read_table(path)
        shifted = pa.array(rows["frame_index"].to_numpy() + 1)
        column = rows.schema.get_field_index("frame_index")
        pq.write_table(rows.set_column(column, "frame_index", shifted), path)
    mixture, checkpoint = size_run(tmp_path, [{"root": root}])
    write_mixture(mixture, [{"root": root, "excluded_episodes": [2]}])
    losses = validate(checkpoint, episodes=True, stride=5)
    frames, values = losses.along("arm", 2)
    assert frames.tolist() == [0, 5, 10, 15, 20]
    assert losses.episodes[0]["max_frame"] == 10
    joined = {"root": root, "join": losses.tables["arm"], "loss_weight": "loss"}
    entry = Mixture.open({"datasets": [joined]}).entry("arm")
    weights = entry.loss_weights(entry.rows_at(np.full(LENGTH, 2), np.arange(LENGTH)))
    assert (weights == np.repeat(values, [3, 5, 5, 5, 6])).all()


class Noisy(ActionSize):
    def forward(self, batch):
        return {"Loss": super().forward(batch)["Loss"] + torch.rand(len(batch["dataset"]))}


class Averaging(ActionSize):
    def forward(self, batch):
        return {"Loss": super().forward(batch)["Loss"].mean().expand(len(batch["dataset"]))}


@pytest.mark.parametrize("policy", [Noisy, Averaging])
def test_a_loss_does_not_depend_on_the_other_samples_of_its_batch(tmp_path, policy):
    _, checkpoint = size_run(tmp_path, [arm_with_a_jump(tmp_path)], policy)
    predictor = RunPredictor(checkpoint)
    every = predictor.losses("arm", 2).losses
    assert len(set(every.tolist())) == LENGTH
    assert (predictor.losses("arm", 2, stride=5).losses == every[::5]).all()


def test_a_second_round_does_not_replace_the_table_that_its_run_was_trained_with(tmp_path):
    root, out = arm_with_a_jump(tmp_path), tmp_path / "losses"
    table = validate(size_run(tmp_path, [root])[1], episodes=True, stride=5, out=out).tables["arm"]
    written = table.read_bytes()
    shutil.rmtree(tmp_path / "run")
    _, second = size_run(tmp_path, [{"root": root, "join": "losses/arm.parquet"}])
    with pytest.raises(ConfigError, match="never replaced"):
        validate(second, episodes=True, out=out)
    assert table.read_bytes() == written

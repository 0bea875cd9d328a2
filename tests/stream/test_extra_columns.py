import numpy as np
import pyarrow.parquet as pq
import pytest

import robomix
from robomix import ConfigError, DataError, MemorySource, Mixture, RobomixWarning, Stream
from robomix.engine import LocalEngine
from robomix.mixture.config import load_mixture
from robomix.tools.check import check_mixture
from tests.support.errors import raises_fault
from tests.support.streams import fitted, samples


def entry(name, extra_columns=None, **columns):
    """Four episodes of 12 frames. Each column is a function of the episode and its frames."""
    frames, random = np.arange(12), np.random.default_rng(0)
    episodes = [
        {"action": random.normal(size=(12, 2)), "observation.state": random.normal(size=(12, 2))}
        | {"task": "lift"}
        | {column: make(episode, frames) for column, make in columns.items()}
        for episode in range(4)
    ]
    return {"name": name, "source": MemorySource(episodes, 10), "extra_columns": extra_columns}


def reward(episode, frames):
    return 100.0 * episode + frames


def force(episode, frames):
    return np.stack([frames, -frames, frames * 0 + episode], axis=1)


def done(episode, frames):
    return frames == 11


def drawn(mixture, bundle, **options):
    return samples(Stream(mixture, bundle, batch_size=16, image_size=None, **options), 96)


@pytest.mark.parametrize("fields", [{}, {"action_freq": 4, "n_obs_history": 2}])
def test_each_sample_has_its_own_frames_values_and_the_others_a_mask(fields):
    datasets = [
        entry("both", ["reward", "force", "done"], reward=reward, force=force, done=done),
        entry("renamed", {"reward": "score"}, score=reward),
        entry("unlisted", reward=reward),
    ]
    for sample in drawn(*fitted(datasets, **fields)):
        name, episode, frame = sample["dataset"], sample["episode"], sample["frame"]
        assert sample["reward_mask"] == (name != "unlisted")
        assert sample["force_mask"] == sample["done_mask"] == (name == "both")
        assert sample["reward"].tolist() == [(100 * episode + frame) * sample["reward_mask"]]
        assert sample["force"].tolist() == [n * (name == "both") for n in (frame, -frame, episode)]
        assert sample["done"].tolist() == [name == "both" and frame == 11]
        assert sample["force"].dtype == np.float32


def test_they_change_nothing_else_and_need_no_new_bundle():
    plain, bundle = fitted([entry("arm", reward=reward)], val_split_ratio=0.25)
    config = {"datasets": [entry("arm", "reward", reward=reward)], "val_split_ratio": 0.25}
    mixture = Mixture.open(config, 8)
    for before, after in zip(drawn(plain, bundle), drawn(mixture, bundle), strict=True):
        assert after.keys() - before.keys() == {"reward", "reward_mask"}
        np.testing.assert_equal({key: after[key] for key in before}, before)
    [batch] = Stream.validation(mixture, bundle, image_size=None)
    assert batch["reward"][:, 0].tolist() == reward(batch["episode"], batch["frame"]).tolist()


def test_a_state_is_refused_once_their_values_differ():
    mixture, bundle = fitted([entry("arm", ["reward"], reward=reward)])
    state = Stream(mixture, bundle, image_size=None).state_dict()
    other, _ = fitted([entry("arm", ["reward"], reward=done)])
    with pytest.raises(ConfigError, match="texts and columns"):
        Stream(other, bundle, image_size=None).load_state_dict(state)


def test_a_listed_column_that_one_dataset_lacks_is_masked_with_a_warning():
    datasets = [entry("has", ["reward"], reward=reward), entry("lacks", ["reward"])]
    with pytest.warns(RobomixWarning, match="'reward' is not in lacks"):
        mixture, bundle = fitted(datasets)
    assert {(s["dataset"], bool(s["reward_mask"])) for s in drawn(mixture, bundle)} == {
        ("has", True),
        ("lacks", False),
    }


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ([entry("a", ["rewrad"], reward=reward)], "a: .*no dataset stores. Did you mean 'reward'"),
        ([entry("a", ["x"], x=reward), entry("b", ["x"], x=force)], "b: .*3 wide, .* is 1"),
        ([entry("a", ["task"])], "a: the column 'task' holds no numbers"),
        ([entry("a", [3])], "extra_columns: must be a list"),
        ([entry("a", {"token": "x"}, x=reward)], "would replace a batch's 'token_mask'"),
        ([entry("a", {"x": "x", "x_mask": "x"}, x=reward)], "would replace a batch's 'x_mask'"),
        ([{"vqa": "cocoqa", "extra_columns": ["x"]}], "VQA data has no extra_columns"),
    ],
)
def test_what_cannot_go_into_a_batch_is_refused(datasets, message):
    with pytest.raises(robomix.RobomixError, match=message):
        drawn(*fitted(datasets))


def test_nan_is_a_fault_of_its_episode():
    def gap(episode, frames):
        return np.where((episode == 2) & (frames == 5), np.nan, 1.0)

    config = {"datasets": [entry("arm", ["force"], force=gap)]}
    with raises_fault(DataError, "not_finite", "arm", 2, match="frame 5.* force dimension 0"):
        Mixture.open(config).load()
    findings = check_mixture(load_mixture(config), LocalEngine(1)).to_json()["findings"]
    assert [f["episodes"] for f in findings if f["kind"] == "not_finite"] == [[2]]


def test_a_real_datasets_column_equals_its_parquet(shared):
    root = shared / "datasets/dobot_cr5"
    mixture, bundle = fitted([{"root": root, "extra_columns": {"time": "timestamp"}}])
    for sample in drawn(mixture, bundle)[:8]:
        [path] = root.glob(f"data/*/episode_{sample['episode']:06d}.parquet")
        assert sample["time"] == pq.read_table(path)["timestamp"][int(sample["frame"])].as_py()

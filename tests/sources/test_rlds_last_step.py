"""The action of an RLDS step that is marked `is_last` is no target, and is in no statistic."""

import numpy as np
import pytest

import robomix
from robomix.mixture.episode_names import episode_names
from tests.support.formats import write_rlds

STEPS = 8


def episode(marked, seed=0, steps=STEPS):
    is_last = np.isin(np.arange(steps), marked)
    actions = np.random.default_rng(seed).uniform(2.5, 3.5, (steps, 2)).astype(np.float32)
    images = np.broadcast_to(np.arange(50, 50 + steps)[:, None, None, None], (steps, 8, 8, 3))
    return {
        "action": actions * ~is_last[:, None],
        "is_last": is_last,
        "reward": is_last * np.float32(seed % 2),
        "observation.image": images.astype(np.uint8),
        "task": "lift",
    }


def opened(root, **fields):
    return robomix.Mixture.open({"datasets": [{"root": root, **fields}], "val_split_ratio": 0}, 4)


@pytest.fixture
def root(tmp_path):
    """Its episodes mark one step, two, none and three."""
    marks = [[7], [6, 7], [], [5, 6, 7]]
    return write_rlds(tmp_path / "a", [episode(m, seed) for seed, m in enumerate(marks)])


def test_marked_steps_are_in_no_chunk_and_the_others_keep_their_images(root):
    mixture = opened(root)
    assert mixture.robots[0].whole.lengths.tolist() == [7, 6, 8, 5]
    bundle = robomix.fit(mixture, 100, 1200)
    with robomix.Stream(mixture, bundle, 64, image_size=8, raw=True) as stream:
        batch = next(stream)
    assert batch["actions"].min() >= 2.5
    assert batch["images"][:, 0, 0, 0, 0].tolist() == (50 + batch["frame"]).tolist()


def test_a_bundle_of_the_first_conventions_keeps_every_step(root):
    bundle = robomix.fit(opened(root, conventions=1), 100, 1200)
    with robomix.Stream(opened(root), bundle, 32, image_size=8, raw=True) as stream:
        batch = next(stream)
    assert np.bincount(batch["episode"]).tolist() == [STEPS] * 4
    assert batch["actions"].min() == 0


@pytest.mark.parametrize("marked", [[3], [3, 7], range(STEPS)])
def test_a_mark_before_the_end_is_refused_when_the_episode_is_read(tmp_path, marked):
    write_rlds(tmp_path, [episode([]), episode(marked, 1)])
    assert len(opened(tmp_path, conventions=1).robots[0].values("actions")) == 2 * STEPS
    mixture = opened(tmp_path)
    with pytest.raises(robomix.DataError, match="episode 1: is_last marks a step before the end"):
        mixture.load()
    assert len(opened(tmp_path, excluded_episodes=[1]).robots[0].values("actions")) == STEPS


def test_an_episode_of_only_its_last_step_is_skipped(tmp_path):
    write_rlds(tmp_path, [episode([0], steps=1), episode([7])])
    with pytest.warns(robomix.RobomixWarning, match="no steps before is_last are skipped: 0"):
        assert opened(tmp_path).robots[0].whole.episodes.tolist() == [1]


@pytest.mark.parametrize("conventions", [1, 2])
@pytest.mark.parametrize("condition", [1, {"at_least": 1, "frames": "last"}])
def test_a_filter_sees_the_reward_of_a_closing_step(root, conventions, condition):
    [entry] = opened(root, conventions=conventions, keep={"where": {"reward": condition}}).robots
    assert entry.whole.episodes.tolist() == [1, 3]


def test_a_filter_sees_no_invalid_action(root):
    keep = {"where": {"action": {"dim": 0, "above": 2, "frames": "all"}}}
    assert opened(root, keep=keep, conventions=1).robots[0].whole.episodes.tolist() == [2]
    assert opened(root, keep=keep).robots[0].whole.episodes.tolist() == [0, 1, 2, 3]


def test_an_episode_has_one_name_under_all_conventions(root):
    names = [episode_names(opened(root, conventions=n).robots[0].source) for n in (1, 2)]
    assert len(names[0]) == 4 and names[0] == names[1]

import json

import numpy as np
import pytest
from scipy.stats import binomtest, ttest_1samp

from robomix import DataError
from robomix.serving.rollouts.rollout import default_execute, wilson_interval
from tests.support import environments  # noqa: F401  (registers them)
from tests.support.runs import tiny_run, two_robots


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rollout")
    return tiny_run(two_robots(folder), folder / "run")


@pytest.fixture
def roll(cli, run):
    common = ["--head", "arm", "--prompt", "move", "--episodes", 5, "--seed", 0]
    return lambda env, *options: cli("rollout", run, "--env", env, *common, *options)


@pytest.mark.parametrize(("successes", "trials"), [(0, 50), (1, 1), (40, 50), (50, 50), (3, 7)])
def test_the_interval_is_scipys_wilson_interval(successes, trials):
    wanted = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx((wanted.low, wanted.high))


@pytest.mark.parametrize("options", [["--parallel", 1], ["--parallel", 2, "--method", "tokens"]])
def test_each_seed_is_played_once_and_ends_at_its_first_success(roll, options):
    (task,) = json.loads(roll("Countdown-v0", "--json", *options).out)["tasks"]
    played = [(one["seed"], one["success"], one["steps"]) for one in task["outcomes"]]
    assert played == [(seed, seed % 2 == 0, 10 if seed % 2 else 4) for seed in range(5)]
    assert (task["success_rate"], task["interval"]) == (0.6, list(wilson_interval(3, 5)))
    wanted = ttest_1samp([1, 0, 1, 0, 1], 0).confidence_interval()
    assert (task["score"], *task["score_interval"]) == pytest.approx((0.6, *wanted))


def test_the_policy_sees_the_state_after_every_executed_part(roll, monkeypatch):
    states = []

    def infer_batch(self, observations):
        states.append(observations[0]["state"][-1, 0])
        return [{"actions": np.zeros((6, 3))}]

    monkeypatch.setattr("robomix.serving.Policy.infer_batch", infer_batch)
    roll("Countdown-v0", "--episodes", 1, "--seed", 1, "--execute", 2, "--max-steps", 7)
    assert states == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("chunk_size", "fps", "steps"),
    [(50, 10, 4), (50, 30, 12), (8, 80, 4), (1, 30, 1), (50, 1, 1), (50, None, 25)],
)
def test_by_default_a_policy_looks_again_after_half_a_chunk_or_sooner(chunk_size, fps, steps):
    assert default_execute(chunk_size, fps) == steps


def test_a_pose_out_of_reach_fails_only_its_own_episode(roll, monkeypatch):
    calls = []

    def infer_batch(self, observations):
        calls.append(len(observations))
        if len(calls) <= 2:
            raise DataError("the pose is out of reach.", kind="out_of_reach")
        return [{"actions": np.zeros((6, 3))}] * len(observations)

    monkeypatch.setattr("robomix.serving.Policy.infer_batch", infer_batch)
    (task,) = json.loads(roll("Countdown-v0", "--json").out)["tasks"]
    assert [one["success"] for one in task["outcomes"]] == [False, False, True, False, True]
    assert [one["seed"] for one in task["outcomes"] if one.get("out_of_reach")] == [0]


@pytest.mark.parametrize("options", [["Scored-v0"], ["Unflagged-v0", "--success-return", 5]])
def test_without_a_flag_the_return_decides(roll, options):
    assert "60.0%" in roll(*options).out


def test_a_tasks_file_gives_a_row_each_and_their_mean(cli, run, tmp_path):
    task = {"env": "Countdown-v0", "prompt": "move", "dataset": "arm#1"}
    tasks = [task | {"name": "a", "options": {"flag": "is_success"}}, task | {"success_return": 99}]
    (tmp_path / "tasks.json").write_text(json.dumps({"tasks": tasks}))
    outcome = cli("rollout", run, "--tasks", tmp_path / "tasks.json", "--episodes", 2)
    rows = [line.split()[:3] for line in outcome.out.splitlines()[2:]]
    assert rows == [["a", "2", "50.0%"], ["Countdown-v0", "2", "0.0%"], ["mean", "4", "25.0%"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["Unflagged-v0"], "--success-return"),
        (["Wide-v0"], "gives 3 values per step, but Wide-v0 takes 7"),
        (["CartPole-v1"], "needs a Box of one axis"),
        (["FrozenLake-v1"], "needs a Box or a Dict"),
        (["MountainCarContinuous-v0"], "state has 2 values"),
        (["Nowhere-v0"], "Cannot make the environment"),
        (["metaworld/puhs-v3"], "Did you mean 'push-v3'"),
        (["Countdown-v0", "--execute", 7], "from 1 to 6"),
        (["Countdown-v0", "--episodes", 0], "episodes must be"),
        (["Countdown-v0", "--tasks", "tasks.json"], "Give either"),
    ],
)
def test_a_wrong_call_is_named(roll, options, words):
    outcome = roll(*options)
    assert outcome.code == 2 and words in outcome.err

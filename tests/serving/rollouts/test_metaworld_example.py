import json

import numpy as np

from examples.metaworld.record import HERE, record_all
from examples.metaworld.second_robot import STATE_UNITS, MillimetreArm, to_command
from robomix import Mixture
from robomix.serving.rollouts.metaworld import MetaWorld, scripted_expert
from tests.support.runs import tiny_run


def test_the_seed_alone_decides_the_goal():
    env = MetaWorld("reach-v3")
    first, other, again = (env.reset(seed=seed)[0] for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)
    assert first[-3:].all() and (first[-3:] != other[-3:]).all()


def test_the_expert_succeeds_through_the_second_robots_units():
    env, expert = MillimetreArm("push-v3"), scripted_expert("push-v3")
    (state, _), successes = env.reset(seed=0), []
    for _ in range(100):
        state, *_, info = env.step(to_command(expert(state / STATE_UNITS), state))
        successes.append(info["success"])
    assert not successes[0] and any(successes)


def test_the_example_runs_from_recording_to_rollout(cli, tmp_path):
    record_all(tmp_path, share=0)
    mixture = tmp_path / "mixture.json"
    assert cli("check", mixture).code == 0
    heads = Mixture.open(mixture).heads
    assert heads["pick-place#0"] == heads["pick-place#1"] == heads["reach"] != heads["push"]
    run = tiny_run(mixture, tmp_path / "run", config=HERE / "train.json")
    options = ["--episodes", 1, "--max-steps", 5, "--json"]
    report = json.loads(cli("rollout", run, "--tasks", HERE / "tasks.json", *options).out)
    assert [task["mean_steps"] for task in report["tasks"]] == [5] * 4

"""Tiny training runs, a stand-in network whose output is known, and a server on loopback."""

import asyncio
import threading
from contextlib import AsyncExitStack, contextmanager
from unittest.mock import patch

import torch

from robomix.training import train
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.policies import TINY

CHUNK = 6


def two_robots(folder):
    """`arm`, listed twice, and `crane`: other units, chosen columns and delta actions."""
    arm = make_dataset(folder / "arm", robot_type="arm")
    actions = [500 + 100 * smooth(30, 4, seed) for seed in range(4)]
    states = [500 + 100 * smooth(30, 5, seed) for seed in range(4, 8)]
    crane = {
        "root": make_dataset(folder / "crane", actions, states=states, robot_type="crane"),
        "control_mode": "position",
        "action_index": [3, 0, 1],
        "state_index": [4, 0, 2],
        "use_delta_joint_actions": True,
        "delta_action_state_map": {0: 2, 3: 4},
    }
    twice = [{"root": arm, "control_mode": "joint"}] * 2
    return write_mixture(folder / "mixture.json", [*twice, crane])


def tiny_run(mixture, out, **settings):
    """Train the smallest built-in policy for two steps, and return its folder."""
    policy = {"type": "small", "options": TINY}
    defaults = {"steps": 2, "batch_size": 4, "chunk_size": CHUNK, "val_samples": 4, "workers": 0}
    train(mixture, out, **{"policy": policy, "device": "cpu", **defaults, **settings})
    return out


@contextmanager
def replaying(batch):
    """Make built-in policies answer with a stream batch's own targets. Yields what they saw."""
    seen = {}

    def sample_actions(self, observation, **_):
        seen.update(observation)
        return torch.as_tensor(batch["actions"])

    def generate_tokens(self, observation, **_):
        seen.update(observation)
        return [i[m].tolist() for i, m in zip(batch["tokens"], batch["token_mask"], strict=True)]

    methods = {"sample_actions": sample_actions, "generate_tokens": generate_tokens}
    with patch.multiple("robomix.policy.Policy", **methods):
        yield seen


@contextmanager
def running(server):
    """Run a `Server` in a thread, on a free loopback port, and yield its address."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def wait_for(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result(timeout=30)

    try:
        yield wait_for(stack.enter_async_context(server.listening("127.0.0.1", 0)))
    finally:
        wait_for(stack.aclose())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()

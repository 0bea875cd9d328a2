"""A policy in LeRobot gets the tasks of a balanced entry equally often."""

from collections import Counter
from unittest.mock import patch

from lerobot.policies.factory import get_policy_class

from tests.in_lerobot.support import ACT, arm, launch


def test_a_rare_task_is_a_half_of_each_batch():
    policy_class, batches = get_policy_class("act"), []
    forward = policy_class.forward

    def noting(self, batch, **options):
        batches.append(Counter(batch["task"]))
        return forward(self, batch, **options)

    entry = arm("arm", ["top"], episodes=5, tasks=["push"] * 4 + ["pull"]) | {"balance": "task"}
    args = [*ACT, "--steps=2", "--save_checkpoint=false", "--batch_size=8"]
    with patch.object(policy_class, "forward", noting):
        launch([entry], args, fields={"val_split_ratio": 0})
    assert batches == [{"push": 4, "pull": 4}] * 2

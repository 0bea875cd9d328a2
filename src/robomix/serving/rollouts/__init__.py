"""Running a trained policy in Gymnasium environments. It needs the extra `sim`."""

from robomix.serving.rollouts.results import RolloutReport
from robomix.serving.rollouts.rollout import Schedule, roll_out
from robomix.serving.rollouts.tasks import Task, read_tasks

__all__ = ["RolloutReport", "Schedule", "Task", "read_tasks", "roll_out"]

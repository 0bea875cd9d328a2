"""Running a trained policy in Gymnasium environments. It needs the extra `sim`."""

from robomix.sim.results import RolloutReport
from robomix.sim.rollout import Schedule, roll_out
from robomix.sim.tasks import Task, read_tasks

__all__ = ["RolloutReport", "Schedule", "Task", "read_tasks", "roll_out"]

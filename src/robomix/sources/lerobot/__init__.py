"""LeRobot datasets (v2.0, v2.1 and v3.0). No other package knows their files."""

from robomix.sources.lerobot.merge_record import MERGE_RECORD
from robomix.sources.lerobot.source import LeRobotSource

__all__ = ["MERGE_RECORD", "LeRobotSource"]

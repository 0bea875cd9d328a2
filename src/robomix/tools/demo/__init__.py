"""Small generated LeRobot datasets, for trying robomix without a download."""

from robomix.tools.demo.command import demo
from robomix.tools.demo.mixture import write_demo

__all__ = ["demo", "write_demo"]

"""Small generated LeRobot datasets, for trying robomix without a download."""

from robomix.tools.demo.mixture import write_demo

__all__ = ["write_demo"]

"""From an observation in robot units to actions in robot units, in Python or over a websocket."""

from robomix.serving.inference import Policy

__all__ = ["Policy"]

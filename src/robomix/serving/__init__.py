"""From an observation in robot units to actions in robot units, in Python or over a websocket."""

from robomix.serving.inference import Policy
from robomix.serving.keys import KeyMap
from robomix.serving.observations import Sender, numbers

__all__ = ["KeyMap", "Policy", "Sender", "numbers"]

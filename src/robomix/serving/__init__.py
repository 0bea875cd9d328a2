"""Running a trained policy in robot units, from Python or over a websocket."""

from robomix.serving.arrays import numbers
from robomix.serving.inference import Policy
from robomix.serving.keys import KeyMap
from robomix.serving.model import Model, Training
from robomix.serving.observations import Sender

__all__ = ["KeyMap", "Model", "Policy", "Sender", "Training", "numbers"]

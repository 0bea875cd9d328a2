"""Co-training a policy on a mixture: the run, its checkpoints and its validation."""

# ruff: noqa: E402
from robomix.errors import require_extra

require_extra("train", "torch", "accelerate", "safetensors")

from robomix.training.api import train
from robomix.training.checkpoints import Checkpoint, load_checkpoint
from robomix.training.evaluate import validate
from robomix.training.loop import TrainingResult
from robomix.training.policies import PolicyRequest
from robomix.training.settings import TrainSettings

__all__ = [
    "Checkpoint",
    "PolicyRequest",
    "TrainSettings",
    "TrainingResult",
    "load_checkpoint",
    "train",
    "validate",
]

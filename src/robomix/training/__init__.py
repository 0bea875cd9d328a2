"""Co-training a policy on a mixture: the run, its checkpoints and its validation."""

# ruff: noqa: E402
from robomix.base.errors import require_extra

require_extra("train", "torch", "accelerate", "safetensors")

import robomix.torch  # noqa: F401  (sets up OpenMP, so it comes before torch)
from robomix.training.checkpoints import (
    Checkpoint,
    ValidationRecord,
    load_checkpoint,
    read_bundle,
    read_record,
    read_validation,
    write_tensors,
)
from robomix.training.distributed import is_main_process
from robomix.training.episodes import Prediction, RunPredictor
from robomix.training.loop import TrainingResult
from robomix.training.policies import Factory, PolicyRequest, policy_objective, policy_options
from robomix.training.run_folder import find_checkpoint, read_whole, run_of
from robomix.training.settings import RolloutSettings, TrainSettings
from robomix.training.starting import train
from robomix.training.validating import validate

__all__ = [
    "Checkpoint",
    "Factory",
    "PolicyRequest",
    "Prediction",
    "RolloutSettings",
    "RunPredictor",
    "TrainSettings",
    "TrainingResult",
    "ValidationRecord",
    "find_checkpoint",
    "is_main_process",
    "load_checkpoint",
    "policy_objective",
    "policy_options",
    "read_bundle",
    "read_record",
    "read_validation",
    "read_whole",
    "run_of",
    "train",
    "validate",
    "write_tensors",
]

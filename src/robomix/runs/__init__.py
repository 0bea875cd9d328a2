"""What a run records about itself, whichever trainer makes it. Nothing here needs PyTorch."""

from robomix.reports.validation import dataset_loss_key
from robomix.runs.episode_losses import (
    EpisodeLoss,
    EpisodeLosses,
    EpisodeLossWriter,
    FrameLosses,
    episode_losses_version,
    read_episode_losses,
)
from robomix.runs.folders import bundle_folder, log_folder
from robomix.runs.launched import (
    FOLDER,
    LaunchedCheckpoint,
    LaunchRecord,
    find_launched,
    read_launched,
    write_launched,
)
from robomix.runs.lineage import (
    Ancestor,
    TrainedData,
    lineage_of,
    mixture_address,
    recorded_for_run,
    trained_data,
)
from robomix.runs.loss_state import LossState
from robomix.runs.migrations import load_version_1_state
from robomix.runs.mixture_copy import (
    find_mixture_copy,
    load_mixture_copy,
    read_mixture_copy,
    suggesting_mixture_copy,
)
from robomix.runs.origin import Origin, read_origin, write_origin
from robomix.runs.spikes import Spike, SpikeSample, read_spikes
from robomix.runs.trained_run import StepBatch, TrainedRun, record_stream
from robomix.runs.training_losses import (
    TRAINING_FILE,
    BatchLosses,
    LossLog,
    read_run_metrics,
)

# The held-out samples of each dataset that a run validates on, unless it is told otherwise.
VAL_SAMPLES = 256

__all__ = [
    "FOLDER",
    "TRAINING_FILE",
    "VAL_SAMPLES",
    "Ancestor",
    "BatchLosses",
    "EpisodeLoss",
    "EpisodeLossWriter",
    "EpisodeLosses",
    "FrameLosses",
    "LaunchRecord",
    "LaunchedCheckpoint",
    "LossLog",
    "LossState",
    "Origin",
    "Spike",
    "SpikeSample",
    "StepBatch",
    "TrainedData",
    "TrainedRun",
    "bundle_folder",
    "dataset_loss_key",
    "episode_losses_version",
    "find_launched",
    "find_mixture_copy",
    "lineage_of",
    "load_mixture_copy",
    "load_version_1_state",
    "log_folder",
    "mixture_address",
    "read_episode_losses",
    "read_launched",
    "read_mixture_copy",
    "read_origin",
    "read_run_metrics",
    "read_spikes",
    "record_stream",
    "recorded_for_run",
    "suggesting_mixture_copy",
    "trained_data",
    "write_launched",
    "write_origin",
]

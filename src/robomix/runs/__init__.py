"""What a run records about itself, whichever trainer makes it. Nothing here needs PyTorch."""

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
from robomix.runs.migrations import load_version_1_state
from robomix.runs.origin import Origin, read_origin, write_origin

# The held-out samples of each dataset that a run validates on, unless it is told otherwise.
VAL_SAMPLES = 256

__all__ = [
    "FOLDER",
    "VAL_SAMPLES",
    "Ancestor",
    "LaunchRecord",
    "LaunchedCheckpoint",
    "Origin",
    "TrainedData",
    "find_launched",
    "lineage_of",
    "load_version_1_state",
    "mixture_address",
    "read_launched",
    "read_origin",
    "recorded_for_run",
    "trained_data",
    "write_launched",
    "write_origin",
]

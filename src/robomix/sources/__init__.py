"""Datasets of any format, behind one protocol.

A format's own libraries load only when one of its datasets is read, so that opening a mixture
whose datasets are already indexed loads neither pyarrow nor PyAV.
"""

from robomix.sources.formats import (
    is_dataset,
    is_foreign,
    open,
    open_cached,
    open_on_hub,
    open_root,
)
from robomix.sources.memory import MemorySource
from robomix.sources.misplaced import misplaced_videos, surplus_frames
from robomix.sources.optional_methods import (
    DetectsChanges,
    HasClosingSteps,
    HasConventions,
    HasEpisodeMetadata,
    HasStoredSplit,
    HasStoredStatistics,
    HasSuspicions,
    episode_metadata,
    require_unchanged,
    stored_split,
    stored_statistics,
    suspicions,
    with_closing_steps,
    with_conventions,
)
from robomix.sources.options import require_options
from robomix.sources.source import (
    NUMERIC,
    Column,
    EpisodeSource,
    Fault,
    MissingClip,
    Oddity,
    Rows,
    Slice,
    SourceInfo,
    StoredSplit,
    Suspicion,
    by_episode,
    cache_folder,
    equal_spans,
    within_episodes,
)
from robomix.sources.stored import Stored, StoredStatistics, pooled
from robomix.sources.transformed import (
    EpisodeTransform,
    apply_transform,
    frames_at,
    recorded_frames,
    recorded_source,
    transforms_of,
)
from robomix.sources.wrapping import WrappedSource, innermost

__all__ = [
    "NUMERIC",
    "Column",
    "DetectsChanges",
    "EpisodeSource",
    "EpisodeTransform",
    "Fault",
    "HasClosingSteps",
    "HasConventions",
    "HasEpisodeMetadata",
    "HasStoredSplit",
    "HasStoredStatistics",
    "HasSuspicions",
    "MemorySource",
    "MissingClip",
    "Oddity",
    "Rows",
    "Slice",
    "SourceInfo",
    "Stored",
    "StoredSplit",
    "StoredStatistics",
    "Suspicion",
    "WrappedSource",
    "apply_transform",
    "by_episode",
    "cache_folder",
    "episode_metadata",
    "equal_spans",
    "frames_at",
    "innermost",
    "is_dataset",
    "is_foreign",
    "misplaced_videos",
    "open",
    "open_cached",
    "open_on_hub",
    "open_root",
    "pooled",
    "recorded_frames",
    "recorded_source",
    "require_options",
    "require_unchanged",
    "stored_split",
    "stored_statistics",
    "surplus_frames",
    "suspicions",
    "transforms_of",
    "with_closing_steps",
    "with_conventions",
    "within_episodes",
]

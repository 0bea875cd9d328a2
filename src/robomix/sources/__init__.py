"""Datasets of any format, behind one protocol.

A format's own libraries load only when one of its datasets is read, so that opening a mixture
whose datasets are already indexed loads neither pyarrow nor PyAV.
"""

from robomix.sources.formats import is_dataset, is_foreign, open_cached, open_on_hub, open_root
from robomix.sources.memory import MemorySource
from robomix.sources.misplaced import misplaced_videos, surplus_frames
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
    stored_split,
    with_closing_steps,
    within_episodes,
)
from robomix.sources.stored import Stored, StoredStatistics, pooled, stored_statistics

__all__ = [
    "NUMERIC",
    "Column",
    "EpisodeSource",
    "Fault",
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
    "by_episode",
    "cache_folder",
    "equal_spans",
    "is_dataset",
    "is_foreign",
    "misplaced_videos",
    "open_cached",
    "open_on_hub",
    "open_root",
    "pooled",
    "stored_split",
    "stored_statistics",
    "surplus_frames",
    "with_closing_steps",
    "within_episodes",
]

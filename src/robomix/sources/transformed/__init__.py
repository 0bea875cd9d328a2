"""Episode transforms: functions from one episode's columns to new ones, run once and cached."""

from robomix.sources.transformed.episode import EpisodeTransform
from robomix.sources.transformed.source import (
    AppliedTransform,
    TransformedSource,
    apply_transform,
    frames_at,
    recorded_frames,
    recorded_source,
    transforms_of,
)

__all__ = [
    "AppliedTransform",
    "EpisodeTransform",
    "TransformedSource",
    "apply_transform",
    "frames_at",
    "recorded_frames",
    "recorded_source",
    "transforms_of",
]

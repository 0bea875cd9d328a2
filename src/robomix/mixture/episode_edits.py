"""An entry's `episode_trims` and `episode_tasks`, checked against its dataset."""

from collections.abc import Collection
from typing import Any

import numpy as np

from robomix.base.errors import ConfigError
from robomix.mixture.config import EntryConfig, EpisodeTrim
from robomix.mixture.entries import lacks_rate
from robomix.mixture.episode_names import episode_numbers, no_such_episode
from robomix.mixture.trims import Trims
from robomix.sources import EpisodeSource, recorded_frames, recorded_source


def trims_of(config: EntryConfig, source: EpisodeSource, episodes: Collection[int]) -> Trims:
    """Combine the entry's `trim` and `episode_trims`. A frame must be kept by both.

    Args:
        source: the dataset after the entry's transforms.
        episodes: those in use. The range of any other episode has no effect.
    """
    usual, stored = _usual_trim(config, source), recorded_source(source).info.lengths
    by_episode = {}
    for episode, kept in by_number(config, source, "episode_trims").items():
        if episode in stored:
            _require_within(kept, episode, stored[episode])
        if episode not in episodes:
            continue
        frames = recorded_frames(source, episode, np.arange(source.info.lengths[episode]))
        start = int((frames < (kept.first or 0)).sum())
        end = 0 if kept.last is None else int((frames > kept.last).sum())
        cut = max(start, usual[0]), max(end, usual[1])
        if sum(cut) >= len(frames) > sum(usual):
            raise ConfigError(
                f"episode_trims: episode {episode} has no frame left, because the entry's trim or "
                "transforms remove all frames of that range. Widen the range, or list the episode "
                "under excluded_episodes.",
                episode=episode,
            )
        if cut != usual:
            by_episode[episode] = cut
    return Trims(usual, by_episode)


def by_number(config: EntryConfig, source: EpisodeSource, field: str) -> dict[int, Any]:
    """Return `episode_trims` or `episode_tasks` with episode numbers as its keys."""
    written = getattr(config, field)
    if not written:
        return {}
    info = recorded_source(source).info
    known = {*info.lengths, *(fault.episode for fault in info.faults)}
    # `episode_numbers` returns the numbers before the names.
    keys = sorted(written, key=lambda key: isinstance(key, str))
    values: dict[int, Any] = {}
    for key, episode in zip(keys, episode_numbers(source, keys, field), strict=True):
        if episode not in known:
            raise no_such_episode([episode], known, field)
        if episode in values:
            raise ConfigError(
                f"{field} has episode {episode} twice, once as {key!r}. Remove one.",
                episode=episode,
            )
        values[episode] = written[key]
    return values


def _usual_trim(config: EntryConfig, source: EpisodeSource) -> tuple[int, int]:
    if (trim := config.trim) is None:
        return 0, 0
    fps = source.info.fps or config.fps or 0
    if not fps and (trim.start_seconds or trim.end_seconds):
        raise lacks_rate("trim in seconds")
    return trim.start or round(trim.start_seconds * fps), trim.end or round(trim.end_seconds * fps)


def _require_within(kept: EpisodeTrim, episode: int, length: int) -> None:
    for end, frame in (("first", kept.first), ("last", kept.last)):
        if frame is not None and frame >= length:
            raise ConfigError(
                f"episode_trims: episode {episode} has frames 0 to {length - 1}, but {end} is "
                f"{frame}. Give a frame of the episode, or leave out {end}.",
                episode=episode,
            )

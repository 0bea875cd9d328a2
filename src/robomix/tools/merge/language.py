"""LeRobot's language messages, moved to the frames, times and cameras of the merged dataset."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from robomix.sources import recorded_source
from robomix.sources.lerobot import LeRobotSource
from robomix.sources.lerobot.language import (
    EVENTS,
    PERSISTENT,
    TYPES,
    LanguageReader,
    Messages,
    language_columns,
)
from robomix.tools.merge.members import Member
from robomix.transforms import Ints


def language_cells(
    member: Member, episodes: Sequence[int], columns: Sequence[str], cameras: Mapping[str, str]
) -> Iterator[dict[str, pa.Array]]:
    """For each episode, its cells of `columns`. A member that lacks one has no messages in it.

    `cameras` maps the source's name for a camera to the written one.
    """
    source = recorded_source(member.entry.source)
    stored = [name for name in language_columns(source) if name in columns]
    reader = LanguageReader(source, stored) if isinstance(source, LeRobotSource) else None
    for episode in episodes:
        cells: dict[str, list[Messages]] = {
            name: [[]] * member.lengths[episode] for name in columns
        }
        if reader and stored:
            found, frames = reader.read(episode), member.source_frames(episode)
            if PERSISTENT in stored:
                times = np.array(found["timestamp"], np.float32).reshape(-1)[frames]
                if np.isnan(times).any():
                    times = (frames / member.source_fps).astype(np.float32)
                cells[PERSISTENT] = _persistent(found[PERSISTENT], frames, times, member.fps)
            if EVENTS in stored:
                cells[EVENTS] = _events(found[EVENTS], frames, member.kept_frames(episode))
        yield {name: pa.array(_renamed(cells[name], cameras), TYPES[name]) for name in columns}


def _persistent(
    cells: Sequence[Messages | None], frames: Ints, times: np.ndarray, fps: float
) -> list[Messages]:
    """`frames` are the recorded frames that are written, and `times` their recorded timestamps."""
    if np.allclose(times, np.arange(len(times)) / fps, rtol=0, atol=1e-4):
        return [cells[frame] or [] for frame in frames]
    written: list[Messages] = []
    previous = None
    for frame in frames:
        # Every frame of an episode normally holds the same list.
        messages = cells[frame] or []
        written.append(written[-1] if messages == previous else _retimed(messages, times, fps))
        previous = messages
    return written


def _retimed(messages: Messages, times: np.ndarray, fps: float) -> Messages:
    """Each message starts at the first written frame at which it held.

    One that was superseded by then is left out, as is one that begins after the last frame.
    """
    starts = [int((times < np.float32(message["timestamp"])).sum()) for message in messages]
    kinds = [
        (start, m.get("style"), m.get("role")) for start, m in zip(starts, messages, strict=True)
    ]
    latest: dict[object, float] = {}
    for kind, message in zip(kinds, messages, strict=True):
        latest[kind] = max(message["timestamp"], latest.get(kind, -np.inf))
    return [
        message | {"timestamp": start / fps}
        for start, kind, message in zip(starts, kinds, messages, strict=True)
        if start < len(times) and message["timestamp"] == latest[kind]
    ]


def _events(cells: Sequence[Messages | None], frames: Ints, kept: Ints) -> list[Messages]:
    """Each event of a `kept` frame goes once to the first written frame that is not before it."""
    written: list[Messages] = [[] for _ in frames]
    for frame, index in zip(kept, frames.searchsorted(kept), strict=True):
        written[min(index, len(frames) - 1)] += cells[frame] or []
    return written


def _renamed(cells: Sequence[Messages], cameras: Mapping[str, str]) -> list[Messages]:
    return [
        [m | {"camera": cameras[m["camera"]]} if m.get("camera") in cameras else m for m in cell]
        for cell in cells
    ]

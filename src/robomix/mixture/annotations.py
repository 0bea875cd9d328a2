"""An entry's language annotations: those that its dataset stores, and its responses as subtasks."""

from collections.abc import Iterator, Sequence

import numpy as np

from robomix.base.errors import naming
from robomix.base.properties import cached_property
from robomix.mixture.entries import RobotEntry
from robomix.sources import (
    PERSISTENT,
    Annotations,
    annotation_columns,
    innermost,
    read_annotations,
)
from robomix.storage import Json, digest

_SUBTASK = "subtask"
_REPHRASING = "task_aug"


def language_columns(entry: RobotEntry) -> list[str]:
    """The names of the language columns in which the entry has messages to give."""
    responses = [PERSISTENT] if entry.roles.response else []
    return list(dict.fromkeys([*responses, *annotation_columns(innermost(entry.source))]))


class EntryAnnotations:
    """Gives the `Annotations` of some of an entry's episodes, by default all.

    Frames and times are those of the recording, whatever the entry trims, drops or resamples.
    """

    def __init__(self, entry: RobotEntry, episodes: Sequence[int] | None = None) -> None:
        self._entry = entry
        with naming(entry.name):
            wanted = entry.whole.episodes.tolist() if episodes is None else episodes
            self._stored = dict(read_annotations(innermost(entry.source), wanted))
        for episode in entry.episode_tasks.keys() & self._stored.keys():
            self._stored[episode] = _without_rephrasings(self._stored[episode])
        response = entry.roles.response
        is_stored = response in (PERSISTENT, f"{PERSISTENT}.{_SUBTASK}") and not entry.transforms
        self._adds_responses = response is not None and not is_stored

    @cached_property
    def digest(self) -> str:
        """A hash of the stored messages and their times, whichever files hold them."""
        episodes = (
            digest(
                episode,
                found.timestamps.tolist(),
                found.starts,
                found.persistent,
                sorted(found.events.items()),
            )
            for episode, found in sorted(self._stored.items())
        )
        return digest(*episodes)

    def stored_events(self) -> Iterator[Json]:
        """Yield each stored message that applies to one frame alone."""
        for annotations in self._stored.values():
            for messages in annotations.events.values():
                yield from messages

    def of(self, episode: int) -> Annotations:
        if episode in self._stored and not self._adds_responses:
            return self._stored[episode]
        entry, whole = self._entry, self._entry.whole
        slot = whole.episodes.searchsorted(episode)
        rows = whole.first_rows[slot] + np.arange(whole.lengths[slot])
        frames = entry.locate(rows)[1]
        # A dataset that has no rate counts one second for each frame.
        times = (np.arange(frames[-1] + 1) / (entry.fps or 1)).astype(np.float32)
        stored = self._stored.get(episode) or Annotations(times, [0], [[]], {})
        if not self._adds_responses:
            return stored
        return _with_subtasks(stored, frames.tolist(), entry.responses(rows))


def _without_rephrasings(stored: Annotations) -> Annotations:
    """Drop the other wordings of a task that `episode_tasks` replaces, or they would be drawn."""
    persistent = [[m for m in run if m.get("style") != _REPHRASING] for run in stored.persistent]
    return stored._replace(persistent=persistent)


def _with_subtasks(stored: Annotations, frames: list[int], responses: list[str]) -> Annotations:
    """Replace the stored subtasks with the `responses` of these `frames`."""
    firsts = [n for n, text in enumerate(responses) if not n or text != responses[n - 1]]
    changes = {frames[n] if n else 0: responses[n] for n in firsts}
    subtasks = [
        {
            "role": "assistant",
            "content": text,
            "style": _SUBTASK,
            "timestamp": float(stored.timestamps[frame]),
            "camera": None,
            "tool_calls": None,
        }
        for frame, text in changes.items()
        if text.strip()
    ]
    starts, persistent, response = sorted({*stored.starts, *changes}), [], ""
    for start in starts:
        response = changes.get(start, response)
        others = [m for m in stored.persistent_at(start) if m.get("style") != _SUBTASK]
        # No message can end a subtask, so a frame without a response gets none of them.
        persistent.append([*others, *subtasks] if response.strip() else others)
    return stored._replace(starts=starts, persistent=persistent)

"""The player's texts: the prompt, the response and the dataset's other texts along an episode."""

from collections.abc import Iterator, Sequence

import numpy as np
from typing_extensions import TypedDict

from robomix.mixture import templated
from robomix.tools.explore.player.episode import Episode, Mode
from robomix.tools.explore.player.stored import stored_column

_MOST_COLUMNS = 12
# A column whose text changes more often than this holds no language, but perhaps file names.
_MOST_CHANGES = 2000


class TextTrack(TypedDict):
    """A text that may change along an episode."""

    name: str
    # The first frame of each run of frames with the same text, and that text.
    starts: list[int]
    texts: list[str]


def text_tracks(episode: Episode, mode: Mode) -> list[TextTrack]:
    """The prompt first, and then every other text that is not empty throughout."""
    info, roles = episode.source.info, episode.entry.roles
    if mode == "stored":
        tracks = [_track("Task", range(episode.frames), stored_column(episode, "task").tolist())]
        shown = {"task", info.prompt}
    else:
        tracks = list(_model_tracks(episode))
        shown = {"task", info.prompt, roles.response, *roles.prompts}
    columns = [
        name
        for name, column in info.columns.items()
        if name not in shown and (column.kind == "text" or column.labels)
    ]
    others = [_stored_track(episode, name) for name in columns[:_MOST_COLUMNS]]
    tracks += [track for track in others if len(track["starts"]) <= _MOST_CHANGES]
    return [tracks[0], *(track for track in tracks[1:] if any(map(str.strip, track["texts"])))]


def _model_tracks(episode: Episode) -> Iterator[TextTrack]:
    entry, frames = episode.entry, np.flatnonzero(episode.rows >= 0)
    rows = episode.rows[frames]
    choices = entry.prompt_choices(rows)
    prompts = [options[0] for options in choices]
    wordings = entry.config.prompt_substitutions or {}
    if entry.roles.template:
        prompts = templated(entry, rows, prompts, np.zeros(len(rows), bool))
    yield _track("Prompt", frames.tolist(), prompts)
    drawn = {
        options: dict.fromkeys(text for task in options for text in wordings.get(task) or [task])
        for options in set(map(tuple, choices))
    }
    if any(list(texts) != [options[0]] for options, texts in drawn.items()):
        listed = {options: " | ".join(texts) for options, texts in drawn.items()}
        yield _track("Training draws from", frames.tolist(), [listed[tuple(c)] for c in choices])
    yield _track("Response", frames.tolist(), entry.responses(rows))


def _stored_track(episode: Episode, name: str) -> TextTrack:
    cells, labels = stored_column(episode, name), episode.source.info.columns[name].labels
    texts = [labels.get(n, "") for n in cells[:, 0].tolist()] if labels else cells.tolist()
    return _track(name, range(episode.frames), texts)


def _track(name: str, frames: Sequence[int], texts: Sequence[object]) -> TextTrack:
    changes = [n for n, text in enumerate(texts) if not n or text != texts[n - 1]]
    return TextTrack(
        name=name, starts=[frames[n] for n in changes], texts=[str(texts[n]) for n in changes]
    )

"""Hashing and checking an entry's prompts and responses over all of its frames."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robomix.base.errors import listing, naming, nearest, numbered
from robomix.mixture.config import MixtureConfig
from robomix.mixture.entries import RobotEntry
from robomix.mixture.prompt_choices import is_blank_text, prompt_choices
from robomix.sources import Oddity
from robomix.storage import digest
from robomix.transforms import Ints


class _Runs(NamedTuple):
    """Runs of rows with the same text: each run's first row, and its text (None if unknown)."""

    starts: Ints
    texts: list[str | None]


def texts_digest(entry: RobotEntry) -> str:
    """Hash each frame's prompts and response, whichever ids or columns store them."""
    runs = [*(_corrected(entry, runs) for runs in _prompt_runs(entry)), _runs(entry, "response")]
    runs += [_runs(entry, role) for role in entry.roles.template_roles.values()]
    wording = []
    if template := entry.roles.template:
        wording = [template.text, template.dropout, [c.missing for c in template.columns.values()]]
    return digest([(starts.tolist(), texts) for starts, texts in runs], *wording)


def text_oddities(entry: RobotEntry) -> Iterator[tuple[Oddity, list[int]]]:
    """Yield each problem with the entry's texts, and the episodes that have it.

    This decodes the entry's columns if they are not cached.
    """
    with naming(entry.name):
        stored = entry.columns.load()["texts"]
    has_keys = entry.config.prompt_corrections or entry.config.prompt_substitutions
    # Most entries have no blank text at all, so their rows need not be scanned.
    if None in entry.roles.prompts or has_keys or any(map(is_blank_text, stored)):
        prompts = _prompt_runs(entry)
        yield from _blank_prompts(entry, _corrected(entry, _first_choices(prompts)))
        yield from _unmatched_keys(entry, prompts)
    if entry.roles.response and not any(_runs(entry, "response").texts):
        message = f"the response column {entry.roles.response} is empty in every frame."
        yield Oddity("blank_response", message, "Map response to another column, or to none."), []


def require_matching_corrections(entries: Sequence[RobotEntry], config: MixtureConfig) -> None:
    """Refuse a key of `prompt_corrections` that corrects nothing, as the wrong prompt would stay.

    Entries may share their corrections, so a key has to match in only one of those that have it.
    """
    correcting = [entry for entry in entries if entry.config.prompt_corrections]
    tasks = {entry: _stored_tasks(entry, _prompt_runs(entry)) for entry in correcting}
    settled = {k for e in correcting for k in e.config.prompt_corrections or () if k in tasks[e]}
    # It may match in an entry that is skipped or left out here.
    for position in set(range(len(config.datasets))) - {entry.position for entry in entries}:
        settled.update(config.datasets[position].prompt_corrections or ())
    for entry in correcting:
        unmatched = [key for key in entry.config.prompt_corrections or () if key not in settled]
        if unmatched:
            hint = nearest(unmatched[0][:200], sorted(tasks[entry])[:1000])
            entry.refuse(
                f"prompt_corrections has {unmatched[0]!r:.80}, which matches no task in the "
                f"dataset. Make the key equal a task exactly, or remove it. {hint}",
                "unused_substitution",
            )


def _prompt_runs(entry: RobotEntry) -> list[_Runs]:
    return [_runs(entry, role) for role in entry.roles.prompt_roles]


def _first_choices(columns: Sequence[_Runs]) -> _Runs:
    """Combine the runs of the prompt columns into those of each row's first prompt with text."""
    if len(columns) == 1:
        return columns[0]
    starts = np.unique(np.concatenate([runs.starts for runs in columns]))
    texts = [
        [runs.texts[run] or "" for run in runs.starts.searchsorted(starts, side="right") - 1]
        for runs in columns
    ]
    return _Runs(starts, [prompt_choices(stored)[0] for stored in zip(*texts, strict=True)])


def _runs(entry: RobotEntry, role: str) -> _Runs:
    """Return the runs of a prompt or of the response as they are stored, before any correction."""
    if role in entry.columns.worded:
        with naming(entry.name):
            codes, known = entry.columns.array(role)[:, 0], entry.columns.load()["texts"]
        starts = np.append(0, np.flatnonzero(codes[1:] != codes[:-1]) + 1)
        return _Runs(
            starts, [known[code] if code >= 0 else None for code in codes[starts].tolist()]
        )
    rows = entry.whole.first_rows
    texts = entry.responses(rows) if role == "response" else entry.stored_prompts(rows, role)
    firsts = [n for n, text in enumerate(texts) if not n or text != texts[n - 1]]
    return _Runs(entry.whole.first_rows[firsts], [texts[n] for n in firsts])


def _corrected(entry: RobotEntry, prompts: _Runs) -> _Runs:
    """Apply the entry's `prompt_corrections` and `episode_tasks` to the runs of stored prompts."""
    texts = [None if text is None else entry.config.corrected(text) for text in prompts.texts]
    if not entry.episode_tasks:
        return prompts._replace(texts=texts)
    whole = entry.whole
    starts = np.union1d(prompts.starts, whole.first_rows)
    runs = (prompts.starts.searchsorted(starts, side="right") - 1).tolist()
    episodes = whole.episodes[whole.first_rows.searchsorted(starts, side="right") - 1].tolist()
    texts = [entry.episode_tasks.get(e, texts[run]) for e, run in zip(episodes, runs, strict=True)]
    firsts = [n for n, text in enumerate(texts) if not n or text != texts[n - 1]]
    return _Runs(starts[firsts], [texts[n] for n in firsts])


def _blank_prompts(entry: RobotEntry, prompts: _Runs) -> Iterator[tuple[Oddity, list[int]]]:
    whole, is_blank = entry.whole, np.array([is_blank_text(text) for text in prompts.texts])
    if not is_blank.any():
        return
    # The count of blank runs up to each run tells whether any lies between an episode's ends.
    before = np.append(0, np.cumsum(is_blank))
    first, last = (
        prompts.starts.searchsorted(rows, side="right") - 1
        for rows in (whole.first_rows, whole.first_rows + whole.lengths - 1)
    )
    episodes = whole.episodes[before[last + 1] > before[first]].tolist()
    corrections = json.dumps({prompts.texts[is_blank.argmax()]: "THE TASK"})
    fix = f'Give these episodes a task with "prompt_corrections": {corrections}, or exclude them.'
    texts = [
        n
        for n, c in entry.info.columns.items()
        if c.kind == "text" and n not in entry.roles.prompts
    ]
    if texts:
        fix += f" Or map prompt to one of the text columns: {listing(texts)}."
    message = f"{numbered('episode', episodes)}: the prompt is blank."
    yield Oddity("blank_prompt", message, fix), episodes


def _stored_tasks(entry: RobotEntry, prompts: Sequence[_Runs]) -> set[str]:
    """Return the entry's tasks, plus those that the dataset lists for episodes it leaves out."""
    tasks: set[str] = set()
    for name, runs in zip(entry.roles.prompts, prompts, strict=True):
        column = entry.info.columns.get(name or "")
        others = column.labels if column and column.labels else entry.info.tasks
        tasks.update(others.values(), (text for text in runs.texts if text is not None))
    return tasks


def _unmatched_keys(
    entry: RobotEntry, prompts: Sequence[_Runs]
) -> Iterator[tuple[Oddity, list[int]]]:
    """Corrections apply to the stored `prompts`, and substitutions to the corrected ones."""
    stored = _stored_tasks(entry, prompts)
    corrected = {*map(entry.config.corrected, stored), *entry.episode_tasks.values()}
    for field, tasks in (("prompt_corrections", stored), ("prompt_substitutions", corrected)):
        if unmatched := [key for key in getattr(entry.config, field) or () if key not in tasks]:
            keys = listing((f"{key!r:.80}" for key in unmatched), most=3)
            message = (
                f"{field} has {keys}, which matches no task in this dataset, so it has no effect."
            )
            hint = nearest(unmatched[0][:200], sorted(tasks)[:1000])
            after = ", after prompt_corrections" if tasks != stored else ""
            fix = f"A key must equal its task exactly{after}. {hint}"
            yield Oddity("unused_substitution", message, fix), []

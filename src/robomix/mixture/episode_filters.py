"""An entry's `keep`: which episodes meet its conditions."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from robomix.mixture.column_mapping import candidate_columns
from robomix.mixture.conditions import frame_test, passing_by_metadata, text_matcher
from robomix.mixture.config import Condition, EntryConfig
from robomix.mixture.episode_edits import by_number
from robomix.mixture.prompt_choices import is_blank_text
from robomix.sources import (
    EpisodeSource,
    Fault,
    SourceInfo,
    by_episode,
    cache_folder,
    with_closing_steps,
)
from robomix.storage import CachedResult, digest

# Raise this when a rule changes: older answers are then no longer found.
_FORMAT = 1
_ZEROS = ("false", "no", "0", "0.0")
# The names of flags that are true for as long as all is well.
_ALL_IS_WELL = re.compile(r"(?<![a-z])(valid|ok|okay|safe|healthy|tracked|tracking)(?![a-z])")

Verdicts = tuple[list[int], list[Fault]]
"""The episodes that pass a filter, and the faults of those that could not be tested."""


def filters_of(
    config: EntryConfig, source: EpisodeSource, info: SourceInfo, prompts: Sequence[str | None]
) -> Iterator[tuple[str, Callable[[list[int]], Verdicts]]]:
    """Yield the name and the test of each `keep` condition, cheapest first.

    `prompts` has the entry's prompt columns, as in `Roles.prompts`.
    """
    if (keep := config.keep) is None:
        return
    episode_filter = _EpisodeFilter(config, source, info)
    if (least := keep.min_frames) is not None:
        yield "keep.min_frames", lambda ids: ([e for e in ids if info.lengths[e] >= least], [])
    if (most := keep.max_frames) is not None:
        yield "keep.max_frames", lambda ids: ([e for e in ids if info.lengths[e] <= most], [])
    if (pattern := keep.task) is not None:
        yield "keep.task", partial(episode_filter.by_task, pattern, prompts)
    for name, condition in (keep.where or {}).items():
        yield f"keep.where.{name}", partial(episode_filter.by_value, name, condition)


class _EpisodeFilter:
    """Tests one entry's episodes by their task, their columns or their metadata."""

    def __init__(self, config: EntryConfig, source: EpisodeSource, info: SourceInfo) -> None:
        self._config, self._source, self._info = config, source, info

    def by_task(self, pattern: str, columns: Sequence[str | None], episodes: list[int]) -> Verdicts:
        tasks = by_number(self._config, self._source, "episode_tasks")
        found_in = text_matcher(pattern, "keep.task")
        kept, faults = self._by_stored_task(pattern, columns, episodes)
        kept = [episode for episode in kept if episode not in tasks]
        kept += [episode for episode in episodes if episode in tasks and found_in(tasks[episode])]
        return sorted(set(kept) - {fault.episode for fault in faults}), faults

    def _by_stored_task(
        self, pattern: str, columns: Sequence[str | None], episodes: list[int]
    ) -> Verdicts:
        config = self._config
        found_in = text_matcher(pattern, "keep.task")

        def matches(stored: str) -> bool:
            return found_in(config.corrected(stored))

        test = ("task", pattern, config.prompt_corrections)
        if len(columns) == 1:
            return self._by_text(columns[0], test, matches, episodes)

        def has_text(stored: str) -> bool:
            return not is_blank_text(stored)

        # A blank column is never drawn while another has text, so it must not decide here either.
        kept, with_text = set(), set()
        faults: dict[int, Fault] = {}
        for column in columns:
            passed, found = self._by_text(
                column, (*test, "text"), lambda text: has_text(text) and matches(text), episodes
            )
            kept.update(passed)
            faults |= {fault.episode: fault for fault in found}
            with_text.update(self._by_text(column, "has text", has_text, episodes)[0])
        if blank := [episode for episode in episodes if episode not in with_text]:
            kept.update(self._by_text(columns[0], test, matches, blank)[0])
        return sorted(kept - faults.keys()), list(faults.values())

    def _by_text(
        self, column: str | None, test: object, matches: Callable[[str], bool], episodes: list[int]
    ) -> Verdicts:
        """Find the episodes with a text in `column` that `matches`. See `_by_column` for `test`."""
        if column is None:
            return [e for e in episodes if matches(self._info.tasks.get(e, ""))], []
        labels = self._info.columns[column].labels

        def passes(cells: Any) -> bool:
            texts = set(cells) if labels is None else map(labels.get, np.unique(cells).tolist())
            return any(matches(text or "") for text in texts)

        return self._by_column(column, test, passes, episodes)

    def by_value(self, written: str, condition: Condition, episodes: list[int]) -> Verdicts:
        name = self._info.column_named(written)
        if name is None:
            return passing_by_metadata(self._source, "keep.where", written, condition, episodes), []
        test = frame_test("keep.where", name, self._info.columns[name], condition)
        default = "any" if self._config.conventions < 2 else _usual_frames(name, condition)
        frames = condition.frames or default
        rows = {"first": slice(1), "last": slice(-1, None)}.get(frames, slice(None))

        def passes(cells: Any) -> bool:
            met = test(cells[rows])
            return bool(met.all() if frames == "all" else met.any())

        return self._by_column(name, condition.model_dump() | {"frames": frames}, passes, episodes)

    def _by_column(
        self, name: str, test: object, passes: Callable[[Any], bool], episodes: list[int]
    ) -> Verdicts:
        """Find the episodes whose column `name` satisfies `passes`.

        The result is cached under `test`, so that opening the mixture again reads no rows.
        """
        source, info = self._source, self._info
        # An episode's outcome is often recorded only in a closing step, whose action is invalid.
        complete = with_closing_steps(source)
        is_action = name in candidate_columns(info, "actions")[0]
        if complete is not source and name in complete.info.columns and not is_action:
            source, info = complete, complete.info
        lengths = {episode: info.lengths[episode] for episode in episodes}
        key = digest(_FORMAT, type(source).__qualname__, source.identity, name, test, lengths)
        cached = CachedResult(f"{cache_folder(info.location or key)}/{key}.kept", key)
        if (stored := cached.read_json()) is not None:
            return stored, []
        kept, faults = [], []
        for found in by_episode(source, info, episodes, name):
            if isinstance(found, Fault):
                faults.append(found)
            elif passes(found[1]):
                kept.append(found[0])
        if not faults:
            cached.write_json(sorted(kept))
        return sorted(kept), faults


def _usual_frames(name: str, condition: Condition) -> str:
    """Choose the default `frames` of a condition: "all" or "any".

    One that rules something out, such as `collision: false` or an upper limit, must hold in "all"
    of them. One that asks for something to happen, such as `success: true`, may hold in "any".
    """
    limits = (condition.below, condition.at_most, condition.none_of)
    allowed = [condition.equals, *(condition.one_of or ())]
    allows_zero = any(value == 0 or str(value).strip().lower() in _ZEROS for value in allowed)
    rules_out = allows_zero or any(limit is not None for limit in limits)
    return "all" if rules_out or _ALL_IS_WELL.search(name.lower()) else "any"

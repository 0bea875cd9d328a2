"""Applying the mixture's `prompt_template` to an entry's frames, and checking it against them."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import listing, naming, nearest
from robomix.mixture.entries import Part, RobotEntry
from robomix.sources import Oddity
from robomix.transforms import Ints

# The prompt with the most characters need not have the most tokens, so several are measured.
_LONGEST = 8
_UNSEEN = "unseen_prompt_value"


def templated(
    entry: RobotEntry,
    rows: Ints,
    prompts: Sequence[str],
    is_dropped: NDArray[np.bool_],
) -> list[str]:
    """Return the `(n,)` `prompts` of these rows in the template's wording, unless `is_dropped`."""
    template = entry.roles.template
    assert template is not None
    with naming(entry.name):
        stored = {
            name: entry.columns.texts(role, rows)
            for name, role in entry.roles.template_roles.items()
        }
    texts = {name: column.missing or "" for name, column in template.columns.items()}
    return [
        prompt
        if is_dropped[n]
        else template.applied(prompt, texts | {name: cells[n] for name, cells in stored.items()})
        for n, prompt in enumerate(prompts)
    ]


def longest_prompts(entry: RobotEntry) -> list[str]:
    """Return the longest prompts that the entry's samples can get, to check a token limit with."""
    roles = entry.roles.prompt_roles
    stored = {text for role in roles for text in _distinct_texts(entry, role, entry.whole)}
    substitutions = entry.config.prompt_substitutions or {}
    tasks = {*map(entry.config.corrected, stored), *entry.episode_tasks.values()}
    wordings = {wording for task in tasks for wording in (task, *substitutions.get(task, ()))}
    longest = sorted(wordings, key=_by_length, reverse=True)[:_LONGEST]
    template = entry.roles.template
    if template is None:
        return longest
    texts = {
        name: max([column.at_inference, *_column_texts(entry, name, entry.whole)], key=_by_length)
        for name, column in template.columns.items()
    }
    return [template.applied(prompt, texts) for prompt in longest]


def unseen_values(entries: Sequence[RobotEntry]) -> Iterator[Oddity]:
    """Yield each reason why training would not teach a policy the prompt that it gets when served.

    Only the frames that start training samples count.
    """
    template = entries[0].roles.template if entries else None
    if template is None or any(entry.accepts(_UNSEEN) for entry in entries):
        return
    seen = {
        name: {text for entry in entries for text in _column_texts(entry, name, entry.train)}
        for name in template.columns
    }
    has_plain_prompts = template.dropout or not all(t.strip() for ts in seen.values() for t in ts)
    for name, column in template.columns.items():
        if not any(name in entry.roles.template_roles for entry in entries):
            known = dict.fromkeys(stored for entry in entries for stored in entry.info.columns)
            message = (
                f"prompt_template names the column {name!r}, which no dataset has, so every frame "
                'would get its "missing" text.'
            )
            fix = f"Add the column with join or a transform. {nearest(name, list(known))}"
            yield Oddity(_UNSEEN, message, fix)
        elif column.at_inference and seen[name] and column.at_inference not in seen[name]:
            some = sorted(seen[name])[:1000]
            message = (
                f"prompt_template gives a robot {column.at_inference!r} as {name}, but the "
                f"training frames have only {listing(f'{text!r:.40}' for text in some)}."
            )
            fix = f"Change at_inference or the thresholds. {nearest(column.at_inference, some)}"
            yield Oddity(_UNSEEN, message, fix)
        elif not (column.at_inference or has_plain_prompts):
            message = (
                f"prompt_template gives a robot its plain prompt, because at_inference of {name} "
                "is empty, but no training sample keeps its plain prompt."
            )
            yield Oddity(_UNSEEN, message, "Give at_inference a text, or set dropout above 0.")


def require_trained_values(entries: Sequence[RobotEntry]) -> None:
    for oddity in unseen_values(entries):
        entries[0].refuse(f"{oddity.message} {oddity.fix}", oddity.kind)


def _column_texts(entry: RobotEntry, name: str, part: Part) -> list[str]:
    """The distinct texts that the frames of `part` have for one of the template's columns."""
    if not part.frames:
        return []
    roles = entry.roles
    assert roles.template is not None
    if name in roles.template_roles:
        return _distinct_texts(entry, roles.template_roles[name], part)
    return [roles.template.columns[name].missing or ""]


def _distinct_texts(entry: RobotEntry, role: str, part: Part) -> list[str]:
    if role not in entry.columns.worded:
        return list(set(entry.stored_prompts(part.first_rows, role)))
    with naming(entry.name):
        stored, texts = entry.columns.array(role), entry.columns.load()["texts"]
    codes = np.unique(np.concatenate([stored[rows] for rows in part.slices(0, part.frames)]))
    return [texts[code] for code in codes.tolist() if code >= 0]


def _by_length(text: str) -> tuple[int, str]:
    return len(text.encode()), text

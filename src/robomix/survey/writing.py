"""The drafted mixture as commented YAML. Whatever the datasets are called stays text."""

import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from robomix.config import EntryConfig, document_text
from robomix.errors import listing
from robomix.report import counted
from robomix.storage import AnyPath, Json
from robomix.survey.draft import Draft
from robomix.survey.grouping import Head
from robomix.survey.meanings import propose_groups

_WIDTH = 100
_OPENING = """\
# Written by `robomix init`. It trains as it is, and converts nothing.
# CHOICE marks what is in force and could be otherwise. GUESS marks what is not in force.
# A control_mode that the dataset does not state is only a name for its head.

split: stable
# action_space: {rotation: rot6d, relative: true}  # What declared groups become.
"""


def mixture_text(heads: Sequence[Head], left_out: Mapping[str, str], folder: Path) -> str:
    """For a file in `folder`, which is free of links."""
    lines = [_OPENING.rstrip()]
    rates = sorted({fps for head in heads for draft in head.drafts if (fps := draft.entry.fps)})
    if len(rates) > 1:
        found = listing(f"{rate:g}" for rate in rates)
        lines.append(f"# action_freq: {rates[0]:g}  # One rate for all chunks. Stored: {found}.")
    lines += ["", "datasets:"]
    for head in heads:
        lines += _head(head, folder)
    for name, reason in left_out.items():
        lines += _comment(f"LEFT OUT: {name}: {reason}", "")
    return "\n".join(lines).rstrip() + "\n"


def _head(head: Head, folder: Path) -> Iterator[str]:
    entries = [draft.entry for draft in head.drafts]
    frames = sum(entry.whole.frames for entry in entries)
    yield from _comment(
        f"== {head.key}: {counted(len(entries), 'dataset')}, {counted(frames, 'frame')}; actions "
        f"{entries[0].action_dim} wide, state {entries[0].state_dim} ==",
        "  ",
    )
    first, *others = head.drafts
    # Where a dataset is kept from a head, the groups that would pool it say more.
    if not first.proposal and not any(
        entry.config.action_index or entry.config.state_index for entry in entries
    ):
        groups, evidence = propose_groups([draft.member for draft in head.drafts])
        first.guesses += evidence
        if others:
            first.guesses.append("If you declare these groups, do so for the whole head.")
        first.proposal = groups
    for draft in head.drafts:
        yield from _entry(draft, folder)
    yield ""


def _entry(draft: Draft, folder: Path) -> Iterator[str]:
    fields = dict(draft.fields)
    if "root" in fields:
        fields["root"] = _relative(fields["root"], folder)
    order = dict.fromkeys(["root", "repo_id", "name", "robot_type", "control_mode"])
    keys = [key for key in order | EntryConfig.model_fields if key in fields]
    for number, line in enumerate(_block({key: fields[key] for key in keys})):
        yield f"    {line}" if number else f"  - {line}"
    for mark, texts in (("CHOICE", draft.choices), ("GUESS", draft.guesses)):
        for text in texts:
            yield from _comment(f"{mark}: {text}", "    ")
    if replaced := [key for key, value in draft.proposal.items() if value is None]:
        yield from _comment(f"GUESS: With them, remove {listing(replaced)}.", "    ")
    proposal = {key: value for key, value in draft.proposal.items() if value is not None}
    yield from (f"    # {line}" for line in _block(proposal))


def _relative(root: AnyPath, folder: Path) -> str:
    if not isinstance(root, Path):
        return str(root)
    try:
        text = Path(os.path.relpath(root, folder)).as_posix()
    except ValueError:  # On another drive.
        return root.as_posix()
    # Else it would be read as a user's home, or as blank.
    return f"./{text}" if text.startswith("~") or text != text.lstrip() else text


def _block(fields: Json) -> Iterator[str]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield f"{key}:"
            yield from (f"  {_flow(name)}: {_flow(item)}" for name, item in value.items())
        else:
            yield f"{key}: {_flow(value)}"


def _flow(value: Any) -> str:
    """On one line, so that a `#` before it makes all of it a comment."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str):
        return _text(value)
    return f"{value:.15g}" if isinstance(value, float) else str(value).lower()


@cache
def _text(text: str) -> str:
    """Bare where the library would leave it so, for it knows the words that YAML takes as more."""
    is_plain = re.fullmatch(r"[\w./-]+", text, re.ASCII)
    if is_plain and document_text([text], Path("text.yaml")) == f"[{text}]\n":
        return text
    return '"' + _printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def _comment(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        _printable(text),
        _WIDTH,
        initial_indent=f"{indent}# ",
        subsequent_indent=f"{indent}#   ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _printable(text: str) -> str:
    """With escapes that YAML reads, for line breaks of any kind and for undecodable bytes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)

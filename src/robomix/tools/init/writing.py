"""The drafted mixture as commented YAML. Whatever the datasets are called stays text."""

import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from robomix.base.errors import listing
from robomix.mixture.config import SCHEMA_FILE, EntryConfig
from robomix.mixture.editing import value_text
from robomix.reports.html import counted
from robomix.storage import AnyPath, Json
from robomix.tools.init.draft import Draft
from robomix.tools.init.existing import ADDED
from robomix.tools.init.group_proposals import propose_groups
from robomix.tools.init.new_heads import Head

# Entries are indented by two more columns.
_WIDTH = 98
_OPENING = """\
# Written by `robomix init`. You can train on this file as it is. Only a recipe converts values.
# CHOICE explains a setting that is in effect. GUESS suggests one that is not.
# Datasets with the same robot_type and control_mode share a head: one set of normalization
# statistics. Where a dataset states no control_mode, the one below only names its head.

# action_space: {rotation: rot6d, relative: true}  # What declared groups are converted to.
"""
_ABOUT_ADDED = (
    "When you run `robomix init` again, it adds only datasets that are not named below, so an "
    "entry that you delete stays deleted. To get it back, delete its line here too."
)


def mixture_text(heads: Sequence[Head], left_out: Mapping[str, str], folder: Path) -> str:
    """For a file in `folder`, which is free of links."""
    lines = [f"# yaml-language-server: $schema={SCHEMA_FILE}", _OPENING.rstrip()]
    rates = sorted({fps for head in heads for draft in head.drafts if (fps := draft.entry.fps)})
    if len(rates) > 1:
        found = listing(f"{rate:g}" for rate in rates)
        lines.append(f"# action_freq: {rates[0]:g}  # One rate for all chunks. Stored: {found}.")
    lines += ["", "datasets:"]
    for head in heads:
        lines += [f"  {line}" for line in head_lines(head, folder)]
        lines.append("")
    for name, reason in left_out.items():
        lines += _comment(f"LEFT OUT: {name}: {reason}", "")
    added = added_lines([draft for head in heads for draft in head.drafts], folder)
    return "\n".join(["\n".join(lines).rstrip(), *added, ""])


def added_lines(drafts: Sequence[Draft], folder: Path, comments: Sequence[str] = ()) -> list[str]:
    """The comments that end a file, after those that it has already."""
    lines = []
    for draft in drafts:
        root = draft.fields.get("root")
        place = _relative(root, folder) if root else draft.fields["repo_id"]
        lines.append(f"# {ADDED}: {value_text(place)}")
    if comments and comments[-1].strip().startswith(f"{ADDED}:"):
        return lines
    return ["", *_comment(_ABOUT_ADDED, ""), *lines]


def head_lines(head: Head, folder: Path, is_flow: bool = False) -> Iterator[str]:
    """A head's entries as unindented items of a list, which `is_flow` if it is in brackets."""
    entries = [draft.entry for draft in head.drafts]
    frames = sum(entry.whole.frames for entry in entries)
    datasets = counted(len(entries), "more dataset" if head.is_listed else "dataset")
    yield from _comment(
        f"== {head.key}: {datasets}, {counted(frames, 'frame')}; actions "
        f"{entries[0].action_dim} wide, state {entries[0].state_dim} ==",
        "",
    )
    first, *others = head.drafts
    is_converted = any(
        entry.config.action_index or entry.config.state_index or entry.config.has_groups
        for entry in entries
    )
    # Where a dataset is kept from a head, the groups that would pool it say more.
    if not (first.proposal or is_converted or head.is_listed):
        groups, evidence = propose_groups([draft.member for draft in head.drafts])
        first.guesses += evidence
        if others:
            first.guesses.append(
                "If you declare these groups, declare them for every dataset of this head."
            )
        first.proposal = groups
    for draft in head.drafts:
        yield from _entry(draft, folder, is_flow)


def _entry(draft: Draft, folder: Path, is_flow: bool) -> Iterator[str]:
    fields = dict(draft.fields)
    if "root" in fields:
        fields["root"] = _relative(fields["root"], folder)
    order = dict.fromkeys(["root", "repo_id", "name", "recipe", "robot_type", "control_mode"])
    fields = {key: fields[key] for key in order | EntryConfig.model_fields if key in fields}
    proposal = {key: value for key, value in draft.proposal.items() if value is not None}
    if is_flow:
        yield "{"
        yield from (f"  {key}: {value_text(value)}," for key, value in fields.items())
        proposed = [f"{key}: {value_text(value)}," for key, value in proposal.items()]
    else:
        for number, line in enumerate(_block(fields)):
            yield f"  {line}" if number else f"- {line}"
        proposed = list(_block(proposal))
    for mark, texts in (("CHOICE", draft.choices), ("GUESS", draft.guesses)):
        for text in texts:
            yield from _comment(f"{mark}: {text}", "  ")
    if replaced := [key for key in draft.proposal if key not in proposal]:
        yield from _comment(
            f"GUESS: If you uncomment the lines below, remove {listing(replaced)}.", "  "
        )
    yield from (f"  # {line}" for line in proposed)
    if is_flow:
        yield "},"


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
            yield from (f"  {value_text(name)}: {value_text(item)}" for name, item in value.items())
        else:
            yield f"{key}: {value_text(value)}"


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

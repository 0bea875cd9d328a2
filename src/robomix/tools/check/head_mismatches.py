"""Turns the mismatches between the members of a normalization head into findings."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from robomix.base.errors import listing, warn
from robomix.bundle.pooling import (
    SEPARATE,
    Measurements,
    accept_sentence,
    dimension_label,
    find_mismatches,
)
from robomix.mixture import RobotEntry
from robomix.mixture.config import INDEX_FIELDS, MixtureConfig
from robomix.tools.check.finding import Finding
from robomix.transforms import ROLES


def disagreements(
    entries: Sequence[RobotEntry],
    surveys: Mapping[str, Measurements],
    config: MixtureConfig,
    *,
    with_hints: bool = False,
) -> Iterator[Finding]:
    """The findings of the members of one head, in time that is linear in their number.

    `find_mismatches` says what `with_hints` adds.
    """
    for role in ROLES:
        yield from _names([entry.as_frames for entry in entries], role)
        yield from _grouped_orders(entries, role)
    for mismatch in find_mismatches(entries, surveys, config, with_hints=with_hints):
        fix = mismatch.fix
        if mismatch.is_strong:
            fix = f"{accept_sentence(mismatch.member.entry, mismatch.kind)} {fix}"
        yield Finding(
            "error" if mismatch.is_strong else "warning",
            mismatch.kind,
            mismatch.place,
            mismatch.message,
            fix,
            mismatch.episodes,
            mismatch.member.name,
            lines=mismatch.lines,
            is_refusal=mismatch.is_strong,
        )


def warn_if_refused(findings: Sequence[Finding], path: Path) -> None:
    """Say that a written mixture keeps mismatches, which only its user can decide on."""
    refused = dict.fromkeys(f"{f.dataset} ({f.kind})" for f in findings if f.is_refusal)
    if refused:
        warn(
            f"{path} still has mismatches, so fit, train, launch, weigh and merge will refuse it: "
            f"{listing(refused)}. Run `robomix check {path}` to see how to fix or accept each one."
        )


def _names(members: Sequence[RobotEntry], role: str) -> Iterator[Finding]:
    # Groups say what each dimension is, and opening checks that their names are equal.
    given = {m: m.dimension_names(role) for m in members if not m.groups(role)}
    named = {m: tuple(name.lower() for name in names) for m, names in given.items() if names}
    if not named:
        return
    usual = Counter(named.values()).most_common(1)[0][0]
    peer = next(member for member, names in named.items() if names == usual)
    for member, names in named.items():
        if dims := [dim for dim, name in enumerate(names) if name != usual[dim]]:
            message = (
                f"the joint names differ from those of {peer.name} in the head {member.head}, "
                f"which has {listing(usual[dim] for dim in dims)} there."
            )
            place, fix = dimension_label(member, role, dims), _fix_names(member, role, names, usual)
            yield Finding("warning", "joint_names", place, message, fix).of(member.name)


def _grouped_orders(members: Sequence[RobotEntry], role: str) -> Iterator[Finding]:
    """Groups that pick the same named joints in different orders, as numbers in `dims` can."""
    firsts: dict[object, tuple[RobotEntry, list[str]]] = {}
    for member in members:
        groups, names = member.as_frames.groups(role), member.kept_names(role)
        # A pose may store its rotation in any order that it declares.
        if not (groups and names) or any(group.kind == "pose" for group in groups):
            continue
        names = [name.lower() for name in names]
        peer, usual = firsts.setdefault((groups, *sorted(names)), (member, names))
        if names != usual:
            message = (
                f"its groups take the joints in the order {listing(names)}, but those of "
                f"{peer.name} in the head {member.head} take {listing(usual)}."
            )
            fix = "Write the joints' names in the groups' \"dims\", in the same order for both."
            yield Finding("warning", "joint_names", role, message, fix).of(member.name)


def _fix_names(member: RobotEntry, role: str, names: Sequence[str], usual: Sequence[str]) -> str:
    if sorted(names) != sorted(usual) or len(set(names)) < len(names):
        return (
            "Only the spelling may differ, which needs no change. If these are different joints: "
            f"{SEPARATE}"
        )
    field = INDEX_FIELDS[role]
    stored = getattr(member.config, field) or range(len(names))
    return f'Reorder them with "{field}": {[stored[names.index(name)] for name in usual]}.'

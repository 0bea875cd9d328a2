"""What keeps the members of one head from meaning the same, each with the lines that mend it."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from robomix.checks.declarations import Declarations
from robomix.checks.finding import Finding, Survey, examples, fields_text
from robomix.checks.grippers import Reversal, find_reversals, polarity
from robomix.checks.members import SEPARATE, Change, Member, Mismatch, doubt, gripper_places, vote
from robomix.checks.motion import judged_fps
from robomix.checks.signals import dimension_label
from robomix.checks.units import unlike_ranges
from robomix.config import MixtureConfig
from robomix.errors import listing
from robomix.mixture import RobotEntry
from robomix.transforms import ROLES

# Two leads differ from this many seconds and frames on. Real SO-101 arms lie up to 0.06 s apart.
_LAG_SECONDS, _LAG_FRAMES = 0.08, 0.8
# A fix spells out the lines for so many ways in which other members store their dimensions.
_MOST_VARIANTS = 4
_FORMS = {"absolute": "absolute targets", "delta": "deltas or velocities"}
_FOLLOWED = {"absolute": "the state", "delta": "the state's steps"}


def disagreements(
    entries: Sequence[RobotEntry], surveys: Mapping[str, Survey], config: MixtureConfig
) -> Iterator[Finding]:
    """The findings of the members of one head, in time that is linear in their number."""
    for role in ROLES:
        yield from _names([entry.as_frames for entry in entries], role)
    members = [Member(e, surveys[e.name]) for e in entries if surveys[e.name].motion]
    if not members:
        return
    grippers = gripper_places(members)
    mismatches = _mismatches(members, grippers) if len(members) > 1 else []
    changes: dict[Member, list[Change]] = defaultdict(list)
    for mismatch in mismatches:
        changes[mismatch.member] += mismatch.changes
    if not mismatches and not any(member.survey.wraps for member in members):
        return
    declarations = Declarations(members, changes, grippers, config.action_space.relative)
    untold = [
        member
        for member in members
        if not changes.get(member)
        and not any(declarations.covers(member, wrap) for wrap in member.survey.wraps)
    ]
    elsewhere = _elsewhere(declarations, untold)
    for mismatch in mismatches:
        finding = mismatch.finding.of(mismatch.member.name)
        if mismatch.changes:
            finding = _with_lines(finding, mismatch.member, declarations, elsewhere)
        yield finding
    for member in members:
        yield from _wraps(member, declarations, elsewhere)


def _mismatches(members: Sequence[Member], grippers: Mapping[str, set[int]]) -> list[Mismatch]:
    """One cause gives one finding: deltas and reversed grippers have other ranges too."""
    found = list(_forms(members))
    unlike = {mismatch.member for mismatch in found}
    alike = [member for member in members if member not in unlike]
    reversals: dict[Member, list[Reversal]] = defaultdict(list)
    factors: dict[Member, list[float]] = defaultdict(list)
    for role in ROLES:
        compared = alike if role == "actions" else members
        explained = defaultdict(list)
        for reversal in find_reversals(compared, role, grippers[role]):
            reversals[reversal.member].append(reversal)
            explained[reversal.member].append(reversal.dim)
        for mismatch in unlike_ranges(compared, role, grippers[role], explained):
            factors[mismatch.member] += [1 / change.scale for change in mismatch.changes]
            found.append(mismatch)
    found += [polarity(own, np.array(factors[member])) for member, own in reversals.items()]
    return [*found, *_lags(alike)]


def _forms(members: Sequence[Member]) -> Iterator[Mismatch]:
    outcome = vote({member: member.motion.form for member in members if member.motion.form})
    if outcome is None:
        return
    for member in outcome.odd:
        own, other = member.motion, outcome.peer.motion
        assert own.form is not None and other.form is not None
        message = (
            f"the actions look like {_FORMS[own.form]}, but those of {outcome.peer.name} in the "
            f"head {member.entry.head} like {_FORMS[other.form]}. They follow "
            f"{_FOLLOWED[own.form]} here (a correlation of {own.correlation:.2f}), and "
            f"{_FOLLOWED[other.form]} there ({other.correlation:.2f}).{outcome.doubt}"
        )
        fix = f"No conversion makes them one. {_own_head(member, own.form)}"
        yield Mismatch(member, Finding("warning", "action_form", "actions", message, fix))


def _lags(members: Sequence[Member]) -> Iterator[Mismatch]:
    leads = {member: lead for member in members if (lead := member.motion.lead) is not None}
    if len(leads) < 2:
        return
    middle = statistics.median_low(leads.values()), statistics.median_high(leads.values())
    # Actions that come after the state are never the sound ones.
    peer = max(
        (member for member, lead in leads.items() if lead in middle),
        key=lambda member: (leads[member] * judged_fps(member.entry) > -0.5, member.standing),
    )
    odd = [m for m, lead in leads.items() if _is_out_of_step(m, lead, peer, leads[peer])]
    for member in odd:
        message = (
            f"the actions {_timing(member)}, but those of {peer.name} in the head "
            f"{member.entry.head} {_timing(peer)}.{doubt(len(leads) - len(odd), len(odd))}"
        )
        word = "early" if leads[member] > leads[peer] else "late"
        fix = (
            "If the rows were recorded out of step, shift them in the dataset, for robomix does "
            f"not. Until then, or if the controller differs: {_own_head(member, word)}"
        )
        yield Mismatch(member, Finding("warning", "action_lag", "actions", message, fix))


def _is_out_of_step(member: Member, lead: float, peer: Member, peer_lead: float) -> bool:
    """In seconds and in frames, since an action that is the next state is right at any rate."""
    fps, peer_fps = judged_fps(member.entry), judged_fps(peer.entry)
    seconds = max(_LAG_SECONDS, _LAG_FRAMES / min(fps, peer_fps))
    frames = abs(lead * fps - peer_lead * peer_fps)
    return abs(lead - peer_lead) >= seconds and frames >= _LAG_FRAMES


def _timing(member: Member) -> str:
    lead = member.motion.lead or 0.0
    frames = lead * judged_fps(member.entry)
    way = "lag" if frames < -0.05 else "lead"
    return f"{way} the state by {abs(frames):.1f} frames ({abs(lead):.2f} s)"


def _own_head(member: Member, word: str) -> str:
    mode = f"{member.entry.control_mode.strip()}_{word}"
    return f"Set in this entry: {fields_text({'control_mode': mode})}."


def _wraps(member: Member, declarations: Declarations, elsewhere: str) -> Iterator[Finding]:
    for is_covered in (True, False):
        wraps = [w for w in member.survey.wraps if declarations.covers(member, w) == is_covered]
        if not wraps:
            continue
        if not is_covered and any(wrap.in_deltas for wrap in wraps):
            fix = (
                "Declare a pose, with its position before its rotation; or keep these dimensions "
                "out of the deltas."
            )
        elif not is_covered:
            fix = f"Set in the mixture: {fields_text({'vector_resample_strategy': 'nearest'})}."
        elif any(wrap.turn is None for wrap in wraps):
            fix = 'Make sure of the order: w comes last in "quat_xyzw", and first in "quat_wxyz".'
        else:
            fix = 'If these are Euler angles, a group of the kind "pose" is better still.'
        place = " and ".join(
            dimension_label(member.entry.as_frames, role, dims)
            for role in ROLES
            if (dims := [dim for wrap in wraps if wrap.role == role for dim in wrap.dims])
        )
        episodes = tuple(sorted({episode for wrap in wraps for episode in wrap.episodes}))
        message = f"{examples(wrap.evidence for wrap in wraps)}."
        finding = Finding("warning", "angle_wrap", place, message, fix, episodes, member.name)
        yield _with_lines(finding, member, declarations, elsewhere) if is_covered else finding


def _with_lines(
    finding: Finding, member: Member, declarations: Declarations, elsewhere: str
) -> Finding:
    if (lines := declarations.of(member)) is None:
        return replace(finding, fix=f"{finding.fix} {SEPARATE}")
    fix = f"{finding.fix} Set in this entry: {fields_text(lines)}.{elsewhere}"
    return replace(finding, fix=fix, lines=None if declarations.concern_all else lines)


def _elsewhere(declarations: Declarations, untold: Sequence[Member]) -> str:
    """What to set in the mixture, and in the members that have no finding to tell them."""
    users = defaultdict(list)
    for member in untold if declarations.concern_all else ():
        if lines := declarations.of(member):
            users[fields_text(lines)].append(member.name)
    sentences = [f" Set in {listing(names)}: {text}." for text, names in users.items()]
    if len(sentences) > _MOST_VARIANTS:
        sentences[_MOST_VARIANTS:] = [" The head's other entries need the same groups."]
    if declarations.of_mixture:
        sentences.append(f" Set in the mixture: {fields_text(declarations.of_mixture)}.")
    return "".join(sentences)


def _names(members: Sequence[RobotEntry], role: str) -> Iterator[Finding]:
    # Groups say what each dimension is, and their names are held equal on opening.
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


def _fix_names(member: RobotEntry, role: str, names: Sequence[str], usual: Sequence[str]) -> str:
    if sorted(names) != sorted(usual) or len(set(names)) < len(names):
        return f"If these are other joints, and not other spellings: {SEPARATE}"
    field = "action_index" if role == "actions" else "state_index"
    stored = getattr(member.config, field) or range(len(names))
    return f'Reorder them with "{field}": {[stored[names.index(name)] for name in usual]}.'

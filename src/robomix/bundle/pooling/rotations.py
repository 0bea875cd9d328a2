"""Poses whose rotation is declared with another convention than it is stored in.

Any four numbers of length 1 are a rotation, and so are any three, so a wrong convention raises no
error. It shows where another reading of the same numbers agrees far better with something else.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from robomix.bundle.pooling.declarations import FIELDS
from robomix.bundle.pooling.members import Member, Mismatch, doubt
from robomix.bundle.pooling.rotation_conventions import Reading, distance
from robomix.bundle.pooling.wording import fields_text
from robomix.storage import Json
from robomix.transforms import ROLES

# The least `distance` that counts, about 20 degrees; and how many times another reading cuts it.
_FAR, _NEARER = 0.5, 3


def contradicted_by_names(member: Member) -> Iterator[Mismatch]:
    """Quaternions whose dimensions the dataset itself names in the other order."""
    entry = member.entry
    for role in ROLES if not entry.accepts("rotation_convention") else ():
        groups = getattr(entry.config, FIELDS[role]) or {}
        end = 0
        for name, group in groups.items():
            end += len(group.dims)
            if group.rotation not in ("quat_xyzw", "quat_wxyz"):
                continue
            names = (entry.kept_names(role) or [])[end - 4 : end]
            named = "quat_" + "".join(dimension[-1:].lower() for dimension in names)
            if named in ("quat_xyzw", "quat_wxyz") and named != group.rotation:
                yield Mismatch(
                    member,
                    "rotation_convention",
                    f"{FIELDS[role]}.{name}",
                    f"it is declared as {group.rotation}, but the dataset names these dimensions "
                    f"{', '.join(names)}.",
                    _lines(member, role, name, {"rotation": named}),
                    is_strong=True,
                )


def other_conventions(members: Sequence[Member]) -> Iterator[Mismatch]:
    """Poses that would agree with their head, or with their state, if read in another way."""
    poses: dict[tuple[str, str], dict[Member, list[Reading]]] = defaultdict(dict)
    for member in members:
        for pose, readings in member.survey.poses.items():
            poses[pose][member] = readings
    turned: set[tuple[Member, str]] = set()
    for (role, name), by_member in poses.items():
        for mismatch in _against_the_head(role, name, by_member):
            turned.add((mismatch.member, name))
            yield mismatch
    for (role, name), by_member in poses.items():
        for member, readings in by_member.items():
            distances = [r.from_state for r in readings if r.from_state is not None]
            better = _better(readings, distances) if distances else []
            if better and (member, name) not in turned:
                yield _mismatch(member, role, name, better, "the state's pose of that name", "")


def _against_the_head(
    role: str, name: str, by_member: dict[Member, list[Reading]]
) -> Iterator[Mismatch]:
    means = {member: readings[0].mean for member, readings in by_member.items()}
    middle = np.median(list(means.values()), axis=0)
    peer = max(means, key=lambda m: (-round(float(distance(means[m], middle)), 6), m.standing))
    pairs = [(member, peer) for member in means if member is not peer]
    if len(pairs) == 1:
        pairs.append(pairs[0][::-1])
    for member, other in pairs:
        readings = by_member[member]
        better = _better(readings, [float(distance(r.mean, means[other])) for r in readings])
        if better:
            reference = f"that of {other.name} in the head {member.entry.head}"
            yield _mismatch(member, role, name, better, reference, doubt(len(means) - 1, 1))
            if len(means) == 2:
                return


def _better(readings: Sequence[Reading], distances: Sequence[float]) -> list[Reading]:
    """The readings much nearer than the declared one, and close to the best; best first."""
    if distances[0] < max(_FAR, _NEARER * min(distances)):
        return []
    most = min(1.5 * min(distances) + 0.05, distances[0] / _NEARER)
    return [readings[index] for index in np.argsort(distances) if distances[index] <= most]


def _mismatch(
    member: Member, role: str, name: str, better: Sequence[Reading], reference: str, unsure: str
) -> Mismatch:
    ways = " or ".join(fields_text(_without_nulls(reading.fields)) for reading in better[:3])
    message = (
        f"as declared, its orientation is far from {reference}. It agrees if it is read with "
        f"{ways}.{unsure}"
    )
    fix = "Look up the convention that the recording used, and declare that."
    if len(better) == 1:
        fix = f"{fix} {_lines(member, role, name, better[0].fields)}"
    return Mismatch(member, "rotation_convention", f"{FIELDS[role]}.{name}", message, fix)


def _lines(member: Member, role: str, name: str, fields: Json) -> str:
    declared = getattr(member.entry.config, FIELDS[role])
    groups = {key: group.model_dump(exclude_unset=True) for key, group in declared.items()}
    groups[name] = _without_nulls(groups[name] | fields)
    return f"Set in this entry: {fields_text({FIELDS[role]: groups})}."


def _without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}

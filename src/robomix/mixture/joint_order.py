"""Putting the joints of a head's members in one order, by their names."""

from collections import Counter
from collections.abc import Mapping, Sequence

from robomix.mixture.config import INDEX_FIELDS
from robomix.mixture.entries import RobotEntry
from robomix.mixture.recorded import RecordedOrder
from robomix.mixture.stated_orders import Names, StatedOrder, are_followed
from robomix.storage import Json

_Pairs = tuple[tuple[int, int], ...]


def joint_fields(
    members: Sequence[RobotEntry], recorded: Mapping[str, RecordedOrder]
) -> dict[str, Json]:
    """Return, by member name, the fields that put its joints in the order of the head.

    Args:
        members: the entries of one head.
        recorded: the datasets that a bundle has in this head, by name.
    """
    fields: dict[str, Json] = {member.name: {} for member in members}
    for role, field in INDEX_FIELDS.items():
        for name, index in _indices(members, role, recorded).items():
            fields[name][field] = index
    if any(fields.values()):
        _follow_delta_maps(members, fields, recorded)
    return fields


def _indices(
    members: Sequence[RobotEntry], role: str, recorded: Mapping[str, RecordedOrder]
) -> dict[str, list[int]]:
    """Return the index that reorders each member that needs one, by the member's name.

    The target order is the bundle's, else one that an entry states, else the first member's.
    """
    unstated: dict[str, Names] = {}
    stated = []
    for member in members:
        stored = _lowered(getattr(member.roles, role).names(member.info))
        if _may_move(member, role):
            unstated[member.name] = stored
        elif used := _lowered(member.kept_names(role)):
            stated.append(StatedOrder(tuple(name for name in stored if name in used), used))
    is_followed = are_followed(stated, unstated.values())
    earlier = {name: _lowered(order.joints[role]) for name, order in recorded.items()}
    candidates = [
        *(names for names, _ in Counter(earlier.values()).most_common()),
        *(order.used for order, follow in zip(stated, is_followed, strict=True) if follow),
        *unstated.values(),
    ]
    orders = {tuple(sorted(names)): names for names in reversed(candidates)}
    indices = {}
    for name, stored in unstated.items():
        joints = tuple(sorted(stored))
        is_recorded = tuple(sorted(earlier.get(name, ()))) == joints
        order = earlier.get(name, ()) if is_recorded else orders[joints]
        if order != stored and len(set(stored)) == len(stored):
            indices[name] = [stored.index(joint) for joint in order]
    return indices


def _lowered(names: Sequence[str] | None) -> Names:
    return tuple(name.lower() for name in names or ())


def _may_move(member: RobotEntry, role: str) -> bool:
    config = member.written_config
    is_stated = getattr(config, INDEX_FIELDS[role]) or member.groups(role)
    return config.conventions > 1 and not is_stated


def _follow_delta_maps(
    members: Sequence[RobotEntry], fields: dict[str, Json], recorded: Mapping[str, RecordedOrder]
) -> None:
    """Add a delta map to the `fields` of each reordered member whose map uses the head's order.

    A map normally counts the dimensions as stored, and is reordered with them. But a single map
    that is written for all members, as under `defaults`, must mean the same joints in each of them.
    """
    moved = {member.name: _delta_pairs(member, fields[member.name]) for member in members}
    unmoved = {member.name: _delta_pairs(member, {}) for member in members}
    candidates = [
        *(order.delta_pairs for order in recorded.values()),
        *(moved[member.name] for member in members if not fields[member.name]),
        moved[members[0].name] if len(set(moved.values())) == 1 else unmoved[members[0].name],
    ]
    wanted = candidates[0]
    for member in members:
        if moved[member.name] != wanted and unmoved[member.name] == wanted:
            actions, state = _kept(member, fields[member.name])
            stored = {actions[action]: state[origin] for action, origin in wanted}
            fields[member.name]["delta_action_state_map"] = stored


def _delta_pairs(member: RobotEntry, fields: Json) -> _Pairs:
    """Return the pairs of the member's delta map, counted after applying the index `fields`."""
    pairs = member.written_config.delta_action_state_map or {}
    actions, state = _kept(member, fields)
    return tuple(sorted((actions.index(a), state.index(s)) for a, s in pairs.items()))


def _kept(member: RobotEntry, fields: Json) -> list[Sequence[int]]:
    """The stored dimensions of the actions and of the state, in the order of their use."""
    return [
        fields.get(field)
        or getattr(member.written_config, field)
        or range(getattr(member.roles, role).width)
        for role, field in INDEX_FIELDS.items()
    ]

"""Aligning entries by name: joints within each head, and cameras across the whole mixture."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from robomix.mixture.camera_slots import aligned_slots, stored_slots
from robomix.mixture.config import INDEX_FIELDS, MixtureConfig
from robomix.mixture.entries import RobotEntry
from robomix.mixture.heads import members_by_head
from robomix.mixture.joint_order import joint_fields
from robomix.mixture.pipelines import pipeline_of
from robomix.mixture.plan import Aligned
from robomix.mixture.recorded import Recorded, RecordedOrder
from robomix.storage import Json


def align(
    entries: Sequence[RobotEntry], mixture: MixtureConfig, recorded: Recorded | None
) -> list[RobotEntry]:
    """Reorder joints and camera slots so that equal names line up across the entries.

    The entries keep their order, and may have been aligned before. An entry that needs no change is
    returned as the same object.
    """
    orders = recorded.orders if recorded else {}
    orders_by_head: dict[str, dict[str, RecordedOrder]] = defaultdict(dict)
    for name, order in orders.items():
        orders_by_head[order.head][name] = order
    aligned = {
        entry.name: entry
        for head, members in members_by_head(entries).items()
        for entry in align_joints(members, mixture, orders_by_head[head])
    }
    slots = aligned_slots(entries, orders)
    return [aligned[e.name].with_cameras(slots.get(e.name, e.cameras)) for e in entries]


def align_joints(
    members: Sequence[RobotEntry], mixture: MixtureConfig, recorded: Mapping[str, RecordedOrder]
) -> list[RobotEntry]:
    """Put the joints of one head's members in one order, as if the file had given the indices."""
    fields = joint_fields(members, recorded)
    return [_with_fields(member, fields[member.name], mixture) for member in members]


def what_was_aligned(entry: RobotEntry) -> Aligned:
    """Report what `align` changed in an entry. The result is empty if it changed nothing."""
    aligned: Aligned = {}
    config, written = entry.config, entry.written_config
    if config.action_index and not written.action_index:
        aligned["action_index"] = config.action_index
    if config.state_index and not written.state_index:
        aligned["state_index"] = config.state_index
    if (pairs := config.delta_action_state_map) and pairs != written.delta_action_state_map:
        aligned["delta_action_state_map"] = {str(action): state for action, state in pairs.items()}
    if entry.may_move_cameras and entry.cameras != stored_slots(entry):
        aligned["camera_slots"] = {key: slot for slot, key in entry.cameras.items()}
    return aligned


def _with_fields(entry: RobotEntry, fields: Json, mixture: MixtureConfig) -> RobotEntry:
    written = entry.written_config
    config = written.model_copy(update=fields) if fields else written
    compared = (*INDEX_FIELDS.values(), "delta_action_state_map")
    if all(getattr(config, field) == getattr(entry.config, field) for field in compared):
        return entry
    pipeline = pipeline_of(config, mixture, entry.info, entry.roles, entry.fps)
    return replace(
        entry,
        config=config,
        unaligned_config=written if fields else None,
        pipeline=pipeline,
        columns=replace(entry.columns, steps=pipeline.on_frames),
    )

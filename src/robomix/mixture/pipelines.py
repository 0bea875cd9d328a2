"""Building an entry's pipeline from its fields in the mixture file."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from robomix.base.errors import ConfigError, nearest
from robomix.mixture.column_mapping import Roles
from robomix.mixture.config import EntryConfig, GroupConfig, MixtureConfig
from robomix.sources import SourceInfo
from robomix.transforms import (
    ROLES,
    ROT6D,
    Conversion,
    Group,
    Groups,
    Pipeline,
    Relative,
    RelativeGroups,
    Resample,
    RotationForm,
    Rotations,
    Select,
    Step,
    placed,
)

_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_RADIANS = {"rad": 1.0, "deg": np.pi / 180}
_GROUP_FIELDS = {"actions": "action_groups", "state": "state_groups"}


class Setup(NamedTuple):
    """What a step is built from: the mixture file, and what one entry's dataset stores."""

    entry: EntryConfig
    mixture: MixtureConfig
    fps: float | None
    # By role, the width as stored, and the names of those dimensions if the dataset gives them all.
    widths: Mapping[str, int]
    names: Mapping[str, list[str] | None]

    def declared(self, role: str) -> Mapping[str, GroupConfig]:
        return getattr(self.entry, _GROUP_FIELDS[role]) or {}

    def conversions(self, role: str) -> tuple[Conversion, ...]:
        return tuple(_conversion(name, config) for name, config in self.declared(role).items())

    def groups(self, role: str) -> tuple[Group, ...]:
        return tuple(conversion.group for conversion in self.conversions(role))


def pipeline_of(
    config: EntryConfig, mixture: MixtureConfig, info: SourceInfo, roles: Roles, fps: float | None
) -> Pipeline:
    """The steps that the mixture file gives an entry with these columns."""
    widths = {"actions": roles.actions.width, "state": roles.state.width}
    names = {role: getattr(roles, role).names(info) for role in ROLES if config.has_groups}
    setup = Setup(config, mixture, fps, widths, names)
    steps = [build(setup) for build in BUILDERS]
    return Pipeline(tuple(step for step in steps if step is not None))


def _select(setup: Setup) -> Select | None:
    actions_kept = setup.entry.action_index or _grouped_dimensions(setup, "actions")
    state_kept = setup.entry.state_index or _grouped_dimensions(setup, "state")
    actions = _checked_index("action", actions_kept, setup.widths["actions"])
    state = _checked_index("state", state_kept, setup.widths["state"])
    return Select(actions, state) if actions or state else None


def _groups(setup: Setup) -> Groups | None:
    return Groups(*map(setup.conversions, ROLES)) if setup.entry.has_groups else None


def _resample(setup: Setup) -> Resample:
    file = setup.mixture
    timing = file.action_chunk, setup.fps, file.action_freq, file.vector_resample_strategy
    if file.vector_resample_strategy == "nearest":
        return Resample(*timing)
    return Resample(*timing, (setup.groups("actions"), setup.groups("state")))


def _relative(setup: Setup) -> Relative | None:
    entry = setup.entry
    pairs = [
        (
            _selected("action", action, setup.widths["actions"], entry.action_index),
            _selected("state", state, setup.widths["state"], entry.state_index),
        )
        for action, state in (entry.delta_action_state_map or {}).items()
    ]
    return Relative(tuple(sorted(pairs))) if pairs else None


def _relative_groups(setup: Setup) -> RelativeGroups | None:
    if not setup.mixture.action_space.relative:
        return None
    origins = {group.name: (group, dims.start) for group, dims in placed(setup.groups("state"))}
    pairs = []
    for group, dims in placed(setup.groups("actions")):
        if group.kind in ("pose", "joints"):
            origin, start = origins.get(group.name, (None, 0))
            if origin is None or (origin.kind, origin.width) != (group.kind, group.width):
                raise ConfigError(
                    f"action_groups.{group.name}: relative actions need a state group with the "
                    f"same name, kind ({group.kind}) and width. Add one to state_groups. If these "
                    "actions are deltas already, write kind: values instead."
                )
            pairs.append((group, dims.start, start))
    return RelativeGroups(tuple(pairs)) if pairs else None


def _rotations(setup: Setup) -> Rotations | None:
    space = setup.mixture.action_space
    if space.rotation == ROT6D.name:
        return None
    actions, state = map(setup.groups, ROLES)
    if all(group.kind != "pose" for group in actions + state):
        return None
    axes = space.axes or ("xyz" if space.rotation == "euler" else None)
    return Rotations(RotationForm(space.rotation, axes), actions, state)


# In the order of the steps. Each gives None unless the entry asks for its step, and raises a
# `ConfigError` for a wrong request.
BUILDERS: list[Callable[[Setup], Step | None]] = [
    _select,
    _groups,
    _resample,
    _relative,
    _relative_groups,
    _rotations,
]


def _conversion(name: str, config: GroupConfig) -> Conversion:
    """Translate one group of the mixture file into the conversion of its stored values."""
    width = len(config.dims)
    angle = _RADIANS[config.angle_unit]
    form = None
    scale, offset = np.multiply(config.scale, angle), np.multiply(config.offset, angle)
    if config.rotation is not None:
        form = RotationForm(config.rotation, config.axes)
        scale = np.array([_METRES[config.unit]] * 3 + [angle] * form.width)
    elif config.open is not None and config.closed is not None:
        scale = np.array(1 / (config.open - config.closed))
        offset = -config.closed * scale
    wraps = tuple(np.flatnonzero(np.broadcast_to(config.wraps, width)).tolist())
    scales, offsets = (tuple(np.broadcast_to(v, width).tolist()) for v in (scale, offset))
    return Conversion(Group(name, config.kind, 9 if form else width, wraps), scales, offsets, form)


def _grouped_dimensions(setup: Setup, role: str) -> list[int] | None:
    """The stored dimensions of a role's groups, in their order; None if it has no groups."""
    owners: dict[int, str] = {}
    for name, config in setup.declared(role).items():
        place = f"{_GROUP_FIELDS[role]}.{name}"
        for written in config.dims:
            dim = _dimension(written, setup.names.get(role), setup.widths[role], place)
            if dim in owners:
                raise ConfigError(
                    f"{place}: dimension {dim} is in {owners[dim]} already. List each dimension "
                    "only once."
                )
            owners[dim] = name
    return list(owners) or None


def _dimension(written: int | str, names: list[str] | None, width: int, place: str) -> int:
    """Resolve one item of a group's `dims`, an index or a name, to a stored dimension."""
    if isinstance(written, int):
        if not 0 <= written < width:
            raise ConfigError(
                f"{place}: dims has {written}, but there are {width} dimensions, counted from 0. "
                "Correct the index."
            )
        return written
    if names is None or names.count(written) > 1:
        raise ConfigError(
            f"{place}: the name {written!r} does not identify exactly one dimension of the "
            "dataset. Write its index instead."
        )
    if written not in names:
        raise ConfigError(f"{place}: no dimension is named {written!r}. {nearest(written, names)}")
    return names.index(written)


def _checked_index(role: str, index: list[int] | None, width: int) -> tuple[int, ...] | None:
    if index and max(index) >= width:
        raise ConfigError(
            f"{role}_index asks for dimension {max(index)}, but {role} has {width} dimensions, "
            "counted from 0. Correct the index."
        )
    return tuple(index) if index else None


def _selected(role: str, dim: int, width: int, kept: list[int] | None) -> int:
    """Convert the index of a stored dimension into its index after `Select`."""
    if dim >= width:
        raise ConfigError(
            f"delta_action_state_map uses {role} dimension {dim}, but there are {width} "
            "dimensions, counted from 0. Correct the map."
        )
    return dim if kept is None else kept.index(dim)

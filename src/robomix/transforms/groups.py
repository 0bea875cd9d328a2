"""`action_groups` and `state_groups`: from what a dataset stores to what all datasets share.

A pose becomes metres and rot6d, joints radians, and a gripper 0 closed to 1 open. `Select` has put
the groups' dimensions side by side before this step, and `action_space` follows after `Resample`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
from typing_extensions import Self

from robomix.config import GroupConfig
from robomix.errors import ConfigError, nearest
from robomix.transforms.rotations import ROT6D, RotationForm, along_the_arc, wrapped
from robomix.transforms.step import ROLES, Floats, Setup, Step, Values

_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_RADIANS = {"rad": 1.0, "deg": np.pi / 180}
_FIELDS = {"actions": "action_groups", "state": "state_groups"}


@dataclass(frozen=True)
class Group:
    """A group as it is after conversion."""

    name: str
    kind: str
    width: int
    # Those of its dimensions that are the same after a full turn.
    wraps: tuple[int, ...] = ()

    def labels(self, form: RotationForm = ROT6D) -> list[str]:
        parts = [*"xyz", *form.labels] if self.kind == "pose" else range(self.width)
        return [f"{self.name}.{part}" for part in parts] if self.width > 1 else [self.name]

    def wrap(self, values: Floats, centres: Any = 0.0) -> Floats:
        if not self.wraps:
            return values
        is_wrapped = np.isin(np.arange(self.width), self.wraps)
        return np.where(is_wrapped, wrapped(values, centres), values)

    def between(self, low: Floats, high: Floats, fraction: Floats, nearest: Floats) -> Floats:
        """Its values `fraction` of the way from one frame's to the next's."""
        if self.kind == "gripper":
            return nearest
        blended = self.wrap(low + fraction * self.wrap(high - low))
        if self.kind == "pose":
            blended[..., 3:] = along_the_arc(low[..., 3:], high[..., 3:], fraction)
        return blended


def placed(groups: tuple[Group, ...]) -> Iterator[tuple[Group, slice]]:
    """Each group, with its dimensions among those of all."""
    return zip(groups, _side_by_side(group.width for group in groups), strict=True)


def _side_by_side(widths: Iterable[int]) -> Iterator[slice]:
    return starmap(slice, pairwise(accumulate(widths, initial=0)))


@dataclass(frozen=True)
class Conversion:
    """How one dataset stores one group. Each tuple has an item per stored dimension."""

    group: Group
    # Stored * scale + offset is in metres, radians or a gripper's 0 to 1.
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    form: RotationForm | None = None
    # What only the data tells, for the way back: the middle of the turn that each angle is kept
    # within, and whether Euler angles are the second of the two triples that give a rotation.
    centres: tuple[float, ...] = ()
    is_second: bool = False

    @classmethod
    def of(cls, name: str, config: GroupConfig) -> "Conversion":
        width, angle, form = len(config.dims), _RADIANS[config.angle_unit], None
        scale, offset = np.multiply(config.scale, angle), np.multiply(config.offset, angle)
        if config.rotation is not None:
            form = RotationForm(config.rotation, config.axes)
            scale = np.array([_METRES[config.unit]] * 3 + [angle] * form.width)
        elif config.open is not None and config.closed is not None:
            scale = np.array(1 / (config.open - config.closed))
            offset = -config.closed * scale
        wraps = tuple(np.flatnonzero(np.broadcast_to(config.wraps, width)).tolist())
        scales, offsets = (tuple(np.broadcast_to(v, width).tolist()) for v in (scale, offset))
        return cls(Group(name, config.kind, 9 if form else width, wraps), scales, offsets, form)

    def forward(self, stored: Floats) -> Floats:
        """Numbers that are no rotation become NaN, and are then refused with their place."""
        values = stored * np.array(self.scale) + self.offset
        if self.form is None:
            return self.group.wrap(values)
        matrices = self.form.matrices(values[..., 3:])
        is_rotation = self.form.is_rotation(values[..., 3:], matrices)
        rotations = np.where(is_rotation[..., None], ROT6D.values(matrices), np.nan)
        return np.concatenate([values[..., :3], rotations], axis=-1)

    def inverse(self, values: Floats) -> Floats:
        centres = np.array(self.centres or [0.0] * len(self.scale))
        if self.form is None:
            values = self.group.wrap(values, centres)
        else:
            rotations = self.form.values(ROT6D.matrices(values[..., 3:]))
            if self.form.axes:
                rotations = wrapped(self._as_stored(rotations), centres[3:])
            values = np.concatenate([values[..., :3], rotations], axis=-1)
        return (values - self.offset) / self.scale

    def within(self, low: Floats, high: Floats) -> "Conversion":
        """This conversion for a dataset whose stored values lie between `low` and `high`."""
        is_euler = self.form is not None and self.form.axes is not None
        ends = np.sort([low * self.scale, high * self.scale], axis=0).T
        angles = range(3, 6) if is_euler else self.group.wraps
        centres = tuple(
            _centre(*ends[dim]) + self.offset[dim] if dim in angles else 0.0
            for dim in range(len(ends))
        )
        if not is_euler:
            return replace(self, centres=centres)
        # SciPy keeps the middle angle within a quarter turn of 0, or of pi/2 if an axis repeats.
        middles = np.linspace(ends[4, 0], ends[4, 1], 9) - np.pi / 2 * self._repeats_an_axis
        return replace(self, centres=centres, is_second=bool((np.cos(middles) < 0).all()))

    @property
    def _repeats_an_axis(self) -> bool:
        return self.form is not None and len(set(self.form.axes or "")) == 2

    def _as_stored(self, euler: Floats) -> Floats:
        if not self.is_second:
            return euler
        return euler * [1, -1, 1] + [np.pi, 0 if self._repeats_an_axis else np.pi, np.pi]


def _centre(low: float, high: float) -> float:
    """The middle of the usual turn that holds these angles, if one does; else their own."""
    usual = (c for c in (0.0, np.pi, -np.pi) if max(c - low, high - c) <= np.pi + 1e-3)
    return next(usual, float(low + high) / 2)


@dataclass(frozen=True)
class Groups(Step):
    """Converts each group. A role without groups passes as it is.

    The inverse makes rotations orthonormal, and gives angles in the range that the dataset stores.
    """

    name = "groups"

    actions: tuple[Conversion, ...] = ()
    state: tuple[Conversion, ...] = ()

    @classmethod
    def of(cls, setup: Setup) -> Self | None:
        if not setup.entry.has_groups:
            return None
        actions, state = (
            tuple(Conversion.of(*item) for item in _declared(setup, role).items()) for role in ROLES
        )
        return cls(actions, state)

    def forward(self, values: Values) -> Values:
        return self._each(values, lambda c, stored, _: c.forward(stored))

    def inverse(self, values: Values) -> Values:
        return self._each(values, lambda c, _, converted: c.inverse(converted))

    def groups(self, role: str) -> tuple[Group, ...]:
        return tuple(conversion.group for conversion in getattr(self, role))

    def within(self, ranges: Values) -> "Groups":
        """With what the least and greatest stored values, `(2, dims)`, say about its angles."""
        actions, state = (
            tuple(c.within(*getattr(ranges, role)[:, dims]) for c, dims in self._stored(role))
            for role in ROLES
        )
        return Groups(actions, state)

    def names(self, role: str, names: list[str]) -> list[str]:
        return [label for group in self.groups(role) for label in group.labels()] or names

    def _stored(self, role: str) -> Iterator[tuple[Conversion, slice]]:
        conversions = getattr(self, role)
        return zip(conversions, _side_by_side(len(c.scale) for c in conversions), strict=True)

    def _each(self, values: Values, convert: Any) -> Values:
        arrays: dict[str, Any] = {}
        for role in ROLES:
            array = getattr(values, role)
            pairs = zip(self._stored(role), placed(self.groups(role)), strict=True)
            parts = [convert(c, array[..., a], array[..., b]) for (c, a), (_, b) in pairs]
            arrays[role] = np.concatenate(parts, axis=-1) if parts else array
        return values._replace(**arrays)


def groups_of(setup: Setup, role: str) -> tuple[Group, ...]:
    return tuple(Conversion.of(*item).group for item in _declared(setup, role).items())


def grouped_dimensions(setup: Setup, role: str) -> list[int] | None:
    """The stored dimensions of a role's groups, in their order; None if it has no groups."""
    width = setup.action_dim if role == "actions" else setup.state_dim
    owners: dict[int, str] = {}
    for name, config in _declared(setup, role).items():
        place = f"{_FIELDS[role]}.{name}"
        for written in config.dims:
            dim = _dimension(written, setup.names.get(role), width, place)
            if dim in owners:
                raise ConfigError(
                    f"{place}: dimension {dim} is in {owners[dim]} already. Keep one."
                )
            owners[dim] = name
    return list(owners) or None


def _declared(setup: Setup, role: str) -> Mapping[str, GroupConfig]:
    return getattr(setup.entry, _FIELDS[role]) or {}


def _dimension(written: int | str, names: list[str] | None, width: int, place: str) -> int:
    if isinstance(written, int):
        if not 0 <= written < width:
            raise ConfigError(
                f"{place}: dims has {written}, but there are {width}, counted from 0."
            )
        return written
    if names is None or names.count(written) > 1:
        raise ConfigError(
            f"{place}: the dataset gives no one dimension the name {written!r}. Write its index."
        )
    if written not in names:
        raise ConfigError(f"{place}: no dimension is named {written!r}. {nearest(written, names)}")
    return names.index(written)

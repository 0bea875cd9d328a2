"""The step that converts each group from a dataset's stored units and form to the shared ones.

`Select` runs before it and puts each group's dimensions together. The steps of `action_space` come
later, after `Resample`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robomix.transforms.groups import Conversion, Group, placed, side_by_side
from robomix.transforms.layout import HeadGroup, ValueLayout
from robomix.transforms.step import Step
from robomix.transforms.values import ROLES, Values


@dataclass(frozen=True)
class Groups(Step):
    """Converts each group. A role without groups passes as it is.

    The inverse makes rotations orthonormal, and gives angles in the range that the dataset stores.
    """

    name = "groups"
    needs_ranges = True

    actions: tuple[Conversion, ...] = ()
    state: tuple[Conversion, ...] = ()

    def forward(self, values: Values) -> Values:
        return self._each(values, lambda c, stored, _: c.forward(stored))

    def inverse(self, values: Values) -> Values:
        return self._each(values, lambda c, _, converted: c.inverse(converted))

    def groups(self, role: str) -> tuple[Group, ...]:
        return tuple(conversion.group for conversion in getattr(self, role))

    def within(self, ranges: Values) -> "Groups":
        """Set the ranges of the angles from the `(2, dims)` stored minima and maxima."""
        actions, state = (
            tuple(c.within(*getattr(ranges, role)[:, dims]) for c, dims in self._stored(role))
            for role in ROLES
        )
        return Groups(actions, state)

    def layout(self, role: str, before: ValueLayout) -> ValueLayout:
        groups = tuple(HeadGroup(**vars(group)).in_frames() for group in self.groups(role))
        return replace(before.with_groups(groups), conversions=getattr(self, role))

    def _stored(self, role: str) -> Iterator[tuple[Conversion, slice]]:
        conversions = getattr(self, role)
        return zip(conversions, side_by_side(len(c.scale) for c in conversions), strict=True)

    def _each(self, values: Values, convert: Any) -> Values:
        arrays: dict[str, Any] = {}
        for role in ROLES:
            array = getattr(values, role)
            pairs = zip(self._stored(role), placed(self.groups(role)), strict=True)
            parts = [
                convert(conversion, array[..., stored_dims], array[..., converted_dims])
                for (conversion, stored_dims), (_, converted_dims) in pairs
            ]
            arrays[role] = np.concatenate(parts, axis=-1) if parts else array
        return values._replace(**arrays)

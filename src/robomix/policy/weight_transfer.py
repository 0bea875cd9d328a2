"""Adapting a trained policy's weights to a policy for more robots, or for wider ones.

A narrower robot's padding is 0 in the input and is dropped from the output. A layer that grows
therefore computes the same for that robot, whatever its new rows and columns hold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from robomix.bundle import Bundle


@dataclass(frozen=True, kw_only=True)
class Parent:
    """The checkpoint that a fine-tune starts from."""

    weights: Mapping[str, Tensor]
    bundle: Bundle
    type: str  # of its policy
    history: int | None
    cameras: int
    folder: Path  # with the files of its `save_extra`


class Inheritance:
    """Adapts a parent's `weights`, one by one, to the shapes of a new policy's `fresh` weights.

    A weight that cannot be adapted is removed, and a name that the parent lacks is skipped.
    """

    def __init__(self, parent: Parent, fresh: Mapping[str, Tensor]) -> None:
        self.weights = dict(parent.weights)
        self._fresh = fresh

    def widen(self, name: str, axis: int, widths: tuple[int, int] | None = None) -> None:
        """Resize the weight `name` along `axis`, keeping the parent's values at the start.

        With `widths` as (old, new), the axis consists of blocks of that width, such as one for each
        step of a history. The start of each block is then kept.
        """
        old = self.weights.pop(name, None)
        if old is None:
            return
        grown = self._fresh[name].clone()
        before, after = widths or (old.shape[axis], grown.shape[axis])
        common = min(before, after)
        if common:
            if old.shape[axis] % before:
                return
            source = old.unflatten(axis, (-1, before)).narrow(axis + 1, 0, common)
            target = grown.unflatten(axis, (-1, after)).narrow(axis + 1, 0, common)
            if source.shape != target.shape:
                return
            target.copy_(source)
        self.weights[name] = grown

    def rekey(self, name: str, before: Sequence[str | None], after: Sequence[str | None]) -> None:
        """Reorder an embedding table whose rows had the keys `before` to the keys `after`."""
        old = self.weights.pop(name, None)
        table = self._fresh[name].clone()
        if old is not None and old.shape == (len(before), table.shape[1]):
            rows = dict(zip(before, old, strict=True))
            for number, key in enumerate(after):
                table[number] = rows.get(key, table[number])
            self.weights[name] = table

    def drop(self, *prefixes: str) -> None:
        self.weights = {k: v for k, v in self.weights.items() if not k.startswith(prefixes)}

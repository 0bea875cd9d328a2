"""Fitting an earlier policy's weights to a policy for more robots, or wider ones.

A narrower robot's padding is 0 going in and is dropped coming out. So a layer that grows keeps its
function for that robot, whatever the new rows and columns start as.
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
    """A parent's `weights`, as they are fitted one by one to the `fresh` ones of a new policy.

    A weight that cannot be fitted is removed, and a name that the parent lacks is passed over.
    """

    def __init__(self, parent: Parent, fresh: Mapping[str, Tensor]) -> None:
        self.weights = dict(parent.weights)
        self._fresh = fresh

    def widen(self, name: str, axis: int, widths: tuple[int, int] | None = None) -> None:
        """Keep the start of `axis`; with an old and a new width, the start of each such run."""
        if (old := self.weights.pop(name, None)) is None:
            return
        grown = self._fresh[name].clone()
        before, after = widths or (old.shape[axis], grown.shape[axis])
        if common := min(before, after):
            if old.shape[axis] % before:
                return
            source = old.unflatten(axis, (-1, before)).narrow(axis + 1, 0, common)
            target = grown.unflatten(axis, (-1, after)).narrow(axis + 1, 0, common)
            if source.shape != target.shape:
                return
            target.copy_(source)
        self.weights[name] = grown

    def rekey(self, name: str, before: Sequence[str | None], after: Sequence[str | None]) -> None:
        """Move each row of a table to where its key now stands."""
        old, table = self.weights.pop(name, None), self._fresh[name].clone()
        if old is not None and old.shape == (len(before), table.shape[1]):
            rows = dict(zip(before, old, strict=True))
            for number, key in enumerate(after):
                table[number] = rows.get(key, table[number])
            self.weights[name] = table

    def drop(self, *prefixes: str) -> None:
        self.weights = {k: v for k, v in self.weights.items() if not k.startswith(prefixes)}

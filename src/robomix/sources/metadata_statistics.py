"""The statistics stored in a dataset's metadata, pooled the way that other trainers pool them.

robomix never normalizes with these. They predict what such a trainer will feed its tokenizer.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

STATISTICS = ("min", "max", "mean", "std", "q01", "q10", "q50", "q90", "q99")

Stored = dict[str, NDArray[np.float64]]
"""Some of `STATISTICS`, each `(dims,)`."""


class StoredStatistics(Protocol):
    """What a source's optional method `stored_statistics()` returns."""

    @property
    def frames(self) -> int:
        """The size that the metadata claims, by which trainers weight the dataset."""
        ...

    def of(self, column: str, episodes: Sequence[int] | None) -> Stored:
        """The statistics of `column` over `episodes`, or over the whole dataset for None.

        A statistic that is absent, or has the wrong width, is left out.
        """
        ...


def pooled(parts: Sequence[Stored], weights: Sequence[int]) -> Stored:
    """Combine several sets of statistics, weighted by their numbers of frames.

    The min, max, mean and std are exact. Quantiles are averaged, so they are only approximate.
    """
    common = [name for name in STATISTICS if parts and all(name in part for part in parts)]
    stacked = {name: np.stack([part[name] for part in parts]) for name in common}
    result = {name: np.average(rows, axis=0, weights=weights) for name, rows in stacked.items()}
    for name, extreme in (("min", np.fmin), ("max", np.fmax)):
        if name in stacked:
            result[name] = extreme.reduce(stacked[name])
    if result.pop("std", None) is not None and "mean" in result:
        squares = stacked["std"] ** 2 + (stacked["mean"] - result["mean"]) ** 2
        result["std"] = np.sqrt(np.average(squares, axis=0, weights=weights))
    return result

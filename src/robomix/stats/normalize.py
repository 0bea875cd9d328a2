"""Robot units to about [-1, 1], and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from robomix.errors import ConfigError, nearest
from robomix.stats.summary import Floats, Summary

# Each mode, and how far from 0 it lets a training value land. The dimensions of real arms reach
# 3.5 under quantiles and 8 standard deviations; one that mostly rests can reach hundreds.
MODES = {"quantile": 5.0, "min_max": 1.0, "mean_std": 10.0}

_SPELLINGS = {"quantiles": "quantile", "minmax": "min_max", "meanstd": "mean_std"}


def normalization_mode(text: str) -> str:
    """The key of `MODES` that `text` spells, in any letter case and with `-` or `_`."""
    mode = str(text).strip().lower().replace("-", "_")
    mode = _SPELLINGS.get(mode, mode)
    if mode not in MODES:
        raise ConfigError(f"There is no normalization {text!r}. {nearest(mode, list(MODES))}")
    return mode


@dataclass(frozen=True)
class Normalizer:
    """`(x - center) / spread` per dimension. Nothing is clipped, so the inverse is exact.

    A dimension with spread 0 is constant: it becomes 0 and inverts to its center.
    """

    center: Floats
    spread: Floats
    # The dimensions whose spread was widened to keep their rare large values bounded.
    nearly_constant: tuple[int, ...] = ()

    @classmethod
    def of(cls, stats: Summary, mode: str) -> "Normalizer":
        low, high = (stats.q01, stats.q99) if mode == "quantile" else (stats.min, stats.max)
        center, spread = low + (high - low) / 2, (high - low) / 2
        if mode == "mean_std":
            center, spread = stats.mean, stats.std
        if mode == "min_max":
            return cls(center, spread)
        least = np.maximum(stats.max - center, center - stats.min) / MODES[mode]
        widened = tuple(np.flatnonzero(spread < least).tolist())
        return cls(center, np.maximum(spread, least), widened)

    @property
    def constant(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.spread == 0).tolist())

    def normalize(self, values: ArrayLike) -> Floats:
        """`(..., dims)` in robot units to float64 of the same shape."""
        shifted = np.subtract(values, self.center, dtype=np.float64)
        shifted /= np.where(self.spread == 0, np.inf, self.spread)
        return shifted

    def unnormalize(self, normalized: ArrayLike) -> Floats:
        return np.multiply(normalized, self.spread, dtype=np.float64) + self.center

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Normalizer":
        center, spread = (np.array(data[key], np.float64) for key in ("center", "spread"))
        return cls(center, spread, tuple(data["nearly_constant"]))

    def to_json(self) -> dict[str, Any]:
        return {
            "center": self.center.tolist(),
            "spread": self.spread.tolist(),
            "constant": list(self.constant),
            "nearly_constant": list(self.nearly_constant),
        }

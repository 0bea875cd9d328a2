"""Statistics per dimension, in float64."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robomix.storage import Json
from robomix.transforms import Floats

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


@dataclass(frozen=True)
class Moments:
    """What can be merged exactly from parts of the data. Arrays are `(dims,)`."""

    count: int
    min: Floats
    max: Floats
    mean: Floats
    # The sum of squared distances from the mean.
    squares: Floats

    @property
    def std(self) -> Floats:
        """The population's standard deviation."""
        return np.sqrt(self.squares / self.count)

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both parts together (Chan's update, which never cancels large sums)."""
        count, gap = self.count + other.count, other.mean - self.mean
        return Moments(
            count=count,
            min=np.minimum(self.min, other.min),
            max=np.maximum(self.max, other.max),
            mean=self.mean + gap * (other.count / count),
            squares=self.squares + other.squares + gap**2 * (self.count * other.count / count),
        )

    def to_json(self) -> Json:
        low, high, mean, std = (a.tolist() for a in (self.min, self.max, self.mean, self.std))
        return {"min": low, "max": high, "mean": mean, "std": std, "count": self.count}


@dataclass(frozen=True)
class Summary:
    """The statistics of one head's actions or state, as `stats.json` holds them."""

    min: Floats
    max: Floats
    mean: Floats
    std: Floats
    q01: Floats
    q10: Floats
    q50: Floats
    q90: Floats
    q99: Floats
    count: int

    @classmethod
    def of(cls, moments: Moments, quantiles: Floats) -> "Summary":
        """`quantiles` is `(len(QUANTILES), dims)`."""
        named = dict(zip(QUANTILES, quantiles, strict=True))
        return cls(
            moments.min, moments.max, moments.mean, moments.std, **named, count=moments.count
        )

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Summary":
        names = ("min", "max", "mean", "std", *QUANTILES)
        return cls(**{n: np.array(data[n], np.float64) for n in names}, count=data["count"])

    @property
    def arrays(self) -> dict[str, Floats]:
        """Every statistic but the count."""
        return {name: values for name, values in vars(self).items() if name != "count"}

    def overlaid(self, others: Mapping[str, Floats]) -> "Summary":
        """This summary, with `others` in place of the statistics that they name."""
        return replace(self, count=self.count, **others)

    def to_json(self) -> Json:
        return {name: np.asarray(values).tolist() for name, values in vars(self).items()}

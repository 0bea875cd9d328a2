"""Means with standard errors, for one dataset and for a weighted group of datasets."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple


class Estimate(NamedTuple):
    """A mean, and its standard error where the data can give one."""

    mean: float
    error: float | None


def over_episodes(episodes: Collection[tuple[float, int]]) -> Estimate:
    """The mean over samples, from each episode's (sum, count).

    Frames of one episode are nearly copies of each other, so treating them as independent would
    give an error that is far too small. The episode is the unit: this is the cluster-robust error
    of a ratio, which needs two episodes.
    """
    samples = sum(count for _, count in episodes)
    mean = math.fsum(total for total, _ in episodes) / samples
    if len(episodes) < 2:
        return Estimate(mean, None)
    spread = math.hypot(*(total - mean * count for total, count in episodes))
    return Estimate(mean, spread * math.sqrt(len(episodes) / (len(episodes) - 1)) / samples)


def weighted(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """`sum(w * mean) / sum(w)` of independent estimates. At least one weight must be positive."""
    total = math.fsum(weights)
    parts = [(w / total, estimate) for w, estimate in zip(weights, estimates, strict=True) if w]
    mean = math.fsum(share * estimate.mean for share, estimate in parts)
    errors = [share * estimate.error for share, estimate in parts if estimate.error is not None]
    return Estimate(mean, math.hypot(*errors) if len(errors) == len(parts) else None)

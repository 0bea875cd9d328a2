"""From weights to the share of samples that each entry gives."""

import math
from collections.abc import Mapping, Sequence

from robomix.config import MixtureConfig, PowerWeights
from robomix.errors import ConfigError


class Shares(dict[str, float]):
    """Name to share. It carries `heads` so that `Validation(mixture.shares)` can group by them."""

    heads: Mapping[str, str]


def shares_of(
    config: MixtureConfig, positions: Sequence[int], frames: Sequence[int]
) -> list[float]:
    """The shares, summing to 1, of the entries at `positions` with these training frame counts."""
    weights = config.weights
    if isinstance(weights, list):
        odds = [weights[position] for position in positions]
    elif isinstance(weights, PowerWeights):
        odds = [count**weights.power for count in frames]
    else:
        odds = [1 if weights == "uniform" else count for count in frames]
    odds = [odd if count else 0.0 for odd, count in zip(odds, frames, strict=True)]
    total = math.fsum(odds)
    if total == 0:
        raise ConfigError(
            "There is nothing to train on: every entry has weight 0 or no episodes. "
            'Check "weights", "episodes" and "excluded_episodes".'
        )
    return [odd / total for odd in odds]

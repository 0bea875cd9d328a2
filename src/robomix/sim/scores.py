"""Success rates, with intervals that stay honest at 0%, at 100% and for few episodes."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist, fmean
from typing import Any

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Outcome:
    """How one episode ended."""

    seed: int
    success: bool
    steps: int
    total_reward: float


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a success rate."""
    middle = successes + _Z**2 / 2
    reach = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    low, high = (middle - reach) / (trials + _Z**2), (middle + reach) / (trials + _Z**2)
    return 0.0 if successes == 0 else low, 1.0 if successes == trials else high


def summary(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    successes = sum(outcome.success for outcome in outcomes)
    return {
        "episodes": len(outcomes),
        "successes": successes,
        "success_rate": successes / len(outcomes),
        "interval": list(wilson_interval(successes, len(outcomes))),
        "mean_steps": fmean(outcome.steps for outcome in outcomes),
    }


def report(by_task: dict[str, list[Outcome]]) -> dict[str, Any]:
    """What `robomix rollout --json` prints. Tasks are equally long, so `mean` pools them."""
    return {
        "tasks": [
            {"name": name, **summary(outcomes), "outcomes": list(map(asdict, outcomes))}
            for name, outcomes in by_task.items()
        ],
        "mean": summary([outcome for outcomes in by_task.values() for outcome in outcomes]),
    }

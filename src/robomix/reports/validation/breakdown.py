"""A policy's errors by joint and by step of the chunk, compared with two untrained baselines.

An L1 loss means little alone. Robots move slowly, so merely holding the last action often scores
better than a trained policy; and one mean hides which joint is wrong, and how soon.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from robomix.reports.validation.metrics import Validation, dataset_key

Floats = NDArray[np.float64]

POLICY = "policy"
# The metric under which each predictor's L1 is logged.
L1_METRICS = {POLICY: "L1 Loss", "hold": "Hold L1", "mean": "Mean L1"}


class EpisodeErrors(TypedDict):
    """The policy's error in each joint, summed over one held-out episode's samples."""

    episode: int
    samples: int
    sums: list[float]


class DatasetErrors(TypedDict):
    """Mean absolute errors on one dataset's held-out episodes, by predictor.

    The predictors are "policy", "hold" (the last action) and "mean" (of its training actions). A
    policy without `sample_actions` has only its `l1`.
    """

    name: str
    # In normalized units. `unbeaten` has the baselines whose L1 is no higher than the policy's.
    l1: dict[str, float]
    unbeaten: list[str]
    joints: list[str]
    by_joint: dict[str, list[float]]
    # For each step of the chunk, in normalized units.
    by_step: dict[str, list[float]]
    episodes: list[EpisodeErrors]


@dataclass
class _Sums:
    """One predictor's errors on one dataset."""

    # `(2, chunk)`: the sum at each step, and how many samples have that step.
    by_step: Floats
    # By episode, `(dims + 1,)`: the sum for each joint, and then the number of samples.
    by_episode: dict[int, Floats] = field(default_factory=dict)

    def add(self, other: "_Sums") -> None:
        self.by_step = self.by_step + other.by_step
        for episode, sums in other.by_episode.items():
            self.by_episode[episode] = self.by_episode.get(episode, 0) + sums

    def joint_means(self) -> list[float]:
        total = np.sum(list(self.by_episode.values()), axis=0)
        return (total[:-1] / total[-1]).tolist()

    def step_means(self) -> list[float]:
        """Up to the last step that any sample has."""
        totals, counts = self.by_step
        return (totals[counts > 0] / counts[counts > 0]).tolist()


class Breakdown:
    """Sums of absolute errors. As in `Validation`, batch size and ranks do not matter."""

    def __init__(self) -> None:
        # By dataset, then by predictor.
        self._sums: dict[str, dict[str, _Sums]] = {}

    def add(
        self,
        dataset: str,
        predictor: str,
        episodes: NDArray[np.int64],
        is_pad: NDArray[np.bool_],
        normalized: Floats,
        in_units: Floats,
    ) -> Floats:
        """Count one predictor's errors on a batch of one dataset, and return each sample's L1,
        `(n,)`.

        Args:
            episodes: `(n,)`, each sample's episode.
            is_pad: `(n, chunk)`, true for steps past the episode's end.
            normalized: `(n, chunk, dims)` absolute errors in normalized units.
            in_units: the same errors in robot units.
        """
        real = ~is_pad
        at_step = normalized.mean(axis=2) * real
        joints = in_units.mean(axis=1, where=real[:, :, None])
        counted = np.pad(joints, ((0, 0), (0, 1)), constant_values=1)
        by_episode = {e: counted[episodes == e].sum(axis=0) for e in np.unique(episodes).tolist()}
        self._count(dataset, predictor, _Sums(np.stack([at_step, real]).sum(axis=1), by_episode))
        return at_step.sum(axis=1) / real.sum(axis=1)

    def merge(self, other: "Breakdown") -> None:
        for dataset, predictors in other._sums.items():
            for predictor, sums in predictors.items():
                self._count(dataset, predictor, sums)

    def records(
        self, validation: Validation, joints: Mapping[str, Sequence[str]]
    ) -> list[DatasetErrors]:
        """The errors of each dataset with samples. `joints` has each dataset's dimension names."""
        means = validation.result() if self._sums else {}
        return [self._record(name, joints[name], means) for name in joints if name in self._sums]

    def _count(self, dataset: str, predictor: str, sums: _Sums) -> None:
        by_predictor = self._sums.setdefault(dataset, {})
        by_predictor.setdefault(predictor, _Sums(np.zeros_like(sums.by_step))).add(sums)

    def _record(
        self, name: str, joints: Sequence[str], means: Mapping[str, float]
    ) -> DatasetErrors:
        sums = self._sums[name]
        l1 = {predictor: means[dataset_key(m, name)] for predictor, m in L1_METRICS.items()}
        episodes = sorted(sums[POLICY].by_episode.items()) if POLICY in sums else []
        return {
            "name": name,
            "l1": l1,
            "unbeaten": [other for other in l1 if other != POLICY and l1[other] <= l1[POLICY]],
            "joints": list(joints),
            "by_joint": {predictor: errors.joint_means() for predictor, errors in sums.items()},
            "by_step": {predictor: errors.step_means() for predictor, errors in sums.items()},
            "episodes": [
                {"episode": episode, "samples": int(totals[-1]), "sums": totals[:-1].tolist()}
                for episode, totals in episodes
            ],
        }

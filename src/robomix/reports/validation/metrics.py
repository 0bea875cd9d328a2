"""Sums of per-sample metrics by dataset and episode, and every figure derived from them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomix.base.errors import ConfigError, DataError, listing, nearest, warn
from robomix.storage import reader_of

METRICS = ("Loss", "MSE Loss", "CE Loss", "L1 Loss", "Accuracy")

# The scope of a head's keys starts with this.
BY_HEAD = "by_head/"

_STATE_VERSION = 1


class ValidationState(TypedDict):
    """What `Validation.state_dict` gives: plain JSON values."""

    version: int
    sums: list[list[Any]]  # rows with the fields of `_EpisodeSum`


class Estimate(NamedTuple):
    """A mean, and its standard error where the data can give one."""

    mean: float
    error: float | None


class _EpisodeSum(NamedTuple):
    metric: str
    dataset: str
    episode: int | None  # None where `add` was given no episodes
    total: float
    samples: int


def _sums_of_v1(state: Mapping[str, Any]) -> list[_EpisodeSum]:
    return [_EpisodeSum(*row) for row in state["sums"]]


_STATE_READERS = {1: _sums_of_v1}


def metric_key(metric: str, scope: str | None = None) -> str:
    """The key of `metric` for one dataset or `by_head/<key>`, or else for the whole mixture."""
    return f"Validation/{metric}" if scope is None else f"Validation/{scope}/{metric}"


def dataset_key(metric: str, name: str) -> str:
    """`metric_key` for a dataset, whose first slash is escaped if it would read as a head's."""
    return metric_key(metric, name.replace("/", "%2F", 1) if name.startswith(BY_HEAD) else name)


def error_key(key: str) -> str:
    """The key under which a run logs the standard error of `key`."""
    return f"Standard Error/{key.removeprefix('Validation/')}"


class Validation:
    """Averages per-sample metrics within each dataset, then across datasets by training share.

    A plain mean would let the largest held-out set decide the result, whatever its part in
    training. Only sums are kept, so batch size, order and the number of ranks do not matter.

    >>> validation = Validation({"small": 1, "large": 1})
    >>> validation.add(["small", "large", "large"], {"Loss": [1.0, 0.0, 0.0]})
    >>> validation.result()
    {'Validation/Loss': 0.5, 'Validation/small/Loss': 1.0, 'Validation/large/Loss': 0.0}
    """

    def __init__(
        self, shares: Mapping[str, float], *, heads: Mapping[str, str] | None = None
    ) -> None:
        """A new `Validation` has counted no samples.

        Args:
            shares: each dataset's weight by name, usually `mixture.shares`. They need not sum to 1.
            heads: each dataset's normalization head by name, for the per-head metrics.
                `mixture.shares` carries these already.
        """
        for name, share in shares.items():
            if not isinstance(share, Real) or not 0 <= float(share) < math.inf:
                raise ConfigError(
                    f"The share of {name!r} must be a finite number of 0 or more, not {share!r}."
                )
        self._shares = {name: float(share) for name, share in shares.items()}
        self._heads = dict(heads or getattr(shares, "heads", None) or {})
        # metric -> dataset -> episode (None where it was not given) -> (sum, count)
        self._sums: dict[str, dict[str, dict[int | None, tuple[float, int]]]] = {}

    def add(
        self,
        datasets: Sequence[str],
        metrics: Mapping[str, ArrayLike],
        *,
        episodes: ArrayLike | None = None,
        masks: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Count one batch. Arrays, lists and tensors are all accepted.

        >>> validation.add(batch["dataset"], {"Loss": losses}, episodes=batch["episode"])

        Args:
            datasets: the dataset name of each of the `n` samples.
            metrics: `(n,)` values for each metric, by its name.
            episodes: `(n,)` episode numbers. Standard errors need them.
            masks: for some metrics, `(n,)` booleans that are false for samples without that metric,
                such as MSE on a VQA row.

        Raises:
            DataError: if a value is NaN or infinite. Nothing of the batch is counted then.
        """
        size = len(datasets)
        self._require_known(datasets)
        ids = [None] * size if episodes is None else _column("episodes", episodes, size).tolist()
        masks = masks or {}
        for metric in masks.keys() - metrics.keys():
            raise ConfigError(f"masks has {metric!r}, which is not one of the metrics given.")
        # Counted only once every metric has passed, so that a refused batch leaves no trace.
        samples = []
        for metric, given in metrics.items():
            values = _column(metric, given, size)
            present = _column(f"The mask of {metric}", masks.get(metric, np.ones(size)), size) != 0
            _require_finite(metric, values, present, datasets, ids)
            samples += [(metric, row, float(values[row])) for row in _rows(present)]
        for metric, row, value in samples:
            episode = ids[row]
            self._count(metric, datasets[row], None if episode is None else int(episode), value, 1)

    def result(self) -> dict[str, float]:
        """Return the mean of each metric for the mixture, for each dataset and for each head.

        The keys are `Validation/<metric>`, `Validation/<name>/<metric>` and
        `Validation/by_head/<key>/<metric>`. The mixture's mean covers the datasets that reported
        the metric. If none of them has a positive share, it is 0.0 and a warning is issued; see
        `measured`.
        """
        names = list(self._sums)
        if not any(map(self.measured, names)):
            names = list(dict.fromkeys([*METRICS, *names]))
        empty = [metric for metric in names if not self.measured(metric)]
        if empty:
            cause = "only datasets of weight 0 have samples" if self._sums else "it has no samples"
            warn(
                f"Validation reports 0.0 for {listing(empty)}, because {cause}. Hold out episodes "
                "of a dataset with a positive weight (val_split_ratio)."
            )
        means = {key: estimate.mean for key, estimate in self._estimates().items()}
        return {metric_key(metric): 0.0 for metric in empty} | means

    def standard_errors(self) -> dict[str, float]:
        """Return the standard error over episodes for each key of `result` that has one.

        A dataset needs at least two episodes. The mixture or a head needs a standard error for each
        of its datasets with a positive share.
        """
        return {key: error for key, (_, error) in self._estimates().items() if error is not None}

    def measured(self, metric: str = "Loss") -> bool:
        """Whether a dataset with a positive share has reported `metric`.

        Only then is the mixture's mean a real measurement that can be used to pick a checkpoint.
        """
        return any(self._shares[name] > 0 for name in self._sums.get(metric, ()))

    def by_episode(self, metric: str, name: str) -> dict[int | None, tuple[float, int]]:
        """The sum and the count of one dataset's samples in each of its episodes."""
        return dict(self._sums.get(metric, {}).get(name, {}))

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that have samples."""
        return list(self._sums)

    def state_dict(self) -> ValidationState:
        """The sums as plain JSON values, for `merge` on another rank."""
        sums = [
            [metric, name, episode, total, count]
            for metric, datasets in self._sums.items()
            for name, episodes in datasets.items()
            for episode, (total, count) in episodes.items()
        ]
        return {"version": _STATE_VERSION, "sums": sums}

    def merge(self, state: Mapping[str, Any]) -> None:
        """Add the samples that another rank counted, given its `state_dict()`.

        >>> merged = Validation(mixture.shares)
        >>> for state in states_of_all_ranks:
        ...     merged.merge(state)
        """
        try:
            read = reader_of(state.get("version"), _STATE_READERS, "This state")
        except DataError as error:
            # The state is an argument, not a file, so a wrong one is a wrong call.
            raise ConfigError(f"merge takes the state_dict() of a Validation. {error}") from None
        sums = read(state)
        self._require_known([row.dataset for row in sums])
        for row in sums:
            self._count(*row)

    def _count(self, metric: str, name: str, episode: int | None, total: float, count: int) -> None:
        episodes = self._sums.setdefault(metric, {}).setdefault(str(name), {})
        old_total, old_count = episodes.get(episode, (0.0, 0))
        episodes[episode] = (old_total + total, old_count + count)

    def _require_known(self, datasets: Sequence[str]) -> None:
        if isinstance(datasets, str):
            raise ConfigError("datasets must hold one name per sample, like batch['dataset'].")
        for name in datasets:
            if name not in self._shares:
                hint = nearest(str(name), list(self._shares))
                raise ConfigError(f"Validation has no share for the dataset {name!r}. {hint}")

    def _estimates(self) -> dict[str, Estimate]:
        estimates = {}
        for key, estimate in self._keyed_estimates():
            if key in estimates:
                raise ConfigError(
                    f"Two different metrics would have the key {key!r}. Rename the dataset, or "
                    "leave slashes out of the metric's name."
                )
            estimates[key] = estimate
        return estimates

    def _keyed_estimates(self) -> Iterator[tuple[str, Estimate]]:
        for metric, sums in self._sums.items():
            each = {name: _estimate(sums[name]) for name in self._shares if name in sums}
            if self.measured(metric):
                yield metric_key(metric), self._combined(each)
            by_head: dict[str, dict[str, Estimate]] = defaultdict(dict)
            for name, estimate in each.items():
                yield dataset_key(metric, name), estimate
                if self._heads.get(name):
                    by_head[self._heads[name]][name] = estimate
            for head, members in by_head.items():
                yield metric_key(metric, BY_HEAD + head), self._combined(members)

    def _combined(self, members: Mapping[str, Estimate]) -> Estimate:
        shares = [self._shares[name] for name in members]
        # A head that is only watched, with no weight at all, averages its datasets equally.
        return weighted(list(members.values()), shares if any(shares) else [1.0] * len(shares))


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


def _estimate(episodes: Mapping[int | None, tuple[float, int]]) -> Estimate:
    estimate = over_episodes(episodes.values())
    return estimate._replace(error=None) if None in episodes else estimate


def _column(name: str, values: Any, size: int) -> NDArray[np.float64]:
    if hasattr(values, "detach"):
        # A tensor, told without importing torch. NumPy lacks bfloat16, and MPS lacks float64.
        values = values.detach().cpu().double()
    try:
        column = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} must hold numbers: {error}") from error
    if column.shape != (size,):
        raise ConfigError(
            f"{name} has shape {column.shape}, but needs one value for each of the {size} samples. "
            "Reduce over every axis except the batch."
        )
    return column


def _rows(mask: NDArray[np.bool_]) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _require_finite(
    metric: str,
    values: NDArray[np.float64],
    present: NDArray[np.bool_],
    datasets: Sequence[str],
    episodes: Sequence[float | None],
) -> None:
    faulty = {}
    for row in _rows(present & ~np.isfinite(values)):
        episode = "" if episodes[row] is None else f", episode {episodes[row]:.0f}"
        faulty[f"{datasets[row]} ({'NaN' if np.isnan(values[row]) else 'infinite'}{episode})"] = row
    if faulty:
        raise DataError(
            f"{metric} is not finite for {listing(faulty)}. Run `robomix check` on the mixture; "
            "if the data is valid, the model has diverged and needs a lower learning rate."
        )

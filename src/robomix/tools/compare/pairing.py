"""Two runs on the episodes that both were measured on.

Episodes differ far more from each other than runs do, so two means with their own errors seldom
tell runs apart. The difference within each episode does. But it means something only where both
figures measure the same thing, so each is first checked for what it rests on.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from typing_extensions import NotRequired, TypedDict

from robomix.base.errors import listing
from robomix.base.properties import cached_property
from robomix.bundle import Bundle
from robomix.mixture import Features
from robomix.reports.validation import (
    L1_METRICS,
    METRICS,
    POLICY,
    ROLLOUT_METRICS,
    DatasetErrors,
    Estimate,
    MetricsRow,
    Validation,
    metric_key,
    over_episodes,
    rollout_key,
    weighted,
)
from robomix.storage import Json
from robomix.training import TrainSettings, ValidationRecord, policy_objective

# By episode, the sum of a figure and the number of samples.
_Sums = Mapping[Any, tuple[float, int]]

_L1 = L1_METRICS[POLICY]
_BASELINES = set(L1_METRICS.values()) - {_L1}


class Difference(TypedDict):
    """One figure of two runs, on the episodes that both were measured on."""

    # A dataset, a task, or None for the whole mixture or all tasks.
    name: str | None
    metric: str
    # For an error in robot units.
    joint: NotRequired[str]
    first: float
    other: float
    # The other's less the first's, and its paired standard error, which takes two episodes.
    difference: float
    standard_error: float | None
    episodes: int


class ComparedRun(TypedDict):
    """One run, beside the first. The first itself has no differences."""

    name: str
    folder: str
    step: int
    validation: list[Difference]
    joints: list[Difference]
    rollouts: list[Difference]
    # What could not be compared, and why.
    warnings: list[str]
    # By key of metrics.jsonl, its (step, value) points; only for keys that can be compared.
    curves: dict[str, list[list[float]]]


@dataclass(frozen=True, kw_only=True)
class Run:
    """One checkpoint with its validation, and its run's rows of metrics.jsonl."""

    name: str
    folder: Path
    settings: TrainSettings
    bundle: Bundle
    features: Features
    validated: ValidationRecord
    metrics: list[MetricsRow]

    @cached_property
    def validation(self) -> Validation:
        validation = Validation(self.validated["shares"])
        validation.merge(self.validated["sums"])
        return validation

    @cached_property
    def errors(self) -> dict[str, DatasetErrors]:
        return {dataset["name"]: dataset for dataset in self.validated["datasets"]}

    @cached_property
    def entries(self) -> dict[str, Mapping[str, Any]]:
        """By name, the fields that the mixture gave."""
        return {entry["name"]: entry["fields"] for entry in self.validated["mixture"]["entries"]}

    def keys(self, name: str) -> dict[int, str]:
        """By number, what identifies each held-out episode by content; empty in older bundles."""
        dataset = self.bundle.manifest.datasets.get(name)
        return dict(zip(dataset.val_episodes, dataset.val_keys, strict=False)) if dataset else {}


@dataclass(frozen=True)
class _Precondition:
    """Something that must be equal in two runs before some metrics of a dataset are comparable."""

    of: Callable[[Run, str], object]
    # Whether a metric depends on it. The errors by joint count as the metric None.
    affects: Callable[[str | None], bool]
    warning: str


def _chunks(run: Run, name: str) -> object:
    """What the actions mean. The state may differ, as it does with and without images."""
    dataset = run.bundle.manifest.datasets[name]
    actions, resample = dataset.actions, dataset.pipeline.resample
    deltas = [(a, dataset.state.kept[s]) for a, s in dataset.pipeline.delta_pairs]
    timing = run.features.actions.offsets, resample.stride, resample.strategy
    return (
        actions.columns,
        actions.spans,
        actions.kept,
        timing,
        deltas,
        dataset.head_groups("actions"),
    )


def _normalization(run: Run, name: str) -> object:
    normalizer = run.bundle.head(name).actions
    center, spread = normalizer.taken(normalizer.center), normalizer.taken(normalizer.spread)
    return center.tolist(), spread.tolist()


_CHUNKS = _Precondition(
    _chunks,
    lambda metric: True,
    "the chunks of {} differ in offsets, rate, columns or action space, so their validation "
    "metrics are not compared.",
)
_NORMALIZATION = _Precondition(
    _normalization,
    lambda metric: metric is not None,
    "the normalization of {} differs, so only errors in robot units are compared. Give both the "
    "same bundle, with `robomix train --bundle`.",
)
_TOKENS = _Precondition(
    lambda run, name: (run.bundle.tokenizer.fingerprint, run.bundle.token_width(name)),
    lambda metric: metric in ("Loss", "CE Loss", "Accuracy"),
    "the tokens of {} differ, so Loss, CE Loss and Accuracy are not compared.",
)
_OBJECTIVE = _Precondition(
    lambda run, name: policy_objective(run.settings.policy),
    lambda metric: metric in ("Loss", "MSE Loss"),
    "the policies define their losses differently, so Loss and MSE Loss are not compared.",
)
_PRECONDITIONS = [_CHUNKS, _NORMALIZATION, _TOKENS, _OBJECTIVE]


def beside(first: Run, other: Run) -> ComparedRun:
    """Compare `other` with `first`. A run that is compared with itself gets only its curves."""
    pair = _Pair(first, other)
    is_other = other is not first
    return {
        "name": other.name,
        "folder": str(other.folder),
        "step": other.validated["step"],
        "validation": list(pair.validation()) if is_other else [],
        "joints": list(pair.joints()) if is_other else [],
        "rollouts": list(pair.rollouts()) if is_other else [],
        "warnings": [text.format(listing(names)) for text, names in pair.obstacles.items()],
        "curves": pair.curves(),
    }


class _Pair:
    def __init__(self, first: Run, other: Run) -> None:
        self._first, self._other = first, other
        self._runs = first, other
        # Each warning, with the datasets that it is about.
        self.obstacles: dict[str, list[str]] = defaultdict(list)
        # For each dataset that both have, what they differ in.
        self._differences: dict[str, list[_Precondition]] = {}
        for name in first.entries | other.entries:
            self._examine(name)
        played = [run.settings.rollouts for run in self._runs]
        # The method, and the steps that are executed, are what users will want to compare.
        episodes = [
            settings.model_dump(include={"seed", "max_steps"}) for settings in played if settings
        ]
        self._same_rollouts = len(episodes) == 2 and episodes[0] == episodes[1]
        if episodes and not self._same_rollouts:
            self.obstacles[
                "the runs used different rollout settings, so their rollouts are not compared."
            ] = []

    def validation(self) -> Iterator[Difference]:
        """Yield the differences by metric, L1 Loss first: the whole mixture, then each dataset.

        The mixture is weighted by the first run's shares.
        """
        metrics = [m for m in self._first.validation.metrics if m not in _BASELINES]
        shares = self._first.validated["shares"]
        for metric in sorted(metrics, key=lambda metric: metric != _L1):
            rows = []
            for name in self._differences:
                if self._compares(metric, name):
                    row = _paired(name, metric, *self._by_episode(metric, name))
                    if row:
                        rows.append(row)
            weights = [shares[row["name"] or ""] for row in rows]
            if len(rows) > 1 and any(weights):
                yield _pooled(rows, weights)
            yield from rows

    def joints(self) -> Iterator[Difference]:
        for name in self._differences:
            both = [run.errors[name] for run in self._runs if name in run.errors]
            if len(both) < 2 or not self._compares(None, name):
                continue
            for at, joint in enumerate(both[0]["joints"]):
                sums = [
                    {e["episode"]: (e["sums"][at], e["samples"]) for e in errors["episodes"]}
                    for errors in both
                ]
                if row := _paired(name, "Error", *self._by_content(name, sums)):
                    yield {**row, "joint": joint}

    def rollouts(self) -> Iterator[Difference]:
        if not self._same_rollouts:
            return
        first, other = (_outcomes(run) for run in self._runs)
        for metric in ROLLOUT_METRICS:
            rows = []
            for task in first:
                if task in other:
                    row = _paired(
                        task, metric, _by_seed(first[task], metric), _by_seed(other[task], metric)
                    )
                    if row:
                        rows.append(row)
            if len(rows) > 1:
                yield _pooled(rows, [1.0] * len(rows))
            yield from rows

    def curves(self) -> dict[str, list[list[float]]]:
        """The other run's curves, for the metrics that are comparable between the two runs."""
        first, other = self._runs
        keys: list[str] = []
        if self._same_rollouts and _outcomes(first).keys() == _outcomes(other).keys():
            keys += map(rollout_key, ROLLOUT_METRICS)
        names = first.entries | other.entries
        is_same_split = all(operator.eq(*self._held_out(name)) for name in names)
        if first.validated["shares"] == other.validated["shares"]:
            for metric in dict.fromkeys([_L1, *METRICS, *first.validation.metrics]):
                if metric not in _BASELINES and all(self._compares(metric, n) for n in names):
                    if is_same_split:
                        keys.append(metric_key(metric))
                    keys.append(f"Training/{metric}")
        keys.append("Training/Step Seconds")
        points = {k: [[r["step"], r[k]] for r in other.metrics if k in r] for k in keys}
        return {key: curve for key, curve in points.items() if curve}

    def _by_episode(self, metric: str, name: str) -> list[_Sums]:
        return self._by_content(name, [r.validation.by_episode(metric, name) for r in self._runs])

    def _by_content(self, name: str, sums: Sequence[_Sums]) -> list[_Sums]:
        """Each run's sums under the episodes' keys if both have those, since numbers can move."""
        keys = [run.keys(name) for run in self._runs]
        if not all(keys):
            return list(sums)
        return [
            {by_number.get(episode, episode): value for episode, value in by_episode.items()}
            for by_number, by_episode in zip(keys, sums, strict=True)
        ]

    def _held_out(self, name: str) -> list[set[object]]:
        """The episodes that each run measured."""
        return [set(sums) for sums in self._by_episode("Loss", name)]

    def _examine(self, name: str) -> None:
        """Record how the two runs differ for one dataset, and the resulting warnings."""
        if not all(name in run.entries for run in self._runs):
            self.obstacles["only one of the runs has {}."].append(name)
            return
        if not self._is_same_data(name):
            warning = "{} names a different dataset in each run, so it is left out."
            self.obstacles[warning].append(name)
            return
        first, other = self._held_out(name)
        if first != other:
            outcome = (
                "only the common ones are compared"
                if first & other
                else "the runs have none in common"
            )
            self.obstacles[
                f"the held-out episodes of {{}} differ, and {outcome}. Give both runs one seed, or "
                "the same val_episodes."
            ].append(name)
        is_robot = all(name in run.bundle.manifest.datasets for run in self._runs)
        differences = [
            precondition
            for precondition in (_PRECONDITIONS if is_robot else [_OBJECTIVE])
            if precondition.of(self._first, name) != precondition.of(self._other, name)
        ]
        self._differences[name] = differences
        # Other chunks leave nothing to compare, and so nothing more to say.
        for precondition in [_CHUNKS] if _CHUNKS in differences else differences:
            self.obstacles[precondition.warning].append(name)

    def _is_same_data(self, name: str) -> bool:
        """Whether both runs mean the same dataset by this name.

        Any shared mark counts, because growing changes its content and moving changes its location.
        """
        marks = []
        for run in self._runs:
            fields, dataset = run.entries[name], run.bundle.manifest.datasets.get(name)
            identifiers = dataset and dataset.content, *map(fields.get, ("repo_id", "root", "vqa"))
            marks.append({*filter(None, identifiers), *run.keys(name).values()})
        return bool(marks[0] & marks[1])

    def _compares(self, metric: str | None, name: str) -> bool:
        return name in self._differences and not any(
            precondition.affects(metric) for precondition in self._differences[name]
        )


def _outcomes(run: Run) -> dict[str, list[Json]]:
    played = run.validated.get("rollouts")
    return {task["name"]: task["outcomes"] for task in played["tasks"]} if played else {}


def _by_seed(outcomes: Sequence[Json], metric: str) -> _Sums:
    return {o["seed"]: (o["success"] if metric == "Success" else o["score"], 1) for o in outcomes}


def _paired(name: str, metric: str, first: _Sums, other: _Sums) -> Difference | None:
    """The difference on the common episodes. Each is weighted by the first run's sample count."""
    common = [episode for episode in first if episode in other]
    if not common:
        return None
    first_sums = [first[episode] for episode in common]
    other_sums = [(other[e][0] / other[e][1] * first[e][1], first[e][1]) for e in common]
    change = over_episodes(
        [(b - a, n) for (a, n), (b, _) in zip(first_sums, other_sums, strict=True)]
    )
    return {
        "name": name,
        "metric": metric,
        "first": over_episodes(first_sums).mean,
        "other": over_episodes(other_sums).mean,
        "difference": change.mean,
        "standard_error": change.error,
        "episodes": len(common),
    }


def _pooled(rows: Sequence[Difference], weights: Sequence[float]) -> Difference:
    change = weighted([Estimate(r["difference"], r["standard_error"]) for r in rows], weights)
    first = weighted([Estimate(row["first"], None) for row in rows], weights).mean
    return {
        "name": None,
        "metric": rows[0]["metric"],
        "first": first,
        "other": first + change.mean,
        "difference": change.mean,
        "standard_error": change.error,
        "episodes": sum(row["episodes"] for row in rows),
    }

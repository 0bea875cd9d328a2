"""Everything that can be learnt from one entry alone: the check's task for an engine."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import xxhash

from robomix.checks.finding import Finding, Severity
from robomix.checks.rows import by_message, check_rows
from robomix.checks.signals import check_signals, episode_values
from robomix.checks.videos import check_videos
from robomix.config import MixtureConfig
from robomix.errors import DataError, RobomixError
from robomix.mixture import Mixture, RobotEntry, opening
from robomix.mixture.opening import Request
from robomix.mixture.transforms import Delta
from robomix.sources.lerobot.dataset import Dataset
from robomix.sources.lerobot.index import Oddity
from robomix.sources.roles import resolve_roles
from robomix.stats import Summary
from robomix.stats.compute import compute_statistics

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Survey:
    name: str
    findings: list[Finding] = field(default_factory=list)
    # The entry over its episodes with sound rows; None if it is unusable.
    entry: RobotEntry | None = None
    # Of "actions" and "state" as stored, over all those episodes.
    summaries: dict[str, Summary] = field(default_factory=dict)
    # Episode to a hash of its actions. Two episodes at rest are alike by chance, and have none.
    digests: dict[int, int] = field(default_factory=dict)


def survey(config: MixtureConfig, task: tuple[Request, Dataset | RobomixError]) -> Survey:
    """Check one robot entry. A fault that ends the work is a finding like any other."""
    request, dataset = task
    result = Survey(request.name)
    try:
        if isinstance(dataset, RobomixError):
            raise dataset
        _fill(result, request, dataset, config)
    except (RobomixError, OSError) as error:
        result.entry = None
        result.findings.append(unusable(request.name, error))
    return result


def unusable(name: str, error: Exception, kind: str = "unusable_entry") -> Finding:
    message = str(error).removeprefix(f"{name}: ")
    fix = "Mend the entry, or remove it; --write removes it."
    return Finding("error", kind, "whole entry", message, fix, dataset=name)


def _fill(result: Survey, request: Request, dataset: Dataset, config: MixtureConfig) -> None:
    selected, faults = opening.select_episodes(dataset, request.config), dataset.faults
    by_kind: dict[str, dict[int, str]] = defaultdict(dict)
    for episode in faults.keys() & selected:
        by_kind[faults[episode].kind][episode] = faults[episode].message
    for kind, messages in sorted(by_kind.items()):
        result.findings += by_message(kind, messages)
    result.findings += [_odd(oddity, "warning", "metadata") for oddity in dataset.oddities]

    roles = resolve_roles(dataset.index, request.config)
    result.findings += [_odd(oddity, "note", "columns") for oddity in roles.oddities]
    readable = [episode for episode in selected if episode not in faults]
    findings, sound = check_rows(dataset, readable, roles)
    result.findings += findings
    try:
        result.findings += check_videos(dataset, readable, list(roles.cameras.values()))
    except DataError as error:
        message = f"the videos could not be checked: {error}"
        fix = "Mend that before training with images."
        result.findings.append(Finding("warning", "videos_unchecked", "videos/", message, fix))

    result.entry = entry = opening.robot_entry(request, dataset, sound, config)
    if sound:
        entry.load()
        result.summaries = _summaries(entry, config)
        result.findings += check_signals(entry, result.summaries)
        # As float32, so that a copy stored in another type is still found.
        result.digests = {
            episode: xxhash.xxh3_128_intdigest(
                np.clip(actions, -3e38, 3e38).astype(np.float32).tobytes()
            )
            for episode, actions in episode_values(entry, "actions")
            if (actions != actions[0]).any()
        }


def _odd(oddity: Oddity, severity: Severity, place: str) -> Finding:
    return Finding(severity, oddity.kind, place, oddity.message, oddity.fix)


def _summaries(entry: RobotEntry, config: MixtureConfig) -> dict[str, Summary]:
    as_stored = replace(entry, delta=Delta(()))
    alone = Mixture(config.model_copy(update={"weights": None}), [as_stored], {})
    # Values too large to square have no statistics; they are reported as outliers.
    with suppress(DataError):
        return compute_statistics(alone, _InThisTask()).heads[entry.head]
    return {}


class _InThisTask:
    """An `Engine` for work inside a task, which already has its share of the machine."""

    def map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map(task, items)

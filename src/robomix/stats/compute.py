"""Statistics of a mixture: from its training episodes, after the transforms, pooled per head."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix import progress
from robomix.engine import Engine
from robomix.errors import DataError, listing
from robomix.mixture import Mixture
from robomix.mixture.heads import members_by_head
from robomix.stats import kernels
from robomix.stats.pieces import Piece, batched, pieces_of
from robomix.stats.quantiles import Intervals, Search, merge_bins, sorted_quantiles
from robomix.stats.summary import ROLES, Floats, Moments, Summary


@dataclass(frozen=True)
class Statistics:
    """Each maps to "actions" and "state"."""

    heads: dict[str, dict[str, Summary]]
    # Per entry, to show how the members of a head differ.
    members: dict[str, dict[str, Moments]]


def compute_statistics(mixture: Mixture, engine: Engine) -> Statistics:
    mixture.load(engine)
    most = mixture.config.delta_stats_max_rows
    pools = {
        (head, role): list(batched([p for e in members for p in pieces_of(e, role, most)]))
        for head, members in members_by_head(mixture.robots).items()
        for role in ROLES
    }
    tasks = [(batch, len(batches) == 1) for batches in pools.values() for batch in batches]
    results = iter(list(progress.track(engine.map(_measure, tasks), "Statistics", len(tasks))))
    statistics = Statistics(defaultdict(dict), defaultdict(dict))
    for (head, role), batches in pools.items():
        measured = list(islice(results, len(batches)))
        members = _by_member(batches, [parts for parts, _ in measured])
        pooled = _pooled(members, role)
        quantiles = measured[0][1]
        if quantiles is None:
            quantiles = _search(pooled, batches, engine)
        statistics.heads[head][role] = Summary.of(pooled, quantiles)
        for name, moments in members.items():
            statistics.members[name][role] = moments
    return Statistics(dict(statistics.heads), dict(statistics.members))


def moments_of(values: NDArray[Any]) -> Moments:
    """The moments of C-ordered `(rows, dims)` values, of which there is at least one row."""
    return Moments(len(values), *kernels.moments(values))


def _measure(task: tuple[list[Piece], bool]) -> tuple[list[Moments], Floats | None]:
    """Each piece's moments, and the quantiles too if these pieces are the whole pool."""
    pieces, is_whole = task
    if not is_whole:
        return [moments_of(piece.values()) for piece in pieces], None
    blocks = [piece.values() for piece in pieces]
    return [moments_of(block) for block in blocks], sorted_quantiles(np.concatenate(blocks))


def _by_member(
    batches: Sequence[Sequence[Piece]], measured: Sequence[Sequence[Moments]]
) -> dict[str, Moments]:
    parts = defaultdict(list)
    for batch, moments in zip(batches, measured, strict=True):
        for piece, part in zip(batch, moments, strict=True):
            parts[piece.entry.name].append(part)
    return {name: reduce(Moments.merged, own) for name, own in parts.items()}


def _pooled(members: dict[str, Moments], role: str) -> Moments:
    pooled = reduce(Moments.merged, members.values())
    if not np.isfinite(pooled.squares).all():
        raise DataError(
            f"{listing(members)}: {role} dimension {np.argmin(np.isfinite(pooled.squares))} holds "
            "values too large to square. Find them with `robomix check`, and exclude them."
        )
    return pooled


def _search(pooled: Moments, batches: Sequence[list[Piece]], engine: Engine) -> Floats:
    search = Search(pooled)
    while intervals := search.intervals():
        counted = engine.map(partial(_count, intervals), batches)
        bins = reduce(
            merge_bins, progress.track(counted, "Quantiles", len(batches)), intervals.empty_bins()
        )
        search.narrow(intervals, bins)
    return search.quantiles()


def _count(intervals: Intervals, pieces: list[Piece]) -> Floats:
    bins = intervals.empty_bins()
    for piece in pieces:
        intervals.tally(piece.values(), bins)
    return bins

"""Refuses to pool datasets that do not match. Every command that computes statistics calls this."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import chain

from robomix.base import progress
from robomix.base.errors import DataError, listing
from robomix.bundle.pooling.measuring import Measurements, without_entries
from robomix.bundle.pooling.members import Member, Mismatch
from robomix.bundle.pooling.mismatches import find_mismatches, misdeclared
from robomix.bundle.pooling.scales import scale_conflicts
from robomix.bundle.pooling.wording import accept_sentence
from robomix.engine import Engine, LocalEngine
from robomix.mixture import Mixture, RobotEntry, members_by_head
from robomix.mixture.config import MixtureConfig
from robomix.transforms import ROLES

_MOST_SHOWN = 3


def require_poolable(
    mixture: Mixture,
    engine: Engine | None = None,
    *,
    together: Sequence[RobotEntry] | None = None,
    only: Collection[str] | None = None,
) -> None:
    """Raise a `DataError` for the mismatches that `robomix check` reports as errors.

    Each entry is first judged on a small sample of its frames. Only a head in which that shows
    something is measured in full, to find the cause and the lines that fix it.

    Args:
        together: entries that are pooled whatever their heads are. By default each head is a pool.
        only: the names of the entries that are to be refused, if not all are pooled anew.
    """
    engine = engine or LocalEngine()
    if together:
        pools = [together]
    else:
        mixture.load(engine)
        pools = list(members_by_head(mixture.robots).values())
    names = set(mixture.names if only is None else only)
    pools = [pool for pool in pools if any(entry.name in names for entry in pool)]
    tasks = [(entry, len(pool) > 1) for pool in pools for entry in pool]
    screened = dict(zip(chain(*pools), engine.map(_screen, tasks), strict=True))
    found: list[Mismatch] = []
    for pool in pools:
        if names & _suspects([Member(entry, screened[entry]) for entry in pool]):
            found += _strong_mismatches(pool, mixture.config, engine)
    refuse(mismatch for mismatch in found if mismatch.member.name in names)


def refuse(mismatches: Iterable[Mismatch]) -> None:
    """Raise a `DataError` for the mismatches that their entries do not accept, if there are any."""
    # An entry's mismatches of one kind have the same lines, so the first says it all.
    distinct: dict[tuple[str, str], Mismatch] = {}
    for mismatch in mismatches:
        if not mismatch.member.entry.accepts(mismatch.kind):
            distinct.setdefault((mismatch.member.name, mismatch.kind), mismatch)
    if not distinct:
        return
    refused = list(distinct.values())
    lines = [
        f"{mismatch.member.name}: {mismatch.kind}, {mismatch.place}: {mismatch.message} "
        f"{accept_sentence(mismatch.member.entry, mismatch.kind)} {mismatch.fix}"
        for mismatch in refused[:_MOST_SHOWN]
    ]
    if others := dict.fromkeys(mismatch.member.name for mismatch in refused[_MOST_SHOWN:]):
        lines.append(f"There are more mismatches in {listing(others)}. Run `robomix check`.")
    raise DataError("\n".join(lines), kind=refused[0].kind, dataset=refused[0].member.name)


def _screen(task: tuple[RobotEntry, bool]) -> Measurements:
    entry, has_peers = task
    measurements = Measurements()
    measurements.screen(entry, with_ranges=has_peers)
    return measurements


def _suspects(members: Sequence[Member]) -> set[str]:
    """The names of all members for which `find_mismatches` can give a strong mismatch."""
    conflicts = (conflict for role in ROLES for conflict in scale_conflicts(members, role))
    # The cause may turn out to lie with the peer.
    suspects = {m for c in conflicts for m in (c.comparison.member, c.comparison.peer)}
    for member in members:
        if member.survey.wraps or any(mismatch.is_strong for mismatch in misdeclared(member)):
            suspects.add(member)
    return {member.name for member in suspects}


def _strong_mismatches(
    pool: Sequence[RobotEntry], config: MixtureConfig, engine: Engine
) -> list[Mismatch]:
    done = engine.map(partial(_measure, without_entries(config)), pool)
    measured = progress.track(done, "Comparing datasets", len(pool))
    by_name = {entry.name: result for result, entry in zip(measured, pool, strict=True)}
    return [mismatch for mismatch in find_mismatches(pool, by_name, config) if mismatch.is_strong]


def _measure(config: MixtureConfig, entry: RobotEntry) -> Measurements:
    measurements = Measurements()
    measurements.measure(entry, config)
    return measurements

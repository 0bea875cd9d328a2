"""From statistics to each head's normalizers, by the rules of a profile."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robomix.bundle.manifest import Head
from robomix.bundle.profiles import Profile
from robomix.engine import Engine
from robomix.errors import listing, warn
from robomix.mixture import Mixture, RobotEntry
from robomix.mixture.entries import naming
from robomix.mixture.heads import members_by_head
from robomix.mixture.transforms import Delta
from robomix.sources.lerobot.statistics import Stored, StoredStatistics, pooled
from robomix.stats import MODES, ROLES, Normalizer, Summary
from robomix.stats.compute import compute_statistics
from robomix.stats.normalize import NEEDS

# Head key to role to its statistics.
Exact = Mapping[str, dict[str, Summary]]
Theirs = dict[str, dict[str, Stored]]

# Rounding alone moves the extremes of a narrow dimension a little past their bound.
_SLACK = 1.25


def make_heads(
    mixture: Mixture, exact: Exact, profile: Profile, mode: str, engine: Engine
) -> dict[str, Head]:
    theirs: Theirs = {key: {} for key in exact}
    if profile.statistics != "exact":
        theirs = _usable(_trainer_statistics(mixture, profile, engine), profile, mode)
    if profile.one_range:
        _share_one_range(exact, theirs)
    deltas = {entry.head: entry.delta for entry in mixture.robots}
    heads = {
        key: _head(stats, theirs[key], deltas[key], profile, mode) for key, stats in exact.items()
    }
    _warn_about_flat_dimensions(heads, profile, MODES[mode])
    _warn_about_strays(heads, profile, MODES[mode])
    return heads


def padding(heads: Mapping[str, Head], profile: Profile, mode: str, width: int) -> list[float]:
    """What the zeros that pad a chunk become in each of `width` dimensions; empty if all stay 0.

    A trainer pads before it normalizes, and pads its statistics with zeros too.
    """
    if profile.formula is None:
        return []
    stats = {name: np.zeros(width) for name in NEEDS[mode]}
    if profile.one_range:
        widest = max(heads.values(), key=lambda head: head.action_dim)
        for name, values in stats.items():
            values[: widest.action_dim] = widest.trainer_stats["actions"][name]
    values = profile.formula.normalizer(stats, mode).normalize(np.zeros(width))
    # What an epsilon leaves is lost in the trainer's own arithmetic.
    values[np.abs(values) < 1e-5] = 0
    return values.tolist() if values.any() else []


def _head(
    stats: dict[str, Summary], theirs: dict[str, Stored], delta: Delta, profile: Profile, mode: str
) -> Head:
    normalizers, used = {}, dict(theirs)
    for role in ROLES:
        ours = normalizers[role] = Normalizer.of(stats[role], mode)
        if profile.formula is None:
            continue
        widened = () if role in theirs else ours.nearly_constant
        if widened:
            used[role] = _widened(stats[role], ours, mode)
        normalizer = profile.formula.normalizer(stats[role].arrays | used.get(role, {}), mode)
        normalizers[role] = replace(normalizer, nearly_constant=widened)
    return Head(stats, normalizers["actions"], normalizers["state"], delta, used)


def _widened(stats: Summary, ours: Normalizer, mode: str) -> Stored:
    """For a trainer that takes its statistics from us: those that bound its values as ours."""
    wide = np.isin(np.arange(len(stats.min)), ours.nearly_constant)
    if mode == "mean_std":
        return {"mean": stats.mean, "std": np.where(wide, ours.spread, stats.std)}
    return {
        "q01": np.where(wide, ours.center - ours.spread, stats.q01),
        "q99": np.where(wide, ours.center + ours.spread, stats.q99),
    }


def _trainer_statistics(mixture: Mixture, profile: Profile, engine: Engine) -> Theirs:
    """What the trainer would normalize with. It holds out no episode from its statistics."""
    readers = {entry.dataset.root: StoredStatistics(entry.dataset) for entry in mixture.robots}
    theirs = {
        key: {role: _pool(members, role, profile, readers) for role in ROLES}
        for key, members in members_by_head(mixture.robots).items()
    }
    # No metadata describes delta actions, so the trainer computes those from the data.
    unsplit = [
        replace(entry, held_out=np.zeros_like(entry.held_out))
        for entry in mixture.robots
        if entry.delta.pairs
    ]
    if unsplit:
        config = mixture.config.model_copy(update={"weights": None})
        for key, stats in compute_statistics(Mixture(config, unsplit, {}), engine).heads.items():
            theirs[key] = {role: summary.arrays for role, summary in stats.items()}
    return theirs


def _pool(
    members: Sequence[RobotEntry],
    role: str,
    profile: Profile,
    readers: Mapping[Path, StoredStatistics],
) -> Stored:
    parts = []
    for entry in members:
        selects = entry.config.episodes is not None or entry.config.excluded_episodes
        follows = selects and profile.statistics == "selection"
        vector = getattr(entry.frames.roles, role)
        with naming(entry.name):
            episodes = entry.whole.episodes.tolist() if follows else None
            parts.append(readers[entry.dataset.root].of(vector, episodes))
    return pooled(parts, [e.dataset.index.info.total_frames or 1 for e in members])


def _usable(theirs: Theirs, profile: Profile, mode: str) -> Theirs:
    usable = {
        key: {role: stats for role, stats in roles.items() if stats.keys() >= set(NEEDS[mode])}
        for key, roles in theirs.items()
    }
    if lacking := [f"{key} {role}" for key in usable for role in ROLES if role not in usable[key]]:
        warn(
            f"{profile.name} normalizes with each dataset's stored {' and '.join(NEEDS[mode])}, "
            f"which are missing or unusable for {listing(lacking, most=4)}. Exact statistics "
            "stand in. Give the trainer the same ones: `robomix export --to lerobot` writes them."
        )
    return usable


def _share_one_range(exact: Exact, theirs: Theirs) -> None:
    """Give every head's actions the extremes, per dimension, of all the heads that have it."""
    own = {key: exact[key]["actions"].overlaid(theirs[key].get("actions", {})) for key in exact}
    width = max(len(stats.min) for stats in own.values())
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    for stats in own.values():
        dims = slice(len(stats.min))
        low[dims], high[dims] = np.minimum(low[dims], stats.min), np.maximum(high[dims], stats.max)
    for key, stats in own.items():
        theirs[key]["actions"] = {"min": low[: len(stats.min)], "max": high[: len(stats.min)]}


def _warn_about_flat_dimensions(heads: dict[str, Head], profile: Profile, bound: float) -> None:
    notes = {
        "constant": "Constant dimensions become 0 and invert to their constant",
        "nearly_constant": "Nearly constant dimensions, which rest but for rare large values, "
        f"are scaled to keep those within ±{bound:g}",
    }
    if profile.formula is not None:
        notes["constant"] = f"Constant dimensions follow {profile.name}'s rule for them"
        notes["nearly_constant"] += ", through wider statistics that `robomix export` writes"
    for kind, note in notes.items():
        places = [
            f"{key} {role} [{listing(dims)}]"
            for key, head in heads.items()
            for role, normalizer in (("actions", head.actions), ("state", head.state))
            if (dims := getattr(normalizer, kind))
        ]
        if places:
            warn(f"{note}: {listing(places, most=4)}.")


def _warn_about_strays(heads: dict[str, Head], profile: Profile, bound: float) -> None:
    places = []
    for key, head in heads.items():
        extremes = [head.stats["actions"].min, head.stats["actions"].max]
        reach = np.abs(head.actions.normalize(extremes)).max(axis=0)
        if dims := np.flatnonzero(reach > bound * _SLACK).tolist():
            places.append(f"{key} [{listing(dims)}] up to {reach.max():.3g}")
    if places:
        warn(
            f"Under {profile.name}'s normalization, actions land far outside ±{bound:g}: "
            f"{listing(places, most=4)}. The stored statistics are stale, or the dimension rests "
            "but for rare large values. Such values widen the alphabet, and may outgrow the "
            "vocabulary. Drop the dimension, or fit with --exact-stats and export those."
        )

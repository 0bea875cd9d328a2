"""Measures new data under a frozen tokenizer and statistics, to tell when a refit is due.

Token counts are compared with those of a fresh fit. That fit sees all the changed datasets, but
only a few of the others, which stand for the rest. It is evaluated on episodes that it never saw,
because BPE merges memorize a small dataset.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robomix.base import progress
from robomix.base.errors import ConfigError, without_any_warning
from robomix.bundle.bundle import Bundle
from robomix.bundle.chunk_sampling import fit_shares, judged_draws, part_of
from robomix.bundle.fit_report import ExtensionReport, NewData
from robomix.bundle.new_bundle import FittedHeads, fit_heads, learn_tokenizer
from robomix.bundle.normalization import Head
from robomix.bundle.profiles import Profile
from robomix.engine import Engine
from robomix.mixture import Mixture, Part, RobotEntry, members_by_head
from robomix.tokenizer import Tokenizer
from robomix.transforms import ROLES, in_one_order

# A fitted head has 2% of each dimension outside q01 to q99, and one member a few times that.
_MOST_OUTSIDE = 0.25
_MOST_CLIPPED = 0.01
_MOST_TOKENS = 1.25
_STAND_INS = 24
_MOST_CHUNKS = 100_000

_Fresh = tuple[FittedHeads, Tokenizer]


def extension_report(
    parent: Bundle,
    bundle: Bundle,
    mixture: Mixture,
    changed: Sequence[RobotEntry],
    profile: Profile,
    engine: Engine,
) -> ExtensionReport:
    """Report how the new data does in `bundle`, which extends `parent`.

    `changed` are the entries whose data, steps or statistics are new in `bundle`.
    """
    assert bundle.manifest.parent is not None
    refitted = bundle.manifest.parent.refitted
    new = {entry.name: _new_episodes(entry, parent) for entry in changed}
    trial = [_with_some_held_out(entry, new[entry.name]) for entry in changed]
    fresh = _fresh_fit(bundle, mixture, trial, profile, engine) if trial else None
    rows = [
        _new_data(entry, new[entry.name], bundle, fresh, len(trial), mixture.seed)
        for entry in progress.track(trial, "New data", len(trial))
    ]
    frozen = [row for row in rows if row["head"] in parent.heads and row["head"] not in refitted]
    strayed = (row["head"] for row in frozen if row["lost"] or row["most_outside"] > _MOST_OUTSIDE)
    return {
        "parent": parent.fingerprint,
        "new_heads": [key for key in bundle.heads if key not in parent.heads],
        "refitted_heads": refitted,
        "datasets": rows,
        "heads_due": list(dict.fromkeys(strayed)),
        "tokenizer_due": [row["name"] for row in rows if _outgrew_the_tokenizer(row)],
    }


def _outgrew_the_tokenizer(row: NewData) -> bool:
    is_longer = row["tokens"] > _MOST_TOKENS * (row["fresh_tokens"] or np.inf)
    return is_longer or row["clipped_share"] > _MOST_CLIPPED


def _new_episodes(entry: RobotEntry, parent: Bundle) -> Part:
    """The entry's episodes that the parent lacks. If it lacks none, all count as new."""
    was = parent.manifest.datasets.get(entry.name)
    is_new = ~np.isin(entry.whole.episodes, was.train_episodes + was.val_episodes if was else [])
    return entry.kept.subset(is_new) if is_new.any() else entry.kept


def _with_some_held_out(entry: RobotEntry, new: Part) -> RobotEntry:
    """The entry with at least one new episode held out, if it has one to spare."""
    if np.isin(new.episodes, entry.val.episodes).any():
        return entry
    held_out = entry.held_out | np.isin(entry.whole.episodes, new.episodes[::10])
    return entry if held_out.all() else replace(entry, held_out=held_out)


def _fresh_fit(
    bundle: Bundle, mixture: Mixture, trial: Sequence[RobotEntry], profile: Profile, engine: Engine
) -> _Fresh | None:
    """Fit from scratch for comparison. Returns None if that fails, as with a small vocabulary."""
    shares = fit_shares(mixture)
    names = {entry.name for entry in trial}
    others = [entry for entry in mixture.robots if entry.name not in names and shares[entry.name]]
    stand_ins = others[:: -(-len(others) // _STAND_INS) or 1]
    factor = sum(shares[e.name] for e in others) / (sum(shares[e.name] for e in stand_ins) or 1)
    entries = []
    for members in members_by_head([*trial, *stand_ins]).values():
        groups = {role: in_one_order(e.groups(role) for e in members) or () for role in ROLES}
        entries += [entry.placed_among(groups) for entry in members]
    weights = [shares[e.name] * (1 if e.name in names else factor) for e in entries]
    settings = bundle.manifest.settings
    settings = settings.model_copy(
        update={"total_chunks": min(settings.total_chunks, _MOST_CHUNKS)}
    )
    # Its warnings would be about a bundle that nobody gets.
    with without_any_warning():
        try:
            fitted = fit_heads(part_of(mixture, entries, weights), profile, settings, engine)
            return fitted, learn_tokenizer(fitted, engine)
        except ConfigError:
            return None


def _new_data(
    entry: RobotEntry, new: Part, bundle: Bundle, fresh: _Fresh | None, datasets: int, seed: int
) -> NewData:
    head = bundle.head(entry.name)
    outside = {role: np.zeros(entry.widths[role]) for role in ROLES}
    moves = {role: np.zeros(entry.widths[role], bool) for role in ROLES}
    chunks = clipped = coefficients = 0
    for draw in judged_draws(entry, new, datasets, seed):
        samples = entry.samples(draw.rows_and_counts()[0], (0,))
        for role in ROLES:
            values = getattr(samples, role)
            normalizer = getattr(head, role)
            stats = head.stats_in_use(role)
            is_outside = (values < normalizer.taken(stats.q01)) | (
                values > normalizer.taken(stats.q99)
            )
            outside[role] += is_outside.mean(axis=1).sum(axis=0)
            moves[role] |= (values != normalizer.taken(normalizer.center)).any(axis=(0, 1))
        counts = head.encode(head.actions.normalize(samples.actions), bundle.tokenizer).clipped
        chunks += len(counts)
        clipped += int(np.count_nonzero(counts))
        coefficients += int(counts.sum())
    unseen = new.subset(np.isin(new.episodes, entry.val.episodes))

    def mean_tokens(head: Head, tokenizer: Tokenizer) -> float:
        blocks = judged_draws(entry, unseen if unseen.frames else new, datasets, seed)
        actions = (entry.chunks(draw.rows_and_counts()[0])[0] for draw in blocks)
        lengths = [head.encode(head.actions.normalize(a), tokenizer).lengths for a in actions]
        return float(np.concatenate(lengths).mean())

    lost = []
    for role in ROLES:
        normalizer = getattr(head, role)
        was_constant = normalizer.taken(normalizer.spread) == 0
        lost += [f"{role} {dim}" for dim in np.flatnonzero(moves[role] & was_constant)]
    fresh_tokens = None
    if fresh is not None and unseen.frames:
        fitted, tokenizer = fresh
        fresh_entry = fitted.mixture.entry(entry.name)
        assert isinstance(fresh_entry, RobotEntry)
        fresh_tokens = mean_tokens(fitted.head_of(fresh_entry), tokenizer)
    return {
        "name": entry.name,
        "head": entry.head,
        "episodes": len(new.episodes),
        "chunks": chunks,
        "outside": {role: (counts / chunks).tolist() for role, counts in outside.items()},
        "most_outside": float(np.concatenate([*outside.values()]).max() / chunks),
        "lost": lost,
        "clipped_coefficients": coefficients,
        "clipped_share": clipped / chunks,
        "tokens": mean_tokens(head, bundle.tokenizer),
        "fresh_tokens": fresh_tokens,
    }

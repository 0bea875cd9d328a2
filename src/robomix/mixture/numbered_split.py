"""Splits by episode number: `split: ranked`, and both splits under version 1 of the conventions.

Each episode has a score that depends only on the seed, the dataset's identity and the episode's id.
In the ranked split, an entry holds out its lowest-scoring episodes, which gives an exact count. In
the stable split, it holds out those below a fixed score, so no episode's side depends on the
others. Entries that overlap in one dataset are split together, so that no episode is on both sides.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.mixture.config import MixtureConfig, source_name
from robomix.mixture.entries import Entry, VqaEntry
from robomix.mixture.split_history import Mask
from robomix.mixture.split_requests import holds_out_all, named_episodes, ratio_of, split_kind
from robomix.transforms import Ints


@dataclass(frozen=True)
class Claim:
    """An entry's distinct episode ids, and the share of them that it wants held out."""

    episodes: Ints
    ratio: float
    # Those that its `val_episodes` names. The ratio is then 0.
    named: Ints | None = None


def split_by_number(entries: Sequence[Entry], config: MixtureConfig) -> dict[str, Mask]:
    """Return each entry's mask of held-out episodes, by the entry's name."""
    return dict(
        pair for members in _by_dataset(entries) for pair in _split_dataset(members, config)
    )


def held_out(claims: Sequence[Claim], identity: str, seed: int) -> list[Mask]:
    """Compute the ranked split: a mask of held-out episodes for each claim on one dataset.

    A positive ratio holds out `round(ratio * n)` episodes, and at least one. Every claim keeps at
    least one episode for training, unless all are named. An episode that one claim holds out is
    held out in all, so overlapping claims may get more than they ask for.
    """
    orders = [np.argsort(scores(claim.episodes, seed, identity)) for claim in claims]
    if len(claims) == 1 and claims[0].named is None:
        mask = np.zeros(len(claims[0].episodes), bool)
        mask[orders[0][: _wanted(claims[0])]] = True
        return [mask]
    ranked = [claim.episodes[order] for claim, order in zip(claims, orders, strict=True)]
    named = _named(claims)
    kept = _union([claim.episodes for claim in claims if len(claim.episodes) == 1])
    spared = _union([claim.episodes for claim in claims if claim.ratio == 0])
    while True:
        picks = [
            _pick(ids, _wanted(c), kept, spared) for c, ids in zip(claims, ranked, strict=True)
        ]
        held = _union([named, *picks])
        masks = [np.isin(claim.episodes, held) for claim in claims]
        emptied = [ids for ids, mask in zip(ranked, masks, strict=True) if mask.all()]
        unnamed = (_outside(ids, named) for ids in emptied)
        releasable = [ids[-1] for ids in unnamed if len(ids)]
        if not releasable:
            return masks
        kept = np.append(kept, releasable[0])


def held_out_stably(claims: Sequence[Claim], identity: str, seed: int) -> list[Mask]:
    """Compute the stable split, with the same arguments and results as `held_out`.

    Claims that name their episodes come first. Then each claim uses `below` to decide the episodes
    that no earlier claim has, so adding a claim moves no episode. If that leaves a claim with an
    empty side, its lowest new episode is held out, or its highest is trained on.
    """
    held = named = _named(claims)
    decided = _union([claim.episodes for claim in claims if claim.named is not None])
    for claim in claims:
        ranked = claim.episodes[np.argsort(scores(claim.episodes, seed, identity))]
        new = _outside(ranked, decided)
        held = _union([held, new[below(new, claim.ratio, identity, seed)]])
        decided = _union([decided, new])
        if claim.ratio and not np.isin(ranked, held).any():
            held = _union([held, new[:1]])
        if np.isin(ranked, held).all():
            candidates = new if len(new) else _outside(ranked, named)
            held = _outside(held, candidates[-1:])
    return [np.isin(claim.episodes, held) for claim in claims]


def below(episodes: Ints, ratio: float, identity: str, seed: int) -> Mask:
    """The stable rule: true for the episodes whose score, as a fraction, is below `ratio`."""
    return fractions(episodes, seed, identity) < ratio


def fractions(numbers: NDArray[np.integer], seed: int, label: str) -> NDArray[np.float64]:
    """Return the `scores` scaled to the range from 0 up to, but not including, 1."""
    return (scores(numbers, seed, label) >> np.uint64(11)) / 2.0**53


def scores(numbers: NDArray[np.integer], seed: int, label: str) -> NDArray[np.uint64]:
    """A score for each number, by SplitMix64. Distinct numbers never tie.

    Unlike the draws of NumPy's generators, these are the same in every release.
    """
    key = np.uint64(xxhash.xxh3_64_intdigest(f"{seed}:{label}".encode(errors="replace")))
    score = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    score = (score ^ (score >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    score = (score ^ (score >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return score ^ (score >> np.uint64(31))


def _wanted(claim: Claim) -> int:
    """Return how many episodes a claim should hold out."""
    count = len(claim.episodes)
    if claim.ratio == 0 or count < 2:
        return 0
    return min(max(int(claim.ratio * count + 0.5), 1), count - 1)


def _pick(ranked: Ints, count: int, kept: Ints, spared: Ints) -> Ints:
    """The first `count` that may be held out, sparing those of a ratio-0 claim where possible."""
    allowed = _outside(ranked, kept)
    preferred = _outside(allowed, spared)
    return (preferred if len(preferred) else allowed)[:count]


def _named(claims: Sequence[Claim]) -> Ints:
    return _union([claim.named for claim in claims if claim.named is not None])


def _union(groups: list[Ints]) -> Ints:
    return np.unique(np.concatenate([np.empty(0, np.int64), *groups]))


def _outside(ids: Ints, others: Ints) -> Ints:
    return ids[~np.isin(ids, others)]


def _split_dataset(members: list[Entry], config: MixtureConfig) -> Iterator[tuple[str, Mask]]:
    is_stable = split_kind(members[0], config) == "stable"
    if is_stable:
        members = sorted(members, key=lambda entry: entry.position)
    names = [source_name(entry.config) for entry in members]
    identity = names[0] if is_stable else min(names)
    is_split = any(ratio_of(entry, config) or entry.config.val_episodes for entry in members)
    units = [_units(entry) if is_split else entry.whole.episodes for entry in members]
    claims = [_claim(entry, ids, config) for entry, ids in zip(members, units, strict=True)]
    masks = (held_out_stably if is_stable else held_out)(claims, identity, config.seed)
    for entry, ids, claim, mask in zip(members, units, claims, masks, strict=True):
        if len(mask) and mask.all():
            raise holds_out_all(entry)
        yield entry.name, mask if ids is claim.episodes else np.isin(ids, claim.episodes[mask])


def _claim(entry: Entry, units: Ints, config: MixtureConfig) -> Claim:
    distinct = np.unique(units) if isinstance(entry, VqaEntry) else units
    named = named_episodes(entry)
    if named is None:
        return Claim(distinct, ratio_of(entry, config))
    return Claim(distinct, 0, units[np.isin(entry.whole.episodes, named)])


def _units(entry: Entry) -> Ints:
    """Return the unit that each row is split by: its episode, or for VQA data its image."""
    groups = entry.source.groups if isinstance(entry, VqaEntry) else None
    return entry.whole.episodes if groups is None else groups[entry.whole.episodes]


def _by_dataset(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Group the entries that share a folder or a repo_id."""
    groups: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        keys = _dataset_keys(entry)
        joined = {id(group): group for key in keys if (group := groups.get(key))}
        group, *others = [*joined.values(), [entry]]
        for member in (member for other in others for member in other):
            group.append(member)
            groups.update(dict.fromkeys(_dataset_keys(member), group))
        groups.update(dict.fromkeys(keys, group))
    distinct = {id(group): group for group in groups.values()}.values()
    return list(distinct)


def _dataset_keys(entry: Entry) -> list[Hashable]:
    if isinstance(entry, VqaEntry):
        return [("vqa", entry.source.identity)]
    repo_ids = [entry.config.repo_id] if entry.config.repo_id else []
    return [("origin", entry.origin), *repo_ids]

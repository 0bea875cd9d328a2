"""Which episodes are held out.

Each episode has a score that depends only on the seed, the dataset's identity and its id. An
entry holds out its lowest-scoring episodes. The difficulty is entries that overlap in one
dataset: they are settled together, so that no episode is on both sides.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.config import MixtureConfig
from robomix.errors import listing, warn
from robomix.mixture.entries import Entry, VqaEntry
from robomix.mixture.names import source_name
from robomix.transforms import Ints


@dataclass(frozen=True)
class Claim:
    """An entry's distinct episode ids, and the share of them that it wants held out."""

    episodes: Ints
    ratio: float


def split_entries(entries: list[Entry], config: MixtureConfig) -> list[Entry]:
    """The same entries, with their held-out episodes marked."""
    split: dict[str, Entry] = {}
    for identity, members in _by_dataset(entries):
        ratios = [_ratio(entry, config) for entry in members]
        units = [_units(entry) if any(ratios) else entry.whole.episodes for entry in members]
        distinct = [np.unique(u) if isinstance(members[0], VqaEntry) else u for u in units]
        masks = held_out(list(map(Claim, distinct, ratios)), identity, config.seed)
        for entry, own, ids, mask in zip(members, units, distinct, masks, strict=True):
            split[entry.name] = replace(
                entry, held_out=mask if own is ids else np.isin(own, ids[mask])
            )
    result = [split[entry.name] for entry in entries]
    _note_unusual_splits(result, config)
    return result


def held_out(claims: Sequence[Claim], identity: str, seed: int) -> list[NDArray[np.bool_]]:
    """For each claim on one dataset, a mask over its episodes: true where held out.

    A positive ratio holds out `round(ratio * n)` episodes, at least one, and every claim keeps at
    least one. What one claim holds out, all do, so overlapping claims may get more than they ask.
    """
    orders = [np.argsort(scores(claim.episodes, seed, identity)) for claim in claims]
    if len(claims) == 1:
        mask = np.zeros(len(claims[0].episodes), bool)
        mask[orders[0][: _wanted(claims[0])]] = True
        return [mask]
    ranked = [claim.episodes[order] for claim, order in zip(claims, orders, strict=True)]
    kept = _union([claim.episodes for claim in claims if len(claim.episodes) == 1])
    spared = _union([claim.episodes for claim in claims if claim.ratio == 0])
    while True:
        held = _union(
            [_pick(ids, _wanted(c), kept, spared) for c, ids in zip(claims, ranked, strict=True)]
        )
        masks = [np.isin(claim.episodes, held) for claim in claims]
        emptied = [ids for ids, mask in zip(ranked, masks, strict=True) if len(ids) and mask.all()]
        if not emptied:
            return masks
        kept = np.append(kept, emptied[0][-1])


def scores(numbers: Ints, seed: int, label: str) -> NDArray[np.uint64]:
    """A score for each number, by SplitMix64. Distinct numbers never tie.

    Unlike the draws of NumPy's generators, these are the same in every release.
    """
    key = np.uint64(xxhash.xxh3_64_intdigest(f"{seed}:{label}".encode(errors="replace")))
    score = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    score = (score ^ (score >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    score = (score ^ (score >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return score ^ (score >> np.uint64(31))


def _wanted(claim: Claim) -> int:
    count = len(claim.episodes)
    if claim.ratio == 0 or count < 2:
        return 0
    return min(max(int(claim.ratio * count + 0.5), 1), count - 1)


def _pick(ranked: Ints, count: int, kept: Ints, spared: Ints) -> Ints:
    """The first `count` that may be held out, sparing those of a ratio-0 claim where possible."""
    allowed = ranked[~np.isin(ranked, kept)]
    preferred = allowed[~np.isin(allowed, spared)]
    return (preferred if len(preferred) else allowed)[:count]


def _union(groups: list[Ints]) -> Ints:
    return np.unique(np.concatenate([np.empty(0, np.int64), *groups]))


def _ratio(entry: Entry, config: MixtureConfig) -> float:
    own = entry.config.val_split_ratio
    return config.val_split_ratio if own is None else own


def _units(entry: Entry) -> Ints:
    """What is held out whole: an episode, or all the questions on one image."""
    groups = entry.source.groups if isinstance(entry, VqaEntry) else None
    return entry.whole.episodes if groups is None else groups[entry.whole.episodes]


def _by_dataset(entries: list[Entry]) -> list[tuple[str, list[Entry]]]:
    """Entries that share a folder or a repo_id, with an identity that survives a move."""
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
    return [(min(source_name(entry.config) for entry in group), group) for group in distinct]


def _dataset_keys(entry: Entry) -> list[Hashable]:
    if isinstance(entry, VqaEntry):
        return [("vqa", entry.source.identity)]
    return [("origin", entry.origin), *([entry.config.repo_id] if entry.config.repo_id else [])]


def _note_unusual_splits(entries: list[Entry], config: MixtureConfig) -> None:
    notes = defaultdict(list)
    for entry in entries:
        wanted, held, count = _ratio(entry, config) > 0, entry.held_out.any(), len(entry.held_out)
        if count == 0:
            notes["No episode is selected, so the share is 0"].append(entry.name)
        elif wanted and not held:
            why = "A single episode trains" if count == 1 else "Other entries need these episodes"
            notes[f"{why}, so nothing is held out for validation"].append(entry.name)
        elif held and not wanted:
            notes[
                "Episodes that another entry of the same dataset holds out are held out here "
                "too, despite val_split_ratio 0"
            ].append(entry.name)
    for note, names in notes.items():
        warn(f"{note}: {listing(names)}.")

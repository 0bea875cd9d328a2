"""Which episodes are held out.

Each episode has a score that depends only on the seed, the dataset's identity and its id. In the
ranked split an entry holds out its lowest-scoring episodes, which gives an exact count. In the
stable split it holds out those below a fixed score, so no episode's side depends on the others.
The difficulty is entries that overlap in one dataset: they are settled together, so that no
episode is on both sides.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.config import MixtureConfig
from robomix.errors import ConfigError, listing, numbered, warn
from robomix.mixture.entries import Entry, VqaEntry
from robomix.mixture.names import source_name
from robomix.transforms import Ints

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Claim:
    """An entry's distinct episode ids, and the share of them that it wants held out."""

    episodes: Ints
    ratio: float
    # Those that its `val_episodes` names. The ratio is then 0.
    named: Ints | None = None


class _Note(NamedTuple):
    """What is unusual about an entry's split."""

    kind: str
    # A sentence without its full stop, to be followed by the names of the entries.
    text: str


def split_entries(entries: list[Entry], config: MixtureConfig) -> list[Entry]:
    """The same entries, with their held-out episodes marked."""
    split: dict[str, Entry] = {}
    notes: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for members in _by_dataset(entries):
        for entry, note in _split_dataset(members, config):
            split[entry.name] = entry
            if note and not entry.accepts(note.kind):
                notes[note.kind].setdefault(note.text, []).append(entry.name)
    for kind, by_text in notes.items():
        sentences = (f"{text}: {listing(names, most=4)}." for text, names in by_text.items())
        warn(" ".join(sentences), kind)
    return [split[entry.name] for entry in entries]


def held_out(claims: Sequence[Claim], identity: str, seed: int) -> list[Mask]:
    """The ranked split. For each claim on one dataset, a mask: true for a held-out episode.

    A positive ratio holds out `round(ratio * n)` episodes, at least one, and every claim keeps at
    least one that is not named. What one claim holds out, all do, so overlapping claims may get
    more than they ask.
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
        if not (free := [own[-1] for ids in emptied if len(own := _outside(ids, named))]):
            return masks
        kept = np.append(kept, free[0])


def held_out_stably(claims: Sequence[Claim], identity: str, seed: int) -> list[Mask]:
    """The stable split, as `held_out` gives the ranked one.

    Claims that name their episodes come first. Then each decides, by `below`, the episodes that no
    earlier one has, so a claim that is added moves nothing. Only if that leaves it without a side,
    its lowest new episode is held out, or its highest trains.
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
            held = _outside(held, (new if len(new) else _outside(ranked, named))[-1:])
    return [np.isin(claim.episodes, held) for claim in claims]


def below(episodes: Ints, ratio: float, identity: str, seed: int) -> Mask:
    """The stable rule: true for the episodes whose score, as a fraction, is below `ratio`."""
    return (scores(episodes, seed, identity) >> np.uint64(11)) / 2.0**53 < ratio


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
    allowed = _outside(ranked, kept)
    preferred = _outside(allowed, spared)
    return (preferred if len(preferred) else allowed)[:count]


def _named(claims: Sequence[Claim]) -> Ints:
    return _union([claim.named for claim in claims if claim.named is not None])


def _union(groups: list[Ints]) -> Ints:
    return np.unique(np.concatenate([np.empty(0, np.int64), *groups]))


def _outside(ids: Ints, others: Ints) -> Ints:
    return ids[~np.isin(ids, others)]


def _split_dataset(
    members: list[Entry], config: MixtureConfig
) -> Iterator[tuple[Entry, _Note | None]]:
    """Each entry of one dataset with its split, and what is unusual about that, if anything."""
    if is_stable := config.split == "stable":
        members = sorted(members, key=lambda entry: entry.position)
    names = list(dict.fromkeys(source_name(entry.config) for entry in members))
    identity = names[0] if is_stable else min(names)
    if is_stable and len(names) > 1:
        message = f"{listing(names)} are one dataset. Its split follows the first name."
        warn(f"{message} Keep it first.", "split_order", names[0])
    is_split = any(_ratio(entry, config) or entry.config.val_episodes for entry in members)
    units = [_units(entry) if is_split else entry.whole.episodes for entry in members]
    claims = [_claim(entry, own, config) for entry, own in zip(members, units, strict=True)]
    masks = (held_out_stably if is_stable else held_out)(claims, identity, config.seed)
    for entry, own, claim, mask in zip(members, units, claims, masks, strict=True):
        if len(mask) and mask.all():
            raise ConfigError(
                f"{entry.name}: val_episodes holds out all of its episodes, and its statistics "
                "need one that trains. Name fewer. To validate on it only, give it weight 0."
            )
        note = _note(claim, mask)
        if is_stable and claim.named is None and len(mask) > 1:
            note = _stable_note(mask, below(claim.episodes, claim.ratio, identity, config.seed))
            note = note or _note(claim, mask)
        held = mask if own is claim.episodes else np.isin(own, claim.episodes[mask])
        yield replace(entry, held_out=held), note


def _claim(entry: Entry, units: Ints, config: MixtureConfig) -> Claim:
    distinct = np.unique(units) if isinstance(entry, VqaEntry) else units
    if (named := entry.config.val_episodes) is None:
        return Claim(distinct, _ratio(entry, config))
    if strays := sorted(set(named) - _nameable(entry)):
        raise ConfigError(
            f"{entry.name}: val_episodes names {numbered('episode', strays)}, which the entry does "
            'not have. Correct it, or add that to "episodes".'
        )
    return Claim(distinct, 0, units[np.isin(entry.whole.episodes, named)])


def _nameable(entry: Entry) -> set[int]:
    """An episode that is left out, by the file or as faulty, is on neither side."""
    own, excluded = entry.config.episodes, entry.config.excluded_episodes or ()
    if own is not None:
        return {*own, *excluded}
    if isinstance(entry, VqaEntry):
        return set(range(len(entry.source)))
    known = {*entry.info.lengths, *(fault.episode for fault in entry.info.faults)}
    return known.difference(entry.info.unlisted).union(excluded)


def _ratio(entry: Entry, config: MixtureConfig) -> float:
    if entry.config.val_episodes is not None:
        return 0
    own = entry.config.val_split_ratio
    return config.val_split_ratio if own is None else own


def _units(entry: Entry) -> Ints:
    """What is held out whole: an episode, or all the questions on one image."""
    groups = entry.source.groups if isinstance(entry, VqaEntry) else None
    return entry.whole.episodes if groups is None else groups[entry.whole.episodes]


def _by_dataset(entries: list[Entry]) -> list[list[Entry]]:
    """Entries that share a folder or a repo_id."""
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
    return [("origin", entry.origin), *([entry.config.repo_id] if entry.config.repo_id else [])]


def _note(claim: Claim, held: Mask) -> _Note | None:
    if not len(held):
        return _Note("no_episodes", "No episode is selected, so the share is 0")
    if claim.ratio and not held.any():
        outcome = "so nothing is held out for validation"
        if len(held) == 1:
            return _Note("small_split", f"A single episode trains, {outcome}")
        return _Note("shared_split", f"Other entries need these episodes, {outcome}")
    if not claim.ratio and len(_outside(claim.episodes[held], _named([claim]))):
        asked = "val_split_ratio 0" if claim.named is None else "val_episodes"
        return _Note(
            "shared_split",
            "Episodes that another entry of the same dataset holds out are held out here too, "
            f"despite {asked}",
        )
    return None


def _stable_note(held: Mask, by_rule: Mask) -> _Note | None:
    moved = np.count_nonzero(held != by_rule)
    if moved == 1 and (by_rule.all() or not by_rule.any()):
        lacking, side = ("training", "trains") if by_rule.all() else ("held-out", "is held out")
        return _Note(
            "small_split",
            f"The stable split gives no {lacking} episode, so one {side} that may change sides as "
            "episodes are added (val_episodes would fix it in place)",
        )
    text = "Episodes keep the side that another entry of the dataset gave them"
    return _Note("shared_split", text) if moved else None

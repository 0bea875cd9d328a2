"""The split: deciding which episodes are held out for validation.

The side (training or held out) belongs to a *recording*, which is an episode with all of its copies
in any entry. By default the side depends only on the seed and the recording's content, so it stays
the same when datasets grow, shrink, or are copied, renamed or reordered. The other reasons in
`_Reason` override that default.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import ConfigError, listing, numbered, warn
from robomix.engine import Engine
from robomix.mixture.config import MixtureConfig
from robomix.mixture.copies import find_copies
from robomix.mixture.entries import Entry, RobotEntry, VqaEntry
from robomix.mixture.numbered_split import fractions, scores, split_by_number
from robomix.mixture.recorded import Recorded
from robomix.mixture.split_history import History, Mask
from robomix.mixture.split_requests import holds_out_all, named_episodes, ratio_of, split_kind
from robomix.sources import stored_split
from robomix.transforms import Ints


class _Reason(IntEnum):
    """Why a recording is on its side, weakest first. If equal reasons conflict, it is held out."""

    SCORE = auto()
    # `split: ranked`, or the first conventions.
    NUMBER = auto()
    # An HDF5 file's mask, or the record of a merge.
    DATASET = auto()
    HELD_OUT_BEFORE = auto()
    VAL_EPISODES = auto()
    # The entry's split is that of a stored bundle.
    FIXED = auto()
    TRAINED_BEFORE = auto()


class _Sides:
    """The side of each recording, and the strongest reason that was given for it."""

    def __init__(self, keys: NDArray[np.uint64], seed: int) -> None:
        self.scores = fractions(keys, seed, "content")
        self.held_out = np.zeros(len(keys), bool)
        self.reasons = np.zeros(len(keys), np.uint8)

    def vote(self, recordings: Ints, held_out: Mask | bool, reason: _Reason) -> None:
        """Put `recordings` on these sides, except those that have a stronger reason already."""
        self.held_out[recordings[self.reasons[recordings] < reason]] = False
        self.reasons[recordings] = np.maximum(self.reasons[recordings], reason)
        self.held_out[recordings[held_out & (self.reasons[recordings] == reason)]] = True


def split_entries(
    entries: Sequence[Entry],
    config: MixtureConfig,
    engine: Engine,
    recorded: Recorded | None = None,
) -> list[Entry]:
    """The same entries, with their held-out episodes marked."""
    recorded = recorded or Recorded({})
    by_number = split_by_number([e for e in entries if _goes_by_number(e, config)], config)
    fixed = {}
    for entry in entries:
        mask = recorded.held_out(entry, config)
        is_bound = recorded.splits is not None or not recorded.history
        if mask is None and is_bound and entry.config.conventions < 2:
            mask = by_number[entry.name]
        if mask is not None:
            fixed[entry.name] = mask
    masks: dict[str, Mask] = {}
    for kind in (RobotEntry, VqaEntry):
        members = [entry for entry in entries if isinstance(entry, kind)]
        if all(entry.name in fixed for entry in members) and not recorded.history:
            masks |= {entry.name: fixed[entry.name] for entry in members}
        elif any(ratio_of(entry, config) or entry.config.val_episodes for entry in members):
            masks |= _settle(members, config, engine, recorded.history, by_number, fixed)
    split = [
        replace(entry, held_out=masks.get(entry.name, np.zeros_like(entry.held_out)))
        for entry in entries
    ]
    _warn_about_odd_splits(split, config)
    return split


def _goes_by_number(entry: Entry, config: MixtureConfig) -> bool:
    return entry.config.conventions < 2 or split_kind(entry, config) == "ranked"


def _settle(
    entries: Sequence[Entry],
    config: MixtureConfig,
    engine: Engine,
    history: History,
    by_number: dict[str, Mask],
    fixed: dict[str, Mask],
) -> dict[str, Mask]:
    """Return each entry's held-out mask by name. The entries are all robots or all VQA data."""
    robots = [entry for entry in entries if isinstance(entry, RobotEntry)]
    if robots:
        copies = find_copies(robots, engine, history.signatures)
        recordings, sides = copies.recordings, _Sides(copies.keys, config.seed)
        sides.vote(copies.earlier[~history.held_out], False, _Reason.TRAINED_BEFORE)
        held_before = copies.earlier[history.held_out]
    else:
        recordings, keys = _images([entry for entry in entries if isinstance(entry, VqaEntry)])
        sides, held_before = _Sides(keys, config.seed), np.empty(0, np.int64)
    was_held_out = np.zeros_like(sides.held_out)
    was_held_out[held_before] = True
    pairs = list(zip(entries, recordings, strict=True))
    for entry, ids in pairs:
        for trained, held_out in history.sides_by_number(entry):
            sides.vote(ids[trained], False, _Reason.TRAINED_BEFORE)
            was_held_out[ids[held_out]] = True
    for entry, ids in pairs:
        if entry.name in fixed:
            sides.vote(ids, fixed[entry.name], _Reason.FIXED)
        elif (named := named_episodes(entry)) is not None:
            sides.vote(ids, np.isin(entry.whole.episodes, named), _Reason.VAL_EPISODES)
        elif ratio := ratio_of(entry, config):
            sides.vote(ids, sides.scores[ids] < ratio, _Reason.SCORE)
            if entry.name in by_number:
                sides.vote(ids, by_number[entry.name], _Reason.NUMBER)
            if isinstance(entry, RobotEntry):
                _follow_dataset(sides, entry, ids)
            if history:
                sides.vote(ids[was_held_out[ids]], True, _Reason.HELD_OUT_BEFORE)
    for entry, ids in pairs:
        _require_no_leak(entry, sides.reasons[ids] == _Reason.TRAINED_BEFORE, fixed.get(entry.name))
    free = [(entry, ids) for entry, ids in pairs if entry.name not in fixed and len(ids)]
    _hold_out_one_where_none_is(sides, free, config)
    for entry, ids in free:
        _keep_one_for_training(sides, entry, ids)
    return {entry.name: fixed.get(entry.name, sides.held_out[ids]) for entry, ids in pairs}


def _images(entries: Sequence[VqaEntry]) -> tuple[list[Ints], NDArray[np.uint64]]:
    """Return each entry's recording number per row, and the key of each recording.

    All questions about one image count as one recording.
    """
    keys, labels = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
    for entry in entries:
        rows, hashes = entry.whole.episodes, entry.source.image_hashes
        # Where the images are too slow to read, a row is known by its number in its source.
        keys.append(rows.astype(np.uint64) if hashes is None else hashes[rows])
        labels.append(scores(rows, 0, entry.source.identity) if hashes is None else keys[-1])
    _, firsts, ids = np.unique(np.concatenate(labels), return_index=True, return_inverse=True)
    boundaries = np.cumsum(list(map(len, keys[1:-1])), dtype=int)
    return np.split(ids, boundaries), np.concatenate(keys)[firsts]


def _follow_dataset(sides: _Sides, entry: RobotEntry, ids: Ints) -> None:
    """Follow a split that the dataset stores, unless the entry selects only one side of it."""
    stored = stored_split(entry.source)
    if not stored.held_out:
        return
    held_out = np.isin(entry.whole.episodes, stored.held_out)
    if held_out.any() and not held_out.all():
        is_stored = held_out | np.isin(entry.whole.episodes, stored.trained)
        sides.vote(ids[is_stored], held_out[is_stored], _Reason.DATASET)


def _require_no_leak(entry: Entry, trained_before: Mask, fixed: Mask | None) -> None:
    """Raise if the entry must hold out an episode that an earlier bundle or run trained on."""
    if not trained_before.any():
        return
    episodes = entry.whole.episodes
    if leaked := episodes[trained_before & np.isin(episodes, named_episodes(entry) or [])].tolist():
        unseen = episodes[~trained_before].tolist()
        choice = f"Choose among {numbered('episode', unseen)}" if unseen else "Record new episodes"
        raise ConfigError(
            f"{entry.name}: val_episodes names {numbered('episode', leaked)}, which an earlier "
            f"bundle or run trained on. {choice}, or remove val_episodes.",
            dataset=entry.name,
            episode=leaked[0],
            kind="unusable_entry",
        )
    if fixed is not None and (leaked := episodes[trained_before & fixed].tolist()):
        raise ConfigError(
            f"{entry.name}: the bundle holds out {numbered('episode', leaked)}, which an earlier "
            "run trained on. Leave out the bundle, or use one that `robomix fit --extend` has "
            "made from the bundle of that run.",
            dataset=entry.name,
            episode=leaked[0],
            kind="unusable_entry",
        )


def _hold_out_one_where_none_is(
    sides: _Sides, pairs: Sequence[tuple[Entry, Ints]], config: MixtureConfig
) -> None:
    """In each entry that holds out nothing yet, hold out its lowest-scoring untrained recording.

    A new recording can take over that role only if its score is lower still, so adding data never
    moves a training episode into validation. For the same reason, a recording that several entries
    share is chosen only if all of them would choose it.
    """
    wanting = [ids for entry, ids in pairs if ratio_of(entry, config)]
    takers: Counter[int] = Counter()
    for ids in wanting:
        free = ids[sides.reasons[ids] <= _Reason.NUMBER]
        if len(free) and not sides.held_out[ids].any() and (ids != ids[0]).any():
            takers[int(free[sides.scores[free].argmin()])] += 1
    if takers:
        users = np.bincount(np.concatenate([np.unique(ids) for ids in wanting]))
        unanimous = [chosen for chosen, count in takers.items() if count == users[chosen]]
        sides.held_out[unanimous] = True


def _keep_one_for_training(sides: _Sides, entry: Entry, ids: Ints) -> None:
    """If all of an entry is held out, train on its highest score, because statistics need data."""
    if not sides.held_out[ids].all():
        return
    weakest = ids[sides.reasons[ids] == sides.reasons[ids].min()]
    if sides.reasons[weakest[0]] >= _Reason.VAL_EPISODES:
        raise holds_out_all(entry)
    sides.held_out[weakest[sides.scores[weakest].argmax()]] = False


def _warn_about_odd_splits(entries: Sequence[Entry], config: MixtureConfig) -> None:
    names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        for kind, text in _oddities(entry, config):
            if not entry.accepts(kind):
                names[kind][text].append(entry.name)
    for kind, by_text in names.items():
        sentences = [f"{text}: {listing(found, most=4)}." for text, found in by_text.items()]
        warn(" ".join(sentences), kind)


def _oddities(entry: Entry, config: MixtureConfig) -> Iterator[tuple[str, str]]:
    """Yield each warning's kind and its sentence, to which the entries' names are appended."""
    ratio, held_out = ratio_of(entry, config), entry.held_out
    outcome = "so nothing is held out for validation"
    if not len(held_out):
        yield "no_episodes", "No episode is selected, so the share is 0"
    elif ratio and len(held_out) == 1:
        yield "small_split", f"The only episode is needed for training, {outcome}"
    elif ratio and not held_out.any():
        cause = (
            "These episodes are needed for training by other entries, are copies, or were trained "
            "on before"
        )
        yield "shared_split", f"{cause}, {outcome}"
    elif not ratio and held_out.any():
        named = named_episodes(entry)
        asked = np.isin(entry.whole.episodes, named or [])
        if isinstance(entry, VqaEntry) and (groups := entry.source.groups) is not None:
            asked = np.isin(groups[entry.whole.episodes], groups[entry.whole.episodes[asked]])
        if (held_out & ~asked).any():
            setting = "val_split_ratio 0" if named is None else "val_episodes"
            text = (
                "Episodes that another entry holds out, or whose copies are held out, are held "
                "out here too"
            )
            yield "shared_split", f"{text}, despite {setting}"

"""Finding episodes that are copies of one recording: equal, rounded, trimmed or merged.

Episodes are compared only if their sketches share a hash, so this takes about as long as a sort.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robomix.engine import Engine
from robomix.mixture.config import source_name
from robomix.mixture.entries import RobotEntry
from robomix.mixture.signatures import FRAME_BITS, LEVELS, SIGNATURE, Signatures, find_signatures
from robomix.sources import stored_split
from robomix.transforms import Ints

_REPEATED = 2**FRAME_BITS - 1
# Of the episodes that share one hash, each is compared with this many others.
_NEIGHBOURS = 4
_FEWEST_SHARED = 2
# The part of the shorter episode that must lie within the other.
_LEAST_OVERLAP = 0.8
_PAIRS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Copies:
    """The episodes of some entries, grouped by the recording that they show."""

    # For each entry, the signature and the recording's number of each episode in `whole`.
    signatures: list[Signatures]
    recordings: list[Ints]
    # The recording's number for each of the earlier signatures.
    earlier: Ints
    # By recording, the key of its longest and most precise copy.
    keys: NDArray[np.uint64]


def signatures_of(entries: Sequence[RobotEntry], engine: Engine) -> list[Signatures]:
    """For each entry, the signature of each episode in `whole`."""
    return find_signatures([(entry.source, entry.columns.episodes) for entry in entries], engine)


def find_copies(
    entries: Sequence[RobotEntry], engine: Engine, earlier: Signatures | None = None
) -> Copies:
    """Group the episodes of `entries`, along with the `earlier` ones that a bundle has recorded."""
    parts = [
        *signatures_of(entries, engine),
        np.empty(0, SIGNATURE) if earlier is None else earlier,
    ]
    signatures = np.frombuffer(b"".join(part.data for part in parts), SIGNATURE)
    starts = np.cumsum([0, *map(len, parts)])
    recordings = group_copies(signatures, list(_known_pairs(entries, starts)))
    best_first = np.lexsort(
        (signatures["key"], -signatures["precision"].astype(int), -signatures["frames"], recordings)
    )
    leaders = best_first[np.flatnonzero(np.diff(recordings[best_first], prepend=-1))]
    *by_entry, of_earlier = np.split(recordings, starts[1:-1])
    return Copies(parts[:-1], by_entry, of_earlier, signatures["key"][leaders])


def group_copies(signatures: Signatures, known_pairs: Sequence[tuple[int, int]] = ()) -> Ints:
    """Number the recordings from 0, so that copies and `known_pairs` get the same number."""
    _, distinct, groups = np.unique(signatures["key"], return_index=True, return_inverse=True)
    pairs = [np.array(known_pairs, np.int64).reshape(-1, 2)]
    pairs += [_similar_pairs(signatures, distinct, level) for level in range(LEVELS)]
    first, second = groups[np.concatenate(pairs)].T
    if (first == second).all():
        return groups
    # SciPy is slow to import, and most mixtures have nothing to join.
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    links = coo_matrix((np.ones(len(first), bool), (first, second)), (len(distinct),) * 2)
    return connected_components(links, directed=False)[1].astype(np.int64)[groups]


def _known_pairs(entries: Sequence[RobotEntry], starts: Ints) -> Iterator[tuple[int, int]]:
    """Yield pairs that are the same episode of one dataset, or that a merge recorded as copies."""
    datasets: dict[Hashable, list[int]] = defaultdict(list)
    named: dict[str, list[int]] = defaultdict(list)
    for number, entry in enumerate(entries):
        datasets["origin", entry.origin, entry.config.conventions].append(number)
        if entry.config.repo_id:
            datasets[entry.config.repo_id].append(number)
        for name in {entry.name, source_name(entry.config)}:
            named[name].append(number)

    def indices(number: int) -> dict[int, int]:
        return {e: starts[number] + n for n, e in enumerate(entries[number].columns.episodes)}

    for members in datasets.values():
        if len(members) == 1:
            continue
        firsts: dict[int, int] = {}
        for number in members:
            for episode, index in indices(number).items():
                yield firsts.setdefault(episode, index), index
    for number, entry in enumerate(entries):
        for name, originals in stored_split(entry.source).merged_from.items():
            merged = indices(number)
            for other in set(named.get(name, ())) - {number}:
                sources = indices(other)
                for episode, original in originals.items():
                    if episode in merged and original in sources:
                        yield merged[episode], sources[original]


def _similar_pairs(signatures: Signatures, candidates: Ints, level: int) -> Ints:
    """Return `(pairs, 2)` indices of the `candidates` that are equal when rounded to `level`.

    At least one episode of each pair must lose nothing by that rounding.
    """
    is_complete = (signatures["levels"] >> level & 1).astype(bool)
    if not is_complete.any():
        return np.empty((0, 2), np.int64)
    candidates = candidates[signatures["span"][candidates] > 0]
    # Stable sorts keep the complete ones in front of the others that share a hash.
    candidates = candidates[np.argsort(~is_complete[candidates], kind="stable")]
    hashes, frames = _items(signatures, candidates, level)
    is_single = frames != _REPEATED
    hashes, owners = hashes[is_single], candidates[np.nonzero(is_single)[0]]
    ascending = np.sort(hashes)
    shared = np.unique(ascending[1:][ascending[1:] == ascending[:-1]])
    if not len(shared):
        return np.empty((0, 2), np.int64)
    kept = np.flatnonzero(shared[shared.searchsorted(hashes) % len(shared)] == hashes)
    kept = kept[np.argsort(hashes[kept], kind="stable")]
    hashes, owners = hashes[kept], owners[kept]
    codes = []
    for distance in range(1, _NEIGHBOURS + 1):
        left, right = owners[:-distance], owners[distance:]
        is_pair = (hashes[:-distance] == hashes[distance:]) & is_complete[left]
        codes.append(left[is_pair] * len(signatures) + right[is_pair])
    pairs = np.stack(np.divmod(np.unique(np.concatenate(codes)), len(signatures)), axis=1)
    batches = np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1)
    return np.concatenate([batch[_agree(signatures, batch, level)] for batch in batches])


def _items(signatures: Signatures, indices: Ints, level: int) -> tuple[Ints, Ints]:
    """The hashes and the frames in the sketches of these signatures, each `(n, items)`."""
    items = signatures["sketches"][indices, level]
    hashes, frames = items >> np.uint64(FRAME_BITS), items & np.uint64(_REPEATED)
    return hashes.astype(np.int64), frames.astype(np.int64)


def _agree(signatures: Signatures, pairs: Ints, level: int) -> NDArray[np.bool_]:
    """Whether each pair shares windows at one offset, and lacks none that a copy would have."""
    first, second = pairs.T
    hashes, frames = zip(*(_items(signatures, side, level) for side in pairs.T), strict=True)
    lengths, span = signatures["frames"][pairs], signatures["span"][first, None]
    is_equal = hashes[0][:, :, None] == hashes[1][:, None, :]
    is_shared = is_equal & (frames[0] != _REPEATED)[:, :, None] & (frames[1] != _REPEATED)[:, None]
    offsets = frames[0][:, :, None] - frames[1][:, None, :]
    offset = np.where(is_shared, offsets, -_REPEATED).max(axis=(1, 2))
    shared = (is_shared & (offsets == offset[:, None, None])).sum(axis=(1, 2))
    lacking = is_shared.sum(axis=(1, 2)) - shared
    for side, other, sign in ((0, 1, -1), (1, 0, 1)):
        there = frames[side] + sign * offset[:, None]
        is_inside = (there >= 1) & (there + span <= lengths[:, other, None])
        is_due = is_inside & (frames[side] != _REPEATED) & (hashes[side] <= hashes[other][:, -1:])
        lacking += (is_due & ~is_equal.any(axis=2 - side)).sum(axis=1)
    overlap = np.minimum(lengths[:, 0], lengths[:, 1] + offset) - np.maximum(offset, 0)
    # Programs round a value that lies halfway in different ways, which spoils a few windows.
    is_rounded = signatures["precision"][first] != signatures["precision"][second]
    allowed = np.where(is_rounded, (shared - 1) // 2, 0)
    is_within = overlap >= _LEAST_OVERLAP * lengths.min(axis=1)
    return (shared >= _FEWEST_SHARED) & (lacking <= allowed) & is_within

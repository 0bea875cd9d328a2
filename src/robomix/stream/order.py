"""Which frame of which entry stands at a position.

An order is a pure function, so a stream resumes at any position without replaying any other, and
ranks and workers need not talk to each other.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from robomix.errors import ConfigError
from robomix.kernels import kernel
from robomix.mixture import Mixture
from robomix.random_numbers import mix
from robomix.transforms import Ints

WINDOW = 8192
_ROUNDS = 8


class Purpose(IntEnum):
    """Keeps the random numbers of one seed apart. Stored states depend on these values."""

    SHUFFLE, TIES, KEYS, BLOCK_EDGES, BLOCK_ROWS = range(5)


class Order(Protocol):
    """What a stream takes as `order`. It is picklable, and several threads call it at once."""

    @property
    def entries(self) -> Sequence[int]:
        """The places in `mixture.names` of the entries that it ever draws."""
        ...

    @property
    def fingerprint(self) -> str:
        """A text that differs between orders of one mixture, so that a state resumes its own."""
        ...

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        """The entry at each position, and the frame's number among that entry's frames.

        All are `(n,)`. A position's result depends on nothing but that position and `seed`.
        """
        ...


class SequentialOrder:
    """Entry after entry, `counts[e]` evenly spaced frames of its `sizes[e]`, each once."""

    fingerprint = "sequential"

    def __init__(self, counts: Ints, sizes: Ints) -> None:
        self.counts, self.sizes = counts, sizes
        self.entries = np.flatnonzero(counts).tolist()

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        ends = np.cumsum(self.counts)
        datasets = np.searchsorted(ends, positions, side="right")
        counts = self.counts[datasets]
        taken = positions - (ends[datasets] - counts)
        # The middle frame of each of `counts` equal stretches: every frame, without a cap.
        return datasets, (2 * taken + 1) * self.sizes[datasets] // (2 * counts)


class FrameOrder:
    """The endless shuffle of single frames, from entries with these `shares` and `sizes`.

    Drawing datasets at random lets shares drift, and a running schedule must be replayed to resume.
    Here positions fall into windows. Exact integer arithmetic says how many draws each dataset has
    had before any window, and Tijdeman's rule (The chairman assignment problem, 1980) spreads a
    window's draws so that no dataset is ever a whole draw ahead or behind. A dataset's nth draw
    then goes through a keyed permutation of its frames, a new one for each pass, which needs no
    table.

    Each stage has the schedule that its shares would give from position 0, and uses its own stretch
    of that. Only the numbers of the draws are shifted, so that every pass goes on where it stood.
    So a stage changes nothing before its start, and one with the same shares changes nothing.
    """

    # Empty, because a stream's state covers the mixture's shares, stages and sizes.
    fingerprint = ""

    def __init__(
        self,
        shares: Sequence[float],
        sizes: Sequence[int],
        stages: Sequence[tuple[int, Sequence[float]]] = (),
    ) -> None:
        """`stages` has, in rising order, each later position at which other shares take over."""
        self._sizes = np.array(sizes, np.int64)
        self._starts = np.array([0, *(start for start, _ in stages)], np.int64)
        self._odds = [_whole_odds(own, sizes) for own in (shares, *(own for _, own in stages))]
        self.entries = np.flatnonzero(np.any(self._odds, axis=0)).tolist()
        self._latest: tuple[tuple[int, int, int], tuple[Ints, Ints]] | None = None
        self._known_offsets: tuple[int, Ints] | None = None

    @classmethod
    def of(cls, mixture: Mixture) -> Self:
        """Over a mixture's training frames, by the shares of its stages."""
        first, *later = [(s.start, [s.shares[n] for n in mixture.names]) for s in mixture.stages]
        order = cls(first[1], [entry.train.frames for entry in mixture.entries], later)
        if not order.entries:
            raise ConfigError("No dataset has both training frames and a weight above 0.")
        return order

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        _, datasets, draws = self._draws(positions, seed)
        return datasets, shuffled(seed, datasets, draws, self._sizes)

    def _draws(self, positions: Ints, seed: int) -> tuple[Ints, Ints, Ints]:
        """Each position's stage, its dataset, and how many draws that has had before."""
        datasets, draws = np.empty_like(positions), np.empty_like(positions)
        stages = self._starts.searchsorted(positions, side="right") - 1
        windows, slots = np.divmod(positions, WINDOW)
        for stage in np.unique(stages).tolist():
            staged = stages == stage
            for window in np.unique(windows[staged]).tolist():
                inside = staged & (windows == window)
                own_datasets, own_draws = self._schedule(stage, window, seed)
                datasets[inside] = own_datasets[slots[inside]]
                draws[inside] = own_draws[slots[inside]]
        if stages.any():
            draws += self._offsets(seed)[stages, datasets]
        return stages, datasets, draws

    def _schedule(self, stage: int, window: int, seed: int) -> tuple[Ints, Ints]:
        """For each slot of a stage's window, its dataset and how many draws that had before."""
        latest = self._latest  # One read, as other threads may replace it.
        if latest is None or latest[0] != (stage, window, seed):
            before = _draws_before(self._odds[stage], window * WINDOW)
            counts = _draws_before(self._odds[stage], (window + 1) * WINDOW) - before
            # A fresh order of precedence keeps neighbours in the file from sharing every batch.
            drawn = np.flatnonzero(counts)
            drawn = drawn[np.argsort(hashes(seed, Purpose.TIES, window, drawn))]
            picks, draws = _spread(counts[drawn])
            schedule = drawn[picks], before[drawn[picks]] + draws
            latest = self._latest = (stage, window, seed), schedule
        return latest[1]

    def _offsets(self, seed: int) -> Ints:
        """`(stages, datasets)`: the draws really made, less those of each stage's own schedule."""
        known = self._known_offsets
        if known is None or known[0] != seed:
            jumps = [
                self._drawn(stage - 1, start, seed) - self._drawn(stage, start, seed)
                for stage, start in enumerate(self._starts[1:].tolist(), start=1)
            ]
            offsets = np.cumsum([np.zeros_like(self._sizes), *jumps], axis=0)
            known = self._known_offsets = seed, offsets
        return known[1]

    def _drawn(self, stage: int, position: int, seed: int) -> Ints:
        """Each dataset's draws before `position` in a stage's schedule."""
        window, slot = divmod(position, WINDOW)
        within = np.bincount(
            self._schedule(stage, window, seed)[0][:slot], minlength=len(self._sizes)
        )
        return _draws_before(self._odds[stage], window * WINDOW) + within


def random_keys(seed: int, positions: Ints, purpose: int) -> NDArray[np.uint64]:
    """A random number for each position. Those of different purposes are independent."""
    return hashes(seed, Purpose.KEYS, purpose, positions)


def hashes(seed: int, purpose: Purpose, variant: int, values: Ints) -> NDArray[np.uint64]:
    """A random number for each of `values`, which follows from it and the other arguments."""
    return _hashes(seed, purpose.value, variant, values)


def _whole_odds(shares: Sequence[float], sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(
        max(1, round(share * 2**62)) if share > 0 and size else 0
        for share, size in zip(shares, sizes, strict=True)
    )


@lru_cache(maxsize=4)
def _draws_before(odds: tuple[int, ...], position: int) -> Ints:
    """Each dataset in turn, largest first, takes its rounded share of the positions left.

    No count ever falls as `position` grows, so a tiny share gets its turn in the end.
    """
    counts = [0] * len(odds)
    odds_left = sum(odds)
    for dataset in sorted(range(len(odds)), key=odds.__getitem__, reverse=True):
        if odds_left:
            counts[dataset] = (position * odds[dataset] + odds_left // 2) // odds_left
            position -= counts[dataset]
            odds_left -= odds[dataset]
    return np.array(counts, np.int64)


def _spread(counts: Ints) -> tuple[Ints, Ints]:
    """Interleave `counts[d]` draws of each dataset `d`; return each slot's dataset and draw.

    Draws go, most urgent first, to the first free slot at which their dataset would be behind by
    at least `1 / margin` of a draw.
    """
    total, margin = counts.sum(), max(2, 2 * len(counts) - 2)
    datasets = np.repeat(np.arange(len(counts)), counts)
    draws = np.arange(total) - (np.cumsum(counts) - counts)[datasets]
    by_urgency = np.argsort(((draws + 1) * margin - 1) / counts[datasets], kind="stable")
    earliest = ((draws * margin + 1) * total - 1) // (counts[datasets] * margin)
    placed = np.empty_like(draws)
    _seat(by_urgency, earliest, np.arange(total + 1), placed)
    return datasets[placed], draws[placed]


@kernel
def _seat(items: Ints, earliest: Ints, next_free: Ints, placed: Ints) -> None:
    for item in items:
        slot = earliest[item]
        while next_free[slot] != slot:
            next_free[slot] = next_free[next_free[slot]]
            slot = next_free[slot]
        placed[slot] = item
        next_free[slot] = slot + 1


@kernel
def shuffled(seed: int, datasets: Ints, draws: Ints, sizes: Ints) -> Ints:
    """The frame of each draw: a Feistel network, applied until its result is a frame."""
    frames = np.empty_like(draws)
    for sample in range(len(draws)):
        size = sizes[datasets[sample]]
        epoch, frame = divmod(draws[sample], size)
        key = mix(mix(mix(mix(0, seed), Purpose.SHUFFLE.value), datasets[sample]), epoch)
        bits = 2
        while 1 << 2 * bits < size:
            bits += 1
        mask = (1 << bits) - 1
        while True:
            left, right = frame >> bits, frame & mask
            for turn in range(_ROUNDS):
                left, right = right, left ^ (np.int64(mix(key, right * _ROUNDS + turn)) & mask)
            frame = left << bits | right
            if frame < size:
                break
        frames[sample] = frame
    return frames


@kernel
def _hashes(seed: int, purpose: int, variant: int, values: Ints) -> NDArray[np.uint64]:
    key = mix(mix(mix(0, seed), purpose), variant)
    mixed = np.empty(len(values), np.uint64)
    for number in range(len(values)):
        mixed[number] = mix(key, values[number])
    return mixed

"""Which dataset a position draws from, by the shares of the stages. An order chooses the frame."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from robomix.base.errors import ConfigError
from robomix.base.jit import kernel
from robomix.mixture import Mixture
from robomix.stream.hashing import Purpose, hashes
from robomix.transforms import Ints

WINDOW = 8192


class Schedule:
    """Decides the dataset at each position, and how many draws that dataset has had before.

    Drawing datasets at random lets the shares drift, and a running schedule must be replayed to
    resume. Instead, positions are divided into windows. Exact integer arithmetic gives each
    dataset's number of draws before any window. Tijdeman's rule (The chairman assignment problem,
    1980) then spreads a window's draws so that no dataset is ever a whole draw ahead or behind.

    Each stage uses its own range of the schedule that its shares would give from position 0. Only
    the numbers of the draws are shifted, so that each dataset's epoch continues where it was. A
    stage therefore changes nothing before its start, and a stage with the same shares changes
    nothing at all.

    Args:
        shares: each entry's share in the first stage.
        sizes: each entry's number of frames. An entry without frames is never drawn.
        stages: the start and the shares of each later stage, in ascending order.

    Attributes:
        starts: the first position of each stage.
        entries: the indices of the entries that are ever drawn.
    """

    def __init__(
        self,
        shares: Sequence[float],
        sizes: Sequence[int],
        stages: Sequence[tuple[int, Sequence[float]]] = (),
    ) -> None:
        self.shares, self.sizes = np.array(shares), np.array(sizes, np.int64)
        self.starts = np.array([0, *(start for start, _ in stages)], np.int64)
        by_stage = [shares, *(later for _, later in stages)]
        self._weights = [_integer_weights(of_stage, sizes) for of_stage in by_stage]
        self.entries: list[int] = np.flatnonzero(np.any(self._weights, axis=0)).tolist()
        self._latest: tuple[tuple[int, int, int], tuple[Ints, Ints]] | None = None
        self._known_offsets: tuple[int, Ints] | None = None

    @classmethod
    def of(cls, mixture: Mixture) -> "Schedule":
        """Build the schedule over a mixture's training frames."""
        first, *later = [(s.start, [s.shares[n] for n in mixture.names]) for s in mixture.stages]
        schedule = cls(first[1], [entry.train.frames for entry in mixture.entries], later)
        if not schedule.entries:
            raise ConfigError(
                "No dataset has both training frames and a weight above 0. Check the mixture's "
                "weights and episodes."
            )
        return schedule

    def draws(self, positions: Ints, seed: int) -> tuple[Ints, Ints, Ints]:
        """Return each position's stage, its dataset, and that dataset's number of earlier draws."""
        datasets, draws = np.empty_like(positions), np.empty_like(positions)
        stages = self.starts.searchsorted(positions, side="right") - 1
        windows, slots = np.divmod(positions, WINDOW)
        for stage in np.unique(stages).tolist():
            staged = stages == stage
            for window in np.unique(windows[staged]).tolist():
                inside = staged & (windows == window)
                slot_datasets, slot_draws = self.window(stage, window, seed)
                datasets[inside] = slot_datasets[slots[inside]]
                draws[inside] = slot_draws[slots[inside]]
        if stages.any():
            draws += self.offsets(seed)[stages, datasets]
        return stages, datasets, draws

    def window(self, stage: int, window: int, seed: int) -> tuple[Ints, Ints]:
        """Return the dataset and its number of earlier draws for each slot of a stage's window."""
        latest = self._latest  # One read, as other threads may replace it.
        if latest is None or latest[0] != (stage, window, seed):
            before = _draws_before(self._weights[stage], window * WINDOW)
            counts = _draws_before(self._weights[stage], (window + 1) * WINDOW) - before
            # Break ties in a new order in each window, so that neighbours in the file do not share
            # every batch.
            drawn = np.flatnonzero(counts)
            drawn = drawn[np.argsort(hashes(seed, Purpose.TIES, window, drawn))]
            picks, draws = _spread(counts[drawn])
            schedule = drawn[picks], before[drawn[picks]] + draws
            latest = self._latest = (stage, window, seed), schedule
        return latest[1]

    def offsets(self, seed: int) -> Ints:
        """`(stages, datasets)`: the draws actually made, minus those of each stage's schedule."""
        known = self._known_offsets
        if known is None or known[0] != seed:
            jumps = [
                self.drawn_before(stage - 1, start, seed) - self.drawn_before(stage, start, seed)
                for stage, start in enumerate(self.starts[1:].tolist(), start=1)
            ]
            offsets = np.cumsum([np.zeros_like(self.sizes), *jumps], axis=0)
            known = self._known_offsets = seed, offsets
        return known[1]

    def drawn_before(self, stage: int, position: int, seed: int) -> Ints:
        """Each dataset's draws before `position` in a stage's schedule."""
        window, slot = divmod(position, WINDOW)
        within = np.bincount(self.window(stage, window, seed)[0][:slot], minlength=len(self.sizes))
        return _draws_before(self._weights[stage], window * WINDOW) + within


def _integer_weights(shares: Sequence[float], sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(
        max(1, round(share * 2**62)) if share > 0 and size else 0
        for share, size in zip(shares, sizes, strict=True)
    )


@lru_cache(maxsize=4)
def _draws_before(weights: tuple[int, ...], position: int) -> Ints:
    """Count each dataset's draws before `position`.

    Each dataset in turn, largest weight first, takes its rounded share of the remaining positions.
    No count ever falls as `position` grows, so even a tiny share is drawn eventually.
    """
    counts = [0] * len(weights)
    weight_left = sum(weights)
    for dataset in sorted(range(len(weights)), key=weights.__getitem__, reverse=True):
        if weight_left:
            counts[dataset] = (position * weights[dataset] + weight_left // 2) // weight_left
            position -= counts[dataset]
            weight_left -= weights[dataset]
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
    _assign_slots(by_urgency, earliest, np.arange(total + 1), placed)
    return datasets[placed], draws[placed]


@kernel
def _assign_slots(items: Ints, earliest: Ints, next_free: Ints, placed: Ints) -> None:
    """Put each item in the first free slot at or after its `earliest`, using union-find."""
    for item in items:
        slot = earliest[item]
        while next_free[slot] != slot:
            next_free[slot] = next_free[next_free[slot]]
            slot = next_free[slot]
        placed[slot] = item
        next_free[slot] = slot + 1

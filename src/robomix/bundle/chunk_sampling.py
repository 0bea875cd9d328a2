"""Chooses the chunks that the tokenizer is fitted and evaluated on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robomix.mixture import Mixture, Part, RobotEntry, TaskFrames, balanced_tasks, scores
from robomix.transforms import Floats, Ints

# A block of this many float64 values stays in the processor's cache through the whole path.
_BLOCK_VALUES = 1 << 19
# Reports judge every chunk, up to this many in all and at least _FEWEST for each dataset.
_MOST_JUDGED = 100_000
_FEWEST = 64


@dataclass(frozen=True)
class Draw:
    """A block of `total` draws that are spread evenly over the frames of `part`.

    Fewer draws than frames take one random frame from each of `total` equal stretches. More take
    every frame, with a count. Either way a block is computed alone, and no chunk is made twice.
    """

    entry: RobotEntry
    part: Part
    total: int
    seed: int
    # The indices of this block's frames among all the distinct frames that are drawn.
    numbers: range
    # If given, the draws are divided equally among these tasks, and spread over each.
    tasks: TaskFrames | None

    def rows_and_counts(self) -> tuple[Ints, Ints]:
        """The entry's rows that this block draws, and how often each is drawn; both `(n,)`."""
        numbers = np.arange(self.numbers.start, self.numbers.stop)
        random = (scores(numbers, self.seed, self.entry.name) >> np.uint64(1)).astype(np.int64)
        if self.tasks is None:
            frames, counts = _spread(numbers, self.part.frames, self.total, random)
            return self.part.rows(frames), counts
        sizes, totals = self.tasks.sizes, _equal_parts(self.total, len(self.tasks.sizes))
        distinct = np.minimum(totals, sizes)
        ends = np.cumsum(distinct)
        tasks = ends.searchsorted(numbers, side="right")
        within = numbers - (ends - distinct)[tasks]
        frames, counts = _spread(within, sizes[tasks], totals[tasks], random)
        return self.part.rows(self.tasks.numbers(tasks, frames)), counts


def _spread(
    numbers: Ints, frames: Ints | int, total: Ints | int, random: Ints
) -> tuple[Ints, Ints]:
    """Of `total` draws from `frames` frames, the distinct frames with these numbers, and counts."""
    takes_all = total >= frames
    repeats = (numbers + 1) * total // frames - numbers * total // frames
    low, high = numbers * frames // total, (numbers + 1) * frames // total
    picked = low + random % np.maximum(high - low, 1)
    return np.where(takes_all, numbers, picked), np.where(takes_all, repeats, 1)


def _equal_parts(total: int, parts: int) -> Ints:
    return np.diff(np.arange(parts + 1) * total // parts)


def draws(
    entry: RobotEntry, part: Part, total: int, seed: int, tasks: TaskFrames | None = None
) -> Iterator[Draw]:
    """`total` draws from `part`, in blocks. If given, its `tasks` get equal numbers of them."""
    sizes = np.array([part.frames]) if tasks is None else tasks.sizes
    numbers = range(np.minimum(_equal_parts(total, len(sizes)), sizes).sum())
    step = max(1, _BLOCK_VALUES // (entry.pipeline.resample.chunk_size * entry.action_dim))
    for start in range(0, len(numbers), step):
        yield Draw(entry, part, total, seed, numbers[start : start + step], tasks)


def training_draws(entry: RobotEntry, total: int, seed: int) -> Iterator[Draw]:
    """`total` draws from the training frames, with the proportions that the stream gives them."""
    return draws(entry, entry.train, total, seed, balanced_tasks(entry))


def judged_draws(entry: RobotEntry, part: Part, datasets: int, seed: int) -> Iterator[Draw]:
    """The frames of `part` that the report measures, given the mixture's number of `datasets`."""
    return draws(entry, part, min(part.frames, max(_FEWEST, _MOST_JUDGED // datasets)), seed)


def judged_chunks(mixture: Mixture, entry: RobotEntry) -> Iterator[Floats]:
    """In blocks, the entry's chunks that the mixture's report measures, in robot units."""
    for draw in judged_draws(entry, judged_part(entry), len(mixture.robots), mixture.seed):
        yield entry.chunks(draw.rows_and_counts()[0])[0]


def sample_chunks(
    entry: RobotEntry, part: Part, count: int, seed: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """`entry.chunks` of at most `count` frames, which are spread evenly over `part`."""
    rows = [draw.rows_and_counts()[0] for draw in draws(entry, part, count, seed)]
    return entry.chunks(np.concatenate(rows))


def judged_part(entry: RobotEntry) -> Part:
    """The held-out episodes, or the training ones where there are none; reports say which."""
    return entry.val if entry.val.frames else entry.train


def part_of(
    mixture: Mixture, entries: Sequence[RobotEntry], weights: Sequence[float] | None = None
) -> Mixture:
    """A mixture of only these entries, with the given `weights` or else weighted by frames."""
    all_weights = None
    if weights is not None:
        by_position = dict(zip((entry.position for entry in entries), weights, strict=True))
        all_weights = [
            by_position.get(position, 0.0) for position in range(len(mixture.config.datasets))
        ]
    config = mixture.config.model_copy(update={"weights": all_weights, "stages": None})
    return Mixture(config, entries, {})


def fit_shares(mixture: Mixture) -> dict[str, float]:
    """Each robot entry's weight in a fit: its share in the first stage where that is above 0."""
    stages = [stage.shares for stage in mixture.stages]
    return {
        entry.name: next(filter(None, (shares[entry.name] for shares in stages)), 0.0)
        for entry in mixture.robots
    }


def quotas(mixture: Mixture, total: int) -> dict[str, int]:
    """How many of `total` chunks each robot entry gives, by the mixture's shares."""
    shares = fit_shares(mixture)
    mixture.require_actions()
    return dict(zip(shares, _apportion(list(shares.values()), total), strict=True))


def _apportion(shares: Sequence[float], total: int) -> list[int]:
    """Whole numbers in proportion, by largest remainder. A positive share gets at least one."""
    exact = np.array(shares) * (total / math.fsum(shares))
    counts = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    for starved in np.flatnonzero((counts == 0) & (exact > 0)):
        counts[counts.argmax()] -= counts.max() > 1
        counts[starved] = 1
    return counts.tolist()

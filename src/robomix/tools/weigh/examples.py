"""What the proxies learn from: a bounded sample of each dataset's training frames, as one table.

A proxy is told what a policy is told, except for the images: the state, the head and the prompt. It
is never told the dataset, or it would learn to keep a faulty one apart. It also gets the state's
last step, since only the direction of motion shows that actions come late.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.base import progress
from robomix.mixture import Mixture, RobotEntry, members_by_head, scores
from robomix.transforms import Floats, Ints

FOLDS = 5
MOST_SOURCES = 64

_ROWS, _LEAST_ROWS, _MOST_ROWS = 400_000, 32, 10_000
_STEPS, _MOST_DIMS, _CODE = 4, 64, 8
# In standard deviations. A wild dataset must do harm, but not end the training.
_CLIP = 6


class Source(NamedTuple):
    """One dataset, or a group of similar ones, that a proxy samples from as a unit."""

    names: list[str]
    # Its rows of the table lie together, fold after fold: `FOLDS + 1` edges.
    edges: Ints

    def fold(self, number: int) -> range:
        """The rows that this fold holds out.

        With fewer episodes than folds, episodes are reused. A single episode is never held out.
        """
        filled = np.flatnonzero(np.diff(self.edges))
        first = filled[number % len(filled)]
        return range(self.edges[first], self.edges[first + (len(filled) > 1)])


@dataclass(frozen=True)
class Examples:
    """The proxies' training table. Each array has one item per row."""

    sources: list[Source]
    inputs: NDArray[np.float32]
    # Some steps of the chunk, standardized; and which of those values the row's robot has.
    outputs: NDArray[np.float32]
    present: NDArray[np.bool_]
    # The row's index in the mixture's `robots`, and its episode.
    datasets: Ints
    episodes: Ints


@dataclass
class _Sample:
    """Of one dataset, at its head's widths, with NaN where it lacks a dimension."""

    entry: RobotEntry
    episodes: Ints
    prompts: list[str]
    state: Floats
    motion: Floats
    # (rows, steps, dims).
    actions: Floats


def gather(mixture: Mixture, targets: Sequence[str], every_episode: bool) -> Examples:
    """Sample the training episodes into one table. The targets are its first sources."""
    mixture.load()
    robots = mixture.robots
    rows = int(np.clip(_ROWS // len(robots), _LEAST_ROWS, _MOST_ROWS))
    samples = {
        entry.name: _sample(entry, _MOST_ROWS if entry.name in targets else rows, every_episode)
        for entry in progress.track(robots, "Sampling datasets", len(robots))
    }
    for members in members_by_head(robots).values():
        references = [entry for entry in members if entry.name in targets] or members
        _standardize([samples[e.name] for e in members], [samples[e.name] for e in references])
    indices = {entry.name: place for place, entry in enumerate(robots)}
    groups = [[name] for name in targets]
    groups += _grouped([sample for name, sample in samples.items() if name not in targets])
    ordered = [samples[name] for group in groups for name in group]
    folds = np.concatenate([_folds(sample, mixture.seed) for sample in ordered])
    sizes = [sum(len(samples[name].episodes) for name in group) for group in groups]
    keys = np.arange(len(groups)).repeat(sizes) * FOLDS + folds
    order = np.argsort(keys, kind="stable")
    edges = np.bincount(keys + 1, minlength=len(groups) * FOLDS + 1).cumsum()
    outputs = _stacked(
        [sample.actions.swapaxes(1, 2).reshape(len(sample.episodes), -1) for sample in ordered]
    )
    inputs = np.hstack(
        [
            np.concatenate([_codes(sample) for sample in ordered]),
            _stacked([sample.state for sample in ordered]),
            _stacked([sample.motion for sample in ordered]),
        ]
    )
    return Examples(
        sources=[Source(g, edges[n * FOLDS :][: FOLDS + 1]) for n, g in enumerate(groups)],
        inputs=np.nan_to_num(inputs, copy=False)[order],
        outputs=np.nan_to_num(outputs)[order],
        present=~np.isnan(outputs)[order],
        datasets=np.concatenate([[indices[s.entry.name]] * len(s.episodes) for s in ordered])[
            order
        ],
        episodes=np.concatenate([sample.episodes for sample in ordered])[order],
    )


def _sample(entry: RobotEntry, count: int, every_episode: bool) -> _Sample:
    train = entry.train
    numbers = np.linspace(0, train.frames - 1, min(count, train.frames)).astype(np.int64)
    if every_episode:
        starts, spread = np.cumsum(train.counts) - train.counts, np.arange(1, 16, 2) / 16
        numbers = np.union1d(numbers, (starts + np.outer(spread, train.counts)).astype(np.int64))
    rows = train.rows(numbers)
    # Close together at first, where a delay shows.
    steps = np.rint(np.linspace(0, 1, _STEPS) ** 2 * (entry.pipeline.resample.chunk_size - 1))
    parts = [entry.samples(part, (-1, 0)) for part in np.array_split(rows, len(rows) // 500 + 1)]
    state = _placed(entry, "state", np.concatenate([part.state for part in parts]))
    actions = np.concatenate([part.actions[:, steps.astype(int)] for part in parts])
    episodes, prompts = entry.locate(rows)[0], entry.prompts(rows)
    motion = state[:, 1] - state[:, 0]
    return _Sample(
        entry, episodes, prompts, state[:, 1], motion, _placed(entry, "actions", actions)
    )


def _placed(entry: RobotEntry, role: str, values: Floats) -> NDArray[Any]:
    whole = np.full((*values.shape[:-1], entry.head_width(role)), np.nan, np.float32)
    whole[..., list(entry.layout(role))] = values
    return whole[..., :_MOST_DIMS]


def _standardize(members: list[_Sample], references: list[_Sample]) -> None:
    """Standardize one head's samples in place, by the median statistics of the `references`.

    Actions that are poses are learnt as their distance from the state. A tiny network would spend
    all that it has on copying that.
    """
    dims = min(members[0].actions.shape[-1], members[0].state.shape[-1])
    follows = (
        _usual([_correlation(s.actions[:, 0, :dims], s.state[:, :dims]) for s in references]) > 0.9
    )
    for sample in members:
        sample.actions[..., :dims] -= np.where(
            follows, np.nan_to_num(sample.state[:, None, :dims]), 0
        )
    for field in ("state", "motion", "actions"):
        centre = _usual([getattr(sample, field).mean(axis=0) for sample in references])
        spread, elsewhere = (
            _usual([getattr(sample, field).std(axis=0) for sample in group])
            for group in (references, members)
        )
        # A dimension that is at rest in the references may move in the others.
        spread = np.maximum(spread, elsewhere / 4)
        for sample in members:
            values = (getattr(sample, field) - centre) / np.where(spread > 0, spread, 1)
            setattr(sample, field, np.clip(values, -_CLIP, _CLIP))


def _usual(values: list[Floats]) -> Floats:
    """The median over datasets, of those that have each dimension."""
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(0)


def _correlation(first: Floats, second: Floats) -> Floats:
    with np.errstate(all="ignore"):
        scaled = [(values - values.mean(axis=0)) / values.std(axis=0) for values in (first, second)]
        return (scaled[0] * scaled[1]).mean(axis=0)


def _grouped(samples: list[_Sample]) -> list[list[str]]:
    """Make each dataset a source. Above `MOST_SOURCES` datasets, group similar ones.

    Datasets count as similar if they have the same head and actions of about the same size.
    """
    if len(samples) > MOST_SOURCES:
        samples = sorted(samples, key=lambda s: (s.entry.head, np.nanmean(np.abs(s.actions[:, 0]))))
    parts = np.array_split(range(len(samples)), min(len(samples), MOST_SOURCES)) if samples else []
    return [[samples[number].entry.name for number in part] for part in parts]


def _folds(sample: _Sample, seed: int) -> Ints:
    """The fold of each row, `(rows,)`. All rows of an episode are in one fold."""
    distinct, indices = np.unique(sample.episodes, return_inverse=True)
    return np.argsort(np.argsort(scores(distinct, seed, "folds")))[indices] % FOLDS


def _stacked(parts: list[Floats]) -> NDArray[np.float32]:
    """`(rows, width)` arrays one below the other, with NaN beside the narrower."""
    width = max(part.shape[1] for part in parts)
    padded = (np.pad(p, [(0, 0), (0, width - p.shape[1])], constant_values=np.nan) for p in parts)
    return np.concatenate(list(padded), dtype=np.float32)


def _codes(sample: _Sample) -> NDArray[np.float32]:
    """`(rows, 2 * _CODE)` random embeddings of the head and of each prompt's words."""
    words = {text: re.findall(r"\w+", text.lower()) or [""] for text in set(sample.prompts)}
    codes = {
        text: sum(map(_code, prompt_words)) / len(prompt_words) ** 0.5
        for text, prompt_words in words.items()
    }
    head = np.tile(_code(f" {sample.entry.head}"), (len(sample.prompts), 1))
    return np.hstack([head, [codes[text] for text in sample.prompts]], dtype=np.float32)


@cache
def _code(word: str) -> Floats:
    seed = xxhash.xxh3_64_intdigest(word.encode(errors="replace"))
    return np.random.default_rng(seed).normal(0, 0.5, _CODE)

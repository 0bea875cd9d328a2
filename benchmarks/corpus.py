"""Distinct chunks for the tokenizer's benchmark: the real ones first, then generated ones."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import robomix
from benchmarks.measure import SHARED
from tests.support.datasets import ranked

WIDTH = 32
_BLOCK = 1000


@dataclass
class Chunks:
    """float32 chunks, zero-padded to `WIDTH` and in random order, with each one's true width."""

    padded: np.ndarray
    widths: np.ndarray

    def first(self, count: int) -> "Chunks":
        return Chunks(self.padded[:count], self.widths[:count])

    def unpadded(self) -> list[np.ndarray]:
        """One array for each width."""
        return [self.padded[self.widths == w, :, :w].copy() for w in np.unique(self.widths)]


def real_chunks(normalization: str = "min_max") -> tuple[Chunks, Chunks]:
    """The distinct normalized chunks of real.json's training episodes, and of its held-out ones.

    Held-out values are clipped to [-1, 1], since FAST as published loses those beyond its range.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", robomix.RobomixWarning)
        mixture = robomix.Mixture.open(ranked(SHARED / "mixtures" / "real.json"), 50, seed=0)
        bundle = robomix.fit(mixture, total_chunks=1000, scale=10, normalization=normalization)
    datasets = mixture.plan()["datasets"]

    def chunks_of(side: str, bound: float) -> Iterator[np.ndarray]:
        for dataset in datasets:
            for episode in dataset[side]:
                actions, _ = mixture.chunks(dataset["name"], episode)
                normalized = bundle.normalize(actions, dataset["name"])
                yield from normalized.clip(-bound, bound).astype(np.float32)

    return _shuffled(chunks_of("train_episodes", np.inf)), _shuffled(chunks_of("val_episodes", 1))


def extended(real: Chunks, count: int) -> Iterator[np.ndarray]:
    """Blocks of `count` padded chunks in all. Past the real ones, each is a real one of which
    every dimension was shrunk by up to 15% and shifted at random within the room that leaves."""
    rng = np.random.default_rng(0)
    for start in range(0, count, _BLOCK):
        numbers = np.arange(start, min(start + _BLOCK, count))
        rows = numbers % len(real.widths)
        changed = (numbers >= len(real.widths))[:, None] & (
            np.arange(WIDTH) < real.widths[rows, None]
        )
        room = (rng.uniform(0, 0.15, changed.shape) * changed).astype(np.float32)[:, None]
        block = real.padded[rows]
        block *= 1 - room
        block += room * rng.uniform(-1, 1, room.shape).astype(np.float32)
        yield block


def _shuffled(chunks: Iterator[np.ndarray]) -> Chunks:
    distinct = list({hash(chunk.tobytes()): chunk for chunk in chunks}.values())
    padded = np.zeros((len(distinct), len(distinct[0]), WIDTH), np.float32)
    widths = np.zeros(len(distinct), int)
    for row, chunk in zip(
        np.random.default_rng(0).permutation(len(distinct)), distinct, strict=True
    ):
        widths[row] = chunk.shape[1]
        padded[row, :, : widths[row]] = chunk
    return Chunks(padded, widths)

"""Many tiny networks, trained together as one batched model, each with different dataset shares.

Proxies of one fold have the same initial parameters and use the same random numbers. So the
difference between two of them comes from their shares, with little noise.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from robomix.base.progress import Advance
from robomix.tools.weigh.examples import Examples
from robomix.transforms import Floats, Ints

STEPS = 600
_BATCH, _WIDTH, _LEARNING_RATE = 48, 64, 1e-2
# More at once would fall out of the processor's cache.
_AT_ONCE = 40
_SCORED_ROWS = 2000
_MARK = 1.0
# In standard deviations: errors below this are all equally good.
_FLOOR = 0.02


class Proxies:
    """Trains one proxy for each row of `shares`, `(proxies, sources)`, with `fold` held out.

    `marked` gives each proxy a source whose samples are flagged in its input, or -1 for none.
    """

    def __init__(
        self,
        examples: Examples,
        shares: Floats,
        marked: Ints,
        fold: int,
        seed: int,
        advance: Advance,
    ) -> None:
        self._examples, self._fold = examples, fold
        trained = []
        for part in np.array_split(range(len(shares)), -(-len(shares) // _AT_ONCE)):
            trained.append(_train(examples, shares[part], marked[part], fold, seed))
            advance(len(part))
        self._layers = [torch.cat(parts) for parts in zip(*trained, strict=True)]

    def scores(self, proxies: Sequence[int], source: int) -> Floats:
        """Each proxy's error on the source's held-out fold, `(proxies,)`.

        The error is the logarithm of the mean absolute error, averaged over steps and dimensions.
        So a difference of 0.01 means 1%, in any units.
        """
        rows = self.unseen(source)
        rows = rows[:: -(-len(rows) // _SCORED_ROWS)]
        return np.array(
            [score(self.errors(n, rows), self._examples.present[rows]) for n in proxies]
        )

    def unseen(self, source: int) -> Ints:
        """The source's held-out rows, or all of its rows if it has only one episode."""
        chosen = self._examples.sources[source]
        return np.array(chosen.fold(self._fold) or range(chosen.edges[0], chosen.edges[-1]))

    def errors(self, proxy: int, rows: Ints) -> Floats:
        """One proxy's absolute errors on these rows, `(rows, outputs)`."""
        inputs = torch.from_numpy(self._examples.inputs[rows])[None]
        with torch.no_grad():
            predicted = _forward([layer[proxy, None] for layer in self._layers], inputs)[0]
        return np.abs(predicted.numpy() - self._examples.outputs[rows]).astype(np.float64)


def score(errors: Floats, present: np.ndarray) -> float:
    counts = present.sum(axis=0)
    means = (errors * present).sum(axis=0)[counts > 0] / counts[counts > 0]
    return float(np.log(means + _FLOOR).mean())


@torch.enable_grad()
def _train(examples: Examples, shares: Floats, marked: Ints, fold: int, seed: int) -> list[Tensor]:
    random = np.random.default_rng([seed, fold])
    inputs, outputs, present = map(
        torch.from_numpy, (examples.inputs, examples.outputs, examples.present)
    )
    layers = []
    for before, after in pairwise([inputs.shape[1], _WIDTH, _WIDTH, outputs.shape[1]]):
        for first in (random.normal(0, before**-0.5, (before, after)), np.zeros((1, after))):
            layers.append(torch.tensor(first).float().repeat(len(shares), 1, 1).requires_grad_())
    # A marked source has a bias of its own in each layer.
    marks = [torch.tensor(random.normal(0, _MARK, bias.shape[1:])).float() for bias in layers[1::2]]
    marks = [
        bias.repeat(len(shares), 1, 1).requires_grad_() for bias in (*marks[:-1], 0 * marks[-1])
    ]
    optimizer = torch.optim.AdamW(
        [*layers, *marks], _LEARNING_RATE, (0.9, 0.99), weight_decay=0.1, fused=True
    )
    drawn, sources = _draws(examples, shares, fold, random)
    are_marked = torch.from_numpy(sources == marked[:, None])[..., None]
    for step, rows in enumerate(torch.from_numpy(drawn)):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min((step + 1) / 30, 1 - step / STEPS)
        shifted = list(layers)
        shifted[1::2] = (b + are_marked[step] * m for b, m in zip(layers[1::2], marks, strict=True))
        misses = (_forward(shifted, inputs[rows]) - outputs[rows]).square()
        optimizer.zero_grad()
        (misses * present[rows]).sum().backward()
        optimizer.step()
    return [layer.detach() for layer in layers]


def _forward(layers: Sequence[Tensor], values: Tensor) -> Tensor:
    """`(proxies, rows, inputs)` to `(proxies, rows, outputs)`."""
    for number, (weights, bias) in enumerate(zip(layers[::2], layers[1::2], strict=True)):
        values = torch.baddbmm(bias, values.relu() if number else values, weights)
    return values


def _draws(
    examples: Examples, shares: Floats, fold: int, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """Draw training rows by each proxy's shares, outside the held-out fold.

    Returns the rows and their sources, both `(steps, proxies, batch)`.
    """
    folds = [source.fold(fold) for source in examples.sources]
    gap_starts, gaps = np.array([(held.start, len(held)) for held in folds]).T
    starts, stops = np.array([source.edges[[0, -1]] for source in examples.sources]).T
    # Each batch has every source at about its share.
    which = (np.arange(_BATCH) + random.random((STEPS, 1))) / _BATCH
    ends = np.cumsum(shares, axis=1)
    sources = np.stack(
        [cumulative.searchsorted(which * cumulative[-1], side="right") for cumulative in ends],
        axis=1,
    )
    where = random.random((STEPS, 1, _BATCH))
    rows = starts[sources] + (where * (stops - starts - gaps)[sources]).astype(np.int64)
    return rows + gaps[sources] * (rows >= gap_starts[sources]), sources

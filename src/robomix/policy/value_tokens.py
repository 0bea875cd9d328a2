"""A token head that knows which coefficients each id stands for.

With a free embedding for each id, the coefficient 17 is no nearer to 18 than to -90. Such a head
must learn every id from its own examples, and a finer scale spreads the same examples over more
ids. On a few hundred human demonstrations, it memorizes them long before it learns to act.

This head predicts the mean and the spread of the next coefficients. An id's logit is the log
density of its coefficients under that distribution, so each example also trains nearby ids. The
distribution is Student's t, so that a demonstrator's rare alternative does not shift the mean. The
loss is still the cross-entropy over the vocabulary, and the ids are ordinary FAST ids.

A density has one peak, so it averages two ways of doing a task. The default policy therefore adds a
free logit for each id, with which it can choose between them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from robomix.base.errors import ConfigError
from robomix.policy.backbone import Backbone, Context
from robomix.policy.batches import Mask
from robomix.policy.config import Shapes
from robomix.policy.layers import embedding, feed_forward
from robomix.policy.tokens import Scores, TokenHead, token_scores
from robomix.policy.weight_transfer import Inheritance
from robomix.torch import to_device

# Checkpoints depend on all of these constants. The density covers an id's first `_DENSE`
# coefficients. Its first `_SIGNED` also contribute their sign, which is all the information in the
# small coefficients of high frequencies.
_DENSE = 6
_SIGNED = 24
# The head sees the coefficients written so far in this many of the lowest frequencies.
_FREQUENCIES = 12
_DEGREES_OF_FREEDOM = 4
_DEPTH = 2


class _DecodingState(NamedTuple):
    """The inputs from which the next token is predicted."""

    summary: Tensor  # (batch, width): the backbone's output at the state
    anchor: Tensor  # (batch, dims): the lowest frequency of a chunk that stays at the anchor
    shown: Tensor  # (batch, frequencies * dims) coefficients, 0 where none is written yet

    def rows(self, index: Tensor) -> "_DecodingState":
        return _DecodingState(*(field.index_select(0, index) for field in self))


class ValueTokens(TokenHead[_DecodingState]):
    """A few MLP blocks on the backbone's last output and on the coefficients written so far."""

    starts: Tensor
    values: Tensor
    powers: Tensor
    traits: Tensor
    exponents: Tensor

    def __init__(self, shapes: Shapes, width: int, *, free_logits: bool) -> None:
        super().__init__(shapes)
        if shapes.token_values is None:
            raise ConfigError(
                "This policy needs the coefficients of each token id. Build its shapes "
                "with Shapes.of(bundle)."
            )
        self._scale = shapes.token_scale
        self._widest = max(shapes.token_widths)
        self._frequencies = min(_FREQUENCIES, shapes.chunk_size)
        for name, table in _tables(shapes, shapes.token_values).items():
            self.register_buffer(name, table, persistent=False)
        self.frequency = embedding(shapes.chunk_size + 1, width)
        self.dimension = embedding(self._widest, width)
        self.shown = nn.Linear(self._frequencies * self._widest, width, bias=False)
        self.blocks = nn.ModuleList(feed_forward(width) for _ in range(_DEPTH))
        self.norm = nn.LayerNorm(width)
        self.density = nn.Linear(width, 2 * _DENSE)
        # Student's tails pull little on a mean that is far off, so it starts wide, at the anchor.
        self.density.weight.data *= 0.1
        nn.init.zeros_(self.density.bias)
        self.preference = nn.Linear(width, len(self.traits))
        nn.init.zeros_(self.preference.weight)
        nn.init.zeros_(self.preference.bias)
        self.bias = nn.Parameter(torch.zeros(len(shapes.token_lengths)))
        self.output = nn.Linear(width, len(self.bias), bias=False) if free_logits else None

    def score(
        self, backbone: Backbone, context: Context, heads: Tensor, ids: Tensor, mask: Mask
    ) -> Iterator[Scores]:
        if not mask.any():
            return
        # VQA rows have an extra head number without a width. They have no tokens, so any will do.
        widths = self.widths[heads.clamp(max=len(self.widths) - 1)]
        device = ids.device
        real = to_device(mask, device)
        ids = ids.long().where(real, 0)
        lengths = self._constraint.lengths(device)[ids] * real
        ends = lengths.cumsum(dim=1)
        indices = self._coefficient_indices(widths)
        # Each shown coefficient lies in the first token that ends after it.
        holder = torch.searchsorted(ends, indices, right=True).clamp(max=ids.shape[1] - 1)
        written = ends - lengths
        shown = self._values_at(ids.gather(1, holder), indices - written.gather(1, holder))
        rows, columns = (to_device(index, device) for index in np.nonzero(mask))
        written = written[rows, columns]
        known = self._begin(context)._replace(shown=shown).rows(rows)
        hidden = self._hidden(known, written, widths[rows])
        yield from token_scores(self._logits, hidden, ids[rows, columns], rows)

    def inherit(self, inherited: Inheritance, prefix: str, width: int, same_tokens: bool) -> None:
        inherited.widen(f"{prefix}dimension.weight", 0)
        inherited.widen(f"{prefix}shown.weight", 1, (width, self._widest))
        if not same_tokens:
            inherited.drop(f"{prefix}bias", f"{prefix}output.")

    def _begin(self, context: Context) -> _DecodingState:
        assert context.anchor is not None
        anchor = context.anchor.detach()[:, : self._widest] * math.sqrt(self._chunk_size)
        nothing = anchor.new_zeros(len(anchor), self.shown.in_features)
        return _DecodingState(context.hidden[:, -1], anchor, nothing)

    def _next(
        self,
        backbone: Backbone,
        memory: _DecodingState,
        previous: Tensor | None,
        written: Tensor,
        heads: Tensor,
    ) -> tuple[Tensor, _DecodingState]:
        widths = self.widths[heads]
        if previous is not None:
            start = written - self._constraint.lengths(written.device)[previous]
            new = self._values_at(
                previous[:, None], self._coefficient_indices(widths) - start[:, None]
            )
            memory = memory._replace(shown=memory.shown + new)
        return self._logits(self._hidden(memory, written, widths)), memory

    def _coefficient_indices(self, widths: Tensor) -> Tensor:
        """The (batch, frequencies * dims) index of each shown coefficient in a robot's chunk.

        It is -1 for the dimensions that a narrower robot lacks.
        """
        frequency = torch.arange(self._frequencies, device=widths.device)[:, None]
        dimension = torch.arange(self._widest, device=widths.device)
        widths = widths[:, None, None]
        return (frequency * widths + dimension).where(dimension < widths, -1).flatten(1)

    def _values_at(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """Look up each id's coefficient at `offsets`. Offsets outside the id give 0."""
        inside = (offsets >= 0) & (offsets < self._constraint.lengths(ids.device)[ids])
        return self.values[(self.starts[ids] + offsets) * inside] * inside

    def _hidden(self, known: _DecodingState, written: Tensor, widths: Tensor) -> Tensor:
        """Compute the features for the token that starts at coefficient `written`.

        The result is (tokens, width + `_DENSE`). Its last columns hold the values that the anchor
        predicts for the next coefficients.
        """
        anchor = functional.pad(known.anchor, (0, known.shown.shape[1] - self._widest + 1))
        indices = self._coefficient_indices(widths)
        shown = (known.shown - anchor[:, :-1]) * ((indices >= 0) & (indices < written[:, None]))
        # bfloat16 has too few digits for a coefficient.
        with torch.autocast(shown.device.type, enabled=False):
            hidden = self._positioned(known.summary.float() + self.shown(shown), written, widths)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        ahead = written[:, None] + torch.arange(_DENSE, device=written.device)
        expected = anchor.gather(1, ahead.where(ahead < widths[:, None], self._widest))
        return torch.cat([self.norm(hidden), expected], dim=1)

    def _logits(self, hidden: Tensor) -> Tensor:
        hidden, expected = hidden[:, :-_DENSE], hidden[:, -_DENSE:]
        with torch.autocast(hidden.device.type, enabled=False):
            departure, spread = self.density(hidden).chunk(2, dim=1)
            mean = expected + departure
            # In steps, and never below the variance whose density is 1 at its peak.
            peak = 2 * math.pi * self._scale**2
            variance = 1 + peak * (2 * spread - 1).clamp(max=20).exp()
            weights = peak / (_DEGREES_OF_FREEDOM * variance)
            # The distance to every id, as one product: w (c - m)^2 = w m^2 - 2 w m c + w c^2.
            terms = torch.cat([weights * mean.square(), -2 * weights * mean, weights], dim=1)
            distance = terms @ self.powers
            # Only rounding errors go below 0, so the clamp is left out of the gradient.
            distance.detach().clamp_(min=0)
            # The first traits say which of the dense coefficients an id has.
            scatter = functional.pad(variance.log() / 2, (0, len(self.traits) - _DENSE))
            logits = torch.addmm(self.bias, self.preference(hidden) - scatter, self.traits)
            logits = torch.addcmul(logits, distance.log1p(), self.exponents)
        return logits if self.output is None else logits + self.output(hidden)


def _tables(shapes: Shapes, steps: NDArray[np.int32]) -> dict[str, Tensor]:
    """Build the fixed tables that describe each id. Except in `values`, the last axis is the id."""
    lengths = np.array(shapes.token_lengths)
    starts = lengths.cumsum() - lengths
    offsets = np.arange(_SIGNED)[:, None]
    present = offsets < lengths
    first = steps[(starts + offsets) * present] * present
    dense = first[:_DENSE] / shapes.token_scale
    energy = np.bincount(np.repeat(np.arange(len(lengths)), lengths), steps**2.0, len(lengths))
    later = energy - (first[:_DENSE] ** 2.0).sum(axis=0)
    # A pattern's traits are kept small, so that one step of the optimizer moves a logit a little.
    signs = np.sign(first)
    traits = [present[:_DENSE], signs / 2, abs(signs) / 2, np.log1p([lengths, later])]
    tables = {
        "values": steps / shapes.token_scale,
        "powers": np.concatenate([present[:_DENSE], dense, dense**2]),
        "traits": np.concatenate(traits),
        "exponents": -(_DEGREES_OF_FREEDOM + lengths.clip(max=_DENSE)) / 2,
    }
    floats = {name: torch.tensor(table, dtype=torch.float32) for name, table in tables.items()}
    return {"starts": torch.tensor(starts), **floats}

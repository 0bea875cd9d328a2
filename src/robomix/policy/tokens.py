"""Predicting tokens with a backbone: teacher-forced scores, and constrained generation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import Self

from robomix.base.errors import TokenError
from robomix.policy.backbone import Backbone, Context, pad_ids
from robomix.policy.batches import Mask
from robomix.policy.config import Shapes
from robomix.policy.constrained_decoding import ChunkConstraint
from robomix.policy.layers import embedding
from robomix.policy.weight_transfer import Inheritance
from robomix.torch import to_device

# One more pass through the backbone costs about as much as this many padded tokens.
_TOKENS_PER_PASS = 300
# The logits of this many tokens stay in a core's cache.
_CPU_TOKENS_PER_SLICE = 256


class Scores(NamedTuple):
    """One entry per target token."""

    rows: Tensor  # the sample that it belongs to
    losses: Tensor
    hits: Tensor


class _Memory(Protocol):
    def rows(self, index: Tensor) -> Self: ...


Memory = TypeVar("Memory", bound=_Memory)


class TokenHead(nn.Module, ABC, Generic[Memory]):
    """Base class of the modules that predict FAST tokens from a backbone's output.

    A token covers any number of coefficients, so its index in the sequence says little. Each input
    therefore gets embeddings of the frequency and the dimension at which the next token starts.
    """

    frequency: nn.Embedding
    dimension: nn.Embedding
    widths: Tensor

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self._chunk_size = shapes.chunk_size
        self._constraint = ChunkConstraint(
            shapes.token_lengths, shapes.chunk_size * max(shapes.token_widths)
        )
        self.register_buffer("widths", torch.tensor(shapes.token_widths), persistent=False)

    @abstractmethod
    def score(
        self, backbone: Backbone, context: Context, heads: Tensor, ids: Tensor, mask: Mask
    ) -> Iterator[Scores]:
        """Score (batch, length) right-padded target `ids`. Rows without any are skipped."""

    @abstractmethod
    def inherit(self, inherited: Inheritance, prefix: str, width: int, same_tokens: bool) -> None:
        """Adapt the parent's weights to this module. `width` is the parent's action width."""

    def generate(
        self,
        backbone: Backbone,
        context: Context,
        heads: Tensor,
        temperature: float,
        generator: torch.Generator | None,
    ) -> list[list[int]]:
        """Ids that expand to exactly one chunk for each row. Finished rows leave the batch."""
        chunks: list[list[int]] = [[] for _ in heads]
        rows = torch.arange(len(heads), device=heads.device)
        memory = self._begin(context)
        previous = None
        written = torch.zeros_like(rows)
        while len(rows):
            logits, memory = self._next(backbone, memory, previous, written, heads[rows])
            if not logits.isfinite().all():
                raise TokenError(
                    "The policy's token scores are not finite, so training has diverged. Use an "
                    "earlier checkpoint, or train with a lower optimizer.learning_rate."
                )
            total = self._chunk_size * self.widths[heads[rows]]
            logits = self._constraint.restrict(logits.float(), total - written)
            previous = _sample_token(logits, temperature, generator)
            for row, token in zip(rows.tolist(), previous.tolist(), strict=True):
                chunks[row].append(token)
            written = written + self._constraint.lengths(rows.device)[previous]
            unfinished = (written < total).nonzero()[:, 0]
            if len(unfinished) < len(rows):
                memory = memory.rows(unfinished)
                rows, previous, written = (
                    rows[unfinished],
                    previous[unfinished],
                    written[unfinished],
                )
        return chunks

    @abstractmethod
    def _begin(self, context: Context) -> Memory:
        """What generation knows before the first token."""

    @abstractmethod
    def _next(
        self,
        backbone: Backbone,
        memory: Memory,
        previous: Tensor | None,
        written: Tensor,
        heads: Tensor,
    ) -> tuple[Tensor, Memory]:
        """Compute the next (batch, vocab) logits. `written` counts the coefficients so far."""

    def _positioned(self, inputs: Tensor, written: Tensor, widths: Tensor) -> Tensor:
        frequency = (written // widths).clamp(max=self._chunk_size)
        return inputs + self.frequency(frequency) + self.dimension(written % widths)


class ActionTokens(TokenHead[Context]):
    """A token head with an embedding and a logit per id, as a language model has for words."""

    def __init__(self, shapes: Shapes, width: int) -> None:
        super().__init__(shapes)
        self._start = len(shapes.token_lengths)
        self.token = embedding(self._start + 1, width)
        self.frequency = embedding(shapes.chunk_size + 1, width)
        self.dimension = embedding(max(shapes.token_widths), width)
        self.output = nn.Linear(width, self._start)

    def score(
        self, backbone: Backbone, context: Context, heads: Tensor, ids: Tensor, mask: Mask
    ) -> Iterator[Scores]:
        for rows, real in _length_buckets(mask, ids.device):
            targets = ids[rows, : real.shape[1]].long().where(to_device(real, ids.device), 0)
            lengths = self._constraint.lengths(ids.device)[targets]
            previous = functional.pad(targets[:, :-1], (1, 0), value=self._start)
            tokens = self._embed(previous, lengths.cumsum(dim=1) - lengths, heads[rows])
            hidden = backbone.features(backbone.extend(context.rows(rows), tokens).hidden)
            yield from _scores(self.output, hidden, rows, targets, real)

    def inherit(self, inherited: Inheritance, prefix: str, width: int, same_tokens: bool) -> None:
        inherited.widen(f"{prefix}dimension.weight", 0)
        if not same_tokens:
            inherited.drop(f"{prefix}token.", f"{prefix}output.")

    def _begin(self, context: Context) -> Context:
        return context

    def _next(
        self,
        backbone: Backbone,
        memory: Context,
        previous: Tensor | None,
        written: Tensor,
        heads: Tensor,
    ) -> tuple[Tensor, Context]:
        previous = torch.full_like(written, self._start) if previous is None else previous
        context = backbone.extend(memory, self._embed(previous[:, None], written[:, None], heads))
        return self.output(backbone.features(context.hidden[:, -1])), context

    def _embed(self, previous: Tensor, written: Tensor, heads: Tensor) -> Tensor:
        return self._positioned(self.token(previous), written, self.widths[heads, None])


def score_answers(
    backbone: Backbone, context: Context, answers: Sequence[str | None]
) -> Iterator[Scores]:
    """Score each answer and its end mark. Rows with None are skipped."""
    texts = [[] if a is None else [*backbone.answer_ids(a), backbone.answer_end] for a in answers]
    ids, mask = pad_ids(texts, context.mask.device)
    for rows, real in _length_buckets(mask, ids.device):
        targets = ids[rows, : real.shape[1]]
        previous = functional.pad(targets[:, :-1], (1, 0), value=backbone.answer_start)
        hidden = backbone.extend(context.rows(rows), backbone.embed_text(previous)).hidden
        yield from _scores(backbone.text_logits, hidden, rows, targets, real)


def _scores(
    output: Callable[[Tensor], Tensor], hidden: Tensor, rows: Tensor, targets: Tensor, real: Mask
) -> Iterator[Scores]:
    real_indices = to_device(np.flatnonzero(real), hidden.device)
    by_token = hidden, targets, rows[:, None].expand_as(targets)
    selected = [values.flatten(0, 1).index_select(0, real_indices) for values in by_token]
    return token_scores(output, *selected)


def token_scores(
    output: Callable[[Tensor], Tensor], hidden: Tensor, targets: Tensor, rows: Tensor
) -> Iterator[Scores]:
    """Score (tokens, width) `hidden` states, whose logits `output` gives."""
    size = _CPU_TOKENS_PER_SLICE if hidden.is_cpu else len(hidden)
    parts = (values.split(size) for values in (hidden, targets, rows))
    for states, wanted, owners in zip(*parts, strict=True):
        logits = output(states).float()
        hits = logits.detach().max(dim=1).indices == wanted
        yield Scores(owners, functional.cross_entropy(logits, wanted, reduction="none"), hits)


def _length_buckets(mask: Mask, device: torch.device) -> Iterator[tuple[Tensor, Mask]]:
    """Group the non-empty rows, so that a short sequence is not padded to the longest.

    Yields each group's row numbers, and its part of `mask` cut to the group's longest row.
    """
    lengths = mask.sum(axis=1)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    sizes = lengths[order].tolist()

    def bucket(rows: NDArray[np.intp]) -> tuple[Tensor, Mask]:
        return to_device(rows, device), mask[rows, : lengths[rows[0]]]

    first = 0
    for index, size in enumerate(sizes):
        saved = (sizes[first] - size) * (len(sizes) - index)
        if saved > _TOKENS_PER_PASS and 3 * size < 2 * sizes[first]:
            yield bucket(order[first:index])
            first = index
    if sizes:
        yield bucket(order[first:])


def _sample_token(logits: Tensor, temperature: float, generator: torch.Generator | None) -> Tensor:
    if temperature == 0:
        return logits.argmax(dim=1)
    dtype = torch.float32 if logits.is_mps else torch.float64  # Apple's MPS has no float64.
    gaps = (logits - logits.amax(dim=1, keepdim=True)).to(dtype)
    # A temperature that rounds to 0 would make the likeliest token's gap 0 / 0.
    probabilities = (gaps / max(temperature, torch.finfo(dtype).tiny)).softmax(dim=1)
    return torch.multinomial(probabilities, 1, generator=generator)[:, 0]

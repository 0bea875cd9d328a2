"""Restricting generation to ids that expand to exactly one chunk."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from robomix.base.errors import ConfigError, TokenError
from robomix.bundle import Bundle


class ChunkConstraint:
    """Which ids may come next, given how many coefficients a chunk still lacks.

    An id is allowed if it fits and what then remains can be filled exactly. So there is always
    an allowed id until the chunk is whole, whatever the model prefers.
    """

    def __init__(self, token_lengths: ArrayLike, coefficients: int) -> None:
        """`token_lengths` has coefficients per id; `coefficients` is the largest chunk's size."""
        lengths = np.asarray(token_lengths, dtype=np.int64)
        sizes = np.unique(lengths[lengths > 0])
        # As in making change: a total can be filled if some id leaves a total that can.
        fillable = np.zeros(coefficients + 1, dtype=bool)
        fillable[0] = True
        for total in range(1, coefficients + 1):
            fillable[total] = fillable[total - sizes[sizes <= total]].any()
        if not fillable[coefficients]:
            raise TokenError(
                f"No sequence of this tokenizer's ids adds up to {coefficients} coefficients, so "
                "it cannot generate a whole chunk. Use the tokenizer that was fitted for this "
                "chunk size and action width."
            )
        self._lengths = torch.from_numpy(lengths.copy())
        self._fillable = torch.from_numpy(fillable)

    def lengths(self, device: torch.device) -> Tensor:
        """(vocab,) coefficients per id."""
        if self._lengths.device != device:
            self._lengths, self._fillable = self._lengths.to(device), self._fillable.to(device)
        return self._lengths

    def restrict(self, logits: Tensor, remaining: Tensor) -> Tensor:
        """Mask (batch, vocab) logits with -inf, given the (batch,) coefficients `remaining`."""
        lengths = self.lengths(logits.device)
        left = remaining[:, None] - lengths
        allowed = (lengths > 0) & (left >= 0) & self._fillable[left.clamp(min=0)]
        # An allowed id must beat a forbidden one even if something else had ruled it out.
        return logits.clamp(min=torch.finfo(logits.dtype).min).where(allowed, -torch.inf)


class ChunkLogitsProcessor:
    """A logits processor that makes transformers' `generate` emit exactly one chunk of actions.

    It allows only action tokens that can still add up to a whole chunk, and then only
    `eos_token_id`. It keeps no state between calls, so it works with beam search and can be reused.

    >>> processor = ChunkLogitsProcessor(bundle, head, prompt_length=12, eos_token_id=eos)
    >>> model.generate(
    ...     input_ids, logits_processor=[processor], max_new_tokens=processor.max_new_tokens
    ... )

    Args:
        bundle: the bundle whose tokenizer the model was trained with.
        head: the key of the robot's normalization head, or a dataset's name.
        prompt_length: the length of `input_ids` before the chunk, including padding.
        eos_token_id: the model's id that ends the chunk.
        token_ids: `token_ids[i]` is the model's id for action token `i`. By default it is `i`.

    Attributes:
        max_new_tokens: the most tokens that a chunk and its end can take. Pass it to `generate`.
    """

    def __init__(
        self,
        bundle: Bundle,
        head: str,
        *,
        prompt_length: int,
        eos_token_id: int,
        token_ids: ArrayLike | None = None,
    ) -> None:
        self._lengths = np.asarray(bundle.tokenizer.token_lengths)
        count = len(self._lengths)
        self._ids = np.arange(count) if token_ids is None else np.asarray(token_ids)
        if self._ids.shape != (count,) or len(np.unique(self._ids)) != count or self._ids.min() < 0:
            raise ConfigError(f"token_ids must hold {count} different ids, one per action token.")
        if eos_token_id in self._ids:
            raise ConfigError(
                f"eos_token_id {eos_token_id} is also the id of an action token. Choose another, "
                "or give the model's ids for the action tokens in token_ids."
            )
        self._coefficients = bundle.chunk_size * bundle.token_width(head)
        self._prompt_length = prompt_length
        self._eos = eos_token_id
        self._constraints: dict[int, ChunkConstraint] = {}
        self.max_new_tokens = self._coefficients + 1

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        constraint = self._for_vocabulary(scores.shape[-1])
        written = constraint.lengths(scores.device)[input_ids[:, self._prompt_length :]].sum(dim=1)
        remaining = self._coefficients - written
        scores = constraint.restrict(scores, remaining)
        scores[remaining <= 0, self._eos] = 0
        return scores

    def _for_vocabulary(self, size: int) -> ChunkConstraint:
        if size not in self._constraints:
            if max(self._ids.max(), self._eos) >= size:
                raise ConfigError(
                    "token_ids and eos_token_id must be below the model's vocabulary size of "
                    f"{size}."
                )
            lengths = np.zeros(size, dtype=np.int64)
            lengths[self._ids] = self._lengths
            self._constraints[size] = ChunkConstraint(lengths, self._coefficients)
        return self._constraints[size]

"""The interface of a backbone: read an observation once, then continue it with tokens."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from robomix.policy.layers import KeysValues


@dataclass(frozen=True)
class Context:
    """What a backbone has read so far."""

    hidden: Tensor  # (batch, length, width): outputs for the tokens read last
    mask: Tensor  # (batch, all tokens read): false for padding
    cache: Sequence[KeysValues]  # per layer, for all tokens read

    def rows(self, index: Tensor) -> "Context":
        """The samples at the positions `index`."""
        cache = [(k.index_select(0, index), v.index_select(0, index)) for k, v in self.cache]
        return Context(self.hidden.index_select(0, index), self.mask[index], cache)

    def mask_with(self, tokens: Tensor) -> Tensor:
        """The mask once (batch, length, width) `tokens` have been read too."""
        return torch.cat([self.mask, self.mask.new_ones(tokens.shape[:2])], dim=1)


class Backbone(nn.Module, ABC):
    """Reads images, prompt and state, and predicts what follows.

    Targets only ever enter through `extend`, after `read` has returned. So what the expert gets
    from `read` cannot depend on them.
    """

    width: int
    # The text ids that open and close an answer.
    answer_start: int
    answer_end: int

    @abstractmethod
    def read(
        self,
        images: Tensor | None,
        image_mask: Tensor | None,
        prompts: Sequence[str],
        state: Tensor,
    ) -> Context:
        """Read (batch, views, height, width, 3) uint8 images, prompts and embedded states."""

    @abstractmethod
    def extend(self, context: Context, tokens: Tensor) -> Context:
        """Read (batch, length, width) embedded tokens causally, using the key-value cache."""

    @abstractmethod
    def answer_ids(self, answer: str) -> list[int]:
        """The text ids of an answer, without its start and end."""

    @abstractmethod
    def embed_text(self, ids: Tensor) -> Tensor:
        """(batch, length) text ids as (batch, length, width) tokens for `extend`."""

    @abstractmethod
    def text_logits(self, hidden: Tensor) -> Tensor:
        """(..., width) outputs as (..., text vocabulary) scores of the next id."""

    def features(self, hidden: Tensor) -> Tensor:
        """`hidden` at the unit size that freshly initialized layers expect."""
        return hidden

    def learning_rate_scales(self) -> dict[nn.Parameter, float]:
        """Factors on the learning rate, for the weights that need their own."""
        return {}


def pad_ids(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Lists of ids as (batch, longest) ids and their mask."""
    longest = max(map(len, rows))
    ids = torch.tensor([[*row, *[-1] * (longest - len(row))] for row in rows], dtype=torch.long)
    return ids.clamp(min=0).to(device), (ids >= 0).to(device)


def scale_pixels(images: Tensor) -> Tensor:
    """(count, height, width, 3) uint8 as (count, 3, height, width) in [-1, 1]."""
    return images.permute(0, 3, 1, 2) / 127.5 - 1


def spread_views(features: Tensor, image_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Place the (real images, tokens, width) features in (batch, views * tokens, width), masked."""
    tokens = features.new_zeros(*image_mask.shape, *features.shape[1:])
    tokens[image_mask] = features
    return tokens.flatten(1, 2), image_mask.repeat_interleave(features.shape[1], dim=1)


def concat_prefix(parts: Sequence[tuple[Tensor, Tensor]], state: Tensor) -> tuple[Tensor, Tensor]:
    """Join (tokens, mask) parts into one sequence that ends with the state."""
    always = torch.ones(len(state), 1, dtype=torch.bool, device=state.device)
    tokens = [part.float() for part, _ in parts] + [state[:, None].float()]
    return torch.cat(tokens, dim=1), torch.cat([*(mask for _, mask in parts), always], dim=1)

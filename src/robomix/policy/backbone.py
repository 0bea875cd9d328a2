"""The interface of a backbone: read an observation once, then continue it with tokens."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from robomix.policy.batches import Mask
from robomix.policy.layers import KeysValues
from robomix.torch import to_device


@dataclass(frozen=True)
class Views:
    """The images of a batch that its `image_mask` marks as real. Only those are computed on."""

    images: Tensor  # (real images, height, width, 3) uint8
    slots: Tensor  # (real images,): the index of each in the flattened mask
    mask: Tensor  # (batch, views)
    crops: Tensor  # (real images, 2) in [0, 1): how far down and to the right to crop each image

    @classmethod
    def of(cls, images: Tensor, mask: Mask, seeds: Sequence[int] | None = None) -> "Views":
        """Select from (batch, ..., height, width, 3) images with a (batch, views) mask.

        With one seed per sample the crops are random, and without seeds they are in the centre.
        """
        slots = to_device(np.flatnonzero(mask), images.device)
        real = images.flatten(0, -4).index_select(0, slots)
        crops = np.full((*mask.shape, 2), 0.5, np.float32)
        for row, seed in enumerate(seeds or ()):
            np.random.default_rng([seed, 2]).random(dtype=np.float32, out=crops[row])
        mask_on_device = to_device(mask, images.device)
        return cls(real, slots, mask_on_device, to_device(crops[mask], images.device))

    def pixels(self) -> Tensor:
        """(real images, 3, height, width) in [-1, 1]."""
        return self.images.permute(0, 3, 1, 2) / 127.5 - 1

    def spread(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Scatter (real images, tokens, width) features back to their samples.

        Returns (batch, views * tokens, width) tokens, and their (batch, views * tokens) mask.
        """
        _, count, width = features.shape
        tokens = features.new_zeros(self.mask.numel(), count, width)
        tokens = tokens.index_copy(0, self.slots, features).view(len(self.mask), -1, width)
        return tokens, self.mask[:, :, None].expand(-1, -1, count).flatten(1)


@dataclass(frozen=True)
class Context:
    """What a backbone has read so far."""

    hidden: Tensor  # (batch, length, width): outputs for the tokens read last
    mask: Tensor  # (batch, all tokens read): false for padding
    cache: Sequence[KeysValues]  # per layer, for all tokens read
    # (batch, action dims): the first action as the state alone suggests it, if there is an anchor.
    anchor: Tensor | None = None
    # (batch, views, features), with 0 for a missing view: what `Backbone.find_points` found.
    points: Tensor | None = None

    def rows(self, index: Tensor) -> "Context":
        """Select the samples at `index`."""
        cache = [(k.index_select(0, index), v.index_select(0, index)) for k, v in self.cache]
        anchor = None if self.anchor is None else self.anchor[index]
        points = None if self.points is None else self.points.index_select(0, index)
        return Context(self.hidden.index_select(0, index), self.mask[index], cache, anchor, points)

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
    def read(self, views: Views | None, prompts: Sequence[str], state: Tensor) -> Context:
        """Read the images, one prompt per sample, and (batch, width) embedded states."""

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

    def find_points(self, views: Views) -> Tensor | None:
        """Encode the images as points that join the state. With None, `read` gets the images."""
        return None

    def features(self, hidden: Tensor) -> Tensor:
        """Scale `hidden` to the unit size that newly initialized layers expect."""
        return hidden

    def learning_rate_scales(self) -> dict[nn.Parameter, float]:
        """Factors on the learning rate, for the weights that need their own."""
        return {}

    def complete(self, weights: dict[str, Tensor], prefix: str) -> None:
        """Add to a parent's `weights` any frozen weights that its checkpoint did not store."""
        return


def pad_ids(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Mask]:
    """Lists of ids as (batch, longest) ids on `device`, and their mask on the host."""
    longest = max(map(len, rows))
    ids = np.array([[*row, *[-1] * (longest - len(row))] for row in rows], dtype=np.int64)
    return to_device(ids.clip(min=0), device), ids >= 0


def concat_prefix(parts: Sequence[tuple[Tensor, Tensor]], state: Tensor) -> tuple[Tensor, Tensor]:
    """Join (tokens, mask) parts into one sequence that ends with the state."""
    always = torch.ones(len(state), 1, dtype=torch.bool, device=state.device)
    tokens = [part.float() for part, _ in parts] + [state[:, None].float()]
    return torch.cat(tokens, dim=1), torch.cat([*(mask for _, mask in parts), always], dim=1)

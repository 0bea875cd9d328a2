"""A backbone small enough to train from scratch on a CPU."""

import re
import zlib
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from robomix.policy.backbone import Backbone, Context, Views, concat_prefix, pad_ids
from robomix.policy.config import BaselineOptions, SmallOptions
from robomix.policy.layers import Block, KeysValues, embedding, sinusoid
from robomix.policy.spatial_softmax import SpatialSoftmax
from robomix.torch import to_device

_WORD = re.compile(r"\w+")
_WORD_SLOTS = 1024
_BYTES = 256


class SmallBackbone(Backbone):
    """A convolutional stem and a few transformer blocks, with no vocabulary to fit or download.

    A prompt costs one token per word: the sum of two hashed embeddings, so that two words
    collide about once in a million pairs. Answers must be spelled out, so they are UTF-8 bytes.
    """

    answer_start = _BYTES
    answer_end = _BYTES + 1

    def __init__(self, options: SmallOptions) -> None:
        super().__init__()
        self.width = options.width
        is_baseline = isinstance(options, BaselineOptions)
        self.stem = SpatialSoftmax() if is_baseline else _stem(self.width)
        self.words = embedding(2 * _WORD_SLOTS, self.width)
        self.text = embedding(_BYTES + 2, self.width)
        self.blocks = nn.ModuleList(Block(self.width) for _ in range(options.depth))
        self.norm = nn.LayerNorm(self.width)
        self.text_head = nn.Linear(self.width, _BYTES + 2)

    def find_points(self, views: Views) -> Tensor | None:
        if not isinstance(self.stem, SpatialSoftmax):
            return None
        return views.spread(self.stem(views)[:, None])[0]

    def read(self, views: Views | None, prompts: Sequence[str], state: Tensor) -> Context:
        parts = [self._embed_prompts(prompts, state.device)]
        if views is not None:
            features = self.stem(views.pixels()).flatten(2).transpose(1, 2)
            tokens, mask = views.spread(features)
            parts.append((self._positioned(tokens), mask))
        tokens, mask = concat_prefix(parts, state)
        return self._run(tokens, mask, mask[:, None], [None] * len(self.blocks))

    def extend(self, context: Context, tokens: Tensor) -> Context:
        mask = context.mask_with(tokens)
        causal = mask.new_ones(tokens.shape[1], mask.shape[1]).tril(context.mask.shape[1])
        return self._run(tokens, mask, mask[:, None] & causal, context.cache)

    def answer_ids(self, answer: str) -> list[int]:
        return list(answer.encode(errors="backslashreplace"))

    def embed_text(self, ids: Tensor) -> Tensor:
        return self._positioned(self.text(ids))

    def text_logits(self, hidden: Tensor) -> Tensor:
        return self.text_head(hidden)

    def _embed_prompts(self, prompts: Sequence[str], device: torch.device) -> tuple[Tensor, Tensor]:
        hashes, mask = pad_ids([_word_hashes(prompt) for prompt in prompts], device)
        first, second = hashes % _WORD_SLOTS, hashes // _WORD_SLOTS % _WORD_SLOTS
        words = self.words(first) + self.words(second + _WORD_SLOTS)
        return self._positioned(words), to_device(mask, device)

    def _positioned(self, tokens: Tensor) -> Tensor:
        return tokens + sinusoid(torch.arange(tokens.shape[1], device=tokens.device), self.width)

    def _run(
        self, tokens: Tensor, mask: Tensor, visible: Tensor, past: Sequence[KeysValues | None]
    ) -> Context:
        cache = []
        for block, earlier in zip(self.blocks, past, strict=True):
            tokens, keys_values = block(tokens, visible, earlier)
            cache.append(keys_values)
        return Context(self.norm(tokens), mask, cache)


def _word_hashes(prompt: str) -> list[int]:
    return [zlib.crc32(word.encode()) for word in _WORD.findall(prompt.casefold())]


def _stem(width: int) -> nn.Sequential:
    """Build the image encoder of `small` and `precise`: one token per 32 x 32 pixels."""
    layers: list[nn.Module] = [nn.Conv2d(3, 32, kernel_size=4, stride=4)]
    for inputs, outputs in pairwise([32, 48, 96, width]):
        # Batch norm would make a sample's loss depend on its neighbours in the batch.
        layers += [nn.GroupNorm(8, inputs), nn.GELU(), nn.Conv2d(inputs, outputs, 3, 2, 1)]
    return nn.Sequential(*layers)

"""Chooses the default scale: as fine as the data needs, at a bounded cost in tokens.

A small sample of training chunks is rounded at a few scales, which takes no tokenizer, so the fit
itself normally runs once. Held-out episodes play no part, unless a token limit must hold for them.
"""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from robomix.base.errors import ConfigError, without_warnings
from robomix.bundle.bundle import Bundle
from robomix.bundle.chunk_sampling import fit_shares, judged_chunks, sample_chunks
from robomix.bundle.evaluate import COARSE, chunk_variance, error_ratios
from robomix.bundle.fit_report import ScaleLimit
from robomix.bundle.new_bundle import FittedHeads, tokenizer_of, training_blocks, with_tokenizer
from robomix.engine import Engine
from robomix.tokenizer import Block, Tokenizer, alphabet_of, with_reach_of

# The scale of FAST as published, and the lowest that is chosen.
FAST_SCALE = 10
_SCALES = (FAST_SCALE, 11, 12, 13, 14, 16, 18, 20, 22, 25, 28, 32, 36, 40)
# Held-out episodes move differently, so the training episodes must leave some room.
_AIM = 0.8 * COARSE
# A chunk may take this many times the tokens that it takes at FAST's scale.
_MOST_TOKENS = 2
# The share of the vocabulary that single coefficients and their headroom may take.
_MOST_ALPHABET = 2 / 3
# The `short` encoding errs as much as plain rounding does at a scale that is this much lower.
_SHORT_FACTOR = 1.2
_SAMPLE_CHUNKS, _FEWEST_CHUNKS, _MOST_DATASETS = 1500, 32, 128


def fit_at_default_scale(fitted: FittedHeads, engine: Engine) -> Bundle:
    """Choose the scale and fit the bundle. The report says what limited the scale, if anything."""
    sample = _Sample(fitted)
    vocab_size = fitted.settings.vocab_size
    limit: ScaleLimit | None = None
    scales: Sequence[float] = _SCALES[: bisect_left(_SCALES, True, key=sample.is_exact) + 1]
    if not sample.is_exact(scales[-1]):
        limit = "tokens"
    if sample.is_costly(scales[-1]):
        scales = scales[: bisect_left(scales, True, 1, key=sample.is_costly)]
        limit = "tokens"
    if len(scales) > 1 and sample.is_crowded(scales[-1]):
        scales = scales[: bisect_left(scales, True, 1, key=sample.is_crowded)]
        limit = "vocab_size"

    @cache
    def tokenizer_at(scale: float) -> Tokenizer:
        scaled = fitted.at_scale(scale)
        blocks = with_reach_of(FAST_SCALE, training_blocks(scaled, engine), vocab_size)
        return tokenizer_of(blocks, scaled.settings)

    def obstacle(scale: float) -> ScaleLimit | None:
        """The limit that a full fit at this scale breaks, through a rare large or long chunk."""
        with suppress(ConfigError):
            return "max_tokens" if _cuts_chunks(fitted, tokenizer_at(scale)) else None
        return "vocab_size"

    if len(scales) > 1 and (found := obstacle(scales[-1])):
        usable = bisect_left(scales, True, 1, len(scales) - 1, key=lambda s: bool(obstacle(s)))
        scales, limit = scales[:usable], found

    # The warning remains where one of the caller's settings kept the tokens coarse.
    silenced = ["coarse_tokens"] if limit in (None, "tokens") else []
    with without_warnings(*silenced):
        bundle = with_tokenizer(fitted.at_scale(scales[-1]), tokenizer_at(scales[-1]))
    return replace(bundle, report={**bundle.report, "scale_limited_by": limit})


class _Sample:
    """Some normalized training chunks of each dataset that the tokenizer is fitted on."""

    def __init__(self, fitted: FittedHeads) -> None:
        self._settings = fitted.settings
        shares = fit_shares(fitted.mixture)
        entries = [entry for entry in fitted.mixture.robots if shares[entry.name]]
        entries = entries[:: -(-len(entries) // _MOST_DATASETS)]
        count = max(_FEWEST_CHUNKS, _SAMPLE_CHUNKS // len(entries))
        self._shares = [shares[entry.name] for entry in entries]
        self._datasets = []
        for entry in entries:
            head = fitted.head_of(entry)
            actions, is_pad = sample_chunks(entry, entry.train, count, self._settings.seed)
            self._datasets.append((head, head.actions.normalize(actions), is_pad))
        self.is_exact = cache(self._is_exact)
        self._blocks = cache(self._quantized)

    def _is_exact(self, scale: float) -> bool:
        """Whether every dimension's error is a small part of its movement within a chunk."""
        scale /= _SHORT_FACTOR if self._settings.encoding == "short" else 1
        for head, chunks, is_pad in self._datasets:
            errors = (head.rounded(chunks, scale) - chunks)[~is_pad]
            rms = np.sqrt(np.square(errors).mean(axis=0))
            if error_ratios(rms, np.sqrt(chunk_variance(chunks))).max() > _AIM:
                return False
        return True

    def is_costly(self, scale: float) -> bool:
        """Whether the mixture's mean chunk would take too many tokens."""
        return self._bits(scale) > _MOST_TOKENS * self._bits(FAST_SCALE)

    def is_crowded(self, scale: float) -> bool:
        """Whether single coefficients would leave too few ids for merges."""
        vocab_size = self._settings.vocab_size
        with suppress(ConfigError):
            blocks = list(with_reach_of(FAST_SCALE, self._blocks(scale), vocab_size))
            lowest, highest = alphabet_of(blocks, vocab_size)
            return highest - lowest + 1 > _MOST_ALPHABET * vocab_size
        return True

    def _bits(self, scale: float) -> float:
        return float(np.dot(self._shares, [block.mean_bits() for block in self._blocks(scale)]))

    def _quantized(self, scale: float) -> list[Block]:
        return [head.quantize(chunks, scale) for head, chunks, _ in self._datasets]


def _cuts_chunks(fitted: FittedHeads, tokenizer: Tokenizer) -> bool:
    """Whether a chunk that the report will measure is longer than the policy's token limit."""
    mixture, limit = fitted.mixture, fitted.settings.max_tokens
    if limit is None:
        return False
    for entry in mixture.robots:
        head = fitted.head_of(entry)
        for actions in judged_chunks(mixture, entry):
            if head.encode(head.actions.normalize(actions), tokenizer).lengths.max() > limit:
                return True
    return False

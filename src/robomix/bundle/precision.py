"""`max_error`: finds the smallest scale whose round-trip error is within the given bounds.

Rounding alone would give an RMS error of `0.29 / scale`. But motion is smooth, so most coefficients
are much smaller than one rounding step, and the real error is lower by an amount that depends on
the data. So the error is measured, and the scale is found by bisection.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from robomix.base import limits, progress
from robomix.base.errors import ConfigError, listing, nearest, warn
from robomix.bundle.bundle import Bundle
from robomix.bundle.chunk_sampling import Draw, fit_shares, judged_chunks, judged_draws
from robomix.bundle.fit_report import Precision
from robomix.bundle.new_bundle import FittedHeads, learn_tokenizer, with_tokenizer
from robomix.engine import Engine, LocalEngine
from robomix.mixture import RobotEntry
from robomix.tokenizer import Block, Tokenizer
from robomix.transforms import Floats, placed

MaxError = float | Mapping[str, float] | Sequence[float | Mapping[str, float]]
"""A share of every dimension's range, bounds in robot units by name, or a list of both."""

# Two significant digits, from 0.1 to 9,900. No vocabulary holds the alphabet of more.
_SCALES = [float(f"{digits}e{power}") for power in range(-2, 3) for digits in range(10, 100)]
# An alphabet that takes more of the vocabulary leaves few ids for merges.
_MOST_ALPHABET = 0.5

# A head, and whether its held-out episodes are meant.
_Key = tuple[str, bool]


@dataclass(frozen=True)
class Bounds:
    """The largest RMS errors that are allowed."""

    # For every dimension, as a fraction of the range that normalizes to -1 to 1.
    share: float
    # By group or dimension, in robot units.
    named: dict[str, float]

    @classmethod
    def of(cls, max_error: MaxError) -> "Bounds":
        shares: list[float] = []
        named: dict[str, float] = {}
        for item in max_error if isinstance(max_error, list | tuple) else [max_error]:
            if not isinstance(item, Mapping):
                shares.append(_positive(item, "max_error"))
                continue
            for name, bound in item.items():
                checked = _positive(bound, f"The max_error of {name!r}")
                named[str(name)] = min(checked, named.get(str(name), math.inf))
        if not shares and not named:
            raise ConfigError(
                "max_error is empty. Give a fraction of each dimension's range, such as 0.003, "
                "or leave it out."
            )
        if max(shares, default=0) >= 1:
            raise ConfigError(
                f"max_error {max(shares):g} is more than the whole range. Give a fraction of the "
                "range, such as 0.003, or a bound in robot units with a dimension's name: "
                "--max-error NAME=1.5."
            )
        return cls(min(shares, default=math.inf), named)

    def require_names(self, entries: Sequence[RobotEntry]) -> None:
        """Raise unless each name is that of some entry's group or dimension."""
        known = list(dict.fromkeys(name for entry in entries for name, _ in _names(entry)))
        for name in self.named.keys() - set(known):
            raise ConfigError(f"max_error: no action is called {name!r}. {nearest(name, known)}")

    def normalized(self, fitted: FittedHeads) -> dict[str, Floats]:
        """By head, each dimension's bound in normalized units; infinite where it has none."""
        bounds = {key: np.full(h.action_dim, 2 * self.share) for key, h in fitted.heads.items()}
        for entry in fitted.mixture.robots:
            head_bounds, spread = bounds[entry.head], fitted.heads[entry.head].actions.spread
            for name, dim in _names(entry):
                if name in self.named and spread[dim] > 0:
                    head_bounds[dim] = min(head_bounds[dim], self.named[name] / spread[dim])
        if not any(np.isfinite(head_bounds).any() for head_bounds in bounds.values()):
            raise ConfigError(
                f"max_error names only constant dimensions ({listing(self.named)}), which come "
                "back exactly at any scale. Name one that moves."
            )
        return bounds


def fit_within(bounds: Bounds, fitted: FittedHeads, engine: Engine) -> Bundle:
    """The bundle of the smallest scale that keeps `bounds`. `fitted` has FAST's scale."""
    search = _Search(fitted, bounds.normalized(fitted), engine)
    scale = search.smallest_scale()
    try:
        tokenizer = search.tokenizer(scale)
    except ConfigError as error:
        raise ConfigError(f"That max_error needs scale {scale:g}. {error}") from None
    letters, size = tokenizer.max_token - tokenizer.min_token + 1, tokenizer.vocab_size
    if letters > _MOST_ALPHABET * size:
        warn(
            f"The vocabulary is too small for scale {scale:g}: single coefficients take "
            f"{letters:,} of its {size:,} ids, which leaves few for merges and for new data with "
            f"larger actions. Try `robomix fit --vocab-size {min(2 * size, limits.VOCAB_SIZE)}`.",
            "small_vocabulary",
        )
    bundle = with_tokenizer(fitted.at_scale(tokenizer.scale), tokenizer)
    return replace(bundle, report={**bundle.report, "precision": search.summary(scale)})


class _Search:
    """The errors of each head, on its training and its held-out episodes, at any scale."""

    def __init__(self, fitted: FittedHeads, bounds: dict[str, Floats], engine: Engine) -> None:
        self._fitted = fitted
        self._bounds = bounds
        self._engine = engine
        self.tokenizer = cache(self._tokenizer)
        robots, seed = fitted.mixture.robots, fitted.settings.seed
        self._draws: dict[_Key, list[Draw]] = defaultdict(list)
        for entry in robots:
            for held_out, part in enumerate((entry.train, entry.val)):
                if part.frames and np.isfinite(bounds[entry.head]).any():
                    judged = judged_draws(entry, part, len(robots), seed)
                    self._draws[entry.head, bool(held_out)] += judged

    def smallest_scale(self) -> float:
        with progress.task("Choosing the scale", 2 * len(_SCALES).bit_length()) as advance:

            def keeps(is_short: bool, scale: float) -> bool:
                advance(1)
                return self._keeps_bounds(scale, is_short)

            first = bisect_left(_SCALES, True, key=partial(keeps, False))
            # `short` errs more than rounding does, by how much depending on its vocabulary.
            if self._fitted.settings.encoding == "short" and first < len(_SCALES):
                last = bisect_left(_SCALES, 4 * _SCALES[first])
                first = bisect_left(_SCALES, True, first, last, key=partial(keeps, True))
        if first == len(_SCALES):
            raise ConfigError(
                f"No scale up to {_SCALES[-1]:,g} meets that max_error. Allow a larger error."
            )
        return _SCALES[first]

    def summary(self, scale: float) -> Precision:
        tokenizer, fitted = self.tokenizer(scale), self._fitted
        measured = [(key[0], self._errors(key, scale, tokenizer)) for key in self._draws]
        head, errors = max(measured, key=lambda pair: (pair[1] / self._bounds[pair[0]]).max())
        bounds = self._bounds[head]
        dim = int(np.where(np.isfinite(bounds), errors / bounds, -1).argmax())
        error, spread = float(errors[dim]), float(fitted.heads[head].actions.spread[dim])
        default = fitted.settings.scale
        try:
            default_tokens = self._mean_tokens(learn_tokenizer(fitted, self._engine))
        except ConfigError:
            default_tokens = None
        members = [entry for entry in fitted.mixture.robots if entry.head == head]
        return {
            "scale": tokenizer.scale,
            "head": head,
            "dimension": next(name for e in members for name, at in _names(e) if at == dim),
            "error": error * spread,
            "bound": float(bounds[dim]) * spread,
            "error_share": error / 2,
            "tokens": self._mean_tokens(tokenizer),
            "default_scale": default,
            "default_tokens": default_tokens,
        }

    def _keeps_bounds(self, scale: float, is_short: bool) -> bool:
        try:
            tokenizer = self.tokenizer(scale) if is_short else None
        except ConfigError:
            return True  # The alphabet is too large, so the answer can only lie below.
        for key in self._draws:
            if (self._errors(key, scale, tokenizer) > self._bounds[key[0]]).any():
                # It will likely fail at the next scale too, which spares measuring the others.
                self._draws = {key: self._draws[key], **self._draws}
                return False
        return True

    def _tokenizer(self, scale: float) -> Tokenizer:
        """Fit a tokenizer at this scale, with an alphabet that clips no measured chunk."""

        def extremes(draw: Draw) -> Block:
            head = self._fitted.head_of(draw.entry)
            return head.quantize(self._normalized(draw)[0], scale).extremes()

        fitted = self._fitted.at_scale(scale)
        tokenizer = learn_tokenizer(fitted, self._engine)
        blocks = LocalEngine().map(
            extremes, [d for head_draws in self._draws.values() for d in head_draws]
        )
        low, high = tokenizer.min_token, tokenizer.max_token
        outside = [block for block in blocks if block.lowest < low or block.highest > high]
        return learn_tokenizer(fitted, self._engine, outside) if outside else tokenizer

    def _errors(self, key: _Key, scale: float, tokenizer: Tokenizer | None) -> Floats:
        """`(dims,)` RMS errors in normalized units. Members count by their frames."""

        def sums(draw: Draw) -> Floats:
            head = self._fitted.head_of(draw.entry)
            chunks, is_pad = self._normalized(draw)
            if tokenizer is None:
                errors = head.rounded(chunks, scale) - chunks
            else:
                packed = head.encode(chunks, tokenizer)
                errors = head.decode(packed, tokenizer, chunks.shape[1]) - chunks
            errors[is_pad] = 0
            squared = np.einsum("nsd,nsd->d", errors, errors)
            steps = (~is_pad).sum() * head.actions.present
            return np.array([squared, steps]) * (draw.part.frames / draw.total)

        squared, steps = np.sum(list(LocalEngine().map(sums, self._draws[key])), axis=0)
        return np.sqrt(squared / np.where(steps > 0, steps, 1))

    def _normalized(self, draw: Draw) -> tuple[Floats, NDArray[np.bool_]]:
        actions, is_pad = draw.entry.chunks(draw.rows_and_counts()[0])
        return self._fitted.head_of(draw.entry).actions.normalize(actions), is_pad

    def _mean_tokens(self, tokenizer: Tokenizer) -> float:
        """The mean number of tokens per held-out chunk, weighted by the datasets' shares."""
        mixture, means = self._fitted.mixture, []
        for entry in mixture.robots:
            head = self._fitted.head_of(entry)
            blocks = map(head.actions.normalize, judged_chunks(mixture, entry))
            lengths = [head.encode(chunks, tokenizer).lengths for chunks in blocks]
            means.append(np.concatenate(lengths).mean())
        return float(np.average(means, weights=list(fit_shares(mixture).values())))


def _names(entry: RobotEntry) -> Iterator[tuple[str, int]]:
    """Yield each name of each of the entry's action dimensions, with its index in the head.

    A dimension goes by its own name, its number in the head, and the name of its group.
    """
    head_dims = entry.layout("actions")
    yield from zip(entry.action_labels, head_dims, strict=True)
    yield from ((str(dim), dim) for dim in head_dims)
    for group, dims in placed(entry.groups("actions")):
        yield from ((group.name, dim) for dim in head_dims[dims])


def _positive(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ConfigError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)

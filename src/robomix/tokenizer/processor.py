"""The interface of the published FAST processor, on our kernels."""

from dataclasses import replace
from os import PathLike
from typing import Any

from robomix.base.errors import ConfigError, TokenError, warn
from robomix.tokenizer.arrays import Array, Packed, as_chunks, check_shape
from robomix.tokenizer.core import Tokenizer, known_ids
from robomix.tokenizer.vocabulary import Vocabulary, text_of


class FastProcessor:
    """A drop-in replacement for `AutoProcessor.from_pretrained("physical-intelligence/fast", ...)`.

    It differs only where the original loses data silently. Clipping a coefficient gives a warning,
    and ids that are not exactly one chunk raise `TokenError` instead of decoding to zeros.

    >>> processor = FastProcessor.from_pretrained("bundle/tokenizer")
    >>> ids = processor(chunks)           # chunks: (n, 50, 7), normalized
    >>> restored = processor.decode(ids)  # (n, 50, 7)

    Args:
        tokenizer: the tokenizer to wrap.
        time_horizon: the number of steps in a chunk that `decode` assumes by default.
        action_dim: the number of dimensions that `decode` assumes by default.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        time_horizon: int | None = None,
        action_dim: int | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.bpe_tokenizer = _TextDecoder(tokenizer._vocabulary)
        self.scale = tokenizer.scale
        self.min_token = tokenizer.min_token
        self.vocab_size = tokenizer.vocab_size
        self.time_horizon = time_horizon or tokenizer._contents.time_horizon
        self.action_dim = action_dim or tokenizer._contents.action_dim
        self._last_shape: tuple[int | None, ...] = (None, None)

    @classmethod
    def from_pretrained(
        cls,
        source: str | PathLike[str],
        *,
        trust_remote_code: bool = False,
        time_horizon: int | None = None,
        action_dim: int | None = None,
    ) -> "FastProcessor":
        """Load a FAST tokenizer from a local folder or a Hub id.

        `trust_remote_code` is accepted for compatibility and ignored: the folder's code never runs.
        """
        return cls(Tokenizer.load(source), time_horizon=time_horizon, action_dim=action_dim)

    @classmethod
    def fit(
        cls,
        action_data: object,
        scale: float = 10,
        vocab_size: int = 1024,
        *,
        time_horizon: int | None = None,
        action_dim: int | None = None,
    ) -> "FastProcessor":
        """Fit on a list of (chunk, dims) arrays, or on anything else that `Tokenizer.fit` takes."""
        tokenizer = Tokenizer.fit(action_data, vocab_size, scale)
        return cls(tokenizer, time_horizon=time_horizon, action_dim=action_dim)

    def save_pretrained(self, save_directory: str | PathLike[str]) -> None:
        """Write a FAST folder that remembers `time_horizon` and `action_dim`."""
        steps, dims = check_shape(self.time_horizon or 1, self.action_dim or 1)
        contents = replace(
            self.tokenizer._contents,
            time_horizon=steps if self.time_horizon else None,
            action_dim=dims if self.action_dim else None,
        )
        Tokenizer(contents).save(save_directory)

    def __call__(self, action_chunk: object) -> list[list[int]]:
        """Encode a `(chunk, dims)` or `(n, chunk, dims)` array or tensor to lists of ids."""
        chunks = as_chunks(action_chunk)
        self._last_shape = chunks.shape[1:]
        packed = self.tokenizer.encode_packed(chunks, clip=True)
        if clipped := packed.clipped.sum():
            warn(
                f"Clipped {clipped} coefficients that were outside the tokenizer's range. Check "
                "that the actions are normalized.",
                "clipped_tokens",
            )
        return packed.tolist()

    def decode(
        self, tokens: object, *, time_horizon: int | None = None, action_dim: int | None = None
    ) -> Array:
        """Decode n sequences of ids to float64 chunks, `(n, time_horizon, action_dim)`.

        A size that is given here is remembered for later calls. If a size has never been given, it
        is taken from the last chunk that was encoded.
        """
        self.time_horizon = time_horizon or self.time_horizon or self._last_shape[0]
        self.action_dim = action_dim or self.action_dim or self._last_shape[1]
        if self.time_horizon is None or self.action_dim is None:
            raise ConfigError(
                "The shape to decode to is unknown. Pass time_horizon and action_dim, or encode a "
                "chunk first."
            )
        return self.tokenizer.decode(tokens, self.time_horizon, self.action_dim)


class _TextDecoder:
    """Stands in for FAST's `bpe_tokenizer`, for code that decodes the coefficients itself.

    Such code takes `ord` of each character of `bpe_tokenizer.decode(ids)`, and adds `min_token`.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.vocab_size = len(vocabulary.tokens)

    def decode(self, token_ids: Any) -> str:
        """One character for each coefficient of one sequence of ids."""
        packed, unknown = known_ids(Packed.from_lists([token_ids]), self._vocabulary)
        if unknown.any() or self._vocabulary.sizes(packed)[0] < 0:
            raise TokenError(
                "These ids cannot be decoded: some are outside the vocabulary, or they end in the "
                "middle of a coefficient."
            )
        return text_of(self._vocabulary.expand(packed) - self._vocabulary.min_token)

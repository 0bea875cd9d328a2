# mypy: ignore-errors
"""A FAST action tokenizer for transformers' AutoProcessor, written by robomix (Apache-2.0).

It needs NumPy, SciPy and transformers, and not robomix:

    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    ids = processor(normalized)                           # (n, chunk, dims) -> n lists of ids
    processor.decode(ids, time_horizon=50, action_dim=7)  # -> (n, chunk, dims)
"""

import warnings

import numpy as np
from scipy.fft import dct, idct
from transformers.processing_utils import ProcessorMixin


class UniversalActionProcessor(ProcessorMixin):
    attributes = ["bpe_tokenizer"]  # noqa: RUF012
    bpe_tokenizer_class = "AutoTokenizer"

    def __init__(
        self,
        bpe_tokenizer,
        scale=10,
        vocab_size=1024,
        min_token=0,
        max_token=None,
        action_dim=None,
        time_horizon=None,
        robomix=None,
    ):
        self.scale = scale
        self.vocab_size = vocab_size
        self.min_token = min_token
        self.max_token = max_token
        self.action_dim = action_dim
        self.time_horizon = time_horizon
        self.robomix = robomix
        self._last_shape = (None, None)
        super().__init__(bpe_tokenizer)

    def __call__(self, action_chunk):
        """The ids of each chunk in a (chunk, dims) or (n, chunk, dims) array or tensor."""
        chunks = _as_chunks(action_chunk)
        self._last_shape = chunks.shape[1:]
        rounded = np.rint(dct(chunks, axis=1, norm="ortho") * self.scale)
        inside = np.clip(rounded, self.min_token, self.max_token)
        if clipped := np.count_nonzero(inside != rounded):
            message = f"Clipped {clipped} coefficients to the alphabet. Are the actions normalized?"
            warnings.warn(message, stacklevel=2)
        letters = (inside - self.min_token).astype("<u4")
        return [self._encode(row.tobytes().decode("utf-32-le")) for row in letters]

    def decode(self, tokens, *, time_horizon=None, action_dim=None):
        """(n, time_horizon, action_dim). Raises ValueError for ids that are not one whole chunk."""
        self.time_horizon = time_horizon or self.time_horizon or self._last_shape[0]
        self.action_dim = action_dim or self.action_dim or self._last_shape[1]
        if self.time_horizon is None or self.action_dim is None:
            raise ValueError("Pass time_horizon and action_dim, or encode a chunk first.")
        rows = [self._coefficients(ids, sample) for sample, ids in enumerate(tokens)]
        coefficients = np.reshape(rows, (-1, self.time_horizon, self.action_dim))
        return idct(coefficients / self.scale, axis=1, norm="ortho")

    def to_dict(self, *args, **kwargs):
        settings = super().to_dict(*args, **kwargs)
        settings.pop("_last_shape", None)
        return settings

    def _encode(self, text):
        backend = self.bpe_tokenizer.backend_tokenizer
        ids = backend.encode(text, add_special_tokens=False).ids
        if backend.decode(ids) != text:
            raise ValueError("This vocabulary has no token for one of the chunk's coefficients.")
        return ids

    def _coefficients(self, ids, sample):
        backend = self.bpe_tokenizer.backend_tokenizer
        ids = [int(token) for token in ids]
        if any(not 0 <= i < self.vocab_size or backend.id_to_token(i) is None for i in ids):
            raise ValueError(f"Sample {sample} has an id outside the vocabulary.")
        text = backend.decode(ids)
        if len(text) != self.time_horizon * self.action_dim or "\N{REPLACEMENT CHARACTER}" in text:
            raise ValueError(
                f"Sample {sample} is not one chunk of {self.time_horizon} x {self.action_dim} "
                f"coefficients: it has {len(text)}, or a broken one."
            )
        return np.frombuffer(text.encode("utf-32-le"), "<i4") + self.min_token


def _as_chunks(values):
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        values = values.float() if values.element_size() < 4 else values
    chunks = np.asarray(values)
    if chunks.ndim not in (2, 3):
        raise ValueError(f"Expected (chunk, dims) or (n, chunk, dims), not {chunks.shape}.")
    if not np.isfinite(chunks).all():
        raise ValueError("The actions hold NaN or infinity.")
    return chunks[None] if chunks.ndim == 2 else chunks

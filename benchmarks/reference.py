"""FAST as published: SciPy's DCT, one character per coefficient, and byte-level BPE.

It imports nothing from robomix, so it also runs in an environment with tokenizers 1.x. It calls
the tokenizers library directly, which is a little faster than the original's way through
transformers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tokenizers
from scipy.fft import dct, idct

OPENTAU_CAP = 64
UNCAPPED = 10_000


@dataclass
class Reference:
    bpe: Any
    scale: float
    min_token: int

    @classmethod
    def fit(cls, chunks, vocab_size=2048, scale=10, cap=UNCAPPED):
        """Fit on a sequence of (chunk, dims) arrays. No token grows beyond `cap` bytes."""
        rows = [np.around(dct(chunk, axis=0, norm="ortho").ravel() * scale) for chunk in chunks]
        lowest = int(min(row.min() for row in rows))
        highest = int(max(row.max() for row in rows))
        bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
        bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        bpe.decoder = tokenizers.decoders.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=vocab_size,
            min_frequency=2,
            show_progress=False,
            initial_alphabet=[chr(letter) for letter in range(highest - lowest + 1)],
            max_token_length=cap,
        )
        bpe.train_from_iterator((_text(row - lowest) for row in rows), trainer)
        return cls(bpe, scale, lowest)

    def letters(self, chunks):
        """The number of each coefficient's character, (n, chunk * dims)."""
        rounded = np.around(dct(chunks, axis=1, norm="ortho") * self.scale)
        return np.maximum(rounded.reshape(len(chunks), -1) - self.min_token, 0)

    def encode(self, chunks):
        return [self.bpe.encode(_text(row)).ids for row in self.letters(chunks)]

    def encode_tuned(self, chunks):
        """The same ids, without the original's Python loop over coefficients."""
        texts = [row.tobytes().decode("utf-32-le") for row in self.letters(chunks).astype("<u4")]
        return [encoding.ids for encoding in self.bpe.encode_batch(texts)]

    def decode(self, sequences, chunk_size, action_dim):
        """Like the original, gives zeros for ids that are not one chunk."""
        chunks = []
        for ids in sequences:
            values = np.array(list(map(ord, self.bpe.decode(ids)))) + self.min_token
            if len(values) != chunk_size * action_dim:
                values = np.zeros(chunk_size * action_dim)
            coefficients = values.reshape(chunk_size, action_dim) / self.scale
            chunks.append(idct(coefficients, axis=0, norm="ortho"))
        return np.stack(chunks)


def _text(letters):
    return "".join(map(chr, letters.astype(int)))

"""What another scale would cost in tokens and gain in error, estimated on a small sample."""

from typing import Any

import numpy as np

from robomix.bundle.bundle import Bundle
from robomix.bundle.draws import draws, judged_part
from robomix.bundle.manifest import Settings
from robomix.errors import ConfigError
from robomix.mixture import Mixture, Part, RobotEntry
from robomix.stats.summary import Floats
from robomix.tokenizer import Packed, Tokenizer, quantize_block

_FACTORS = (0.25, 0.5, 1, 2, 4)
_SAMPLE = 600
_DATASETS = 24


def trade(mixture: Mixture, bundle: Bundle) -> list[dict[str, Any]]:
    """For scales around the bundle's: mean tokens per chunk, and RMS error in normalized units.

    Each scale gets a small tokenizer of its own, so the points compare with each other; the
    bundle's tokenizer, fitted on more, needs fewer tokens. A scale whose alphabet would outgrow
    the vocabulary is left out.
    """
    entries = [entry for entry in mixture.robots if mixture.shares[entry.name]]
    entries = entries[:: -(-len(entries) // _DATASETS)]
    total = sum(mixture.shares[entry.name] for entry in entries)
    train, judged = [], []
    for entry in entries:
        count = max(1, round(_SAMPLE * mixture.shares[entry.name] / total))
        train += _sample(bundle, entry, entry.train, count)
        judged += _sample(bundle, entry, judged_part(entry), count)
    scales = [bundle.tokenizer.scale * factor for factor in _FACTORS]
    # Fits this small are mostly Python, and threads would only slow each other down.
    points = (_point(bundle.manifest.settings, train, judged, scale) for scale in scales)
    return [point for point in points if point]


def _sample(bundle: Bundle, entry: RobotEntry, part: Part, count: int) -> list[Floats]:
    blocks = draws(entry, part, count, bundle.manifest.settings.seed)
    rows = [np.repeat(*draw.rows_and_counts()) for draw in blocks]
    return [bundle.normalize(entry.chunks(block)[0], entry.name) for block in rows]


def _point(
    settings: Settings, train: list[Floats], judged: list[Floats], scale: float
) -> dict[str, Any] | None:
    width = settings.action_dim
    try:
        blocks = [quantize_block(settings.token_input(c), scale, width=width) for c in train]
        small = Tokenizer.fit_blocks(blocks, settings.vocab_size, scale, encoding=settings.encoding)
    except ConfigError:
        return None

    def encode(chunks: Floats) -> Packed:
        return small.encode_packed(settings.token_input(chunks), clip=True, width=width)

    def squared_errors(chunks: Floats) -> Floats:
        _, steps, dims = chunks.shape
        restored = small.decode_packed(encode(chunks), steps, width or dims)
        return np.square(restored[..., :dims] - chunks).mean(axis=(1, 2))

    # Rounding errs alike on any chunk, and only fitted ones are sure to be in this small alphabet.
    error = np.concatenate([squared_errors(chunks) for chunks in train]).mean() ** 0.5
    tokens = np.concatenate([encode(chunks).lengths for chunks in judged]).mean()
    return {"scale": scale, "tokens": float(tokens), "error": float(error)}

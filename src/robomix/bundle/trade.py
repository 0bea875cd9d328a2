"""What another scale would cost in tokens and gain in error, estimated on a small sample."""

from functools import partial
from typing import Any

import numpy as np

from robomix.bundle.bundle import Bundle
from robomix.bundle.draws import draws, judged_part
from robomix.engine import LocalEngine
from robomix.errors import ConfigError
from robomix.mixture import Mixture, Part, RobotEntry
from robomix.stats.summary import Floats
from robomix.tokenizer import Tokenizer, quantize_block

_FACTORS = (0.25, 0.5, 1, 2, 4)
_SAMPLE = 600
_DATASETS = 24


def trade(mixture: Mixture, bundle: Bundle) -> list[dict[str, Any]]:
    """For scales around the bundle's: mean tokens per chunk, and RMS error in normalized units.

    Each scale gets a small tokenizer of its own, so the points compare with each other; the
    bundle's tokenizer, fitted on more, needs fewer tokens. A scale whose alphabet would outgrow
    the vocabulary is left out.
    """
    entries = [e for e in mixture.robots if mixture.shares[e.name]]
    entries = entries[:: -(-len(entries) // _DATASETS)]
    total = sum(mixture.shares[entry.name] for entry in entries)
    counts = [max(1, round(_SAMPLE * mixture.shares[entry.name] / total)) for entry in entries]
    train, judged = (
        [
            block
            for e, n in zip(entries, counts, strict=True)
            for block in _sample(bundle, e, side(e), n)
        ]
        for side in (lambda entry: entry.train, judged_part)
    )
    scales = [bundle.tokenizer.scale * factor for factor in _FACTORS]
    points = LocalEngine().map(partial(_point, bundle, train, judged), scales)
    return [point for point in points if point]


def _sample(bundle: Bundle, entry: RobotEntry, part: Part, count: int) -> list[Floats]:
    blocks = draws(entry, part, count, bundle.manifest.settings.seed)
    rows = [np.repeat(*draw.rows_and_counts()) for draw in blocks]
    return [bundle.normalize(entry.chunks(block)[0], entry.name) for block in rows]


def _point(
    bundle: Bundle, train: list[Floats], judged: list[Floats], scale: float
) -> dict[str, Any] | None:
    settings = bundle.manifest.settings
    try:
        blocks = [
            quantize_block(settings.token_input(chunks), scale, width=settings.action_dim)
            for chunks in train
        ]
        tokenizer = Tokenizer.fit_blocks(
            blocks, settings.vocab_size, scale, encoding=settings.encoding
        )
    except ConfigError:
        return None
    tokens, squared = 0, 0.0
    for chunks in judged:
        dims = chunks.shape[2]
        packed = tokenizer.encode_packed(
            settings.token_input(chunks), clip=True, width=settings.action_dim
        )
        restored = tokenizer.decode_packed(packed, bundle.chunk_size, settings.action_dim or dims)
        tokens += len(packed.ids)
        squared += float(np.square(restored[..., :dims] - chunks).sum()) / chunks[0].size
    count = sum(map(len, judged))
    return {"scale": scale, "tokens": tokens / count, "error": (squared / count) ** 0.5}

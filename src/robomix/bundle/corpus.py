"""From drawn frames to a fitted tokenizer, through the path that training uses."""

from collections.abc import Iterator, Mapping

from robomix import progress
from robomix.bundle.draws import Draw, draws, quotas
from robomix.bundle.manifest import Head, Settings
from robomix.engine import Engine
from robomix.mixture import Mixture
from robomix.tokenizer import Block, Tokenizer, quantize_block


def fit_tokenizer(
    mixture: Mixture, heads: Mapping[str, Head], settings: Settings, engine: Engine
) -> Tokenizer:
    blocks = quantized_blocks(mixture, heads, settings, engine)
    return Tokenizer.fit_blocks(
        blocks, settings.vocab_size, settings.scale, encoding=settings.encoding
    )


def quantized_blocks(
    mixture: Mixture, heads: Mapping[str, Head], settings: Settings, engine: Engine
) -> Iterator[Block]:
    """`settings.total_chunks` training chunks, drawn by the mixture's shares."""
    counts = quotas(mixture, settings.total_chunks)
    tasks = [
        (draw, heads[entry.head], settings)
        for entry in mixture.robots
        for draw in draws(entry, entry.train, counts[entry.name], settings.seed)
    ]
    return progress.track(engine.map(_quantize, tasks), "Quantizing chunks", len(tasks))


def _quantize(task: tuple[Draw, Head, Settings]) -> Block:
    draw, head, settings = task
    rows, counts = draw.rows_and_counts()
    normalized = head.actions.normalize(draw.entry.chunks(rows)[0])
    chunks = settings.token_input(normalized)
    return quantize_block(chunks, settings.scale, counts, width=settings.action_dim)

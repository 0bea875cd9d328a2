"""`fit_report.json`: how long and how exact the tokens are on episodes that the fit never saw."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from robomix.base import progress
from robomix.base.errors import ConfigError, listing, warn
from robomix.bundle.bundle import Bundle
from robomix.bundle.chunk_sampling import Draw, draws, fit_shares, judged_draws, judged_part
from robomix.bundle.fit_report import (
    DatasetFit,
    ExampleChunk,
    FitReport,
    FlatDimensions,
    TradePoint,
)
from robomix.bundle.manifest import Settings
from robomix.bundle.normalization import Head
from robomix.engine import LocalEngine
from robomix.mixture import Mixture, Part, RobotEntry
from robomix.tokenizer import Tokenizer
from robomix.transforms import Floats

_EXAMPLES = 6
# On Push-T, an error of more than this share of the movement within a chunk costs success.
COARSE = 0.1
# Neighbouring chunks are nearly copies, so about this many of a block give its movement.
_MOVEMENT_CHUNKS = 64
# The trade between scales: the multiples to try, on this many chunks of this many datasets.
_TRADE_FACTORS = (0.25, 0.5, 1, 2, 4)
_TRADE_CHUNKS = 600
_TRADE_DATASETS = 24

# Normalized chunks, with the head that they belong to.
_Chunks = tuple[Head, Floats]


@dataclass(frozen=True)
class _RoundTrip:
    """The round trip of a block of chunks. Errors are per dimension, over unpadded steps."""

    lengths: NDArray[np.int64]
    clipped: int
    steps: int
    squared_error: Floats
    max_error: Floats
    # The variance over a chunk's steps, summed over the chunks.
    variance: Floats


def fit_report(
    mixture: Mixture,
    bundle: Bundle,
    fitted: Mapping[str, int],
    limit_setting: str,
    known: Sequence[DatasetFit] = (),
) -> FitReport:
    """Measure token counts and round-trip errors for each dataset, and warn about bad ones.

    Args:
        fitted: how many chunks each dataset gave to the tokenizer's fit.
        limit_setting: the name of the trainer's token limit, for the warning.
        known: rows of an earlier report, which are not measured again.
    """
    rows = {row["name"]: row for row in known}
    limit = bundle.manifest.settings.max_tokens
    entries = [entry for entry in mixture.robots if entry.name not in rows]
    datasets = len(mixture.robots)
    tasks = [d for e in entries for d in judged_draws(e, judged_part(e), datasets, mixture.seed)]
    blocks: dict[str, list[_RoundTrip]] = {entry.name: [] for entry in entries}
    judged = LocalEngine().map(partial(_judge, bundle), tasks)
    for draw, block in zip(tasks, progress.track(judged, "Round trips", len(tasks)), strict=True):
        blocks[draw.entry.name].append(block)
    rows |= {e.name: _dataset_report(e, blocks[e.name], fitted[e.name], limit) for e in entries}
    measured = [(entry, rows[entry.name]) for entry in entries]
    _warn_if_coarse(bundle, measured)
    _warn_about_losses(measured, limit, limit_setting)
    settings = bundle.manifest.chunking.model_dump() | bundle.manifest.settings.model_dump()
    return {
        "settings": settings,
        "alphabet": [bundle.tokenizer.min_token, bundle.tokenizer.max_token],
        "token_limit": max(row["tokens"]["max"] for row in rows.values()),
        "datasets": [rows[entry.name] for entry in mixture.robots],
        "heads": {key: _flat_dimensions(head) for key, head in bundle.heads.items()},
        "trade": _trade(mixture, bundle),
        "examples": [_example(bundle, entry) for entry in _example_entries(mixture)],
        "plan": mixture.plan(tasks=False),
    }


def longest_chunks(mixture: Mixture, bundle: Bundle) -> dict[str, int]:
    """By robot entry, the most tokens that one of a large sample of its chunks takes."""

    def longest(draw: Draw) -> int:
        head = bundle.head(draw.entry.name)
        actions, _ = draw.entry.chunks(draw.rows_and_counts()[0])
        return int(head.encode(head.actions.normalize(actions), bundle.tokenizer).lengths.max())

    count, engine = len(mixture.robots), LocalEngine()
    return {
        e.name: max(engine.map(longest, judged_draws(e, e.kept, count, mixture.seed)))
        for e in mixture.robots
    }


def chunk_variance(chunks: Floats) -> Floats:
    """Each dimension's mean variance within one of these `(n, steps, dims)` chunks."""
    # From the first step, so that a dimension at rest has exactly 0.
    return (chunks - chunks[:, :1]).var(axis=1).mean(axis=0)


def error_ratios(rms: Floats, movement: Floats) -> Floats:
    """Each dimension's error as a share of its movement within a chunk; 0 for one at rest."""
    return rms / np.where(movement > 0, movement, np.inf)


def _judge(bundle: Bundle, draw: Draw) -> _RoundTrip:
    actions, is_pad = draw.entry.chunks(draw.rows_and_counts()[0])
    packed, restored = bundle.round_trip(actions, draw.entry.name)
    error = np.abs(np.subtract(restored, actions, out=restored), out=restored)
    error[is_pad] = 0
    some = actions[:: max(1, len(actions) // _MOVEMENT_CHUNKS)]
    return _RoundTrip(
        lengths=packed.lengths,
        clipped=int(packed.clipped.sum()),
        steps=int((~is_pad).sum()),
        squared_error=np.einsum("nsd,nsd->d", error, error),
        max_error=error.max(axis=0).max(axis=0),
        variance=chunk_variance(some) * len(actions),
    )


def _dataset_report(
    entry: RobotEntry, blocks: list[_RoundTrip], fitted: int, limit: int | None
) -> DatasetFit:
    lengths = np.concatenate([block.lengths for block in blocks])
    squared = sum(block.squared_error for block in blocks) / sum(block.steps for block in blocks)
    values, counts = np.unique(lengths, return_counts=True)
    return {
        "name": entry.name,
        "head": entry.head,
        "fitted_chunks": fitted,
        "passes": fitted / entry.train.frames,
        "held_out": bool(entry.val.frames),
        "chunks": len(lengths),
        "tokens": {
            "mean": float(lengths.mean()),
            "p99": float(np.quantile(lengths, 0.99)),
            "max": int(lengths.max()),
        },
        "token_histogram": {"lengths": values.tolist(), "counts": counts.tolist()},
        "share_over_limit": None if limit is None else float((lengths > limit).mean()),
        "clipped_coefficients": sum(block.clipped for block in blocks),
        "round_trip_error": {
            "rms": np.sqrt(squared).tolist(),
            "max": np.max([block.max_error for block in blocks], axis=0).tolist(),
        },
        "movement": np.sqrt(sum(block.variance for block in blocks) / len(lengths)).tolist(),
    }


def _warn_if_coarse(bundle: Bundle, measured: Sequence[tuple[RobotEntry, DatasetFit]]) -> None:
    coarse = []
    for entry, row in measured:
        if entry.accepts("coarse_tokens"):
            continue
        movement = np.array(row["movement"])
        ratios = error_ratios(np.array(row["round_trip_error"]["rms"]), movement)
        worst = int(ratios.argmax())
        if ratios[worst] > COARSE:
            coarse.append((ratios[worst], entry.name, entry.action_labels[worst], movement[worst]))
    if coarse:
        coarse.sort(reverse=True)
        dimensions = (
            f"{dataset} dimension {name} ({ratio:.0%})" for ratio, dataset, name, _ in coarse
        )
        _, _, name, usual = coarse[0]
        bound = shlex.quote(f"{name}={COARSE * usual / 2:.2g}")
        warn(
            f"At scale {bundle.tokenizer.scale:g}, the tokens' error is a large part of the usual "
            f"movement within a chunk in {listing(dimensions, most=3)}. A policy that predicts "
            "tokens will miss fine motions. To bring the first of these down to "
            f"{COARSE / 2:.0%}, run `robomix fit --max-error {bound} MIXTURE`.",
            "coarse_tokens",
        )


def _warn_about_losses(
    measured: Sequence[tuple[RobotEntry, DatasetFit]], limit: int | None, setting: str
) -> None:
    def rows(kind: str) -> list[DatasetFit]:
        return [row for entry, row in measured if not entry.accepts(kind)]

    if over := [d for d in rows("token_limit") if d["share_over_limit"]]:
        shares = listing(f"{d['name']} ({d['share_over_limit']:.1%})" for d in over)
        warn(
            f"A limit of {limit} tokens would cut chunks of {shares}. Raise {setting} to "
            f"{max(d['tokens']['max'] for d in over)}, or lower the scale.",
            "token_limit",
        )
    if clipped := [d for d in rows("clipped_tokens") if d["clipped_coefficients"]]:
        counts = listing(f"{d['name']} ({d['clipped_coefficients']:,})" for d in clipped)
        warn(
            f"Coefficients outside the fitted alphabet were clipped in {counts}. Those episodes "
            "hold larger actions than any chunk that the tokenizer was fitted on. The reported "
            "round-trip errors include the clipping.",
            "clipped_tokens",
        )


def _flat_dimensions(head: Head) -> dict[str, FlatDimensions]:
    return {
        role: {
            "constant": list(normalizer.constant),
            "nearly_constant": list(normalizer.nearly_constant),
        }
        for role, normalizer in (("actions", head.actions), ("state", head.state))
    }


def _example_entries(mixture: Mixture) -> list[RobotEntry]:
    """The largest member of each of the largest heads."""
    by_head: dict[str, RobotEntry] = {}
    for entry in sorted(mixture.robots, key=lambda entry: -mixture.shares[entry.name]):
        by_head.setdefault(entry.head, entry)
    return list(by_head.values())[:_EXAMPLES]


def _example(bundle: Bundle, entry: RobotEntry) -> ExampleChunk:
    """The chunk that moves most among a few, together with what its tokens decode to."""
    part = judged_part(entry)
    rows = part.rows(np.linspace(0, part.frames - 1, 16).astype(np.int64))
    actions = entry.chunks(rows)[0]
    normalizer = bundle.head(entry.name).actions
    best = int(
        np.median(normalizer.taken(normalizer.normalize(actions)).std(axis=1), axis=1).argmax()
    )
    packed, restored = bundle.round_trip(actions[best : best + 1], entry.name)
    episodes, frames = entry.locate(rows)
    known_tasks = not entry.columns.load()["unknown_ids"]
    return {
        "dataset": entry.name,
        "episode": int(episodes[best]),
        "frame": int(frames[best]),
        "task": entry.prompts(rows)[best] if known_tasks else None,
        "tokens": int(packed.lengths[0]),
        "actions": actions[best].tolist(),
        "reconstruction": restored[0].tolist(),
    }


def _trade(mixture: Mixture, bundle: Bundle) -> list[TradePoint]:
    """For scales around the bundle's: mean tokens per chunk, and RMS error in normalized units.

    Each scale gets a small tokenizer of its own, so the points compare with each other; the
    bundle's tokenizer, fitted on more, needs fewer tokens. A scale whose alphabet would outgrow
    the vocabulary is left out.
    """
    shares = fit_shares(mixture)
    entries = [entry for entry in mixture.robots if shares[entry.name]]
    entries = entries[:: -(-len(entries) // _TRADE_DATASETS)]
    total = sum(shares[entry.name] for entry in entries)
    train, judged = [], []
    for entry in entries:
        count = max(1, round(_TRADE_CHUNKS * shares[entry.name] / total))
        train += _sample(bundle, entry, entry.train, count)
        judged += _sample(bundle, entry, judged_part(entry), count)
    scales = [bundle.tokenizer.scale * factor for factor in _TRADE_FACTORS]
    # Fits this small are mostly Python, and threads would only slow each other down.
    points = (_point(bundle.manifest.settings, train, judged, scale) for scale in scales)
    return [point for point in points if point]


def _sample(bundle: Bundle, entry: RobotEntry, part: Part, count: int) -> list[_Chunks]:
    blocks = draws(entry, part, count, bundle.manifest.settings.seed)
    rows = [np.repeat(*draw.rows_and_counts()) for draw in blocks]
    head = bundle.head(entry.name)
    return [(head, head.actions.normalize(entry.chunks(block)[0])) for block in rows]


def _point(
    settings: Settings, train: list[_Chunks], judged: list[_Chunks], scale: float
) -> TradePoint | None:
    try:
        blocks = [head.quantize(chunks, scale) for head, chunks in train]
        small = Tokenizer.fit_blocks(blocks, settings.vocab_size, scale, encoding=settings.encoding)
    except ConfigError:
        return None

    def squared_errors(head: Head, chunks: Floats) -> Floats:
        restored = head.decode(head.encode(chunks, small), small, chunks.shape[1])
        return np.square(restored - chunks).mean(axis=(1, 2))

    # The rounding error is similar on any chunk, and only fitted ones are sure to be in this small
    # alphabet.
    error = np.concatenate([squared_errors(*chunks) for chunks in train]).mean() ** 0.5
    tokens = np.concatenate([head.encode(chunks, small).lengths for head, chunks in judged]).mean()
    return {"scale": scale, "tokens": float(tokens), "error": float(error)}

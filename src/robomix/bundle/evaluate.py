"""`fit_report.json`: how long and how exact the tokens are on episodes that the fit never saw."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix import progress
from robomix.bundle.bundle import Bundle
from robomix.bundle.draws import Draw, draws, judged_part
from robomix.bundle.trade import trade
from robomix.engine import LocalEngine
from robomix.errors import listing, warn
from robomix.mixture import Mixture, RobotEntry
from robomix.stats.summary import Floats

# Every held-out chunk is judged, up to this many in all and at least _FEWEST for each dataset.
_MOST_CHUNKS = 100_000
_FEWEST = 64
_EXAMPLES = 6


@dataclass(frozen=True)
class _Judged:
    """The round trip of a block of chunks. Errors are per dimension, over unpadded steps."""

    lengths: NDArray[np.int64]
    clipped: int
    steps: int
    squared_error: Floats
    max_error: Floats


def fit_report(
    mixture: Mixture, bundle: Bundle, fitted: Mapping[str, int], limit_setting: str
) -> dict[str, Any]:
    """`fitted` is each dataset's chunks in the fit; `limit_setting` names the token limit."""
    entries, limit = mixture.robots, bundle.manifest.settings.max_tokens
    each = max(_FEWEST, _MOST_CHUNKS // len(entries))
    tasks = [
        draw
        for entry in entries
        for draw in draws(
            entry, judged_part(entry), min(each, judged_part(entry).frames), mixture.seed
        )
    ]
    blocks: dict[str, list[_Judged]] = {entry.name: [] for entry in entries}
    judged = LocalEngine().map(partial(_judge, bundle), tasks)
    for draw, block in zip(tasks, progress.track(judged, "Round trips", len(tasks)), strict=True):
        blocks[draw.entry.name].append(block)
    datasets = [_dataset_report(e, blocks[e.name], fitted[e.name], limit) for e in entries]
    _warn_about_losses(datasets, limit, limit_setting)
    return {
        "settings": bundle.manifest.chunking.model_dump() | bundle.manifest.settings.model_dump(),
        "alphabet": [bundle.tokenizer.min_token, bundle.tokenizer.max_token],
        "token_limit": max(dataset["tokens"]["max"] for dataset in datasets),
        "datasets": datasets,
        "heads": {key: _flat_dimensions(head.to_json()) for key, head in bundle.heads.items()},
        "trade": trade(mixture, bundle),
        "examples": [_example(bundle, entry) for entry in _showcase(mixture)],
        "plan": mixture.plan(),
    }


def _judge(bundle: Bundle, draw: Draw) -> _Judged:
    actions, is_pad = draw.entry.chunks(draw.rows_and_counts()[0])
    packed, restored = bundle.round_trip(actions, draw.entry.name)
    error = np.abs(np.subtract(restored, actions, out=restored), out=restored)
    error[is_pad] = 0
    return _Judged(
        lengths=packed.lengths,
        clipped=int(packed.clipped.sum()),
        steps=int((~is_pad).sum()),
        squared_error=np.einsum("nsd,nsd->d", error, error),
        max_error=error.max(axis=0).max(axis=0),
    )


def _dataset_report(
    entry: RobotEntry, blocks: list[_Judged], fitted: int, limit: int | None
) -> dict[str, Any]:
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
    }


def _warn_about_losses(datasets: list[dict[str, Any]], limit: int | None, setting: str) -> None:
    if over := [d for d in datasets if d["share_over_limit"]]:
        shares = listing(f"{d['name']} ({d['share_over_limit']:.1%})" for d in over)
        warn(
            f"A limit of {limit} tokens would cut chunks of {shares}. Raise {setting} to "
            f"{max(d['tokens']['max'] for d in over)}, or lower the scale."
        )
    if clipped := [d for d in datasets if d["clipped_coefficients"]]:
        counts = listing(f"{d['name']} ({d['clipped_coefficients']:,})" for d in clipped)
        warn(
            f"Coefficients outside the fitted alphabet were clipped in {counts}. Those episodes "
            "go further than any chunk that was fitted; the round-trip errors include this."
        )


def _flat_dimensions(head: dict[str, Any]) -> dict[str, Any]:
    kinds = ("constant", "nearly_constant")
    return {role: {kind: head[role][kind] for kind in kinds} for role in ("actions", "state")}


def _showcase(mixture: Mixture) -> list[RobotEntry]:
    """The largest member of each of the largest heads."""
    by_head: dict[str, RobotEntry] = {}
    for entry in sorted(mixture.robots, key=lambda entry: -mixture.shares[entry.name]):
        by_head.setdefault(entry.head, entry)
    return list(by_head.values())[:_EXAMPLES]


def _example(bundle: Bundle, entry: RobotEntry) -> dict[str, Any]:
    """The liveliest of a few chunks, beside what its tokens give back."""
    part = judged_part(entry)
    rows = part.rows(np.linspace(0, part.frames - 1, 16).astype(np.int64))
    actions = entry.chunks(rows)[0]
    best = int(np.median(bundle.normalize(actions, entry.name).std(axis=1), axis=1).argmax())
    packed, restored = bundle.round_trip(actions[best : best + 1], entry.name)
    episodes, frames = entry.locate(rows)
    known_tasks = not entry.load()["unknown_tasks"]
    return {
        "dataset": entry.name,
        "episode": int(episodes[best]),
        "frame": int(frames[best]),
        "task": entry.prompts(rows)[best] if known_tasks else None,
        "tokens": int(packed.lengths[0]),
        "actions": actions[best].tolist(),
        "reconstruction": restored[0].tolist(),
    }

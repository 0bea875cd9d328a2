"""Writing the same files as OpenTau's `fit_fast_tokenizer` script, from robomix's fit."""

import hashlib
import json
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from robomix.base.errors import ConfigError, warn
from robomix.bundle import (
    Bundle,
    FittedHeads,
    checked_settings,
    find_profile,
    fit_heads,
    fit_tokenizer,
    is_bundle,
    require_free,
)
from robomix.engine import LocalEngine
from robomix.mixture import Mixture, entry_names
from robomix.mixture.config import read_document
from robomix.storage import Json, atomic

BUNDLE = "robomix_bundle"
_PILOT_CHUNKS = 50_000
# The script's defaults for the arguments that only its report repeats.
_ECHOED_DEFAULTS = {"max_token_length": 64, "dataloader_batch_size": 256, "num_workers": 8}


@dataclass(frozen=True, kw_only=True)
class Call:
    """The script's arguments."""

    mixture_json: Path
    out_dir: Path
    chunk_size: int
    total_chunks: int
    action_dim: int
    vocab_size: int
    scale: float
    seed: int
    config_version: int
    per_head_norm: bool
    pilot: bool
    skip_fit: bool
    skip_broken: bool
    # The arguments that change nothing, which the report repeats.
    echoed: dict[str, int]

    @property
    def folder(self) -> Path:
        return self.out_dir.expanduser() / "pilot" if self.pilot else self.out_dir.expanduser()

    def read_report(self) -> Json:
        return json.loads((self.folder / "fit_report.json").read_text(encoding="utf-8"))


def fit_fast_tokenizer(
    mixture_json: str | os.PathLike[str],
    out_dir: str | os.PathLike[str],
    chunk_size: int,
    *,
    total_chunks: int = 1_000_000,
    action_dim: int = 32,
    vocab_size: int = 2048,
    scale: float = 10,
    seed: int = 0,
    config_version: int = 1,
    per_head_norm: bool = True,
    pilot: bool = False,
    skip_fit: bool = False,
    skip_broken: bool = False,
) -> Json:
    """Fit a tokenizer, and write the folder and the report that OpenTau's script writes.

    The arguments are the options of `robomix fit-fast-tokenizer`. To get a `Bundle` instead, call
    `robomix.fit` with `profile="opentau"`.

    >>> report = robomix.fit_fast_tokenizer("mixture.json", "tokenizer", chunk_size=50)

    Returns:
        The contents of `fit_report.json`.
    """
    call = Call(
        mixture_json=Path(mixture_json),
        out_dir=Path(out_dir),
        chunk_size=chunk_size,
        total_chunks=total_chunks,
        action_dim=action_dim,
        vocab_size=vocab_size,
        scale=scale,
        seed=seed,
        config_version=config_version,
        per_head_norm=per_head_norm,
        pilot=pilot,
        skip_fit=skip_fit,
        skip_broken=skip_broken,
        echoed={},
    )
    run(call)
    return call.read_report()


def run(call: Call) -> Bundle | None:
    """Write the tokenizer, its sidecar and `fit_report.json`, and beside them the whole bundle."""
    if not call.per_head_norm:
        warn("--no-per-head-norm fits on one range for all, but OpenTau trains with one per head.")
    if is_bundle(call.folder):
        raise ConfigError(f"{call.folder} holds a bundle. Choose another --out-dir.")
    require_free(call.folder / BUNDLE)
    profile = find_profile("opentau", call.config_version)
    profile = replace(profile, one_range=not call.per_head_norm)
    total = min(call.total_chunks, _PILOT_CHUNKS) if call.pilot else call.total_chunks
    engine = LocalEngine()
    start = time.perf_counter()
    mixture = Mixture.open(
        call.mixture_json, call.chunk_size, call.seed, skip_broken=call.skip_broken
    )
    opened = time.perf_counter()
    settings = checked_settings(
        mixture, profile, total, call.vocab_size, call.scale, action_dim=call.action_dim
    )
    fitted = fit_heads(mixture, profile, settings, engine)
    measured = time.perf_counter()
    bundle = None if call.skip_fit else fit_tokenizer(fitted, engine)
    timings = {
        "build_mixture": opened - start,
        "drain": measured - opened,
        "fit": time.perf_counter() - measured if bundle else 0.0,
    }
    if bundle:
        bundle.save(call.folder / BUNDLE)
        bundle.save_tokenizer(call.folder)
    report = _report(call, fitted) | {
        "timings_seconds": timings,
        "roundtrip": _round_trip(bundle) if bundle else None,
        "pilot": call.pilot,
    }
    atomic.write_json(call.folder / "fit_report.json", report)
    return bundle


def _report(call: Call, fitted: FittedHeads) -> Json:
    mixture = fitted.mixture
    names = entry_names(mixture.config.datasets)
    ranges = {key: _range(fitted, key) for key in fitted.heads}
    widest = ranges[max(fitted.heads, key=lambda key: fitted.heads[key].action_dim)]
    per_head = call.per_head_norm
    return {
        "mixture_json": str(call.mixture_json),
        "mixture_hash_sha256": _hash(call.mixture_json),
        "n_datasets": len(names),
        "action_freq": mixture.config.action_freq,
        "chunk_size": call.chunk_size,
        "action_dim": call.action_dim,
        "config_version": call.config_version,
        "zero_range_center": call.config_version >= 1,
        "vocab_size": call.vocab_size,
        "scale": call.scale,
        "seed": call.seed,
        "total_chunks_target": fitted.settings.total_chunks,
        "total_chunks_actual": sum(fitted.counts.values()),
        **(_ECHOED_DEFAULTS | call.echoed),
        "sampler": "robomix",
        "normalization": "per_robot_type_control_mode" if per_head else "global",
        "per_dataset_chunks": [fitted.counts.get(name, 0) for name in names],
        "sample_errors": {str(names.index(name)): why for name, why in mixture.skipped.items()},
        "global_action_min": None if per_head else widest["min"],
        "global_action_max": None if per_head else widest["max"],
        "per_dataset_norm_keys": [mixture.heads.get(n, n) for n in names] if per_head else None,
        "per_head_action_stats": ranges if per_head else None,
        "n_norm_heads": len(ranges) if per_head else None,
    }


def _range(fitted: FittedHeads, key: str) -> dict[str, list[float]]:
    stats = fitted.heads[key].stats_in_use("actions")
    zeros = (0, (fitted.settings.action_dim or 0) - len(stats.min))
    return {"min": np.pad(stats.min, zeros).tolist(), "max": np.pad(stats.max, zeros).tolist()}


def _round_trip(bundle: Bundle) -> dict[str, float]:
    """Measure the script's metrics on held-out episodes, normalized and at the padded width."""
    datasets = bundle.report["datasets"]
    errors = [
        np.square(d["round_trip_error"]["rms"] / bundle.head(d["name"]).actions.spread).sum()
        for d in datasets
    ]
    weights = [d["fitted_chunks"] for d in datasets]
    lengths = [d["tokens"]["mean"] for d in datasets]
    return {
        "roundtrip_mse": float(np.average(errors, weights=weights)) / bundle.action_dim,
        "avg_token_length": float(np.average(lengths, weights=weights)),
    }


def _hash(path: Path) -> str:
    """Hash the mixture with its includes resolved, or the name if a dataset was given instead."""
    document = read_document(path) if path.is_file() else str(path)
    return hashlib.sha256(json.dumps(document, indent=4, default=str).encode()).hexdigest()

"""`fit`: from a mixture to its bundle."""

from dataclasses import replace

from robomix import limits
from robomix.bundle.bundle import Bundle
from robomix.bundle.corpus import fit_tokenizer
from robomix.bundle.draws import quotas
from robomix.bundle.evaluate import fit_report
from robomix.bundle.manifest import Chunking, Head, Manifest, Settings, Source
from robomix.engine import Engine, LocalEngine
from robomix.errors import ConfigError, listing, warn
from robomix.mixture import Mixture
from robomix.stats import MODES, Normalizer, normalization_mode
from robomix.stats.compute import Statistics, compute_statistics
from robomix.tokenizer.arrays import check_scale
from robomix.tokenizer.folder import check_encoding


def fit(
    mixture: Mixture,
    total_chunks: int = 100_000,
    vocab_size: int = 2048,
    scale: float = 10,
    *,
    normalization: str = "quantile",
    action_dim: int | None = None,
    encoding: str = "nearest",
    max_tokens: int | None = None,
    engine: Engine | None = None,
) -> Bundle:
    """Compute exact statistics per head, and fit one tokenizer on the training episodes.

    The same data, settings and mixture seed give the same bundle, byte for byte, on any engine.

    Args:
        total_chunks: how many chunks to fit the tokenizer on, drawn by the mixture's shares.
        scale: coefficients are rounded to 1 / scale. More gives less error and more tokens.
        normalization: "quantile", "min_max" or "mean_std".
        action_dim: pad chunks to this width before tokenizing; by default each keeps its own.
        encoding: "nearest" as in FAST, or "short", which rounds so as to save tokens.
        max_tokens: your policy's token limit, to learn what share of chunks would exceed it.
    """
    if not isinstance(mixture, Mixture):
        raise ConfigError("fit takes a Mixture: robomix.fit(robomix.Mixture.open(path)).")
    settings = Settings(
        seed=mixture.seed,
        total_chunks=limits.whole_number("total_chunks", total_chunks, 1, limits.TOTAL_CHUNKS),
        vocab_size=limits.whole_number("vocab_size", vocab_size, 1, limits.VOCAB_SIZE),
        scale=check_scale(scale),
        encoding=check_encoding(encoding),
        normalization=normalization_mode(normalization),
        action_dim=_padded_width(mixture, action_dim),
        max_tokens=None
        if max_tokens is None
        else limits.whole_number("max_tokens", max_tokens, 1, 2**31),
    )
    counts = quotas(mixture, settings.total_chunks)
    engine = engine or LocalEngine()
    statistics = compute_statistics(mixture, engine)
    heads = _heads(mixture, statistics, settings.normalization)
    bundle = Bundle(
        manifest=Manifest(
            mixture_fingerprint=mixture.fingerprint,
            chunking=Chunking.of(mixture),
            settings=settings,
            datasets={entry.name: Source.of(entry) for entry in mixture.robots},
            skipped=mixture.skipped,
        ),
        heads=heads,
        tokenizer=fit_tokenizer(mixture, heads, settings, engine),
        member_stats={
            name: {"head": mixture.heads[name]} | {role: m.to_json() for role, m in roles.items()}
            for name, roles in statistics.members.items()
        },
    )
    return replace(bundle, report=fit_report(mixture, bundle, counts))


def _padded_width(mixture: Mixture, action_dim: int | None) -> int | None:
    if action_dim is None:
        return None
    width = limits.whole_number("action_dim", action_dim, 1, limits.ACTION_DIM)
    if wider := [entry for entry in mixture.robots if entry.action_dim > width]:
        raise ConfigError(
            f"{listing(entry.name for entry in wider)}: the actions are wider than action_dim "
            f"{width}. Raise it to {max(entry.action_dim for entry in wider)}, or leave it out."
        )
    return width


def _heads(mixture: Mixture, statistics: Statistics, mode: str) -> dict[str, Head]:
    deltas = {entry.head: entry.delta for entry in mixture.robots}
    heads = {
        key: Head(
            stats,
            Normalizer.of(stats["actions"], mode),
            Normalizer.of(stats["state"], mode),
            deltas[key],
        )
        for key, stats in statistics.heads.items()
    }
    _warn_about_flat_dimensions(heads, MODES[mode])
    return heads


def _warn_about_flat_dimensions(heads: dict[str, Head], bound: float) -> None:
    notes = {
        "constant": "Constant dimensions become 0 and invert to their constant",
        "nearly_constant": "Nearly constant dimensions, which rest but for rare large values, "
        f"are scaled to keep those within ±{bound:g}",
    }
    for kind, note in notes.items():
        places = [
            f"{key} {role} [{listing(dims)}]"
            for key, head in heads.items()
            for role, normalizer in (("actions", head.actions), ("state", head.state))
            if (dims := getattr(normalizer, kind))
        ]
        if places:
            warn(f"{note}: {listing(places, most=4)}.")

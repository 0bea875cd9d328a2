"""`fit`: from a mixture to its bundle."""

from dataclasses import dataclass, replace

from robomix import limits, progress
from robomix.bundle.bundle import Bundle
from robomix.bundle.draws import Draw, draws, quotas
from robomix.bundle.evaluate import fit_report
from robomix.bundle.heads import Head, make_heads, padding
from robomix.bundle.manifest import Manifest, Settings
from robomix.bundle.profiles import Profile, find_profile
from robomix.engine import Engine, LocalEngine
from robomix.errors import ConfigError, listing
from robomix.mixture import Mixture
from robomix.stats import Statistics, compute_statistics
from robomix.tokenizer import Block, Tokenizer, check_encoding, check_scale

# The report holds a sample of chunks, with their errors, as float64 at the padded width.
_CHUNKS_IN_MEMORY = 2000


def fit(
    mixture: Mixture,
    total_chunks: int = 100_000,
    vocab_size: int = 2048,
    scale: float = 10,
    *,
    normalization: str | None = None,
    action_dim: int | None = None,
    encoding: str = "nearest",
    max_tokens: int | None = None,
    profile: str | None = None,
    config_version: int | None = None,
    exact_stats: bool = False,
    engine: Engine | None = None,
) -> Bundle:
    """Compute exact statistics per head, and fit one tokenizer on the training episodes.

    The same data, settings and mixture seed give the same bundle, byte for byte, on any engine.

    Args:
        total_chunks: how many chunks to fit the tokenizer on, drawn by the mixture's shares.
        scale: coefficients are rounded to 1 / scale. More gives less error and more tokens.
        normalization: "quantile" (the default), "min_max" or "mean_std".
        action_dim: pad chunks to this width before tokenizing; by default each keeps its own.
        encoding: "nearest" as in FAST, or "short", which rounds so as to save tokens.
        max_tokens: your policy's token limit, to learn what share of chunks would exceed it.
        profile: "opentau", "lerobot" or "openpi", to normalize and pad as that trainer does. It
            sets the defaults of the four arguments above. You may choose any value that the
            trainer can be set to; one that it cannot is refused.
        config_version: the OpenTau policy's, 0 or 1 (the default).
        exact_stats: use exact statistics where the profile would use the stored ones, because
            you will give them to the trainer.
    """
    if not isinstance(mixture, Mixture):
        raise ConfigError("fit takes a Mixture: robomix.fit(robomix.Mixture.open(path)).")
    rules = find_profile(profile, config_version, exact_stats)
    settings = checked_settings(
        mixture, rules, total_chunks, vocab_size, scale, normalization, action_dim, encoding
    )
    if max_tokens is not None:
        limit = limits.whole_number("max_tokens", max_tokens, 1, 2**31)
        settings = settings.model_copy(update={"max_tokens": limit})
    engine = engine or LocalEngine()
    return fit_tokenizer(fit_heads(mixture, rules, settings, engine), engine)


def checked_settings(
    mixture: Mixture,
    profile: Profile,
    total_chunks: int,
    vocab_size: int,
    scale: float,
    normalization: str | None = None,
    action_dim: int | None = None,
    encoding: str = "nearest",
) -> Settings:
    """The caller's choices, with the profile's in place of those left out."""
    is_single = profile.formula is not None and profile.formula.precision != "float64"
    return Settings(
        seed=mixture.seed,
        total_chunks=limits.whole_number("total_chunks", total_chunks, 1, limits.TOTAL_CHUNKS),
        vocab_size=limits.whole_number("vocab_size", vocab_size, 1, limits.VOCAB_SIZE),
        scale=check_scale(scale),
        encoding=profile.encoding(check_encoding(encoding)),
        normalization=profile.normalization(normalization),
        action_dim=_padded_width(mixture, profile.width(action_dim)),
        max_tokens=profile.max_tokens,
        profile=profile.name,
        sidecars=profile.sidecars,
        token_dtype="float32" if is_single else "float64",
    )


@dataclass(frozen=True)
class FittedHeads:
    """All of a fit but its tokenizer."""

    mixture: Mixture
    profile: Profile
    settings: Settings
    statistics: Statistics
    heads: dict[str, Head]
    # How many chunks each dataset gives the tokenizer.
    counts: dict[str, int]


def fit_heads(
    mixture: Mixture, profile: Profile, settings: Settings, engine: Engine
) -> FittedHeads:
    """The first half of `fit`: statistics, and from them each head's normalization and padding."""
    counts, mode = quotas(mixture, settings.total_chunks), settings.normalization
    width = settings.action_dim or max(entry.action_dim for entry in mixture.robots)
    limits.require_memory(
        f"Fitting on chunks of {mixture.chunk_size:,} steps and {width:,} dimensions",
        _CHUNKS_IN_MEMORY * 8 * mixture.chunk_size * width,
        "Choose a smaller chunk size or action_dim.",
    )
    statistics = compute_statistics(mixture, engine)
    heads = make_heads(mixture, statistics.heads, profile, mode, engine)
    if settings.action_dim:
        values = padding(heads, profile, mode, settings.action_dim)
        settings = settings.model_copy(update={"padding": values})
    heads = {key: replace(head, pad=settings.pad(head.action_dim)) for key, head in heads.items()}
    return FittedHeads(mixture, profile, settings, statistics, heads, counts)


def fit_tokenizer(fitted: FittedHeads, engine: Engine) -> Bundle:
    """The second half: fit on training chunks, drawn by the shares, and judge on held-out ones."""
    mixture, settings = fitted.mixture, fitted.settings
    tasks = [
        (draw, fitted.heads[entry.head], settings.scale)
        for entry in mixture.robots
        for draw in draws(entry, entry.train, fitted.counts[entry.name], settings.seed)
    ]
    blocks = progress.track(engine.map(_quantize, tasks), "Quantizing chunks", len(tasks))
    bundle = Bundle(
        manifest=Manifest.of(mixture, settings),
        heads=fitted.heads,
        tokenizer=Tokenizer.fit_blocks(
            blocks, settings.vocab_size, settings.scale, encoding=settings.encoding
        ),
        member_stats=fitted.statistics.of_members(mixture.heads),
    )
    report = fit_report(mixture, bundle, fitted.counts, fitted.profile.limit_setting)
    return replace(bundle, report=report)


def _quantize(task: tuple[Draw, Head, float]) -> Block:
    draw, head, scale = task
    rows, counts = draw.rows_and_counts()
    return head.quantize(head.actions.normalize(draw.entry.chunks(rows)[0]), scale, counts)


def _padded_width(mixture: Mixture, action_dim: int | None) -> int | None:
    if action_dim is None:
        return None
    width = limits.whole_number("action_dim", action_dim, 1, limits.ACTION_DIM)
    if wider := [entry for entry in mixture.robots if entry.action_dim > width]:
        raise ConfigError(
            f"{listing(entry.name for entry in wider)}: the actions are wider than action_dim "
            f"{width}. Raise it to {max(entry.action_dim for entry in wider)}, or drop some with "
            '"action_index".'
        )
    return width

"""Fits a new bundle in two halves: first the heads, then the tokenizer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from robomix.base import limits, progress
from robomix.base.errors import ConfigError, listing
from robomix.bundle.bundle import Bundle
from robomix.bundle.chunk_sampling import Draw, quotas, training_draws
from robomix.bundle.evaluate import fit_report
from robomix.bundle.features import with_features
from robomix.bundle.manifest import Manifest, Settings
from robomix.bundle.normalization import Head, make_heads, padding
from robomix.bundle.profiles import Profile
from robomix.bundle.statistics import Statistics, compute_statistics
from robomix.engine import Engine
from robomix.mixture import Mixture, RobotEntry
from robomix.tokenizer import Block, Tokenizer, check_encoding, check_scale

# The report holds a sample of chunks, with their errors, as float64 at the padded width.
_CHUNKS_IN_MEMORY = 2000


def checked_settings(
    mixture: Mixture,
    profile: Profile,
    total_chunks: int,
    vocab_size: int,
    scale: float,
    normalization: str | None = None,
    action_dim: int | None = None,
    encoding: str = "nearest",
    state_normalization: str | None = None,
) -> Settings:
    """The caller's choices, with the profile's in place of those left out."""
    is_single = profile.formula is not None and profile.formula.precision != "float64"
    mode = profile.normalization(normalization)
    state_mode = profile.normalization(state_normalization or mode)
    return Settings(
        seed=mixture.seed,
        total_chunks=limits.whole_number("total_chunks", total_chunks, 1, limits.TOTAL_CHUNKS),
        vocab_size=limits.whole_number("vocab_size", vocab_size, 1, limits.VOCAB_SIZE),
        scale=check_scale(scale),
        encoding=profile.encoding(check_encoding(encoding)),
        normalization=mode,
        state_normalization=None if state_mode == mode else state_mode,
        action_dim=_padded_width(mixture, profile.width(action_dim)),
        max_tokens=profile.max_tokens,
        profile=profile.name,
        sidecars=profile.sidecars,
        token_dtype="float32" if is_single else "float64",
    )


@dataclass(frozen=True)
class FittedHeads:
    """The result of a fit's first half: everything except the tokenizer."""

    mixture: Mixture
    profile: Profile
    settings: Settings
    statistics: Statistics
    heads: dict[str, Head]
    # How many chunks each dataset gives the tokenizer.
    counts: dict[str, int]

    def at_scale(self, scale: float) -> "FittedHeads":
        return replace(self, settings=self.settings.model_copy(update={"scale": float(scale)}))

    def head_of(self, entry: RobotEntry) -> Head:
        """The entry's head, restricted to the dimensions that the entry has."""
        return self.heads[entry.head].of_member({role: entry.layout(role) for role in entry.among})


def fit_heads(
    mixture: Mixture, profile: Profile, settings: Settings, engine: Engine
) -> FittedHeads:
    """The first half of `fit`: statistics, and from them each head's normalization and padding."""
    counts = quotas(mixture, settings.total_chunks)
    width = settings.action_dim or max(entry.head_width("actions") for entry in mixture.robots)
    limits.require_memory(
        f"Fitting on chunks of {mixture.chunk_size:,} steps and {width:,} dimensions",
        _CHUNKS_IN_MEMORY * 8 * mixture.chunk_size * width,
        "Choose a smaller chunk size or action_dim.",
    )
    statistics = compute_statistics(mixture, engine)
    heads = make_heads(mixture, statistics.heads, profile, settings.modes, engine)
    heads = with_features(heads, mixture, engine)
    if settings.action_dim:
        values = padding(heads, profile, settings.normalization, settings.action_dim)
        settings = settings.model_copy(update={"padding": values})
    heads = {key: replace(head, pad=settings.pad(head.action_dim)) for key, head in heads.items()}
    return FittedHeads(mixture, profile, settings, statistics, heads, counts)


def fit_tokenizer(fitted: FittedHeads, engine: Engine) -> Bundle:
    """The second half: fit on training chunks, drawn by the shares, and judge on held-out ones."""
    return with_tokenizer(fitted, learn_tokenizer(fitted, engine))


def learn_tokenizer(fitted: FittedHeads, engine: Engine, more: Sequence[Block] = ()) -> Tokenizer:
    return tokenizer_of(chain(training_blocks(fitted, engine), more), fitted.settings)


def tokenizer_of(blocks: Iterable[Block], settings: Settings) -> Tokenizer:
    return Tokenizer.fit_blocks(
        blocks, settings.vocab_size, settings.scale, encoding=settings.encoding
    )


def training_blocks(fitted: FittedHeads, engine: Engine) -> Iterable[Block]:
    """The quantized chunks that the tokenizer is fitted on."""
    mixture, settings = fitted.mixture, fitted.settings
    tasks = []
    for entry in mixture.robots:
        head = fitted.head_of(entry)
        for draw in training_draws(entry, fitted.counts[entry.name], settings.seed):
            tasks.append((draw, head, settings.scale))
    return progress.track(engine.map(_quantize, tasks), "Quantizing chunks", len(tasks))


def with_tokenizer(fitted: FittedHeads, tokenizer: Tokenizer) -> Bundle:
    """The bundle of these heads and that tokenizer, with its report."""
    mixture = fitted.mixture
    bundle = Bundle(
        manifest=Manifest.of(mixture, fitted.settings),
        heads=fitted.heads,
        tokenizer=tokenizer,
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
    widths = {entry.name: entry.head_width("actions") for entry in mixture.robots}
    if wider := [name for name, entry_width in widths.items() if entry_width > width]:
        raise ConfigError(
            f"{listing(wider)}: the actions are wider than action_dim {width}. Raise it to "
            f'{max(widths.values())}, or drop some dimensions with "action_index".'
        )
    return width

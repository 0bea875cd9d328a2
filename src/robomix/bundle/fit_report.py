"""The keys of `fit_report.json`. Outside programs read them, so none is renamed or removed.

A list of floats has one value for each dimension, in the robot's units, unless it says otherwise.
"""

from typing import Literal

from typing_extensions import NotRequired, TypedDict

from robomix.mixture import Plan
from robomix.storage import Json


class TokenLengths(TypedDict):
    """Tokens per chunk."""

    mean: float
    p99: float
    max: int


class TokenHistogram(TypedDict):
    """`counts[i]` chunks have `lengths[i]` tokens."""

    lengths: list[int]
    counts: list[int]


class RoundTripError(TypedDict):
    """How far decoded actions are from the recorded ones, over steps that are not padding."""

    rms: list[float]
    max: list[float]


class DatasetFit(TypedDict):
    """How the tokenizer does on one dataset."""

    name: str
    head: str
    # How many chunks it gave to the fit, and that number divided by its training frames.
    fitted_chunks: int
    passes: float
    # False if it has no held-out episode, so that its training episodes were measured.
    held_out: bool
    # The chunks that were measured.
    chunks: int
    tokens: TokenLengths
    token_histogram: TokenHistogram
    # None without `max_tokens`.
    share_over_limit: float | None
    clipped_coefficients: int
    round_trip_error: RoundTripError
    # The RMS distance of a step from its chunk's mean. Older bundles lack it.
    movement: NotRequired[list[float]]


class FlatDimensions(TypedDict):
    """The dimensions that never move, and those that are at rest except for rare large values."""

    constant: list[int]
    nearly_constant: list[int]


class TradePoint(TypedDict):
    """What one scale would give: mean tokens per chunk, and RMS error in normalized units."""

    scale: float
    tokens: float
    error: float


class ExampleChunk(TypedDict):
    """A recorded chunk and what its tokens decode to, both (steps, dims)."""

    dataset: str
    episode: int
    frame: int
    task: str | None
    tokens: int
    actions: list[list[float]]
    reconstruction: list[list[float]]


class NewData(TypedDict):
    """How a dataset's new episodes do in an extended bundle; all of its episodes, if it changed."""

    name: str
    head: str
    episodes: int
    # The chunks that were measured.
    chunks: int
    # By role, each dimension's share of values outside its head's q01 to q99; and the largest.
    outside: dict[str, list[float]]
    most_outside: float
    # Such as "actions 3": dimensions that move, but were constant in the fit and so become 0.
    lost: list[str]
    clipped_coefficients: int
    # The fraction of chunks that have a clipped coefficient.
    clipped_share: float
    # Mean tokens per chunk, and the same after a fresh fit. The second is None if no episode could
    # be held out from that fit.
    tokens: float
    fresh_tokens: float | None


class ExtensionReport(TypedDict):
    """What `fit --extend` added, and whether a refit is due."""

    # The fingerprint of the bundle that was extended.
    parent: str
    new_heads: list[str]
    refitted_heads: list[str]
    datasets: list[NewData]
    # The heads whose statistics, and the datasets for which the tokenizer, should be fitted again.
    heads_due: list[str]
    tokenizer_due: list[str]


class Precision(TypedDict):
    """The scale that `max_error` chose, and what it costs."""

    scale: float
    # The dimension that is nearest its bound, with its RMS error and that bound in robot units.
    head: str
    dimension: str
    error: float
    bound: float
    # The error over the dimension's range.
    error_share: float
    # Per held-out chunk, weighted by the mixture. None where scale 10 needs a larger vocabulary.
    tokens: float
    default_scale: float
    default_tokens: float | None


ScaleLimit = Literal["tokens", "vocab_size", "max_tokens"]
"""What kept a default scale below what the data needs: its cost in tokens, or that setting."""


class FitReport(TypedDict):
    """The content of `fit_report.json`."""

    # The fields of the manifest's `Chunking` and `Settings`.
    settings: Json
    # The lowest and the highest coefficient that have an id.
    alphabet: list[int]
    # The smallest token limit that cuts no measured chunk.
    token_limit: int
    datasets: list[DatasetFit]
    # By head, then by role.
    heads: dict[str, dict[str, FlatDimensions]]
    trade: list[TradePoint]
    examples: list[ExampleChunk]
    plan: Plan
    extension: NotRequired[ExtensionReport]
    precision: NotRequired[Precision]
    # Only where the scale was chosen by default. None if nothing limited it.
    scale_limited_by: NotRequired[ScaleLimit | None]

"""The shapes of the JSON that commands print and bundles store.

Outside programs read these documents, so a key is never renamed or removed. At run time each record
is a plain dict. The types let mypy hold the code that writes a document and the code that draws it
to the same keys, though neither imports the other.

A list of floats has one value for each dimension, in the robot's units, unless it says otherwise.
"""

from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict


class Filtered(TypedDict):
    """What one filter removed of what those before it had left."""

    # Such as "keep.task", "trim" or "skip_idle".
    filter: str
    # Whole episodes; and frames, with theirs.
    episodes: int
    frames: int
    # For "skip_idle": whether the actions were taken for velocities or steps.
    steps: NotRequired[bool]


class AppliedTransform(TypedDict):
    """An episode transform that a dataset has been through. Nothing is imported by this record."""

    # Such as "my_lab.fixes:relabel".
    name: str
    args: dict[str, Any]
    # A hash of its code and arguments.
    digest: str
    # The columns that it added, or gave other values.
    changed_columns: list[str]


class Aligned(TypedDict, total=False):
    """What was moved to match the names in other entries, in the form of an entry's fields."""

    action_index: list[int]
    state_index: list[int]
    delta_action_state_map: dict[str, int]
    # Each camera's slot.
    camera_slots: dict[str, int]


class Correction(TypedDict, total=False):
    """What makes a camera's stored images upright and RGB, in the form of `camera_options`."""

    # Clockwise degrees: 0, 90, 180 or 270.
    rotate: int
    # The order of the stored colours.
    channels: Literal["rgb", "bgr"]
    # For depth: the metres in one stored unit.
    depth_scale: float
    # For depth: the colour camera that shows the same view, or "none".
    aligned_with: str


class PlannedDataset(TypedDict):
    """One entry of a mixture. For VQA data, a frame is a row."""

    name: str
    head: str
    # The chance that a training sample comes from it, in the first stage.
    share: float
    # How often its training frames come in the plan's `samples`, if that is given.
    passes: NotRequired[float]
    train_episodes: list[int]
    val_episodes: list[int]
    train_frames: int
    val_frames: int
    kind: Literal["robot", "vqa"]
    # Only a robot has the rest.
    fps: NotRequired[float | None]
    action_dim: NotRequired[int]
    state_dim: NotRequired[int]
    action_names: NotRequired[list[str] | None]
    cameras: NotRequired[list[str]]
    transforms: NotRequired[list[AppliedTransform]]
    # Only for those cameras that the dataset's files or the entry correct.
    camera_options: NotRequired[dict[str, Correction]]
    # Only if it has any, in the order in which they apply.
    filters: NotRequired[list[Filtered]]
    # Only if its joints or cameras are not in their stored order, although it states none.
    aligned: NotRequired[Aligned]


class SkippedDataset(TypedDict):
    """An entry that `skip_broken` left out."""

    name: str
    reason: str


class PlannedStage(TypedDict):
    """The shares, by name, from the position `start` until the next stage."""

    start: int
    shares: dict[str, float]


class Plan(TypedDict):
    """What `Mixture.plan` returns and `robomix plan --json` prints."""

    chunk_size: int
    seed: int
    datasets: list[PlannedDataset]
    skipped: list[SkippedDataset]
    # Only if the shares change. The first starts at 0.
    stages: NotRequired[list[PlannedStage]]
    samples: NotRequired[int]


class MomentsRecord(TypedDict):
    """The statistics that can be merged from parts of the data. `std` is the population's."""

    min: list[float]
    max: list[float]
    mean: list[float]
    std: list[float]
    count: int
    # For a dataset that lacks some of its head's dimensions: where its own stand among those.
    places: NotRequired[list[int]]


class SummaryRecord(MomentsRecord):
    """Moments with exact quantiles."""

    q01: list[float]
    q10: list[float]
    q50: list[float]
    q90: list[float]
    q99: list[float]


class DatasetStats(TypedDict):
    """One dataset's own part of its head's statistics."""

    head: str
    actions: MomentsRecord
    # A bundle always has it. The check's page draws actions alone.
    state: NotRequired[MomentsRecord]


class Stats(TypedDict):
    """The content of `stats.json`. A role is "actions" or "state"."""

    # By head, then by role. Always exact.
    heads: dict[str, dict[str, SummaryRecord]]
    datasets: dict[str, DatasetStats]
    # By head, role and statistic: what a profile normalizes with in place of the exact values.
    trainer: NotRequired[dict[str, dict[str, dict[str, list[float]]]]]


class FitSettings(TypedDict):
    """How chunks were cut, and the arguments of `fit`."""

    chunk_size: int
    action_freq: float | None
    vector_resample_strategy: str
    delta_stats_max_rows: int | None
    seed: int
    total_chunks: int
    vocab_size: int
    scale: float
    encoding: str
    normalization: str
    action_dim: int | None
    max_tokens: int | None
    profile: str | None
    # By file name: documents that a trainer defines.
    sidecars: dict[str, dict[str, Any]]
    # What padding normalizes to in each dimension; empty where that is 0 throughout.
    padding: list[float]
    token_dtype: str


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
    # The chunks that it gave to the fit, and those divided by its training frames.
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
    """The dimensions that never move, and those that rest but for rare large values."""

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
    """How a dataset's new episodes fare in an extended bundle; all of them, if it has changed."""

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
    # Of the chunks, those with any clipped coefficient.
    clipped_share: float
    # Per chunk, and the same with a fit from nothing. None if no episode could be kept from that.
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

    settings: FitSettings
    # The lowest and the highest coefficient that have an id.
    alphabet: list[int]
    # The least limit that cuts no measured chunk.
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


Severity = Literal["error", "warning", "note"]
"""An error stops or spoils training; a warning deserves a look; a note needs no action."""


class FindingRecord(TypedDict):
    """One kind of fault in one dataset, with all the episodes that show it."""

    # The entry's name, or "" for the mixture as a whole.
    dataset: str
    severity: Severity
    # A stable word for programs; docs/check.md lists them.
    kind: str
    place: str
    message: str
    fix: str
    episodes: list[int]


class CheckReport(TypedDict):
    """What `robomix check --json` prints."""

    format_version: int
    # How many entries the mixture has, and how many findings there are of each severity.
    datasets: int
    errors: int
    warnings: int
    notes: int
    findings: list[FindingRecord]


class RankedEpisode(TypedDict):
    episode: int
    # The logarithm of a proxy's error on it, less the median of its dataset's.
    excess: float
    is_outlier: bool


class Effect(TypedDict):
    """A difference of the logarithm of an error, and half of its 95% interval."""

    effect: float
    margin: float


class WeighedDataset(TypedDict):
    name: str
    own_share: float
    share: float
    # "helps", "takes room", "conflicts", "behind", "no clear effect" or "not judged".
    verdict: str
    # On the targets, of giving it half of all samples. Without targets: its own excess error.
    effect: NotRequired[float]
    margin: NotRequired[float]
    # The part of that which goes away when a proxy is told which samples are its.
    conflict: NotRequired[Effect]
    # How many datasets were judged as one with it, itself included.
    group_size: NotRequired[int]
    # With --episodes: those that it trains on, worst first.
    episodes: NotRequired[list[RankedEpisode]]


class Comparison(Effect):
    """Against the mixture's own weights."""

    weights: str


class WeighReport(TypedDict):
    """What `robomix weigh --json` prints."""

    targets: list[str]
    folds: int
    datasets: list[WeighedDataset]
    comparisons: list[Comparison]
    conclusion: str


class Trace(TypedDict):
    """One dimension over an episode."""

    name: str
    frames: list[int]
    values: list[float]


class ViewedFeature(TypedDict):
    """One named feature of a sample. Its lists have one item for each offset that is shown."""

    name: str
    offsets: list[int | str]
    is_pad: list[bool]
    # For a camera or depth: JPEGs in base 64.
    images: list[str]
    # For a column: each dimension's steps, as the model gets them.
    values: list[list[float]]


class ViewedSample(TypedDict):
    episode: int
    frame: int
    # In the stream, if it was chosen by that.
    position: int | None
    prompt: str
    response: str
    # For each slot, a JPEG in base 64; None where it is masked.
    images: list[str | None]
    # The named features that its dataset has, and the images at their offsets if there are several.
    features: list[ViewedFeature]
    tokens: int
    clipped: int
    padded_steps: int
    # For each dimension, its steps. Empty for VQA data.
    actions: list[list[float]]
    round_trip: list[list[float]]


class ViewedDataset(TypedDict):
    name: str
    head: str
    share: float
    is_held_out: bool
    # Why it is shown without pictures.
    problem: str | None
    cameras: list[str | None]
    dimensions: list[str]
    # Each dimension's q01 and q99 in its head.
    ranges: list[list[float]]
    grippers: list[Trace]
    samples: list[ViewedSample]


class View(TypedDict):
    """What the page of `robomix view` shows."""

    datasets: list[ViewedDataset]
    notes: list[str]


class Outcome(TypedDict):
    """How one episode ended."""

    seed: int
    success: bool
    # The highest value of the task's `score` at any step.
    score: float
    steps: int
    total_reward: float
    video: NotRequired[str]


class Score(TypedDict):
    """How some episodes went."""

    episodes: int
    successes: int
    success_rate: float
    # The low and the high end of its 95% interval.
    interval: list[float]
    # The mean of their scores, and its 95% interval, which takes two episodes.
    score: float
    score_interval: list[float] | None
    mean_steps: float


class TaskScore(Score):
    """One task's score, with its episodes in order of seed."""

    name: str
    outcomes: list[Outcome]


class RolloutReport(TypedDict):
    """What `robomix rollout --json` prints. Tasks are equally long, so `mean` pools them."""

    tasks: list[TaskScore]
    mean: Score


class EpisodeErrors(TypedDict):
    """The policy's error in each joint, summed over one held-out episode's samples."""

    episode: int
    samples: int
    sums: list[float]


class DatasetErrors(TypedDict):
    """Mean absolute errors on one dataset's held-out episodes, by predictor.

    The predictors are "policy", "hold" (the last action) and "mean" (of its training actions). A
    policy without `sample_actions` has only its `l1`.
    """

    name: str
    # In normalized units. `unbeaten` has the baselines whose L1 is no higher than the policy's.
    l1: dict[str, float]
    unbeaten: list[str]
    joints: list[str]
    by_joint: dict[str, list[float]]
    # For each step of the chunk, in normalized units.
    by_step: dict[str, list[float]]
    episodes: list[EpisodeErrors]


class ValidationRecord(TypedDict):
    """The content of a checkpoint's `validation.json`."""

    format_version: int
    step: int
    # The mixture's fields and entries, as in a bundle's manifest, and the shares in force.
    mixture: dict[str, Any]
    shares: dict[str, float]
    # `Validation.state_dict()`
    sums: dict[str, Any]
    datasets: list[DatasetErrors]
    rollouts: NotRequired[RolloutReport]


class Difference(TypedDict):
    """One figure of two runs, on the episodes that both were measured on."""

    # A dataset, a task, or None for the whole mixture or all tasks.
    name: str | None
    metric: str
    # For an error in robot units.
    joint: NotRequired[str]
    first: float
    other: float
    # The other's less the first's, and its paired standard error, which takes two episodes.
    difference: float
    standard_error: float | None
    episodes: int


class Differing(TypedDict):
    """A setting that is not the same in all runs, with its value in each; None where absent."""

    part: Literal["settings", "mixture", "bundle"]
    key: str
    values: list[Any]


class ComparedRun(TypedDict):
    """One run, beside the first. The first itself has no differences."""

    name: str
    folder: str
    step: int
    validation: list[Difference]
    joints: list[Difference]
    rollouts: list[Difference]
    # What could not be compared, and why.
    warnings: list[str]
    # By key of metrics.jsonl, its (step, value) points; only for keys that can be compared.
    curves: dict[str, list[list[float]]]


class RunComparison(TypedDict):
    """What `robomix compare --json` prints."""

    runs: list[ComparedRun]
    differing: list[Differing]

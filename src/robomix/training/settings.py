"""The settings of a training run: the schema of `--config`, and how overrides apply to it.

The docstrings of the fields are published: `make docs` copies them into the manual.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from robomix.base import limits
from robomix.base.errors import ConfigError
from robomix.mixture.config import Folded, Number, Section, as_written, parse, read_document
from robomix.reports.validation import ROLLOUT_METRICS
from robomix.runs import VAL_SAMPLES

_Steps = Annotated[int, Field(ge=1, le=10**9), Number]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), Number]
_Pixels = Annotated[int, Field(ge=8, le=4096), Number]
_Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]

# A resumed run may change these. The others affect the weights, or which checkpoint is best.
FREE_ON_RESUME = {
    "steps", "max_minutes", "accumulation", "workers", "device", "mixed_precision",
    "log_every", "val_every", "checkpoint_every", "keep_checkpoints", "trackers", "project",
    "allow_partial", "cache",
}  # fmt: skip
_FILLED_IN = ("chunk_size", "seed", "image_size")

_IMAGE_SIZES = dict.fromkeys(["baseline", "precise", "small"], (96, 96)) | {
    "pretrained": (256, 256)
}


class PolicySettings(Section):
    """The policy to train."""

    type: str = "baseline"
    """`baseline`, `precise`, `small`, `pretrained`, `lerobot:TYPE` for a LeRobot policy, or
    `package.module:factory` for a custom one."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The options of that type."""


class OptimizerSettings(Section):
    """The optimizer and its schedule. The learning rate rises, holds, and then falls as 1 /
    sqrt(step)."""

    learning_rate: _Positive | None = None
    """By default it is the policy's preset if it brings an optimizer, else 0.001."""
    weight_decay: Annotated[float, Field(ge=0, le=1), Number] | None = None
    """By default it is the policy's preset, else 0.01."""
    warmup_steps: Annotated[int, Field(ge=0, le=10**9), Number] = 30
    """The number of steps over which the learning rate rises."""
    decay_after: _Steps | None = 1000
    """The step from which the learning rate falls. With null it never falls."""
    max_grad_norm: _Positive | None = 1.0
    """Clip the gradient to this norm. Null turns clipping off."""
    average: Annotated[float, Field(ge=0, le=0.5), Number] = 0.1
    """Validation and checkpoints use the weights averaged over about this last share of the steps.
    The average is kept in float32, even for bfloat16 weights. 0 turns it off and saves that memory.
    """


class RolloutSettings(Section):
    """Episodes to play in a simulator at each validation, as `robomix rollout` does."""

    tasks: list[dict[str, Any]]
    """The tasks, with the same keys as in a tasks file."""
    episodes: Annotated[int, Number] = 50
    """How many episodes to play of each task."""
    seed: Annotated[int, Number] = 2_000_000
    """The first episode's seed. It differs from that of `robomix rollout`, so that the best
    checkpoint is not chosen on the episodes that later test it."""
    execute: Annotated[int, Number] | None = None
    """How many steps of each chunk to execute. By default it is half of them, up to 0.4 s."""
    max_steps: Annotated[int, Number] = 1000
    """End an episode after this many steps."""
    parallel: Annotated[int, Number] = 10
    """How many environments share one call of the policy."""
    processes: Annotated[int, Number] = 0
    """Run the environments in this many worker processes."""
    method: Annotated[Literal["flow", "tokens"], Folded] = "flow"
    """`flow` samples actions from the action expert, and `tokens` generates FAST tokens."""
    temperature: Annotated[float, Field(ge=0), Number] = 0.0
    """The sampling temperature for tokens. 0 takes the most likely token."""


class TrainSettings(Section):
    """The top level of a settings file."""

    steps: _Steps = 2000
    """The optimizer step to stop at."""
    max_minutes: _Positive | None = None
    """Stop earlier, after this many minutes of training in one call."""
    batch_size: Annotated[int, Field(ge=1, le=2**20), Number] = 32
    """Samples per optimizer step, over all processes and accumulated batches."""
    accumulation: Annotated[int, Field(ge=1, le=2**20), Number] = 1
    """The number of batches into which each process splits its share of a step."""
    chunk_size: Annotated[int, Field(ge=1, le=limits.CHUNK_SIZE), Number] | None = None
    """Steps per action chunk. By default it is the bundle's, else the mixture's."""
    seed: Annotated[int, Field(ge=0, le=limits.SEED), Number] | None = None
    """The seed of the split, the order, the initial weights and the noise. By default it is the
    bundle's, else the mixture's."""
    skip_broken: bool = False
    """Leave out broken datasets, instead of stopping."""
    images: bool = True
    """With false, no video is read."""
    image_size: Annotated[list[_Pixels], Field(min_length=2, max_length=2)] | None = None
    """`[height, width]`. By default it is 256 x 256 for `pretrained`, 96 x 96 for the other
    built-in types, and 224 x 224 for other policies."""
    workers: Annotated[int, Field(ge=0, le=256), Number] | None = None
    """Threads or processes that prepare batches for each rank. By default, it follows the cores."""
    shuffle: Annotated[Literal["frames", "blocks"], Folded] = "frames"
    """Shuffle single frames, or blocks of consecutive frames, which is faster for videos that are
    too large to cache."""
    cache: Annotated[Literal["exact", "jpeg", "video"], Folded] | None = None
    """Fill the frame cache during training, with this storage."""
    device: Literal["auto", "cpu"] = "auto"
    """`auto` uses a GPU if there is one."""
    mixed_precision: Literal["auto", "no", "bf16", "fp16"] = "auto"
    """`auto` follows `accelerate launch`, and otherwise uses bf16 on a GPU that supports it.
    Validation never uses mixed precision."""
    log_every: _Steps = 10
    """Steps between rows of `metrics.jsonl`."""
    val_every: _Steps = 500
    """Steps between validations. The last step is always validated."""
    val_samples: _Steps | None = VAL_SAMPLES
    """Validate on at most this many evenly spaced held-out samples per dataset. Null takes all."""
    checkpoint_every: _Steps | None = None
    """Steps between checkpoints, in addition to the one that each validation saves."""
    keep_checkpoints: Annotated[int, Field(ge=0, le=10**9), Number] = 0
    """How many of the newest checkpoints to keep, besides `last` and `best`."""
    rollouts: RolloutSettings | None = None
    """Episodes to play in a simulator at each validation."""
    best_metric: (
        Literal["Loss", "MSE Loss", "CE Loss", "L1 Loss", "Accuracy", "Success", "Score"] | None
    ) = None
    """The metric that chooses the `best` checkpoint. By default it is `Success` with rollouts, else
    `L1 Loss` if the policy reports it, else `Loss`. The token loss often rises again while the
    actions still improve."""
    trackers: list[Literal["wandb", "tensorboard"]] = Field(default_factory=list)
    """Where else to log. Each tracker needs the extra of its name. With `WANDB_MODE=offline`, the
    newest folder under `wandb/` holds all rows of a resumed run, so sync that one."""
    project: str = Field(default="robomix", min_length=1)
    """The Weights & Biases project."""
    freeze: _Names = Field(default_factory=list)
    """The parts of the policy whose weights stay fixed."""
    allow_partial: bool = False
    """When fine-tuning, continue even if some of the parent's weights cannot be reused."""
    policy: PolicySettings = Field(default_factory=PolicySettings)
    """The policy's type and options."""
    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)
    """The learning rate, its schedule, and weight averaging."""

    @model_validator(mode="after")
    def _has_its_metric(self) -> Self:
        if self.best_metric in ROLLOUT_METRICS and self.rollouts is None:
            raise ValueError(f"best_metric {self.best_metric} needs `rollouts`.")
        return self

    @property
    def frame_size(self) -> tuple[int, int] | None:
        """The stream's `image_size`: None without images."""
        if not self.images:
            return None
        height, width = self.image_size or _IMAGE_SIZES.get(self.policy.type, (224, 224))
        return height, width


def resolve_settings(
    config: str | Path | Mapping[str, Any] | None,
    overrides: Mapping[str, Any],
    saved: TrainSettings | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> TrainSettings:
    """Combine the layers of settings.

    `overrides` win over `config`, which wins over a resumed run's `saved` settings, or for a new
    run over `defaults`. A resumed run may change only the settings in `FREE_ON_RESUME`.
    """
    values = saved.model_dump() if saved else dict(defaults or {})
    if isinstance(config, Mapping):
        values = _merged(values, config)
    elif config is not None:
        written = parse(TrainSettings, read_document(Path(config)), Path(config))
        values = _merged(values, written.model_dump(exclude_unset=True))
    settings = parse(TrainSettings, _merged(values, overrides), "the training settings")
    if saved:
        # Null stands for a default, and the run has recorded the value that it got.
        kept = {key: getattr(saved, key) for key in _FILLED_IN if getattr(settings, key) is None}
        settings = settings.model_copy(update=kept)
        _require_same(saved, settings)
    return settings


def _merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            value = _merged(merged[key], value)
        merged[key] = list(value) if isinstance(value, tuple) else value
    return merged


def _require_same(saved: TrainSettings, asked: TrainSettings) -> None:
    free: dict[str, Any] = dict.fromkeys(FREE_ON_RESUME, True) | {"rollouts": {"processes"}}
    before, after = (settings.model_dump(exclude=free) for settings in (saved, asked))
    changes = list(_changes(before, after))
    if changes:
        raise ConfigError(
            f"Cannot resume with other settings: {'; '.join(changes)}. Leave these out to keep "
            "the run's settings, or train into a new folder."
        )


def _changes(before: Mapping[str, Any], after: Mapping[str, Any], path: str = "") -> Iterator[str]:
    """Describe each setting that differs, by its dotted path."""
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            yield from _changes(old, new, f"{path}{key}.")
        elif old != new or (key in before) != (key in after):
            yield f"{path}{key} was {as_written(old)}, now {as_written(new)}"

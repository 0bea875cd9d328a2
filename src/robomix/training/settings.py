"""The settings of a training run: the schema of `--config`, and how its layers combine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from robomix.base import limits
from robomix.base.errors import ConfigError
from robomix.mixture.config import Folded, Number, Section, parse, read_document
from robomix.reports.validation import ROLLOUT_METRICS
from robomix.runs import VAL_SAMPLES

_Steps = Annotated[int, Field(ge=1, le=10**9), Number]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), Number]
_Pixels = Annotated[int, Field(ge=8, le=4096), Number]
_Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]

# A resumed run may change these. All others decide what is learnt, or which checkpoint is best.
_FREE_ON_RESUME = {
    "steps", "max_minutes", "accumulation", "workers", "device", "mixed_precision",
    "log_every", "val_every", "checkpoint_every", "keep_checkpoints", "trackers", "project",
    "allow_partial", "cache",
}  # fmt: skip
_FILLED_IN = ("chunk_size", "seed", "image_size")

_IMAGE_SIZES = {"precise": (96, 96), "small": (96, 96), "pretrained": (256, 256)}


class PolicySettings(Section):
    # precise, small, pretrained, lerobot:<type>, or package.module:factory.
    type: str = "precise"
    # Passed to that type.
    options: dict[str, Any] = Field(default_factory=dict)


class OptimizerSettings(Section):
    # Null keeps the policy's own preset, or else AdamW's 1e-3 and 0.01.
    learning_rate: _Positive | None = None
    weight_decay: Annotated[float, Field(ge=0, le=1), Number] | None = None
    # The rate rises for warmup_steps, holds, and falls as 1 / sqrt(step) from decay_after on.
    warmup_steps: Annotated[int, Field(ge=0, le=10**9), Number] = 30
    decay_after: _Steps | None = 1000
    max_grad_norm: _Positive | None = 1.0
    # Validation and checkpoints use weights averaged over about this last share of the steps.
    average: Annotated[float, Field(ge=0, le=0.5), Number] = 0.1


class RolloutSettings(Section):
    """Episodes to play at each validation. The keys are the options of `robomix rollout`."""

    # As in a tasks file.
    tasks: list[dict[str, Any]]
    episodes: Annotated[int, Number] = 50
    # Apart from that command's, so that `best` is not chosen on the episodes that then judge it.
    seed: Annotated[int, Number] = 2_000_000
    execute: Annotated[int, Number] | None = None
    max_steps: Annotated[int, Number] = 1000
    parallel: Annotated[int, Number] = 10
    processes: Annotated[int, Number] = 0
    method: Annotated[Literal["flow", "tokens"], Folded] = "flow"
    temperature: Annotated[float, Field(ge=0), Number] = 0.0


class TrainSettings(Section):
    """Every key of a `--config` file. docs/training.md explains them."""

    steps: _Steps = 2000
    # Stops early after this much training in one call.
    max_minutes: _Positive | None = None
    # Samples per optimizer step, over all processes and accumulated batches.
    batch_size: Annotated[int, Field(ge=1, le=2**20), Number] = 32
    accumulation: Annotated[int, Field(ge=1, le=2**20), Number] = 1
    # Null takes these from the bundle, else from the mixture file.
    chunk_size: Annotated[int, Field(ge=1, le=limits.CHUNK_SIZE), Number] | None = None
    seed: Annotated[int, Field(ge=0, le=limits.SEED), Number] | None = None
    skip_broken: bool = False
    images: bool = True
    # Height and width. Null takes the policy type's default.
    image_size: Annotated[list[_Pixels], Field(min_length=2, max_length=2)] | None = None
    # Stream workers per process.
    workers: Annotated[int, Field(ge=0, le=256), Number] = 1
    # As the stream's arguments of these names.
    shuffle: Annotated[Literal["frames", "blocks"], Folded] = "frames"
    cache: Annotated[Literal["exact", "jpeg"], Folded] | None = None
    device: Literal["auto", "cpu"] = "auto"
    mixed_precision: Literal["auto", "no", "bf16", "fp16"] = "auto"
    log_every: _Steps = 10
    val_every: _Steps = 500
    # Held-out samples per dataset in the run's validations. Null takes all.
    val_samples: _Steps | None = VAL_SAMPLES
    # Every validation saves a checkpoint; this adds more.
    checkpoint_every: _Steps | None = None
    # How many of the newest checkpoints stay as step folders, beside `last` and `best`.
    keep_checkpoints: Annotated[int, Field(ge=0, le=10**9), Number] = 0
    rollouts: RolloutSettings | None = None
    # Null means Success with rollouts, else L1 Loss where the policy reports it, else Loss.
    best_metric: (
        Literal["Loss", "MSE Loss", "CE Loss", "L1 Loss", "Accuracy", "Success", "Score"] | None
    ) = None
    trackers: list[Literal["wandb", "tensorboard"]] = Field(default_factory=list)
    project: str = Field(default="robomix", min_length=1)
    # Names of the policy's parts whose weights stay fixed.
    freeze: _Names = Field(default_factory=list)
    # With `init`: start from the weights that carry over, even if some cannot.
    allow_partial: bool = False
    policy: PolicySettings = Field(default_factory=PolicySettings)
    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)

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
    """Lay `overrides` over `config`, and both over a resumed run's `saved`, or else `defaults`."""
    values = saved.model_dump() if saved else dict(defaults or {})
    if isinstance(config, Mapping):
        values = _merged(values, config)
    elif config is not None:
        written = parse(TrainSettings, read_document(Path(config)), Path(config))
        values = _merged(values, written.model_dump(exclude_unset=True))
    settings = parse(TrainSettings, _merged(values, overrides), "the training settings")
    if saved:
        # Null asked for a default, and the run has recorded which one that was.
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
    free: dict[str, Any] = dict.fromkeys(_FREE_ON_RESUME, True) | {"rollouts": {"processes"}}
    before, after = (settings.model_dump(exclude=free) for settings in (saved, asked))
    changes = [f"{k} was {before[k]!r}, now {after[k]!r}" for k in before if before[k] != after[k]]
    if changes:
        raise ConfigError(
            f"Cannot resume with other settings: {'; '.join(changes)}. Leave these out to keep "
            "the run's own, or train into a new folder."
        )

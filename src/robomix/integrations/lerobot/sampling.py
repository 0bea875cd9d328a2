"""What a LeRobot policy's config asks of a sample, and a mixture that cuts its samples so."""

import copy
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from robomix.errors import ConfigError, listing
from robomix.integrations.launching import Needs
from robomix.mixture import Mixture, Part, RobotEntry
from robomix.transforms import Pipeline, Resample, Values

_MODES = {"MEAN_STD": "mean_std", "MIN_MAX": "min_max", "QUANTILES": "quantile"}

_T = TypeVar("_T")


def needs_of(config: Any) -> Needs:
    """Raises for a policy whose samples the stream cannot make."""
    actions, history = config.action_delta_indices, config.observation_delta_indices or [0]
    own = [
        getattr(config, f"{kind}_observation_delta_indices", None) for kind in ("image", "state")
    ]
    wants = {
        "actions that are no chunk around the frame": not _is_run(actions) or 0 not in actions,
        "observations other than the latest ones": not _is_run(history)
        or history[-1] != 0
        or any(steps not in (None, history) for steps in own),
        "rewards": config.reward_delta_indices is not None,
    }
    if extra := [what for what, wanted in wants.items() if wanted]:
        raise ConfigError(
            f"With these settings LeRobot's {config.type} needs {listing(extra)}, which the stream "
            "does not give. Change them, or train it on the result of `robomix merge`."
        )
    if getattr(config, "use_relative_actions", False):
        raise ConfigError(
            "The statistics would not describe --policy.use_relative_actions. Turn it off, and "
            "choose relative actions in the mixture."
        )
    length = "horizon" if hasattr(config, "horizon") else "chunk_size"
    return Needs(
        trainer="lerobot",
        chunk_size=len(actions),
        chunk_setting=f"--policy.{length}",
        history=len(history),
        history_setting="--policy.n_obs_steps",
        normalization=_normalization(config),
        uses_tokens=config.type == "pi0_fast",
    )


def as_sampled_by(config: Any, mixture: Mixture) -> Mixture:
    """`mixture` with chunks that start where the policy's do, and without the frames it drops.

    Diffusion's chunk starts with its history, and it never starts one in an episode's last frames.
    The shares, the split and the statistics stay those of `mixture`.
    """
    lead = -config.action_delta_indices[0]
    dropped = [getattr(config, f"drop_n_{end}_frames", 0) or 0 for end in ("first", "last")]
    if not (lead or any(dropped)):
        return mixture

    def changed(entry: RobotEntry) -> RobotEntry:
        steps = [
            _as(_EarlyChunks, step, lead=lead) if isinstance(step, Resample) else step
            for step in entry.pipeline.steps
        ]
        return _as(_Trimmed, entry, pipeline=Pipeline(tuple(steps)), dropped=tuple(dropped))

    sampled = copy.copy(mixture)
    sampled.entries = [changed(e) if isinstance(e, RobotEntry) else e for e in mixture.entries]
    return sampled


@dataclass(frozen=True)
class _EarlyChunks(Resample):
    """Chunks start `lead` steps before their frame. Relative actions refer to the frame's state."""

    lead: int = 0

    def forward(self, values: Values) -> Values:
        samples = super().forward(values)
        if (anchors := values.anchors) is None:
            return samples
        rate = 1 if self.stride == 1 else self.stride
        earlier = anchors._replace(frames=anchors.frames - self.lead * rate)  # type: ignore[arg-type]
        chunks = super().forward(values._replace(anchors=earlier))
        return samples._replace(actions=chunks.actions, action_is_pad=chunks.action_is_pad)


@dataclass(frozen=True, eq=False)
class _Trimmed(RobotEntry):
    """No training sample stands at the first and last `dropped` frames of an episode."""

    dropped: tuple[int, int] = (0, 0)

    @cached_property
    def train(self) -> Part:
        whole = self.kept.subset(~self.held_out)
        # An episode that is too short keeps one frame, so that no dataset loses its share.
        first = np.minimum(self.dropped[0], whole.lengths - 1)
        lengths = np.maximum(whole.lengths - sum(self.dropped), 1)
        inner = whole.narrowed(whole.first_rows + first, lengths)
        return inner if inner.frames else whole


def _as(kind: type[_T], original: Any, **changes: Any) -> _T:
    return kind(**{f.name: getattr(original, f.name) for f in fields(original)} | changes)


def _is_run(steps: list[int] | None) -> bool:
    return bool(steps) and steps is not None and list(steps) == list(range(steps[0], steps[-1] + 1))


def _normalization(config: Any) -> str:
    mapping = config.normalization_mapping
    modes = {getattr(mapping.get(kind), "value", "IDENTITY") for kind in ("STATE", "ACTION")}
    if len(modes) > 1 or not modes <= _MODES.keys():
        raise ConfigError(
            f"LeRobot's {config.type} normalizes with {listing(sorted(modes))}, and robomix gives "
            f"the state and the actions the same one of {listing(_MODES)}. Choose one in "
            "--policy.normalization_mapping."
        )
    return _MODES[modes.pop()]

"""A mixture that cuts its samples as a LeRobot policy's own loader does."""

import copy
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from robomix.mixture import Mixture, Part, RobotEntry
from robomix.properties import cached_property
from robomix.transforms import Pipeline, Resample, Values

_T = TypeVar("_T")


def as_sampled_by(config: Any, mixture: Mixture) -> Mixture:
    """`mixture` with chunks that start where the policy's do, and without the frames it drops.

    Diffusion's chunk starts with its history, and it never starts one in an episode's last frames.
    The shares, the split, the statistics and the fingerprint stay those of `mixture`.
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
    sampled.fingerprint = mixture.fingerprint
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

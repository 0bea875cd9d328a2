"""The one list of steps, and running them forwards and backwards."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from robomix.base.errors import DataError
from robomix.storage import Json
from robomix.transforms.layout import HeadGroups, ValueLayout
from robomix.transforms.relative import Relative
from robomix.transforms.resample import Resample
from robomix.transforms.select import Select
from robomix.transforms.step import Step
from robomix.transforms.values import Floats, Values

S = TypeVar("S", bound=Step)

# Every step, in the order in which it applies. Those before Normalize belong to an entry, and
# `mixture/pipelines.py` builds them. Normalize and Pad are fitted, and belong to a head.
STEPS = [
    "robomix.transforms.select:Select",
    "robomix.transforms.convert_groups:Groups",
    "robomix.transforms.resample:Resample",
    "robomix.transforms.relative:Relative",
    "robomix.transforms.action_space:RelativeGroups",
    "robomix.transforms.action_space:Rotations",
    "robomix.transforms.normalize:Normalize",
    "robomix.transforms.pad:Pad",
]


@dataclass(frozen=True)
class Pipeline:
    """Steps in order. An entry's pipeline ends in robot units, and a bundle's in a model's.

    >>> pipeline = bundle.pipeline("lab/arm")
    >>> trace = pipeline.trace(Values(np.empty((1, 0, 7)), states[None]))  # (steps, dims) states
    >>> pipeline.restore(model(trace[-1].state), trace)  # the actions as that robot stores them
    """

    steps: tuple[Step, ...] = ()

    def forward(self, values: Values) -> Values:
        for step in self.steps:
            values = step.forward(values)
        return values

    def inverse(self, values: Values) -> Values:
        for step in reversed(self.steps):
            values = step.inverse(values)
        return values

    def trace(self, values: Values) -> list[Values]:
        """Run `forward`, and return the values after each step."""
        results = []
        for step in self.steps:
            values = step.forward(values)
            results.append(values)
        return results

    def restore(self, actions: Floats, trace: Sequence[Values]) -> Floats:
        """Convert a model's `(n, chunk, dims)` actions back to the robot's stored form.

        `trace` is the result of `trace` for the observations that the actions answer. Each step
        then gets exactly the state that it produced on the way in. A state that was normalized and
        restored would have lost its last bits, and any dimension that was constant in training.
        """
        for step, seen in zip(reversed(self.steps), reversed(trace), strict=True):
            actions = step.inverse(seen._replace(actions=actions)).actions
        return actions

    def layout(self, role: str) -> ValueLayout:
        """What the dimensions of "actions" or "state" are at the end."""
        layout = ValueLayout()
        for step in self.steps:
            layout = step.layout(role, layout)
        return layout

    @property
    def needs_ranges(self) -> bool:
        """Whether its inverse is exact only after `within`."""
        return any(step.needs_ranges for step in self.steps)

    def within(self, ranges: Values) -> "Pipeline":
        """Adapt this pipeline to a dataset's `(2, dims)` minimum and maximum stored values."""
        steps = list(self.steps)
        for index, step in enumerate(self.steps):
            if step.needs_ranges:
                steps[index] = step.within(Pipeline(self.steps[:index]).forward(ranges))
        return Pipeline(tuple(steps))

    def _find(self, kind: type[S]) -> S | None:
        return next((step for step in self.steps if isinstance(step, kind)), None)

    @property
    def resample(self) -> Resample:
        """The step that every entry has, at which frames become samples."""
        found = self._find(Resample)
        assert found is not None
        return found

    @property
    def on_frames(self) -> "Pipeline":
        """The steps before `resample`."""
        return Pipeline(self.steps[: self.steps.index(self.resample)])

    @property
    def on_samples(self) -> "Pipeline":
        """The steps after `resample`."""
        return Pipeline(self.steps[self.steps.index(self.resample) + 1 :])

    @property
    def per_frame(self) -> "Pipeline":
        """The steps after `resample` whose results a dataset's frames could hold."""
        return Pipeline(tuple(step for step in self.on_samples.steps if step.is_per_frame))

    @property
    def per_sample(self) -> "Pipeline":
        """The other steps after `resample`. They may use a sample's state or its first action."""
        return Pipeline(tuple(step for step in self.on_samples.steps if not step.is_per_frame))

    @property
    def delta_pairs(self) -> tuple[tuple[int, int], ...]:
        """The pairs of the `Relative` step, as format version 1 stores and hashes them."""
        relative = self._find(Relative)
        return relative.pairs if relative else ()

    @property
    def extensions(self) -> "Pipeline":
        """The steps of an entry that neither format version 1 nor OpenTau has a field for."""
        return Pipeline(tuple(s for s in self.steps if type(s) not in (Select, Resample, Relative)))

    def describe(self) -> str:
        return " and ".join(step.describe() for step in self.steps) or "none"

    def to_json(self) -> list[Json]:
        return [{"step": step.name, **step.to_json()} for step in self.steps]

    @classmethod
    def from_json(cls, stored: Sequence[Mapping[str, Any]]) -> "Pipeline":
        """Rebuild the stored steps in their stored order. An unknown step is an error."""
        kinds, steps = {kind.name: kind for kind in map(_kind, STEPS)}, []
        for fields in map(dict, stored):
            if (name := fields.pop("step")) not in kinds:
                raise DataError(
                    f"This version of robomix lacks the step {name!r:.40}, which the file needs. "
                    "Upgrade robomix."
                )
            steps.append(kinds[name].from_json(fields))
        return cls(tuple(steps))


def describe_shape(pipeline: Pipeline, widths: Mapping[str, int], actions: HeadGroups) -> str:
    """Describe in words what the members of a head must have in common, besides their groups.

    `widths` by role and the groups of the `actions` are the head's, as this member has them. Steps
    on frames may differ: they are how unlike datasets come to mean the same.
    """
    steps = [s for s in pipeline.on_samples.steps if not s.is_shown_by_groups]
    words = [step.describe() for step in steps]
    if any(group.is_relative for group in actions):
        words.append("relative groups")
    shape = f"action width {widths['actions']} and state width {widths['state']}"
    return f"{shape}, with {' and '.join(words)}" if words else shape


@cache
def _kind(path: str) -> type[Step]:
    return pkgutil.resolve_name(path)

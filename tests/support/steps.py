"""Two transforms that robomix lacks, written as a contributor would write them.

Each needs its line in `STEPS` and in `BUILDERS`, which `listed` gives it, and its field in the
mixture file's schema, which `Entry` stands in for.
"""

from dataclasses import dataclass

from robomix.mixture import pipelines
from robomix.mixture.config import EntryConfig
from robomix.transforms import Step, pipeline


class Entry(EntryConfig):
    units_per_radian: float | None = None
    increments: bool = False


@dataclass(frozen=True)
class ToRadians(Step):
    """Works on frames."""

    name = "to_radians"

    unit: float

    def forward(self, values):
        return values._replace(actions=values.actions / self.unit, state=values.state / self.unit)

    def inverse(self, values):
        return values._replace(actions=values.actions * self.unit, state=values.state * self.unit)


@dataclass(frozen=True)
class Increments(Step):
    """Works on samples: each step of a chunk, less the one before it."""

    name = "increments"

    def forward(self, values):
        actions = values.actions.copy()
        actions[..., 1:, :] -= values.actions[..., :-1, :]
        return values._replace(actions=actions)

    def inverse(self, values):
        return values._replace(actions=values.actions.cumsum(axis=-2))


def to_radians(setup):
    unit = getattr(setup.entry, "units_per_radian", None)
    return ToRadians(unit) if unit else None


def increments(setup):
    return Increments() if getattr(setup.entry, "increments", False) else None


def listed(monkeypatch):
    added = [f"{__name__}:ToRadians", f"{__name__}:Increments"]
    monkeypatch.setattr(pipeline, "STEPS", [*pipeline.STEPS, *added])
    select, *others = pipelines.BUILDERS
    monkeypatch.setattr(pipelines, "BUILDERS", [select, to_radians, *others, increments])

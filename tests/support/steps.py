"""Two transforms that robomix lacks, written as a contributor would write them.

Each needs two lines elsewhere: its place in `STEPS`, which `listed` gives it, and its field in the
mixture file's schema, which `Entry` stands in for.
"""

from dataclasses import dataclass

from robomix.config import EntryConfig
from robomix.transforms import Step, pipeline


class Entry(EntryConfig):
    units_per_radian: float | None = None
    increments: bool = False


@dataclass(frozen=True)
class ToRadians(Step):
    """Works on frames."""

    name = "to_radians"

    unit: float

    @classmethod
    def of(cls, setup):
        unit = getattr(setup.entry, "units_per_radian", None)
        return cls(unit) if unit else None

    def forward(self, values):
        return values._replace(actions=values.actions / self.unit, state=values.state / self.unit)

    def inverse(self, values):
        return values._replace(actions=values.actions * self.unit, state=values.state * self.unit)


@dataclass(frozen=True)
class Increments(Step):
    """Works on samples: each step of a chunk, less the one before it."""

    name = "increments"

    @classmethod
    def of(cls, setup):
        return cls() if getattr(setup.entry, "increments", False) else None

    def forward(self, values):
        actions = values.actions.copy()
        actions[..., 1:, :] -= values.actions[..., :-1, :]
        return values._replace(actions=actions)

    def inverse(self, values):
        return values._replace(actions=values.actions.cumsum(axis=-2))


def listed(monkeypatch):
    select, *others, normalize, pad = pipeline.STEPS
    own = [f"{__name__}:ToRadians", *others, f"{__name__}:Increments"]
    monkeypatch.setattr(pipeline, "STEPS", [select, *own, normalize, pad])

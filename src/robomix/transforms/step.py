"""What a step of the pipeline is, and the values that pass through it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from typing_extensions import Self

from robomix.config import EntryConfig, MixtureConfig
from robomix.storage import Json

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

Offsets = tuple[int | Literal["last"], ...]
"""Steps from a sample's frame. "last" is the last frame of its episode."""

ROLES = ("actions", "state")


class Anchors(NamedTuple):
    """The frames at which `n` samples stand, among episodes that lie end to end. Each is `(n,)`."""

    # The row of each sample's first frame of its episode, its own frame, and the episode's length.
    first_rows: Ints
    frames: Ints
    lengths: Ints
    # Where the state is cut. The last offset is 0, since relative actions refer to that step.
    state_steps: Offsets = (0,)
    # The offset of the first action of a chunk.
    first_action: int = 0


class Window(NamedTuple):
    """One feature of `n` samples, at each of its offsets."""

    # `(n, offsets, ...)`.
    values: NDArray[Any]
    # `(n, offsets)`: true for steps outside the episode, which repeat its edge.
    is_pad: NDArray[np.bool_]


class Values(NamedTuple):
    """Actions and state on their way to the model.

    Up to `Resample` they are frames, `(rows, dims)`, and `anchors` says where samples stand. From
    there on they are float64 samples: `(n, chunk, dims)` and `(n, history, dims)`, oldest first.
    A step indexes from the last axis, and so works on both.
    """

    actions: NDArray[Any]
    state: NDArray[Any]
    anchors: Anchors | None = None
    # `(n, chunk)` and `(n, history)`: true for steps outside the episode, which repeat its edge.
    action_is_pad: NDArray[np.bool_] | None = None
    history_is_pad: NDArray[np.bool_] | None = None
    # By name, the column features of the samples. Of the steps, only `Normalize` changes them.
    features: Mapping[str, Window] = {}


class Setup(NamedTuple):
    """What a step is built from: the mixture file, and what one entry's dataset stores."""

    entry: EntryConfig
    mixture: MixtureConfig
    fps: float | None
    # The widths as stored, before any step.
    action_dim: int
    state_dim: int
    # By role, the names of those dimensions, where the dataset gives them all.
    names: Mapping[str, list[str] | None] = {}


@dataclass(frozen=True)
class Step(ABC):
    """A frozen dataclass whose fields are all that it needs, so that a bundle can store it.

    Neither direction may write into its arguments, and both must take arrays without rows. A step
    before `Resample` runs once per frame, as the column cache is filled, and treats the actions and
    the state each alone. One after it runs on every sample, and may use the state on the actions.
    """

    # Its name in stored files.
    name: ClassVar[str]
    # False spares the statistics of the state a pass through a step that stands after `Resample`.
    changes_state: ClassVar[bool] = True

    @classmethod
    def of(cls, setup: Setup) -> Self | None:
        """The step that an entry asks for, if any. Raises a `ConfigError` for a wrong request."""
        return None

    @abstractmethod
    def forward(self, values: Values) -> Values:
        """Towards the model."""

    @abstractmethod
    def inverse(self, values: Values) -> Values:
        """Towards the robot: `inverse(forward(values))` gives `values` back."""

    def names(self, role: str, names: list[str]) -> list[str]:
        """The names of the dimensions of "actions" or "state" after this step."""
        return names

    def describe(self) -> str:
        """The step in a message."""
        return f"{self.name} {self.to_json()}"

    def to_json(self) -> Json:
        return _adapter(type(self)).dump_python(self, mode="json")

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return _adapter(cls).validate_python(fields)


_adapter: Any = cache(TypeAdapter)

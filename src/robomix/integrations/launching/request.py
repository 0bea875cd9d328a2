"""What a launch is asked for: by the user, and by the trainer's settings."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from robomix.bundle import Bundle
from robomix.media import Size
from robomix.mixture import Mixture
from robomix.mixture.config import FeatureConfig, MixtureConfig, MixtureSource

Slots = dict[int, str]
"""The name of a dataset's camera in each slot."""


@dataclass(frozen=True)
class Request:
    """The arguments of `launch`."""

    mixture: MixtureSource | Mixture
    args: list[str]
    bundle: str | PathLike[str] | Bundle | None = None
    image_size: int | Size | None = None
    val_samples: int | None = None
    shuffle: str | None = None
    cache: str | None = None
    # The run fills these in, and `launch` acts on them when the trainer's script has ended. They
    # hold the output folder if robomix had no files there before, and the errors of validation.
    output_dirs: list[Path] = field(default_factory=list)
    validation_faults: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Needs:
    """What a trainer's settings ask of the data."""

    trainer: str
    chunk_size: int
    # The trainer's names for the chunk size and the history, for messages.
    chunk_setting: str
    history: int = 1
    history_setting: str = "its history"
    # The steps from one observation of the history to the next.
    history_interval: int = 1
    # The offset of a chunk's first action. Diffusion's chunk starts with its history.
    first_action: int = 0
    # None where the trainer normalizes by itself, from the statistics.
    normalization: str | None = None
    # Whether the policy predicts the tokens of the bundle's tokenizer.
    uses_tokens: bool = False
    # Further arguments of `fit`.
    fit: Mapping[str, Any] = field(default_factory=dict)

    # The functions below are called in this order, before anything is fitted. This one returns the
    # mixture to open instead of the user's, if a setting changes the actions.
    rewritten: Callable[[Mixture], MixtureConfig | None] = lambda mixture: None
    # By name, why the policy cannot learn from some entries, which are then left out.
    cannot_train: Callable[[Mixture], Mapping[str, str]] = lambda mixture: {}
    # By entry, the slots in which the policy expects its cameras, if not the mixture's.
    camera_slots: Callable[[Mixture], Mapping[str, Slots]] = lambda mixture: {}
    # A message for each reason why the run cannot start.
    problems: Callable[[Mixture], Iterable[str]] = lambda mixture: ()

    @property
    def offsets(self) -> dict[str, range]:
        """The offsets of the actions, the state and the images, in steps from a sample's frame."""
        observed = range((1 - self.history) * self.history_interval, 1, self.history_interval)
        chunk = range(self.first_action, self.first_action + self.chunk_size)
        return {"actions": chunk, "state": observed, "images": observed}

    @property
    def features(self) -> dict[str, FeatureConfig]:
        """`offsets`, as a mixture's `features`."""
        return {name: FeatureConfig(offsets=list(steps)) for name, steps in self.offsets.items()}

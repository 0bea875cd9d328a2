"""What `Policy` needs of a trained model, whichever trainer made it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import ConfigError
from robomix.bundle import Bundle
from robomix.media import Size
from robomix.mixture import Features
from robomix.stream import Observations


@dataclass(frozen=True, kw_only=True)
class Training:
    """What the model was trained with. `Checkpoint` describes the fields of the same names."""

    bundle: Bundle
    step: int
    image_size: Size | None
    cameras: int
    features: Features


class Model(ABC):
    """From a batch as the stream gives it to normalized actions or to token ids."""

    # With "flow", `sample` is called, and with "tokens", `generate`.
    method = "flow"

    @abstractmethod
    def sample(self, batch: Observations) -> Iterable[NDArray[np.float64]]:
        """Each observation's normalized `(chunk, dims)` actions, which may be padded."""

    def generate(self, batch: Observations) -> list[list[int]]:
        """Each observation's ids."""
        raise ConfigError("This model gives no tokens. Use the method 'flow'.")

    def keeping_random_state(self) -> AbstractContextManager[None]:
        """Calls inside the block leave the random numbers of later calls as they were."""
        return nullcontext()

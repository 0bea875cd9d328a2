"""The torch side of inference: a batch of arrays in, normalized actions or token ids out."""

import robomix.torch  # noqa: F401  (sets up OpenMP, so it comes before torch)

# isort: split
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from robomix.errors import ConfigError
from robomix.policy import Batch
from robomix.torch import to_tensors
from robomix.training import Checkpoint


class Network:
    """A checkpoint's module on its device, with the random numbers that sampling draws."""

    def __init__(
        self, run: Checkpoint, device: torch.device, method: str, temperature: float, seed: int
    ) -> None:
        self.method = method
        self._module: Any = run.policy
        self._device = device
        self._temperature = temperature
        self._generator = torch.Generator(device).manual_seed(seed)

    @torch.inference_mode()
    def sample(self, batch: Batch) -> NDArray[np.float64]:
        """Normalized `(batch, chunk, padded dims)` actions."""
        tensors = to_tensors(batch, self._device)
        return (
            self._module.sample_actions(tensors, generator=self._generator).cpu().double().numpy()
        )

    @torch.inference_mode()
    def generate(self, batch: Batch) -> list[list[int]]:
        """Each observation's ids."""
        tensors = to_tensors(batch, self._device)
        return self._module.generate_tokens(
            tensors, temperature=self._temperature, generator=self._generator
        )

    @contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        """Calls inside the block leave the random numbers of later calls as they were."""
        state = self._generator.get_state()
        yield
        self._generator.set_state(state)


def find_device(name: str) -> torch.device:
    """The device `name`, once it has proved usable. "auto" prefers an accelerator."""
    if name == "auto":
        found = (
            torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        )
        return found or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"Cannot use the device {name!r} ({reason}). Try cpu.") from None

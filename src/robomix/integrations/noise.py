"""Validation in another trainer's PyTorch loop, whose policies use the global generator."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def same_noise(device: torch.device) -> Iterator[None]:
    """Every such block draws the same noise, and training goes on as if there had been none."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        yield

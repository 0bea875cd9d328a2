"""Setting up Accelerate, and putting the stream's batches on its device."""

import os

import torch
import xxhash
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState, PartialState

from robomix.errors import ConfigError
from robomix.training.settings import TrainSettings


def make_accelerator(settings: TrainSettings) -> Accelerator:
    """An accelerator for these settings, in the process group that the launcher set up."""
    cpu = settings.device == "cpu" or not torch.accelerator.is_available()
    if cpu and settings.mixed_precision == "fp16":
        raise ConfigError("mixed_precision fp16 needs a GPU. On a CPU, choose bf16 or 'no'.")
    # Accelerate remembers the first precision of a process and would refuse a second run's.
    AcceleratorState._reset_state()
    return Accelerator(
        cpu=cpu,
        mixed_precision=_precision(settings, cpu),
        gradient_accumulation_steps=settings.accumulation,
        # A batch without images, answers or actions leaves some weights unused.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def is_main_process() -> bool:
    """Whether this is the process that prints results, once an accelerator has been made."""
    return PartialState().is_main_process


def seed_for(*parts: object) -> int:
    """A seed that depends on `parts` alone, the same in every process."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode()) >> 1


def _precision(settings: TrainSettings, cpu: bool) -> str | None:
    if settings.mixed_precision != "auto":
        return settings.mixed_precision
    if "ACCELERATE_MIXED_PRECISION" in os.environ:
        return None
    # Emulated bfloat16 is slower than float32, and on a CPU even native bfloat16 gains little.
    native = not cpu and torch.cuda.is_available() and torch.cuda.is_bf16_supported(False)
    return "bf16" if native else "no"

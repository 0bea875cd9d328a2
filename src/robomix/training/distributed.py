"""The processes of a run: their devices, what they tell each other, and signals to stop."""

import os
import signal
import threading
from collections.abc import Callable
from datetime import timedelta
from types import FrameType
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import xxhash
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import parse_flag_from_env
from typing_extensions import Self

from robomix.base.errors import ConfigError, RobomixError
from robomix.training.settings import TrainSettings

# How `accelerate launch` asks for a model that is split over the processes. The average, the
# checkpoints and validation all need the whole model in each.
_SHARDING = {
    "ACCELERATE_USE_FSDP": "FSDP",
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
    "ACCELERATE_USE_PARALLELISM_CONFIG": "a parallelism config",
}
# Longer than any fit. A rank that dies closes its connections, which ends the wait at once.
_TIMEOUT = timedelta(days=7)
# Windows has no SIGUSR1.
_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGINT", "SIGUSR1")]

_Value = TypeVar("_Value")


class Ranks:
    """Passes Python values between the processes of a run. All ranks must make the same calls.

    It uses a separate process group on the CPU. The group for gradients times out after minutes,
    while a fit, a download or a checkpoint may take hours. On a GPU, that group would also wait for
    the device. With one process there is no group, and every call returns at once.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self.is_main: bool = accelerator.is_main_process
        self._count = accelerator.num_processes
        self._group = dist.new_group(backend="gloo", timeout=_TIMEOUT) if self._count > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._group is not None:
            dist.destroy_process_group(self._group)
            # Its threads end with the last reference. One that outlives Python aborts the process.
            self._group = None

    def gather(self, value: _Value) -> list[_Value]:
        """Every rank's `value`, in the order of the ranks."""
        values = [value] * self._count
        if self._group is not None:
            dist.all_gather_object(values, value, group=self._group)
        return values

    def wait_for_all(self) -> None:
        self.gather(None)

    def on_main(self, work: Callable[[], _Value]) -> _Value:
        """Call `work` in the main process only. Every rank gets its result, or its error."""
        if not self.is_main:
            outcome = self._broadcast(None)
            if isinstance(outcome, RobomixError):
                raise outcome
            return outcome
        try:
            result = work()
        except Exception as error:
            # Other exceptions may not survive pickling.
            known = isinstance(error, RobomixError)
            self._broadcast(
                error if known else RobomixError(f"Rank 0 failed: {type(error).__name__}: {error}")
            )
            raise
        self._broadcast(result)
        return result

    def _broadcast(self, value: object) -> Any:
        box = [value]
        if self._group is not None:
            dist.broadcast_object_list(box, src=0, group=self._group)
        return box[0]


class StopSignals:
    """Defers SIGTERM, SIGINT and SIGUSR1 inside the block, so that the run can save first.

    A second SIGINT interrupts at once. The others may repeat, since a scheduler and a launcher
    each send their own. Python hands signals to the main thread only; elsewhere this does nothing.
    """

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {s: signal.signal(s, self._note) for s in _STOP_SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            # None stands for a handler that was not set from Python, and cannot be set again.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def deliver(self, number: signal.Signals) -> None:
        """Act on a deferred signal: call the program's own handler, or exit.

        Python's own handler for SIGINT raises `KeyboardInterrupt`. The exit code is the one that
        a shell gives a killed process, so that no script takes the run for finished.
        """
        handler = self._previous.get(number)
        if not callable(handler):
            raise SystemExit(128 + number)
        handler(number, None)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = self.received or signal.Signals(number)


def make_accelerator(settings: TrainSettings) -> Accelerator:
    """Create the `Accelerator` for these settings, in the launcher's process group."""
    for variable, name in _SHARDING.items():
        if parse_flag_from_env(variable):
            raise ConfigError(
                f"The launcher asks for {name} ({variable} is set), but robomix keeps the whole "
                "model in every process. Launch with torchrun, or with an Accelerate config whose "
                "distributed_type is MULTI_GPU. To save memory, raise `accumulation`."
            )
    cpu = settings.device == "cpu" or not torch.accelerator.is_available()
    if cpu and settings.mixed_precision == "fp16":
        raise ConfigError("mixed_precision fp16 needs a GPU. On a CPU, choose bf16 or 'no'.")
    # Accelerate remembers a process's first device and precision. It would ignore the device of a
    # second run, and refuse its precision. A process group that exists already is kept.
    AcceleratorState._reset_state(reset_partial_state=True)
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

"""Streams and validation passes for PyTorch. Nothing in the core imports this module."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import ConfigError, RobomixError, require_extra
from robomix.stream import Stream, ValidationPass

require_extra("train", "torch")
# By default OpenMP's threads spin while they wait for each other. If one shares its core with a
# decoder or another program, a step then takes tens of times longer. The variable is read once,
# as torch loads, so the packages that use torch import this module first.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import torch  # noqa: E402
from torch.utils.data import DataLoader, IterableDataset, get_worker_info  # noqa: E402

__all__ = ["StreamDataset", "StreamLoader", "to_device", "to_tensors"]

# A loop counts as used after this many batches. Fewer may only be the prefetch for a quick look.
_BATCHES_OF_A_LOOP = 16


def to_tensors(
    batch: Mapping[str, Any], device: torch.device | str | None = None
) -> dict[str, Any]:
    """Convert a batch's arrays to tensors. Lists of strings stay as they are.

    >>> batch = to_tensors(next(stream), "cuda")

    Args:
        batch: a batch of a stream, with arrays or tensors.
        device: where to put the tensors. By default they are not moved, and share the memory of the
            arrays.

    Returns:
        A new dict with the same keys and shapes.
    """
    return {
        key: to_device(value, device) if isinstance(value, np.ndarray | torch.Tensor) else value
        for key, value in batch.items()
    }


def to_device(
    values: NDArray[Any] | torch.Tensor, device: torch.device | str | None
) -> torch.Tensor:
    """An array or tensor on `device`, without waiting for the work that a GPU has queued.

    On Apple's MPS, which has no float64, such values become float32.
    """
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device is None:
        return tensor
    kind = torch.device(device).type
    if kind == "mps" and tensor.dtype == torch.float64:
        tensor = tensor.float()
    if kind in ("cuda", "xpu") and tensor.is_cpu:
        # Only a copy out of pinned memory can be queued. torch keeps that memory until it is done.
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class StreamDataset(IterableDataset[dict[str, Any]]):
    """A stream or a validation pass as a PyTorch dataset that yields whole batches of tensors.

    Load it with `batch_size=None`. The workers of a `DataLoader` take turns, so the batches come in
    the stream's order. They work on copies of the stream, so its position does not advance. Prefer
    `StreamLoader`, which keeps the position up to date.

    >>> loader = DataLoader(StreamDataset(stream), batch_size=None, num_workers=4)

    Args:
        stream: a `Stream`, or the result of `Stream.validation`.
    """

    def __init__(self, stream: Stream | ValidationPass) -> None:
        self.stream = stream
        # The position to start from, or -1 for the copy's own. It is in shared memory, so that it
        # reaches workers that outlive an epoch.
        self._start = torch.full((), -1).share_memory_()
        # For a `DataLoader` of the user's: where the last long loop over it started.
        self._used_start = torch.full((), -1).share_memory_()
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        has_ranks = distributed and torch.distributed.get_world_size() > 1
        if has_ranks and isinstance(stream, Stream) and stream.world_size == 1:
            raise ConfigError(
                "Every rank would train on the same samples. Give the stream a rank and a "
                "world_size. If that is intended, loop over `map(to_tensors, stream)` instead."
            )

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        if worker is None:
            return map(to_tensors, self.stream)
        if isinstance(self.stream, Stream) and self._start >= 0:
            self.stream.position = int(self._start)
        batches = map(to_tensors, self.stream.shard(worker.id, worker.num_workers))
        if isinstance(self.stream, Stream) and self._start < 0 and worker.id == 0:
            return self._only_once(batches, self.stream.position)
        return batches

    def __len__(self) -> int:
        if isinstance(self.stream, Stream):
            raise TypeError("A training stream is endless, so it has no length.")
        return len(self.stream)

    def _only_once(self, batches: Iterator[dict[str, Any]], start: int) -> Iterator[dict[str, Any]]:
        """Refuse a second loop from the same position, which would train on the same samples."""
        if self._used_start == start:
            raise ConfigError(
                "This DataLoader would repeat the samples of its last loop, because its workers "
                "cannot move the stream's position. Use robomix.torch.StreamLoader, which "
                "continues where the last loop stopped."
            )
        for count, batch in enumerate(batches):
            if count == _BATCHES_OF_A_LOOP:
                self._used_start.fill_(start)
            yield batch


class _ErrorsAsItems(StreamDataset):
    """Yields a worker's error as its last item, so that it is pickled with its attributes.

    If the worker raised it, PyTorch would build a new error from the text of its traceback.
    """

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from super().__iter__()
        except RobomixError as error:
            yield error


class StreamLoader(DataLoader[dict[str, Any]]):
    """A `DataLoader` for a stream, which keeps the stream's position up to date.

    The stream already holds only its rank's samples, so `Accelerator.prepare` does not shard this
    loader again.

    >>> for batch in StreamLoader(stream, device="cuda", num_workers=4):
    ...     loss = model(batch["state"], batch["actions"])

    Args:
        stream: a `Stream`, or the result of `Stream.validation`.
        device: if given, each batch is moved there.
        **options: arguments of `DataLoader`, such as `num_workers`. The stream sets the batch size
            and the order, so those cannot be given.
    """

    _is_accelerate_prepared = True

    def __init__(
        self,
        stream: Stream | ValidationPass,
        *,
        device: torch.device | str | None = None,
        **options: Any,
    ) -> None:
        if options.pop("batch_size", None) is not None or not options.get("in_order", True):
            raise ConfigError(
                "The stream sets the batch size and the order, so do not pass batch_size or "
                "in_order=False to StreamLoader."
            )
        self._batches = _ErrorsAsItems(stream)
        self._device = device
        # Use a separate generator, or each loop would draw from the global one that training uses.
        options = {"generator": torch.Generator(), **options}
        options["collate_fn"] = partial(_collate, options.get("collate_fn"))
        super().__init__(self._batches, batch_size=None, **options)

    def __iter__(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        stream = self._batches.stream
        if isinstance(stream, Stream):
            self._batches._start.fill_(stream.position)
        for batch in super().__iter__():
            if isinstance(batch, RobomixError):
                raise batch
            if isinstance(stream, Stream) and self.num_workers:
                stream.position += stream.stride
            yield batch if self._device is None else to_tensors(batch, self._device)


def _collate(collate_fn: Callable[[Any], Any] | None, item: Any) -> Any:
    """Apply the user's `collate_fn`, if there is one, to a batch but not to an error."""
    return item if collate_fn is None or isinstance(item, RobomixError) else collate_fn(item)


def peak_error(errors: torch.Tensor, is_real: torch.Tensor) -> torch.Tensor:
    """Compute the (batch,) mean error of each chunk's worst step, which is logged as `Peak Loss`.

    Both arguments are (batch, chunk, dims). A sample without any real value gets 0.
    """
    return (errors.where(is_real, 0).sum(dim=2) / is_real.sum(dim=2).clamp(min=1)).amax(dim=1)

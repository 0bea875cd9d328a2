"""Checking the arrays and numbers that callers hand in, and working through them in tiles."""

from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from robomix import limits
from robomix.engine import LocalEngine
from robomix.errors import ConfigError, TokenError

Array = NDArray[Any]
R = TypeVar("R")

_TILE_VALUES = 2**19
_TILES_WORTH_THREADS = 4
_LARGEST_SCALE = 1e6


def as_chunks(values: object) -> Array:
    """`values` as a (n, chunk, dims) array of numbers. One (chunk, dims) array gives n = 1."""
    try:
        chunks = np.asarray(_without_torch(values))
    except (TypeError, ValueError) as error:
        raise TokenError(f"Actions must be one array of numbers: {error}") from error
    if chunks.dtype.kind not in "fiub":
        raise TokenError(f"Actions must be an array of real numbers, not of {chunks.dtype}.")
    if chunks.ndim not in (2, 3) or 0 in chunks.shape[-2:]:
        raise TokenError(
            f"Actions must have shape (chunk, dims) or (n, chunk, dims), not {chunks.shape}."
        )
    check_shape(*chunks.shape[-2:])
    return chunks[None] if chunks.ndim == 2 else chunks


def check_shape(chunk_size: object, action_dim: object) -> tuple[int, int]:
    """The shape of one chunk as ints, if it is within the limits."""
    return (
        limits.whole_number("chunk_size", chunk_size, 1, limits.CHUNK_SIZE),
        limits.whole_number("action_dim", action_dim, 1, limits.ACTION_DIM),
    )


def check_scale(scale: object) -> float:
    """`scale` as a plain number. A whole one is an int, so that 10 and 10.0 save alike."""
    number: Any = scale if isinstance(scale, Real) and not isinstance(scale, bool) else 0
    if not 1 / _LARGEST_SCALE <= number <= _LARGEST_SCALE:
        raise ConfigError(
            f"scale must be a number from {1 / _LARGEST_SCALE:g} to {_LARGEST_SCALE:g}, "
            f"not {scale!r}."
        )
    return int(number) if float(number).is_integer() else float(number)


def padded_width(chunks: Array, width: int | None) -> int:
    """The width at which `chunks` are tokenized: their own, unless a larger one is asked for."""
    if width is None:
        return chunks.shape[2]
    return limits.whole_number("width", width, chunks.shape[2], limits.ACTION_DIM)


def tiles(count: int, values_each: int) -> list[slice]:
    """Cut `count` chunks into slices whose dense coefficients stay in the processor's cache."""
    step = max(1, _TILE_VALUES // values_each)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def map_tiles(work: Callable[[slice], R], count: int, values_each: int) -> list[R]:
    """`work` on each tile, in order. A few tiles stay on the calling thread."""
    slices = tiles(count, values_each)
    run = LocalEngine().map if len(slices) >= _TILES_WORTH_THREADS else map
    return list(run(work, slices))


def _without_torch(values: Any) -> Any:
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    # NumPy has no bfloat16.
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor

"""Named arrays as columns, prompts and cameras, for formats that do not say which is which."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import DataError
from robomix.sources.files import naturally
from robomix.sources.source import Column, Fault, image_shape

_PROMPTS = (
    "task",
    "language_instruction",
    "natural_language_instruction",
    "instruction",
    "episode_language_instruction",
    "prompt",
    "language",
    "lang",
)
_ON_THE_ARM = re.compile(r"wrist|hand|gripper")
# Isaac Lab calls depth `distance_to_image_plane` or `distance_to_camera`.
_DEPTH = re.compile(r"depth|distance_to_(image_plane|camera)", re.IGNORECASE)
# A smaller array with three axes is more likely a stack of matrices.
_LEAST_SIDE = 8


def column_of(shape: Sequence[int], dtype: np.dtype[Any]) -> Column:
    """For an array whose frames each have this `shape`."""
    width = math.prod(shape)
    if dtype.kind in "SUOT":
        return Column("text" if width == 1 else "other")
    if dtype.kind not in "biuf" or not width:
        return Column("other")
    if dtype.kind == "f":
        return Column("float32" if dtype.itemsize <= 4 else "float64", width)
    return Column("integer", width)


def colour_size(shape: Sequence[int], dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """The height and width, if frames of this `shape` are colour pictures."""
    found = image_shape(tuple(shape))
    if not found or found[2] not in (3, 4) or min(found[:2]) < _LEAST_SIDE:
        return None
    return found[:2] if dtype == np.uint8 or dtype.kind == "f" else None


def depth_size(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """The height and width, if frames of this `shape` are depth images.

    A matrix of numbers could be anything, so its name or its 16 unsigned bits must say so.
    """
    found = image_shape(tuple(shape))
    if not found or found[2] != 1 or min(found[:2]) < _LEAST_SIDE or dtype.kind not in "iuf":
        return None
    return found[:2] if _DEPTH.search(name) or (dtype.kind, dtype.itemsize) == ("u", 2) else None


def in_slot_order(cameras: Iterable[str]) -> list[str]:
    """Fixed cameras first, as most policies expect, and then by name."""
    return sorted(cameras, key=lambda name: (bool(_ON_THE_ARM.search(name)), naturally(name)))


def prompt_column(columns: Mapping[str, Column]) -> str | None:
    """The first text column with the likeliest name."""
    texts = [name for name, column in columns.items() if column.kind == "text"]
    return next((n for word in _PROMPTS for n in texts if n.rpartition(".")[2] == word), None)


def prompt_among(attributes: Mapping[str, Any]) -> str | None:
    """The same, for the texts that describe a whole episode."""
    found = (attributes.get(word) for word in _PROMPTS)
    return next((text for text in found if isinstance(text, str) and text.strip()), None)


def as_cells(values: NDArray[Any], column: Column, frames: int) -> NDArray[Any] | list[str]:
    """An episode's array as `Rows` takes it. Raises a `ValueError` that goes after its name."""
    if values.shape[:1] != (frames,):
        raise ValueError(f"has {len(np.atleast_1d(values))} frames, but the episode has {frames}")
    found = column_of(values.shape[1:], values.dtype)
    if found.width != column.width or (found.kind == "text") != (column.kind == "text"):
        raise ValueError(
            f"is {found.width} wide ({found.kind}), but the other episodes are {column.width} "
            f"wide ({column.kind})"
        )
    if column.kind == "text":
        return [as_text(cell) for cell in values.ravel().tolist()]
    if column.kind == "float32" and found.kind != "float32":
        with np.errstate(over="ignore"):
            if not np.array_equal(values.astype(np.float32), values, equal_nan=True):
                raise ValueError(f"is {values.dtype.name}, but the other episodes are float32")
    return values.reshape(frames, column.width)


def malformed(episode: int, name: str, error: ValueError, place: object) -> Fault:
    """For what `as_cells` raised about the array `name`."""
    message = f"episode {episode}: {name} {error}. Fix {place}, or list the episode under"
    return Fault(episode, "malformed_rows", f"{message} excluded_episodes.")


def as_text(cell: object) -> str:
    try:
        return cell.decode() if isinstance(cell, bytes) else str(cell)
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text") from None


def runs_to_255(samples: Iterable[NDArray[Any]]) -> bool:
    """Whether the float pictures of an array, of which these are some, go beyond 0 to 1.

    One answer holds for the whole array, or a dark frame would be taken for a bright one.
    """
    return any(np.nanmax(sample, initial=0) > 1.5 for sample in samples)


def as_bytes(pictures: NDArray[Any], top: int) -> NDArray[np.uint8]:
    """Float pictures from 0 to `top`, as uint8."""
    if not -0.5 <= pictures.min() * (255 / top) <= pictures.max() * (255 / top) < 255.5:
        raise DataError(f"float pixels must lie between 0 and {top}. Rescale the images.")
    return np.rint(pictures if top == 255 else pictures * 255).astype(np.uint8)

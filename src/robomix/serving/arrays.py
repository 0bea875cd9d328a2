"""Checking the arrays that a client sends."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix import limits
from robomix.errors import ConfigError, DataError
from robomix.media import Pixels, Size, letterbox


def numbers(value: object, key: str) -> NDArray[Any]:
    """`value` as an array of real numbers. NumPy alone would also turn text into numbers."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"{key} must be an array of numbers ({error}).") from None
    if array.dtype.kind not in "biuf":
        raise ConfigError(f"{key} must be an array of numbers, but it holds {array.dtype.name}.")
    return array


def require_finite(values: NDArray[Any], key: str) -> None:
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise DataError(f"{key} has NaN or infinity at index {place}. Check that sensor.")


def image_steps(image: object, key: str) -> NDArray[Any]:
    """One RGB image or several, as `(steps, height, width, 3)`."""
    # Only arrays may go on: `letterbox` would take text for the path of a file.
    sent = numbers(image, key)
    frames = sent[None] if sent.ndim == 3 else sent
    if frames.ndim != 4 or not len(frames):
        raise ConfigError(f"{key} has shape {sent.shape}; send RGB of shape (height, width, 3).")
    if max(frames.shape[1:]) > limits.IMAGE_SIDE:
        raise ConfigError(f"{key} has shape {sent.shape}; a side is at most {limits.IMAGE_SIDE:,}.")
    return frames


def resized(frames: NDArray[Any], key: str, size: Size, recorded: Size | None) -> Pixels:
    """`(steps, *size, 3)`: each image as training would show one of the `recorded` size."""
    try:
        return np.stack([letterbox(frame, size, recorded) for frame in frames])
    except DataError as error:
        raise DataError(f"{key}: {error.__cause__}. Send uint8 (height, width, 3).") from None

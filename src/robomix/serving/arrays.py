"""Checking the arrays that a client sends."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.base import limits
from robomix.base.errors import ConfigError, DataError
from robomix.media import Pixels, Size, centred, letterbox, resize_depth


def numbers(value: object, key: str) -> NDArray[Any]:
    """Convert `value` to an array of real numbers, or raise an error that names `key`."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"{key} must be an array of numbers ({error}).") from None
    if array.dtype.kind not in "biuf":
        raise ConfigError(f"{key} must be an array of numbers, but it holds {array.dtype.name}.")
    return array


def require_finite(values: NDArray[Any], key: str) -> None:
    if not np.isfinite(values).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise DataError(f"{key} has NaN or infinity at index {index}. Check that sensor.")


def image_steps(image: object, key: str) -> NDArray[Any]:
    """Check one RGB image or several, and return them as `(steps, height, width, 3)`."""
    # Convert to an array first, because `letterbox` would read a string as a file path.
    sent = numbers(image, key)
    frames = sent[None] if sent.ndim == 3 else sent
    if frames.ndim != 4 or not len(frames):
        raise ConfigError(f"{key} has shape {sent.shape}; send RGB of shape (height, width, 3).")
    _require_small_sides(frames, sent, key)
    return frames


def depth_steps(depth: object, key: str) -> NDArray[Any]:
    """Check one depth image or several, and return them as `(steps, height, width)` metres."""
    sent = numbers(depth, key)
    frames = sent[..., 0] if sent.ndim > 2 and sent.shape[-1] == 1 else sent
    frames = frames[None] if frames.ndim == 2 else frames
    # A last axis of 3 means a colour image, which could otherwise be mistaken for a width.
    if frames.ndim != 3 or not frames.size or frames.shape[-1] == 3:
        raise ConfigError(f"{key} has shape {sent.shape}; send depth of shape (height, width).")
    _require_small_sides(frames, sent, key)
    if frames.dtype.kind != "f":
        raise ConfigError(
            f"{key} holds {frames.dtype.name}. Send floats in metres: divide millimetres by 1000."
        )
    return frames


def _require_small_sides(frames: NDArray[Any], sent: NDArray[Any], key: str) -> None:
    if max(frames.shape[1:]) > limits.IMAGE_SIDE:
        raise ConfigError(
            f"{key} has shape {sent.shape}, but a side can be at most {limits.IMAGE_SIDE:,} "
            "pixels. Send a smaller image."
        )


def resized_depth(frames: NDArray[Any], size: Size) -> NDArray[np.float32]:
    """Resize depth images as training did, to `(steps, *size)` with zeros as padding."""
    padded = np.zeros((len(frames), *size), np.float32)
    for target, frame in zip(padded, frames, strict=True):
        depth = resize_depth(frame, size)
        target[centred(depth.shape, size)] = depth
    return padded


def resized(frames: NDArray[Any], key: str, size: Size, recorded: Size | None) -> Pixels:
    """Resize RGB images as training did, to `(steps, *size, 3)`.

    `recorded` is the (height, width) of the camera's images in the dataset, if it is known.
    """
    try:
        return np.stack([letterbox(frame, size, recorded) for frame in frames])
    except DataError as error:
        raise DataError(f"{key}: {error.__cause__}. Send uint8 (height, width, 3).") from None

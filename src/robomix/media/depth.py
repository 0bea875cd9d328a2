"""Depth images as float32 metres, with 0 where there is no reading."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import DataError, naming
from robomix.media.clips import StillClip, TableClip, VideoClip
from robomix.media.depth_units import (
    CODE_BITS,
    MILLIMETRE,
    Channel,
    DepthUnit,
    Quantization,
    metres_by_code,
)
from robomix.media.named_clips import NamedClip
from robomix.media.resize import Pixels, Size, fitted_size

Depth = NDArray[np.float32]
"""A depth image: (height, width), in metres. 0 means that there is no reading."""

# A depth image with nearly all of its readings outside this range, in metres, has a wrong unit.
_NEAREST_PLAUSIBLE, _FARTHEST_PLAUSIBLE = 0.01, 100.0
_NEARLY_ALL = 0.9
# An image with fewer readings than this share of its pixels may show only noise.
_ENOUGH_READINGS = 0.1


def read_depth(clip: NamedClip, frames: Sequence[int], size: Size) -> Iterator[Depth]:
    """Yield `(height, width)` depth images in metres, upright and resized to fit `size`.

    `frames` must ascend strictly. The unit is the clip's `depth_scale` if it has one, else the unit
    in the dataset's files, else millimetres for 16-bit integers.

    Raises:
        DataError: if the unit is unknown, or gives distances that no depth camera measures.
    """
    with naming(clip.place):
        if not isinstance(clip.clip, VideoClip | TableClip | StillClip):
            raise DataError(
                "the source gives only colour images for this camera, so it cannot be read as "
                "depth. Make the source's `clip` method return a StillClip or an ImageClip.",
                kind="unusable_entry",
            )
        unit = clip.depth_scale or clip.clip.depth_unit
        turns = -clip.rotation // 90
        for frame, stored in zip(frames, clip.clip.read_channel(frames), strict=True):
            fitted = _fit_nearest(np.rot90(stored.values, turns), size)
            depth = _in_metres(Channel(fitted, stored.bits), unit, clip)
            if not isinstance(unit, Quantization) and "implausible_depth" not in clip.accept:
                _require_plausible(depth, frame, clip)
            yield depth


def resize_depth(depth: NDArray[Any], size: Size) -> Depth:
    """Resize a `(height, width)` depth image in metres to fit `size`, like a colour image.

    Each pixel takes the reading under its centre, because a mean would invent distances between an
    object and its background, or beside a hole. NaN, infinity and negative values become 0.
    """
    return _readings(_fit_nearest(depth, size), 1.0)


def depth_as_grey(depth: Depth) -> Pixels:
    """Turn depth into an image to look at: near readings are white, and missing ones are black.

    The nearest 1% of the readings are all white, so that a few stray pixels darken no image.
    """
    has_reading = depth > 0
    near = np.quantile(depth[has_reading], 0.01, method="lower") if has_reading.any() else 0
    grey = np.divide(near, depth, out=np.zeros_like(depth), where=has_reading)
    return (255 * np.minimum(grey, 1)).astype(np.uint8)[..., None].repeat(3, axis=-1)


def is_plausible_depth(depth: Depth) -> bool:
    """Whether a depth camera could measure these distances. A wrong unit makes this false."""
    readings = np.count_nonzero(depth)
    too_near = np.count_nonzero(depth < _NEAREST_PLAUSIBLE) - (depth.size - readings)
    too_far = np.count_nonzero(depth > _FARTHEST_PLAUSIBLE)
    has_enough = readings >= _ENOUGH_READINGS * depth.size
    return not (has_enough and too_near + too_far >= _NEARLY_ALL * readings)


def _fit_nearest(image: NDArray[Any], size: Size) -> NDArray[Any]:
    rows, columns = (
        (2 * np.arange(target) + 1) * source // (2 * target)
        for source, target in zip(image.shape, fitted_size(image.shape, size), strict=True)
    )
    return image[rows].take(columns, axis=1)


def _readings(values: NDArray[Any], metres_per_unit: float) -> Depth:
    """Convert stored values to float32 metres, with 0 for every invalid reading."""
    with np.errstate(over="ignore", invalid="ignore"):
        metres = (values.astype(np.float64) * metres_per_unit).astype(np.float32)
        metres[~((metres > 0) & (metres < np.inf))] = 0
    return metres


def _in_metres(stored: Channel, unit: DepthUnit | None, clip: NamedClip) -> Depth:
    values, bits = stored
    if isinstance(unit, Quantization):
        if not unit.is_valid or bits != CODE_BITS:
            raise DataError(
                "the metadata says that this is a 12-bit depth video, but its pixel format or its "
                "video.depth_min, video.depth_max and video.shift do not fit that. Correct the "
                f"metadata. If the values are plain distances, give the entry {_scale_line(clip)}.",
                kind="unusable_entry",
            )
        return metres_by_code(unit).take(values, mode="clip")
    if unit is not None:
        return _readings(values, unit)
    if values.dtype.kind in "iu" and bits == 16:
        return _readings(values, MILLIMETRE)
    raise _unknown_unit(values, clip)


def _unknown_unit(stored: NDArray[Any], clip: NamedClip) -> DataError:
    readings = stored[np.isfinite(stored) & (stored > 0)]
    message = "the dataset does not say in which unit this depth is stored."
    if readings.size:
        message += f" Its values run from {readings.min():.4g} to {readings.max():.4g}."
    message += f" Give the entry {_scale_line(clip)}."
    if readings.size and stored.dtype.kind == "f" and readings.max() <= 1:
        message += (
            " If the values are a renderer's normalized z-buffer, as robosuite's and LIBERO's are, "
            "no scale gives metres: convert the files first."
        )
    return DataError(message, kind="unusable_entry")


def _require_plausible(depth: Depth, frame: int, clip: NamedClip) -> None:
    if not is_plausible_depth(depth):
        raise DataError(
            f"the median distance in frame {frame} is {np.median(depth[depth > 0]):.4g} m, so the "
            f"unit of this depth seems wrong. Give the entry {_scale_line(clip)}. If the distances "
            'are right, give it "accept": ["implausible_depth"].',
            kind="implausible_depth",
        )


def _scale_line(clip: NamedClip) -> str:
    return (
        f'"camera_options": {{"{clip.camera}": {{"depth_scale": METRES_PER_UNIT}}}}, which is 1 '
        "for metres and 0.001 for millimetres"
    )

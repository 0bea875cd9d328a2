"""The one resize: of video frames and stills, in the stream, the cache and serving alike.

A model must see in deployment the pixels that it saw in training, so every image becomes RGB at its
own size and then comes here. The filter is Pillow's antialiased bilinear one, across and then down,
to the bit. PyTorch and LeRobot approximate it too. Pillow's own code takes four times as long, and
its versions differ in the order of the two passes.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.base.jit import kernel

Size = tuple[int, int]
"""Height, then width."""

Pixels = NDArray[np.uint8]
"""An image: (height, width, 3), RGB."""

# For each output pixel: its first input pixel, how many it takes, and their weights.
_Filter = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int32]]

# Weights are fixed-point numbers. With 8 bits of colour, the sums stay inside 32.
_BITS = 22
# The rows that are filtered side by side.
_BAND = 32


def fitted_size(source: Size, box: Size) -> Size:
    """The largest size inside `box` with the aspect ratio of `source`."""
    scale = min(box[0] / source[0], box[1] / source[1])
    return max(1, round(source[0] * scale)), max(1, round(source[1] * scale))


def fit(image: Pixels, box: Size | None) -> Pixels:
    """`image` at its `fitted_size`. It is returned as it is if it has that size, or has no box."""
    return image if box is None else resize(image, fitted_size(image.shape[:2], box))


def resize(image: Pixels, size: Size) -> Pixels:
    """`image` at exactly `size`, whatever that does to its aspect ratio."""
    height, width = size
    if (height, width) == image.shape[:2]:
        return image
    # Read-only, so that one compiled kernel serves every caller.
    image = np.ascontiguousarray(image).view()
    image.flags.writeable = False
    # Each pixel as one word, whose fourth byte is its neighbour's. A row's last has no neighbour.
    rows, columns = image.shape[:2]
    words = np.ndarray((rows, columns - 1), "<u4", image.data, strides=(3 * columns, 3))
    return _resize(image, words, *_filter(columns, width), *_filter(rows, height))


def centred(size: Size, canvas: Size) -> tuple[slice, slice]:
    """The rows and columns that an image of `size` takes in the middle of `canvas`."""
    top, left = (canvas[0] - size[0]) // 2, (canvas[1] - size[1]) // 2
    return slice(top, top + size[0]), slice(left, left + size[1])


def centre(canvas: Pixels, image: Pixels) -> None:
    """Copy `image` to the middle of `canvas`."""
    canvas[centred(image.shape[:2], canvas.shape[:2])] = image


@lru_cache(maxsize=256)
def _filter(source: int, target: int) -> _Filter:
    """Triangles that are as wide as an output pixel's footprint, or as one input pixel."""
    scale = source / target
    reach = max(scale, 1.0)
    middles = (np.arange(target) + 0.5) * scale
    firsts = np.maximum((middles - reach + 0.5).astype(np.int64), 0)
    counts = np.minimum((middles + reach + 0.5).astype(np.int64), source) - firsts
    taps = np.arange(counts.max() + 2)
    distances = (firsts[:, None] + taps - middles[:, None] + 0.5) * (1 / reach)
    weights = np.where(taps < counts[:, None], np.maximum(1 - np.abs(distances), 0), 0)
    weights /= np.cumsum(weights, axis=1)[:, -1:]
    return firsts, counts, (weights * (1 << _BITS) + 0.5).astype(np.int32)


@kernel
def _resize(
    image: Pixels,
    words: NDArray[np.uint32],
    firsts: NDArray[np.int64],
    counts: NDArray[np.int64],
    weights: NDArray[np.int32],
    *down: Any,
) -> Pixels:
    """Filter across, round, then filter down.

    Neighbours in a row have different weights, which no vector instruction suits. So each band of
    rows is turned on its side, and filtered as columns are.
    """
    bands = -(-len(image) // _BAND)
    narrow = np.empty((bands * _BAND, len(firsts)), np.uint32)
    turned = np.zeros((image.shape[1], _BAND), np.uint32)
    blended = np.empty((len(firsts), _BAND), np.uint32)
    for top in range(0, len(image), _BAND):
        band = words[top : top + _BAND]
        # A loop of a fixed length is three times as fast.
        if len(band) == _BAND:
            for x in range(band.shape[1]):
                for row in range(_BAND):
                    turned[x, row] = band[row, x]
        else:
            for row, x in np.ndindex(band.shape):
                turned[x, row] = band[row, x]
        for row, last in enumerate(image[top : top + _BAND, -1]):
            turned[-1, row] = last[0] | last[1] << 8 | last[2] << 16
        _blend_rows(turned.view(np.uint8), firsts, counts, weights, blended.view(np.uint8))
        for row in range(_BAND):
            line = narrow[top + row]
            for x in range(len(line)):
                line[x] = blended[x, row]
    padded = np.empty((len(down[0]), 4 * len(firsts)), np.uint8)
    _blend_rows(narrow.view(np.uint8), *down, padded)
    resized = np.empty((len(padded), len(firsts), 3), np.uint8)
    source, target = padded.ravel(), resized.ravel()
    for pixel in range(len(source) // 4):
        for channel in range(3):
            target[3 * pixel + channel] = source[4 * pixel + channel]
    return resized


@kernel
def _blend_rows(
    rows: Pixels,
    firsts: NDArray[np.int64],
    counts: NDArray[np.int64],
    weights: NDArray[np.int32],
    blended: Pixels,
) -> None:
    sums = np.empty(rows.shape[1], np.int32)
    for target in range(len(firsts)):
        sums[:] = 1 << (_BITS - 1)
        first, last = firsts[target], firsts[target] + counts[target] - 1
        # Three rows at a time. Those past the last have weight 0.
        for tap in range(0, counts[target], 3):
            a, b, c = (
                rows[first + tap],
                rows[min(first + tap + 1, last)],
                rows[min(first + tap + 2, last)],
            )
            wa, wb, wc = weights[target, tap], weights[target, tap + 1], weights[target, tap + 2]
            for x in range(len(sums)):
                sums[x] += np.int32(a[x] * wa + b[x] * wb + c[x] * wc)
        out = blended[target]
        for x in range(len(sums)):
            out[x] = sums[x] >> _BITS

"""In-place image augmentation kernels.

Each step gives the same result as in Pillow, including the rounding to a byte after every step. For
speed, consecutive colour steps share one pass over the image, and consecutive rotations, shifts and
crops share one resampling.

A region is the content of a letterboxed image, given as `(image, top, left, height, width)`. The
image has one row of bytes for each row of pixels. The rows are then contiguous, which lets the
loops use vector instructions.
"""

import math
from functools import partial

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from robomix.base.jit import kernel

# A crop takes four consecutive steps: its area, the log of its aspect ratio, its x and its y.
BRIGHTNESS, CONTRAST, SATURATION, HUE, SHARPNESS, TURN, SHIFT_ACROSS, SHIFT_DOWN, CROP = range(9)
CROP_DETAIL = CROP + 1

_Bytes = NDArray[np.uint8]
_Ints = NDArray[np.int64]
_Floats = NDArray[np.float64]
_Plane = NDArray[np.float32]
_Region = tuple[_Bytes, int, int, int, int]

# Colours are changed in strips of this many pixels, which fit in the CPU's fastest cache.
_STRIP = 1024
# The number of fixed-point bits for a position between two pixels.
_FRACTION = 11

# These flags allow vector minima, and leave every result as it is on any processor.
_pixel_kernel = partial(kernel, error_model="numpy", fastmath={"nnan", "ninf", "nsz"})


@kernel
def augment_images(images: _Bytes, boxes: _Ints, kinds: _Ints, amounts: _Floats) -> None:
    """Augment some of `images`, which is `(count, height, 3 * width)`, in place.

    Each row of `boxes` has the index of an image, then the top, left, height and width of its
    region. The same row of `kinds` has the steps, padded with -1, and that of `amounts` has their
    amounts.
    """
    for number, box in enumerate(boxes):
        region = images[box[0]], box[1], box[2], box[3], box[4]
        steps, first = kinds[number], 0
        while first < len(steps) and steps[first] >= 0:
            stop = _end_of_fused_steps(steps, first)
            if steps[first] < SHARPNESS:
                _recolour(region, steps[first:stop], amounts[number, first:stop])
            elif steps[first] == SHARPNESS:
                _sharpen(region, float32(amounts[number, first]))
            else:
                maps = _inverse_maps(steps[first:stop], amounts[number, first:stop], box[3], box[4])
                _warp(region, maps)
            first = stop


@kernel
def move_depth(images: _Plane, boxes: _Ints, kinds: _Ints, amounts: _Floats) -> None:
    """Apply only the geometric steps of `augment_images` to `(count, height, width)` depth.

    Each pixel becomes the one under its middle, or 0 if that lies outside the image. All steps are
    one resampling, so that their roundings do not add up.
    """
    for number, box in enumerate(boxes):
        is_geometric = kinds[number] >= TURN
        if not is_geometric.any():
            continue
        top, left, height, width = box[1], box[2], box[3], box[4]
        image = images[box[0], top : top + height, left : left + width]
        maps = _inverse_maps(
            kinds[number][is_geometric], amounts[number][is_geometric], height, width
        )
        before, to = image.copy(), maps[-1]
        image[:] = 0
        for y in range(height):
            first, stop = _inside(maps, y + 0.5, height, width)
            for x in range(first, stop):
                across = int(to[0, 0] * (x + 0.5) + to[0, 1] * (y + 0.5) + to[0, 2])
                down = int(to[1, 0] * (x + 0.5) + to[1, 1] * (y + 0.5) + to[1, 2])
                image[y, x] = before[min(down, height - 1), min(across, width - 1)]


@kernel
def _end_of_fused_steps(kinds: _Ints, first: int) -> int:
    """Return the end of the run of steps from `first` on that can be applied in one pass.

    Contrast starts a new pass, because it needs the mean of the image so far. A rotation blurs the
    edges that an earlier rotation or shift has cut, so it can follow only a crop in the same pass.
    """
    for step in range(first + 1, len(kinds)):
        kind = kinds[step]
        if kinds[first] < SHARPNESS:
            joins = 0 <= kind < SHARPNESS and kind != CONTRAST
        else:
            is_late_turn = kind == TURN and kinds[first:step].min() < CROP
            joins = kinds[first] > SHARPNESS and kind > SHARPNESS and not is_late_turn
        if not joins:
            return step
    return len(kinds)


@_pixel_kernel(inline="always")
def _row(region: _Region, y: int) -> _Bytes:
    image, top, left, _, width = region
    return image[top + y][3 * left : 3 * (left + width)]


@_pixel_kernel(inline="always")
def _blend(base: np.float32, value: np.float32, factor: np.float32) -> np.float32:
    return np.floor(min(max(base + factor * (value - base), float32(0)), float32(255)))


@_pixel_kernel(inline="always")
def _grey(red: np.float32, green: np.float32, blue: np.float32) -> np.float32:
    # Whole numbers below 2 ** 24, so exact.
    total = red * float32(19595) + green * float32(38470) + blue * float32(7471) + float32(32768)
    return np.floor(total * float32(2**-16))


@_pixel_kernel(inline="always")
def _lines(region: _Region) -> tuple[_Bytes, int, int, int, int]:
    """Return the image's flat bytes, and the start, count, stride and length of the region's runs.

    Rows are joined where they can be, since the end of every loop runs without vectors.
    """
    image, top, left, height, width = region
    stride = image.shape[1]
    count, length = (1, height * stride) if 3 * width == stride else (height, 3 * width)
    return image.ravel(), top * stride + 3 * left, count, stride, length


@_pixel_kernel
def _recolour(region: _Region, kinds: _Ints, amounts: _Floats) -> None:
    flat, start, count, stride, length = _lines(region)
    size = min(_STRIP, length // 3)
    planes = np.zeros(3 * size, float32)
    red, green, blue = planes[:size], planes[size : 2 * size], planes[2 * size :]
    mean = _mean_grey(region) if kinds[0] == CONTRAST else float32(0)
    for line in range(start, start + count * stride, stride):
        for at in range(line, line + length, 3 * size):
            strip = flat[at : min(at + 3 * size, line + length)]
            for x in range(len(strip) // 3):
                red[x], green[x], blue[x] = strip[3 * x], strip[3 * x + 1], strip[3 * x + 2]
            for step, kind in enumerate(kinds):
                factor = float32(amounts[step])
                if kind == SATURATION:
                    _saturate(red, green, blue, factor)
                elif kind == HUE:
                    _shift_hue(red, green, blue, float32(np.rint(amounts[step] * 256) % 256))
                else:
                    _scale(planes, mean if kind == CONTRAST else float32(0), factor)
            for x in range(len(strip) // 3):
                strip[3 * x], strip[3 * x + 1] = int32(red[x]), int32(green[x])
                strip[3 * x + 2] = int32(blue[x])


@_pixel_kernel
def _mean_grey(region: _Region) -> np.float32:
    flat, start, count, stride, length = _lines(region)
    total = 0
    for line in range(start, start + count * stride, stride):
        run = flat[line : line + length]
        for x in range(length // 3):
            grey = _grey(float32(run[3 * x]), float32(run[3 * x + 1]), float32(run[3 * x + 2]))
            total += int(int32(grey))
    return float32(int(total / (count * length // 3) + 0.5))


@_pixel_kernel
def _scale(planes: _Plane, base: np.float32, factor: np.float32) -> None:
    for x in range(len(planes)):
        planes[x] = _blend(base, planes[x], factor)


@_pixel_kernel
def _saturate(red: _Plane, green: _Plane, blue: _Plane, factor: np.float32) -> None:
    for x in range(len(red)):
        r, g, b = red[x], green[x], blue[x]
        grey = _grey(r, g, b)
        red[x], green[x] = _blend(grey, r, factor), _blend(grey, g, factor)
        blue[x] = _blend(grey, b, factor)


@_pixel_kernel
def _shift_hue(red: _Plane, green: _Plane, blue: _Plane, levels: np.float32) -> None:
    """Shift the hue by `levels` out of 256, with hue and saturation rounded to 8 bits each."""
    one, two = float32(1), float32(2)
    for x in range(len(red)):
        r, g, b = red[x], green[x], blue[x]
        top = max(r, g, b)
        chroma = top - min(r, g, b)
        # The hue, in sixths of a turn, times the chroma.
        sixths = b - r + two * chroma if g == top else r - g + two * two * chroma
        sixths = g - b if r == top else sixths
        sixths = sixths + float32(6) * chroma if sixths < 0 else sixths
        hue = np.floor(sixths * float32(255 / 6) / max(chroma, one)) + levels
        hue = (hue - float32(256) if hue > float32(255) else hue) * float32(6 / 255)
        chroma = top * np.floor(chroma * float32(255) / max(top, one)) * float32(1 / 255)
        # Each channel falls from the top by a trapezoid over the hue.
        top += float32(0.5)
        red[x] = np.floor(top - chroma * _clip_to_unit(two - abs(hue - float32(3))))
        green[x] = np.floor(top - chroma * _clip_to_unit(abs(hue - two) - one))
        blue[x] = np.floor(top - chroma * _clip_to_unit(abs(hue - two * two) - one))


@_pixel_kernel(inline="always")
def _clip_to_unit(value: np.float32) -> np.float32:
    return min(max(value, float32(0)), float32(1))


@_pixel_kernel
def _sharpen(region: _Region, factor: np.float32) -> None:
    """Move each pixel away from a 3x3 mean whose centre counts five times. The border is kept."""
    height, width = region[3:]
    above, sums = _row(region, 0).copy(), np.empty(3 * width, np.int16)
    for y in range(1, height - 1):
        row, below = _row(region, y), _row(region, y + 1)
        for x in range(len(row)):
            sums[x] = np.int16(above[x]) + np.int16(row[x]) + np.int16(below[x])
            above[x] = row[x]
        inner, middle, right = row[3:-3], sums[3:], sums[6:]
        for x in range(len(inner)):
            value, around = float32(inner[x]), float32(np.int16(sums[x] + middle[x] + right[x]))
            smooth = np.floor((around + float32(4) * value + float32(6.5)) * float32(1 / 13))
            inner[x] = int32(_blend(smooth, value, factor))


@kernel
def _inverse_maps(kinds: _Ints, amounts: _Floats, height: int, width: int) -> _Floats:
    """Return the `(steps, 2, 3)` affine maps that undo the geometric steps.

    Map `k` takes a point `(x, y, 1)` of the result to where it was before the last `k + 1` steps.
    Pixel 0 covers the coordinates from 0 to 1.
    """
    maps = np.zeros((len(kinds) + 1, 2, 3))
    maps[0, 0, 0] = maps[0, 1, 1] = 1
    for done, step in enumerate(range(len(kinds) - 1, -1, -1)):
        kind, amount = kinds[step], amounts[step]
        xx, xy, x0, yx, yy, y0 = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
        if kind == TURN:
            xx = yy = math.cos(math.radians(amount))
            xy, yx = math.sin(math.radians(amount)), -math.sin(math.radians(amount))
            x0, y0 = (width - xx * width - xy * height) / 2, (height - yx * width - yy * height) / 2
        elif kind == SHIFT_ACROSS:
            x0 = -np.rint(min(max(amount, -1), 1) * width)
        elif kind == SHIFT_DOWN:
            y0 = -np.rint(min(max(amount, -1), 1) * height)
        elif kind == CROP:
            ratio = math.exp(amounts[step + 1])
            xx, yy = min(math.sqrt(amount * ratio), 1), min(math.sqrt(amount / ratio), 1)
            x0, y0 = amounts[step + 2] * (1 - xx) * width, amounts[step + 3] * (1 - yy) * height
        for column in range(3):
            x, y = maps[done, 0, column], maps[done, 1, column]
            maps[done + 1, 0, column] = xx * x + xy * y + x0 * (column == 2)
            maps[done + 1, 1, column] = yx * x + yy * y + y0 * (column == 2)
    return maps[1:]


@_pixel_kernel
def _warp(region: _Region, maps: _Floats) -> None:
    """Resample bilinearly by the last of `maps`. Pixels that any map moves outside turn black."""
    height, width = region[3:]
    # Pack each pixel into one word, and repeat the border around the image.
    words = np.empty((height + 2, width + 2), int32)
    for y in range(height + 2):
        row, line = _row(region, min(max(y - 1, 0), height - 1)), words[y][1:]
        for x in range(width):
            line[x] = row[3 * x] | row[3 * x + 1] << 8 | row[3 * x + 2] << 16
        words[y, 0], words[y, -1] = words[y, 1], words[y, -2]
    corners = np.empty((6, width), int32)
    for y in range(height):
        row, (first, stop) = _row(region, y), _inside(maps, y + 0.5, height, width)
        row[: 3 * first] = row[3 * stop :] = 0
        _gather(words, maps[-1], first + 0.5, y + 0.5, stop - first, corners)
        _interpolate(corners, row[3 * first : 3 * stop])


@_pixel_kernel
def _inside(maps: _Floats, y: float, height: int, width: int) -> tuple[int, int]:
    """Return the start and stop of the pixels in row `y` that all `maps` keep inside the image."""
    low, high = 0.0, float(width)
    for step, axis in np.ndindex(len(maps), 2):
        slope, start = maps[step, axis, 0], maps[step, axis, 1] * y + maps[step, axis, 2]
        side = height if axis else width
        if abs(slope) > 1e-9:
            enters, leaves = -start / slope, (side - start) / slope
            low, high = max(low, min(enters, leaves)), min(high, max(enters, leaves))
        elif not 0 <= start < side:
            return 0, 0
    return (math.ceil(low - 0.5), math.ceil(high - 0.5)) if low < high else (0, 0)


@_pixel_kernel
def _gather(
    words: NDArray[np.int32], to: _Floats, x: float, y: float, count: int, found: NDArray[np.int32]
) -> None:
    """For `count` pixels from `(x, y)` on, store the four source pixels and the two fractions."""
    # Subtract half a pixel for the pixel's centre, and add a whole one for the repeated border.
    x0, y0 = (
        to[0, 0] * x + to[0, 1] * y + to[0, 2] + 0.5,
        to[1, 0] * x + to[1, 1] * y + to[1, 2] + 0.5,
    )
    across, down = int(x0 * 2**32) + 2**20, int(y0 * 2**32) + 2**20
    right, lower = int(to[0, 0] * 2**32), int(to[1, 0] * 2**32)
    flat, stride = words.ravel(), np.uint64(words.shape[1])
    for n in range(count):
        at, one = np.uint64(down >> 32) * stride + np.uint64(across >> 32), np.uint64(1)
        found[0, n], found[1, n] = flat[at], flat[at + one]
        found[2, n], found[3, n] = flat[at + stride], flat[at + stride + one]
        found[4, n] = (across & 2**32 - 1) >> 32 - _FRACTION
        found[5, n] = (down & 2**32 - 1) >> 32 - _FRACTION
        across, down = across + right, down + lower


@_pixel_kernel
def _interpolate(found: NDArray[np.int32], row: _Bytes) -> None:
    a, b, c, d, across, down = found[0], found[1], found[2], found[3], found[4], found[5]
    for x in range(len(row) // 3):
        for channel in range(3):
            shift = 8 * channel
            upper = _between(a[x] >> shift & 255, b[x] >> shift & 255, across[x])
            lower = _between(c[x] >> shift & 255, d[x] >> shift & 255, across[x])
            row[3 * x + channel] = _between(upper, lower, down[x]) >> 2 * _FRACTION


@_pixel_kernel(inline="always")
def _between(first: np.int32, second: np.int32, fraction: np.int32) -> np.int32:
    return int32((first << _FRACTION) + (second - first) * fraction)

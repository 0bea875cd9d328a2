"""The inner loops of episode signatures. `signatures.py` explains what they compute."""

import numpy as np
from numpy.typing import NDArray

from robomix.base.jit import kernel

_Hashes = NDArray[np.uint64]


@kernel
def _mixed(value: np.uint64) -> np.uint64:
    """Scramble the bits of `value` with SplitMix64's finalizer."""
    value = value + np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def frame_hashes(values: NDArray[np.float64], scale: float) -> _Hashes:
    """Hash each row of `values * scale` after rounding. The order of the columns has no effect."""
    hashes = np.zeros(len(values), np.uint64)
    for frame in range(len(values)):
        for value in values[frame]:
            rounded = np.rint(min(max(value * scale, -1e18), 1e18))
            hashes[frame] += _mixed(np.uint64(np.int64(rounded)))
    return hashes


@kernel
def fill_sketch(hashes: _Hashes, span: int, frame_bits: int, sketch: _Hashes) -> None:
    """Fill `sketch` with the lowest distinct hashes of the windows of `span` frames, ascending.

    A window starts at each frame that differs from the one before. The low `frame_bits` of an item
    hold that frame, or all ones if the window occurs more than once. Unused items are all ones.
    """
    low = np.uint64((1 << frame_bits) - 1)
    sketch[:] = ~np.uint64(0)
    for frame in range(1, len(hashes) - span + 1):
        if hashes[frame] == hashes[frame - 1]:
            continue
        window = np.uint64(0)
        for step in range(span):
            window = _mixed(window ^ hashes[frame + step])
        window |= low
        if window > (sketch[-1] | low):
            continue
        index = 0
        while (sketch[index] | low) < window:
            index += 1
        if (sketch[index] | low) == window:
            sketch[index] = window
            continue
        for later in range(len(sketch) - 1, index, -1):
            sketch[later] = sketch[later - 1]
        sketch[index] = (window ^ low) | min(np.uint64(frame), low)


@kernel
def has_decimals(values: NDArray[np.float64], decimals: int) -> bool:
    """Whether rounding to so many decimals changes no value by more than float32 resolves."""
    scale = 10.0**decimals
    for value in values.flat:
        scaled = value * scale
        if abs(scaled - np.rint(scaled)) > 1.2e-7 * abs(scaled):
            return False
    return True

"""Spelling coefficients as symbols, without visiting zeros one by one.

Most coefficients are zero. A vocabulary that we fit therefore starts with a *ladder*: its first
merges join two zeros, then two such pairs, and so on, so that rung j stands for 2**j zeros. What
those merges make of a run is known in advance (the binary digits of its length, largest first),
so the fit and the encoder both start from there.
"""

import numpy as np
from numba import njit

from robomix.tokenizer.arrays import Array
from robomix.tokenizer.intrinsics import LANES, highest_bit, lowest_bit, nonzero_mask
from robomix.tokenizer.packed import Packed


def spell(coefficients: Array, width: int, symbols: Array, lowest: int, ladder: Array) -> Packed:
    """Flatten (n, frequency, dims) coefficients, zero-padded to `width`, into uint16 symbols.

    A value becomes `symbols[value - lowest]`, and zeros become rungs from `ladder`.
    """
    count, steps, dims = coefficients.shape
    out = np.empty(count * steps * width, np.uint16)
    offsets = np.zeros(count + 1, np.int64)
    places = (np.arange(steps)[:, None] * width + np.arange(dims)).ravel()
    _spell(coefficients.ravel(), places, steps * width, symbols, lowest, ladder, out, offsets)
    return Packed.of(out[: offsets[-1]], offsets)


@njit(cache=True, nogil=True)
def _spell(
    values: Array,
    places: Array,
    length: int,
    symbols: Array,
    lowest: int,
    ladder: Array,
    out: Array,
    offsets: Array,
) -> None:
    size, end = len(places), 0
    for row in range(len(offsets) - 1):
        spelled = 0
        for window in range(0, size, LANES):
            nonzero = nonzero_mask(values, row * size + window, size - window)
            while nonzero:
                at = window + lowest_bit(nonzero)
                nonzero &= nonzero - 1
                end = _spell_zeros(places[at] - spelled, ladder, out, end)
                out[end] = symbols[values[row * size + at] - lowest]
                end, spelled = end + 1, places[at] + 1
        end = _spell_zeros(length - spelled, ladder, out, end)
        offsets[row + 1] = end


@njit(cache=True, nogil=True)
def _spell_zeros(run: int, ladder: Array, out: Array, end: int) -> int:
    top = len(ladder) - 1
    while run >> top:
        out[end] = ladder[top]
        end, run = end + 1, run - (1 << top)
    while run:
        rung = highest_bit(run)
        out[end] = ladder[rung]
        end, run = end + 1, run - (1 << rung)
    return end

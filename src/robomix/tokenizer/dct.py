"""Between chunks and their integer coefficients: FAST's scaled, rounded DCT, and its inverse.

FAST rounds what SciPy computes in the input's precision, so on a tie the last bit of SciPy's
arithmetic decides the token. Our faster transform cannot copy that bit. It reports the few chunks
with a coefficient near a tie instead, and SciPy does those. The result is FAST's on every input,
whatever the batch or the processor.
"""

from functools import lru_cache

import numpy as np

from robomix.base.errors import TokenError
from robomix.base.jit import kernel
from robomix.tokenizer.arrays import Array
from robomix.tokenizer.intrinsics import LANES, TERMS, dot, lowest_bit, nonzero_mask

# Beyond this many steps, SciPy's FFT beats a product with the basis.
_LONGEST_DIRECT = 256
# SciPy's error stays well below this many machine epsilons of a column's norm.
_TIE_EPSILONS = 16
_LARGEST = 2.0**30
# Covers our own float64 rounding, as a share of a column's norm or energy.
_SLACK = 1e-12
_ROUNDS_TO_ZERO = 0.49


def quantize(chunks: Array, scale: float, first: int = 0) -> Array:
    """The int32 coefficients (n, frequency, dims) of `chunks`, numbered from `first` in errors."""
    is_single_precision = chunks.dtype.kind == "f" and chunks.itemsize <= 4
    chunks = np.require(chunks, np.float32 if is_single_precision else np.float64, ["C", "A", "W"])
    coefficients = np.zeros(chunks.shape, np.int32)
    doubtful = np.full(len(chunks), chunks.shape[1] > _LONGEST_DIRECT)
    if chunks.shape[1] <= _LONGEST_DIRECT:
        margin = _TIE_EPSILONS * float(np.finfo(chunks.dtype).eps)
        _quantize(
            chunks, _folded_basis(chunks.shape[1]), 1.0 * scale, margin, coefficients, doubtful
        )
    if doubtful.any():
        rows = np.flatnonzero(doubtful)
        require_finite(chunks[rows], first + rows)
        coefficients[rows] = np.rint(transform(chunks[rows], scale))
    return coefficients


def transform(chunks: Array, scale: float) -> Array:
    """The coefficients of finite float `chunks` before rounding, saturated to fit int32."""
    from scipy.fft import dct

    # Clipping the input far outside any alphabet keeps the transform from overflowing.
    scaled = dct(np.clip(chunks, -1e24, 1e24), axis=1, norm="ortho") * scale
    return np.clip(scaled, -_LARGEST, _LARGEST)


def restore(coefficients: Array, scale: float, out: Array) -> None:
    """Write the float64 chunks that int32 `coefficients` (n, frequency, dims) stand for."""
    if coefficients.shape[1] > _LONGEST_DIRECT:
        from scipy.fft import idct

        out[:] = idct(coefficients / scale, axis=1, norm="ortho")
    else:
        out[:] = 0
        _restore(coefficients.ravel(), _padded_basis(coefficients.shape[1]), 1 / scale, out)


def round_trip(chunks: Array, scale: float) -> Array:
    """Return `(n, chunk, dims)` chunks as they come back from encoding and decoding, in float64.

    This holds for any "nearest" tokenizer with this `scale`, unless it has to clip.
    """
    restored = np.empty(chunks.shape)
    restore(quantize(chunks, scale), scale, restored)
    return restored


def require_finite(chunks: Array, numbers: Array | range) -> None:
    """Raise a `TokenError` for the first NaN or infinity, naming its chunk from `numbers`."""
    if not np.isfinite(chunks).all():
        row, step, dim = np.argwhere(~np.isfinite(chunks))[0]
        value = chunks[row, step, dim]
        raise TokenError(
            f"Chunk {numbers[row]} holds {'NaN' if np.isnan(value) else value} at step {step}, "
            f"dimension {dim}. Actions must be finite; `robomix check` finds such values."
        )


def _basis(steps: int) -> Array:
    """The orthonormal DCT-II matrix, (frequency, step)."""
    angles = np.outer(np.arange(steps), np.arange(steps) + 0.5) * (np.pi / steps)
    basis = np.cos(angles) * np.sqrt(2 / steps)
    basis[0] = np.sqrt(1 / steps)
    return basis


@lru_cache(maxsize=16)
def _padded_basis(steps: int) -> Array:
    """The DCT matrix, with each row zero-padded to fill whole vector registers."""
    return np.pad(_basis(steps), ((0, 0), (0, -steps % 32)))


@lru_cache(maxsize=16)
def _folded_basis(steps: int) -> Array:
    """The first half of each basis vector. The second mirrors it, negated for odd frequencies."""
    half = (steps + 1) // 2
    folded = _basis(steps)[:, :half].copy()
    if steps % 2:
        folded[:, -1] /= 2  # The middle step is added to itself.
    return np.pad(folded, ((0, 0), (0, -half % TERMS)))


@kernel(fastmath={"contract"})
def _quantize(
    chunks: Array, basis: Array, scale: float, margin: float, out: Array, doubtful: Array
) -> None:
    """Transform each column from the lowest frequency up, until the rest must round to zero.

    The squares of the coefficients add up to the column's energy, and motion is smooth, so a few
    frequencies usually leave too little for any other.
    """
    count, steps, dims = chunks.shape
    energy = np.empty(dims)
    size = basis.shape[1]
    folded = np.zeros((2, size))
    for row in range(count):
        energy[:] = 0.0
        for step in range(steps):
            for dim in range(dims):
                energy[dim] += np.float64(chunks[row, step, dim]) ** 2
        for dim in range(dims):
            remaining = energy[dim] * scale**2 * (1 + _SLACK)
            if remaining < _ROUNDS_TO_ZERO**2:
                continue
            # An error beyond this puts a coefficient too near a tie. It is NaN for such input.
            safe = 0.5 - (margin + _SLACK) * np.sqrt(remaining)
            if not (safe > 0 and remaining < _LARGEST**2):
                doubtful[row] = True
                break
            for step in range((steps + 1) // 2):
                early = np.float64(chunks[row, step, dim]) * scale
                late = np.float64(chunks[row, np.uint64(steps - 1 - step), dim]) * scale
                folded[0, step], folded[1, step] = early + late, early - late
            worst, negligible = 0.0, min(safe, _ROUNDS_TO_ZERO) ** 2
            for frequency in range(steps):
                exact = 0.0
                for group in range(size // TERMS):
                    at = group * TERMS
                    exact += dot(basis, frequency * size + at, folded, (frequency & 1) * size + at)
                rounded = np.rint(exact)
                out[row, frequency, dim] = rounded
                worst, remaining = max(worst, abs(exact - rounded)), remaining - exact**2
                if remaining < negligible:
                    break
            doubtful[row] |= worst >= safe


@kernel
def _restore(values: Array, basis: Array, unit: float, out: Array) -> None:
    """Add up a basis vector for each nonzero coefficient. `values` is flat, and mostly zero."""
    count, steps, dims = out.shape
    size = steps * dims
    columns = np.zeros((dims, basis.shape[1]))
    used = np.zeros(dims, np.bool_)
    for row in range(count):
        for window in range(0, size, LANES):
            nonzero = nonzero_mask(values, row * size + window, size - window)
            while nonzero:
                at = window + lowest_bit(nonzero)
                nonzero &= nonzero - 1
                frequency, dim = np.uint32(at // dims), np.uint32(at % dims)
                used[dim], height = True, values[row * size + at] * unit
                for step in range(basis.shape[1]):
                    columns[dim, step] += height * basis[frequency, step]
        for column in range(dims):
            if used[column]:
                for step in range(steps):
                    out[row, step, column] = columns[column, step]
                columns[column], used[column] = 0.0, False

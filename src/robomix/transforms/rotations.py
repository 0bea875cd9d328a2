"""The ways to write a rotation, each to and from `(..., 3, 3)` matrices. Angles are radians."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from robomix.transforms.values import Floats

ROTATION_WIDTHS = {
    "euler": 3,
    "rotvec": 3,
    "quat_xyzw": 4,
    "quat_wxyz": 4,
    "rot6d": 6,
    "rot6d_columns": 6,
    "matrix": 9,
}
# Recordings round their rotations, and some average them. Values further off are not rotations.
_TOLERANCE = 0.1

# In gimbal lock the first and last angles are interchangeable, and any choice is the same rotation.
warnings.filterwarnings("ignore", "Gimbal lock", UserWarning, __name__)


@dataclass(frozen=True)
class RotationForm:
    """A way to write rotations: a key of `ROTATION_WIDTHS`, and Euler `axes` as in SciPy."""

    name: str = "rot6d"
    axes: str | None = None

    @property
    def width(self) -> int:
        return ROTATION_WIDTHS[self.name]

    @property
    def labels(self) -> list[str]:
        if self.name.startswith("quat"):
            return [f"q{axis}" for axis in self.name[-4:]]
        if self.width == 3:
            return [f"r{axis}" for axis in "xyz"] if self.name == "rotvec" else ["e0", "e1", "e2"]
        order = -1 if self.name == "rot6d_columns" else 1
        return ["r" + f"{a}{b}"[::order] for a in range(self.width // 3) for b in range(3)]

    def matrices(self, values: Floats) -> Floats:
        """Convert `(..., width)` values to the nearest `(..., 3, 3)` rotations, or else NaN."""
        if self.width >= 6:
            matrices = _orthonormal(values[..., :3], values[..., 3:6])
            return matrices.swapaxes(-1, -2) if self.name == "rot6d_columns" else matrices
        if self.axes is not None:
            return _from_euler(self.axes, values)
        if self.name == "rotvec":
            return _rowwise(values, lambda rows: _scipy().from_rotvec(rows).as_matrix())
        with np.errstate(all="ignore"):
            shift = -1 if self.name == "quat_wxyz" else 0
            unit = np.roll(values, shift, -1) / _lengths(values)
        return _rowwise(unit, lambda rows: _scipy().from_quat(rows).as_matrix())

    def is_rotation(self, values: Floats, matrices: Floats) -> Any:
        """Whether the `(..., width)` stored values equal their `matrices`, apart from rounding."""
        if self.width == 3:
            return np.isfinite(values).all(axis=-1)
        if self.width == 4:
            return np.abs(_lengths(values)[..., 0] - 1) < _TOLERANCE
        return (np.abs(self.values(matrices) - values) < _TOLERANCE).all(axis=-1)

    def values(self, matrices: Floats, anchor: int = 0) -> Floats:
        """Convert `(..., steps, 3, 3)` matrices to `(..., steps, width)` values in this form.

        Angles have SciPy's ranges. Since q and -q are the same rotation, a quaternion's largest
        component is made positive at the step `anchor` (0 or -1). Unlike the sign of w, that is
        stable near half a turn. The other steps take the sign that keeps the sequence continuous.
        """
        if self.name == "rot6d_columns":
            matrices = matrices.swapaxes(-1, -2)
        flat = matrices.reshape(*matrices.shape[:-2], 9)
        if self.width >= 6:
            return flat[..., : self.width]

        def convert(rows: Floats) -> Floats:
            rotations = _scipy().from_matrix(rows.reshape(-1, 3, 3))
            if self.name == "euler":
                return rotations.as_euler(self.axes)
            return rotations.as_rotvec() if self.name == "rotvec" else rotations.as_quat()

        values = _rowwise(flat, convert, (self.width,))
        if self.width == 3 or not values.size:
            return values
        order = slice(None, None, -1 if anchor else 1)
        steady = _continuous(values[..., order, :])[..., order, :]
        return np.roll(steady, int(self.name == "quat_wxyz"), -1)


ROT6D, _ROTVEC = RotationForm(), RotationForm("rotvec")


def completed(rot6d: Floats) -> Floats:
    """`ROT6D.matrices` for values that are orthonormal already, at a fraction of the cost."""
    matrices = np.empty((*rot6d.shape[:-1], 9))
    matrices[..., :6] = rot6d
    a, b = rot6d[..., :3], rot6d[..., 3:]
    for axis, (i, j) in enumerate([(1, 2), (2, 0), (0, 1)]):
        matrices[..., 6 + axis] = a[..., i] * b[..., j] - a[..., j] * b[..., i]
    return matrices.reshape(*rot6d.shape[:-1], 3, 3)


def along_the_arc(low: Floats, high: Floats, fraction: Floats) -> Floats:
    """Interpolate rot6d values from `low` to `high` along the shortest arc, by a `(..., 1)`
    fraction.
    """
    start = completed(low)
    turn = _ROTVEC.values(start.swapaxes(-1, -2) @ completed(high))
    between = ROT6D.values(start @ _ROTVEC.matrices(fraction * turn))
    # A rotation that does not move stays exactly itself.
    return np.where((low == high).all(axis=-1, keepdims=True), low, between)


def wrapped(angles: Floats, centre: Any = 0.0) -> Floats:
    """Wrap angles to within half a turn of `centre`. Angles already there stay exactly the same."""
    return angles - 2 * np.pi * np.rint((angles - centre) / (2 * np.pi))


def _scipy() -> Any:
    from scipy.spatial.transform import Rotation  # It takes longer to import than all of robomix.

    return Rotation


def _rowwise(values: Floats, convert: Any, shape: tuple[int, ...] = (3, 3)) -> Floats:
    """`convert` on the finite rows of `(..., width)`, which are all that SciPy takes."""
    results = np.full((*values.shape[:-1], *shape), np.nan)
    if (is_finite := np.isfinite(values).all(axis=-1)).any():
        results[is_finite] = convert(values[is_finite])
    return results


def _from_euler(axes: str, angles: Floats) -> Floats:
    """SciPy's `from_euler(axes, angles).as_matrix()`, which would take a tenth of a fit."""
    with np.errstate(invalid="ignore"):
        cosines, sines = np.cos(angles.T), np.sin(angles.T)
    # (row, column, ...), so that every operation runs along the long axes.
    rows = list(np.multiply.outer(np.eye(3), 1 + 0 * sines.sum(axis=0)))
    turns = list(zip(axes.lower(), cosines, sines, strict=True))
    for axis, cos, sin in reversed(turns) if axes.isupper() else turns:
        i, j = (("xyz".index(axis) + step) % 3 for step in (1, 2))
        rows[i], rows[j] = cos * rows[i] - sin * rows[j], sin * rows[i] + cos * rows[j]
    return np.array(rows).T.swapaxes(-1, -2)


def _lengths(vectors: Floats) -> Floats:
    return np.linalg.norm(vectors, axis=-1, keepdims=True)


def _orthonormal(first: Floats, second: Floats) -> Floats:
    """Gram-Schmidt, as the six-number form is defined."""
    with np.errstate(all="ignore"):
        first = first / _lengths(first)
        rest = second - (first * second).sum(axis=-1, keepdims=True) * first
        # If the two vectors are parallel, only rounding errors are left.
        rest = np.where(_lengths(rest) > 1e-9 * _lengths(second), rest / _lengths(rest), np.nan)
        return completed(np.concatenate([first, rest], axis=-1))


def _continuous(quaternions: Floats) -> Floats:
    """Choose the signs of `(..., steps, 4)` quaternions so that consecutive ones are close."""
    # Rounded, so that the last bit decides neither between equal components nor at half a turn.
    largest = np.abs(quaternions).round(4).argmax(axis=-1)[..., None]
    signed = quaternions * np.sign(np.take_along_axis(quaternions, largest, -1))
    dots = (signed[..., 1:, :] * signed[..., :-1, :]).sum(axis=-1, keepdims=True)
    signed[..., 1:, :] *= np.where(dots.round(4) < 0, -1, 1).cumprod(axis=-2)
    return signed

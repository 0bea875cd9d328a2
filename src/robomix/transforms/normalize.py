"""Normalizing robot units to about [-1, 1] and back, by robomix's rule or another trainer's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from robomix.base.errors import ConfigError, nearest
from robomix.storage import Json
from robomix.transforms.layout import ValueLayout
from robomix.transforms.step import Step
from robomix.transforms.values import ROLES, Floats, Values

Precision = Literal["float64", "float32", "bfloat16"]

# Each mode, and the largest absolute value that a normalized training value may have. Real arms
# reach 3.5 under quantiles and 8 standard deviations. A dimension that mostly rests can reach
# hundreds.
MODES = {"quantile": 5.0, "min_max": 1.0, "mean_std": 10.0}
# The two statistics that each mode reads.
NEEDS = {"quantile": ("q01", "q99"), "min_max": ("min", "max"), "mean_std": ("mean", "std")}

_SPELLINGS = {"quantiles": "quantile", "minmax": "min_max", "meanstd": "mean_std"}


def normalization_mode(text: str) -> str:
    """The key of `MODES` that `text` spells, in any letter case and with `-` or `_`."""
    mode = str(text).strip().lower().replace("-", "_")
    mode = _SPELLINGS.get(mode, mode)
    if mode not in MODES:
        raise ConfigError(f"There is no normalization {text!r}. {nearest(mode, list(MODES))}")
    return mode


class _Statistics(Protocol):
    @property
    def arrays(self) -> Mapping[str, Floats]: ...


@dataclass(frozen=True)
class Normalizer:
    """Computes `(x - center) / spread` per dimension. Nothing is clipped, so the inverse is exact.

    A dimension with spread 0 becomes 0, and inverts to its center. If `places` is set, values in
    robot units have only those dimensions, while normalized values have all of them, with 0 in the
    others.
    """

    center: Floats
    spread: Floats
    constant: tuple[int, ...] = ()
    # The dimensions whose spread was widened to keep their rare large values bounded.
    nearly_constant: tuple[int, ...] = ()
    # The number type to compute in, when it imitates another trainer.
    precision: Precision = "float64"
    # For a member that lacks some of its head's groups: the dimensions that it has, ascending.
    places: tuple[int, ...] | None = None

    @classmethod
    def of(cls, stats: _Statistics, mode: str) -> "Normalizer":
        """Build a normalizer by robomix's rule, which bounds training values by `MODES`."""
        arrays = stats.arrays
        center, spread = (arrays[name] for name in NEEDS[mode])
        if mode != "mean_std":
            low, high = center, spread
            center, spread = low + (high - low) / 2, (high - low) / 2
        if mode == "min_max":
            return cls(center, spread, _dims(spread == 0))
        least = np.maximum(arrays["max"] - center, center - arrays["min"]) / MODES[mode]
        widened = np.maximum(spread, least)
        return cls(center, widened, _dims(widened == 0), _dims(spread < least))

    @property
    def present(self) -> NDArray[np.bool_]:
        """`(dims,)`: true for the dimensions that robot units have."""
        dims = np.arange(len(self.center))
        return dims >= 0 if self.places is None else np.isin(dims, self.places)

    def placed(self, values: ArrayLike) -> Floats:
        """`(..., present dims)` to `(..., dims)`, with zeros in the gaps."""
        given = np.asarray(values, np.float64)
        if self.places is None:
            return given
        whole = np.zeros((*given.shape[:-1], len(self.center)))
        whole[..., self.places] = given
        return whole

    def taken(self, values: Floats) -> Floats:
        """The inverse of `placed`."""
        return values if self.places is None else values.take(self.places, axis=-1)

    def normalize(self, values: ArrayLike) -> Floats:
        """Normalize `(..., present dims)` values in robot units to float64 `(..., dims)`."""
        if self.places is None:
            return self._scaled(values)
        return np.where(self.present, self._scaled(self.placed(values)), 0)

    def unnormalize(self, normalized: ArrayLike) -> Floats:
        """Convert `(..., dims)` normalized values back to `(..., present dims)` in robot units."""
        return self.taken(np.multiply(normalized, self.spread, dtype=np.float64) + self.center)

    def _scaled(self, values: ArrayLike) -> Floats:
        if self.precision == "bfloat16":
            return _min_max_in_bfloat16(values, self.center - self.spread, self.spread)
        given = rounded(values, self.precision)
        shifted = given - _for_each_step(self.center, given)
        shifted /= _for_each_step(np.where(self.spread == 0, np.inf, self.spread), given)
        return rounded(shifted, self.precision)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Normalizer":
        center, spread = (np.array(data[key], np.float64) for key in ("center", "spread"))
        constant = tuple(data["constant"])
        nearly_constant = tuple(data["nearly_constant"])
        places = data.get("places") and tuple(data["places"])
        return cls(center, spread, constant, nearly_constant, data["precision"], places)

    def to_json(self) -> Json:
        return {
            "center": self.center.tolist(),
            "spread": self.spread.tolist(),
            "constant": list(self.constant),
            "nearly_constant": list(self.nearly_constant),
            "precision": self.precision,
            **({} if self.places is None else {"places": list(self.places)}),
        }


@dataclass(frozen=True)
class Normalize(Step):
    """A head's normalizers, as a step."""

    name = "normalize"

    actions: Normalizer
    state: Normalizer
    # By name, for the column features that are normalized: their normalizers, and their modes.
    features: Mapping[str, Normalizer] = field(default_factory=dict)
    feature_modes: Mapping[str, str] = field(default_factory=dict)

    def forward(self, values: Values) -> Values:
        return self._applied(Normalizer.normalize, values)

    def inverse(self, values: Values) -> Values:
        return self._applied(Normalizer.unnormalize, values)

    def layout(self, role: str, before: ValueLayout) -> ValueLayout:
        """The width is the head's. The groups stay those that this member has of it."""
        return replace(before, width=len(getattr(self, role).center))

    def to_json(self) -> Json:
        stored: Json = {"actions": self.actions.to_json(), "state": self.state.to_json()}
        features = {
            name: normalizer.to_json() | {"mode": self.feature_modes[name]}
            for name, normalizer in self.features.items()
        }
        # Checkpoints hold a hash of this, so the key is left out where it would be empty.
        return stored | ({"features": features} if features else {})

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        # Centers and spreads are stored, not derived again, so that no later rule can move them.
        actions, state = (Normalizer.from_json(fields[role]) for role in ROLES)
        stored = fields.get("features", {})
        features = {name: Normalizer.from_json(stored[name]) for name in stored}
        return cls(actions, state, features, {name: stored[name]["mode"] for name in stored})

    def _applied(self, scale: Callable[[Normalizer, ArrayLike], Floats], values: Values) -> Values:
        scaled = {
            name: window._replace(values=scale(self.features[name], window.values))
            for name, window in values.features.items()
            if name in self.features
        }
        return values._replace(
            actions=scale(self.actions, values.actions),
            state=scale(self.state, values.state),
            features={**values.features, **scaled},
        )


@dataclass(frozen=True)
class Formula:
    """Another trainer's `2 (x - low) / (range + eps) - 1` and `(x - mean) / (std + eps)`."""

    range_eps: float = 0
    std_eps: float = 0
    # A range or std that is 0, or below `flat_below`, is replaced by `flat_range` or `flat_std`.
    flat_below: float = 0
    flat_range: float = 0
    flat_std: float = 0
    # Whether a replaced range lies around the constant, which then gives 0 and not -1.
    flat_is_centered: bool = False
    # The type that it holds values and statistics in.
    precision: Precision = "float64"

    def normalizer(self, stats: Mapping[str, Floats], mode: str) -> Normalizer:
        """Build the `Normalizer` that reproduces this formula for these statistics."""
        first, second = (rounded(stats[name], self.precision) for name in NEEDS[mode])
        extent = second if mode == "mean_std" else rounded(second - first, self.precision)
        flat = (extent == 0) | (np.abs(extent) < self.flat_below)
        if mode == "mean_std":
            center, spread = first, np.where(flat, self.flat_std, extent) + self.std_eps
        else:
            replaced = np.where(flat, self.flat_range, extent)
            spread = rounded(replaced + self.range_eps, self.precision) / 2
            center = first + spread - self.flat_is_centered * (replaced - extent) / 2
        return Normalizer(center, spread, _dims(flat), precision=self.precision)


def rounded(values: ArrayLike, precision: Precision) -> Floats:
    """Round to the nearest values of that type, with ties to even, and return them as float64."""
    if precision == "float64":
        return np.asarray(values, np.float64)
    single = np.array(values, np.float32)
    return (_round_to_bfloat16(single) if precision == "bfloat16" else single).astype(np.float64)


def _min_max_in_bfloat16(values: ArrayLike, low: Floats, half_range: Floats) -> Floats:
    """`(x - low) / half_range - 1`, rounded after each operation as torch does, to the bit."""
    single = _round_to_bfloat16(np.array(values, np.float32))
    single = _round_to_bfloat16(single - low.astype(np.float32))
    single /= half_range.astype(np.float32)
    return _round_to_bfloat16(_round_to_bfloat16(single) - 1).astype(np.float64)


def _round_to_bfloat16(single: NDArray[np.float32]) -> NDArray[np.float32]:
    """Round in place to bfloat16, which is the upper half of a float32."""
    bits = single.view(np.uint32)
    bits += 0x7FFF + ((bits >> 16) & 1)
    bits &= 0xFFFF0000
    return single


def _for_each_step(vector: Floats, values: Floats) -> Floats:
    """Repeat `vector` for each step of a chunk, because NumPy broadcasts short axes slowly."""
    return vector[None].repeat(values.shape[-2], axis=0) if values.ndim > 2 else vector


def _dims(mask: ArrayLike) -> tuple[int, ...]:
    return tuple(np.flatnonzero(mask).tolist())

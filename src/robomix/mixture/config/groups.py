"""The fields that say what a dataset's numbers mean, and the action space that they all become."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from typing_extensions import Self

from robomix.mixture.config.section import Folded, Listed, Number, Section, Stripped
from robomix.transforms import ROTATION_WIDTHS

# The fields of each kind, besides `kind` and `dims`.
_FIELDS = {
    "pose": {"unit", "rotation", "axes", "angle_unit"},
    "joints": {"angle_unit", "scale", "offset", "wraps"},
    "gripper": {"closed", "open"},
    "values": {"scale", "offset"},
}


def _checked_axes(axes: str) -> str:
    if not re.fullmatch(r"[xyz]{3}|[XYZ]{3}", axes) or axes[1] in (axes[0], axes[2]):
        raise ValueError(
            f"{axes!r:.20} is no sequence of three axes. Write one such as xyz (about fixed axes) "
            "or ZYX (about the turning ones), with no axis twice in a row."
        )
    return axes


def _index_or_name(value: Any) -> Any:
    """A number in quotes is a number, as it is everywhere in the file."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?\d+", value) else value


_Rotation = Annotated[
    Literal["euler", "rotvec", "quat_xyzw", "quat_wxyz", "rot6d", "rot6d_columns", "matrix"], Folded
]
_Axes = Annotated[str, AfterValidator(_checked_axes)]
_Dimension = Annotated[int | str, BeforeValidator(_index_or_name), Stripped, Number]
_Numbers = Annotated[list[Annotated[float, Number]], Listed]


class GroupConfig(Section):
    """Some stored dimensions of the actions or the state, and what they mean."""

    kind: Annotated[Literal["pose", "joints", "gripper", "values"], Folded]
    # Indices, or the dataset's names for them. A pose has its position first.
    dims: Annotated[list[_Dimension], Field(min_length=1), Listed]
    unit: Annotated[Literal["m", "cm", "mm"], Folded] = "m"
    rotation: _Rotation | None = None
    # As in SciPy: small letters turn about fixed axes, and capitals about the turning ones.
    axes: _Axes | None = None
    angle_unit: Annotated[Literal["rad", "deg"], Folded] = "rad"
    # Stored * scale + offset, which for joints is in `angle_unit`. One, or one per dimension.
    scale: _Numbers = Field(default=[1])
    offset: _Numbers = Field(default=[0])
    # Whether a full turn brings a joint back to the same place. One, or one per dimension.
    wraps: Annotated[list[bool], Listed] = Field(default=[False])
    # The stored values of a gripper's two ends.
    closed: Annotated[float, Number] | None = None
    open: Annotated[float, Number] | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if others := sorted(self.model_fields_set - _FIELDS[self.kind] - {"kind", "dims"}):
            takes = ", ".join(sorted(_FIELDS[self.kind]))
            raise ValueError(f"a group of {self.kind} has no {others[0]}. It takes dims, {takes}.")
        for field in ("scale", "offset", "wraps"):
            if (count := len(getattr(self, field))) not in (1, len(self.dims)):
                raise ValueError(
                    f"{field} has {count} values for {len(self.dims)} dims. Give one, or one each."
                )
        if 0 in self.scale:
            raise ValueError("a scale of 0 cannot be undone. Leave that dimension out.")
        if self.kind == "gripper" and len({self.closed, self.open} - {None}) < 2:
            raise ValueError("a gripper needs closed and open: the two values stored at its ends.")
        if self.kind == "pose":
            self._require_a_pose()
        return self

    def _require_a_pose(self) -> None:
        if self.rotation is None:
            raise ValueError(f"a pose needs a rotation: one of {', '.join(ROTATION_WIDTHS)}.")
        if len(self.dims) != 3 + (width := ROTATION_WIDTHS[self.rotation]):
            raise ValueError(
                f"a pose with {self.rotation} has 3 dims of position and {width} of rotation, "
                f"not {len(self.dims)} in all. Correct dims or rotation."
            )
        _require_axes(self.rotation, self.axes)
        if self.angle_unit == "deg" and self.rotation not in ("euler", "rotvec"):
            raise ValueError(f"{self.rotation} holds no angles. Remove angle_unit.")


class ActionSpace(Section):
    """What the groups of every entry become."""

    rotation: _Rotation = "rot6d"
    # For Euler angles; xyz by default.
    axes: _Axes | None = None
    # Poses and joints of a chunk, as seen from the state at its start.
    relative: bool = False

    @model_validator(mode="after")
    def _axes_for_euler_only(self) -> Self:
        if self.axes:
            _require_axes(self.rotation, self.axes)
        return self


def _require_axes(rotation: str, axes: str | None) -> None:
    if rotation == "euler" and axes is None:
        raise ValueError('Euler angles need axes, such as "xyz" for roll, pitch and yaw.')
    if rotation != "euler" and axes is not None:
        raise ValueError(f"{rotation} has no axes. Remove them, or write rotation: euler.")

"""The mixture's `features` field: the named parts of a sample, and their time offsets."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from typing_extensions import Self

from robomix.base import limits
from robomix.mixture.config.section import Folded, Section, Stripped

# Every sample has these. The `features` field can change only their offsets.
BUILT_IN_FEATURES = ("actions", "state", "images")

_FORMS = "Write a list such as [-10, -5, 0] or [last], or a range such as {from: 0, to: 49}."


def _offset(value: Any) -> int | str:
    text = str(value).strip().lower()
    if text == "last":
        return text
    if isinstance(value, float) and value.is_integer():
        text = str(int(value))
    try:
        steps = int(text)
    except ValueError:
        raise ValueError(
            f"{value!r:.40} is not an offset. Offsets count whole steps from the sample's frame, "
            f"not seconds. {_FORMS}"
        ) from None
    if abs(steps) > limits.OFFSET:
        raise ValueError(f"the offset {steps:,} is beyond the limit of ±{limits.OFFSET:,} steps.")
    return steps


def _range(bounds: dict[Any, Any]) -> range:
    if not {"from", "to"} <= bounds.keys() <= {"from", "to", "step"}:
        raise ValueError(f'a range has "from", "to" and optionally "step". {_FORMS}')
    first, last, step = (_offset(bounds.get(key, 1)) for key in ("from", "to", "step"))
    if not (isinstance(first, int) and isinstance(last, int) and isinstance(step, int)):
        raise ValueError("a range cannot use last, because episodes differ in length.")
    if step < 1 or last < first or (last - first) % step:
        raise ValueError(
            f"steps of {step} do not lead from {first} up to {last}. A range includes both ends."
        )
    return range(first, last + 1, step)


def _listed_offsets(value: Any) -> list[int | str]:
    """Turn a list, a range or a single offset into a list, and check that it is ascending."""
    if isinstance(value, dict):
        value = _range(value)
    given = value if isinstance(value, list | tuple | range) else [value]
    if not 1 <= len(given) <= limits.CHUNK_SIZE:
        raise ValueError(f"takes 1 to {limits.CHUNK_SIZE:,} offsets, not {len(given):,}.")
    offsets = [_offset(offset) for offset in given]
    times = [offset if isinstance(offset, int) else float("inf") for offset in offsets]
    if any(later <= earlier for earlier, later in pairwise(times)):
        raise ValueError("list each offset once, from the earliest to the latest.")
    return offsets


def _normalization(value: Any) -> Any:
    if value is True:
        raise ValueError("takes quantile, min_max, mean_std or none.")
    return None if str(value).strip().lower() in ("none", "false") else value


_Name = Annotated[str, Field(min_length=1), Stripped]


class FeatureConfig(Section):
    """One item of `features`: a named part of a sample. The built-in features `actions`, `state`
    and `images` take only `offsets`."""

    column: _Name | None = None
    """The column of numbers or booleans to read. By default it is the feature's name. An entry's
    `data_features_name_mapping` overrides it."""
    camera: _Name | None = None
    """The camera to read instead of a column, by its whole name or its last part."""
    kind: Annotated[Literal["rgb", "depth"], Folded] = "rgb"
    """What the camera records."""
    offsets: Annotated[list[int | Literal["last"]], BeforeValidator(_listed_offsets)] | None = None
    """Steps from the sample's frame: a list such as `[-10, -5, 0]`, or a range such as `{from: 0,
    to: 49}`, with an optional `step`. `last` is the episode's last frame. The default is `[0]`."""
    normalize: Annotated[_Name | None, BeforeValidator(_normalization)] = None
    """How to scale a column by its head's statistics: `quantile`, `min_max`, `mean_std`, or `none`,
    which is the default."""
    input: bool = True
    """Whether the policy gets the feature at inference. Set it to false for targets, such as
    rewards."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.column and self.camera:
            raise ValueError("has both a column and a camera. Remove one.")
        if "kind" in self.model_fields_set and not self.camera:
            raise ValueError('kind is only for cameras. Add a "camera", or remove kind.')
        if self.camera and self.normalize:
            raise ValueError("only columns can be normalized. Remove normalize.")
        return self


def _with_valid_built_ins(features: dict[str, FeatureConfig]) -> dict[str, FeatureConfig]:
    for name in BUILT_IN_FEATURES:
        if name not in features:
            continue
        if others := sorted(features[name].model_fields_set - {"offsets"}):
            raise ValueError(
                f"{name} takes only offsets, not {others[0]}. Each entry chooses its columns and "
                "cameras. To read something else, add a feature with another name."
            )
        offsets = features[name].offsets
        if offsets is None:
            continue
        steps = [offset for offset in offsets if isinstance(offset, int)]
        if name == "actions" and (0 not in steps or offsets != [*range(steps[0], steps[-1] + 1)]):
            raise ValueError(
                "the offsets of actions must be consecutive and include 0, as in {from: -1, to: "
                '14}. For a chunk at a lower rate, set "action_freq".'
            )
        if name == "state" and 0 not in steps:
            raise ValueError("the offsets of state must include 0, which is the present state.")
        if name == "images" and min(steps, default=1) > 0:
            raise ValueError(
                "the offsets of images all lie in the future, so a policy could not act on them. "
                'Add 0, or add a feature with a "camera" and "input": false.'
            )
        if name != "actions" and len(offsets) > limits.HISTORY:
            raise ValueError(f"{name} has more than the limit of {limits.HISTORY:,} offsets.")
    return features


FeatureConfigs = Annotated[
    dict[_Name, FeatureConfig],
    Field(max_length=limits.FEATURES),
    AfterValidator(_with_valid_built_ins),
]

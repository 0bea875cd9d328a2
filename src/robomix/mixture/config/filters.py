"""The fields that choose among an entry's episodes and frames. They are data, and never code."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from typing_extensions import Self

from robomix.mixture.config.section import Folded, Listed, Number, Section

_MOST_REPEATS = 10_000


def _checked_pattern(pattern: str) -> str:
    import regex

    # Counted repeats are written out as the pattern compiles, and nested ones multiply.
    # In a verbose pattern, spaces and comments may stand between the digits of a count.
    for spelling in (pattern, regex.sub(r"#.*|\s", "", pattern)):
        counts = regex.findall(r"\{\s*(\d+)", spelling)
        if math.prod(max(int(count), 1) for count in counts) > _MOST_REPEATS:
            raise ValueError(f"its counted repeats multiply to over {_MOST_REPEATS:,}. Use + or *.")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(
            f"is no regular expression ({error}). To match ( [ * + or ?, put \\ before it."
        ) from None
    return pattern


def _as_condition(value: Any) -> Any:
    if isinstance(value, dict | Condition):
        return value
    return {"one_of": value} if isinstance(value, list) else {"equals": value}


_Value = bool | float | str
_Bound = Annotated[float, Number] | None
_Frames = Annotated[int, Field(ge=0, lt=2**53), Number]
_Seconds = Annotated[float, Field(ge=0, le=1e9), Number]
_Share = Annotated[float, Field(ge=0, le=1), Number]
_Pattern = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_checked_pattern)]
_Pause = Annotated[Literal["start", "end", "anywhere"], Folded]


class Condition(Section):
    """One item of `keep.where` or `keep_frames`. All of the tests that you give must hold. A plain
    value is short for `equals`, and a list for `one_of`."""

    equals: _Value | None = None
    """The value must equal this."""
    one_of: Annotated[list[_Value], Listed] | None = None
    """The value must be one of these."""
    none_of: Annotated[list[_Value], Listed] | None = None
    """The value must be none of these."""
    above: _Bound = None
    """The value must be greater than this."""
    below: _Bound = None
    """The value must be less than this."""
    at_least: _Bound = None
    """The value must be this or greater."""
    at_most: _Bound = None
    """The value must be this or less."""
    matches: _Pattern | None = None
    """A regular expression that must be found in the text."""
    frames: Annotated[Literal["any", "all", "first", "last"], Folded] | None = None
    """For a column: in which frames of an episode the tests must hold. By default it is `all` for a
    condition that rules something out, and `any` otherwise."""
    dim: _Frames | None = None
    """For a column with several values per frame: the index of the value to test."""

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.model_dump(exclude={"frames", "dim"}, exclude_none=True):
            raise ValueError("tests nothing. Give a value, or a test such as {at_least: 1}.")
        return self


def _for_single_frames(conditions: dict[str, Condition]) -> dict[str, Condition]:
    for name, condition in conditions.items():
        if condition.frames:
            raise ValueError(
                f'{name} has "frames", but each frame is tested by itself here. Remove it, or move '
                "the condition to keep.where to test whole episodes."
            )
    return conditions


Conditions = dict[str, Annotated[Condition, BeforeValidator(_as_condition)]]
FrameConditions = Annotated[Conditions, AfterValidator(_for_single_frames)]


class Keep(Section):
    """An entry's `keep`. An episode is used only if it meets all of these conditions."""

    task: _Pattern | None = None
    """A regular expression that must be found in one of the episode's prompts."""
    min_frames: _Frames | None = None
    """The least number of stored frames."""
    max_frames: _Frames | None = None
    """The greatest number of stored frames."""
    where: Conditions | None = None
    """A condition for each named column, or field of the episodes' metadata."""


class Trim(Section):
    """An entry's `trim`. Give each end either in frames or in seconds."""

    start: _Frames = 0
    """Frames to cut from the start of each episode."""
    end: _Frames = 0
    """Frames to cut from the end."""
    start_seconds: _Seconds = 0
    """Seconds to cut from the start."""
    end_seconds: _Seconds = 0
    """Seconds to cut from the end."""

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if (self.start and self.start_seconds) or (self.end and self.end_seconds):
            raise ValueError("gives one end in both frames and seconds. Remove one.")
        return self


class EpisodeTrim(Section):
    """One item of `episode_trims`: the frames to keep. They are numbered from 0 as the dataset
    stores them, whatever the entry's transforms and other filters remove."""

    guessed_keys: ClassVar = {"start": "first", "from": "first", "end": "last", "to": "last"}

    first: _Frames | None = None
    """The first frame to keep. By default it is the episode's first."""
    last: _Frames | None = None
    """The last frame to keep. By default it is the episode's last."""

    @model_validator(mode="before")
    @classmethod
    def _not_a_list(cls, data: Any) -> Any:
        if not isinstance(data, dict | EpisodeTrim):
            raise ValueError("takes the frames to keep, as in {first: 30, last: 200}.")
        return data

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.first is None and self.last is None:
            raise ValueError("names no frame. Give first, last or both, or remove it.")
        if self.last is not None and (self.first or 0) > self.last:
            raise ValueError(
                f"keeps no frame, because first ({self.first}) is after last ({self.last}). Give "
                "the frames to keep, or list the episode under excluded_episodes."
            )
        return self


class SkipIdle(Section):
    """An entry's `skip_idle`. No sample starts at a frame whose whole chunk is at rest."""

    threshold: _Share = 0.02
    """How far a dimension may move within a chunk and still be at rest, as a share of its range
    from q01 to q99."""
    where: Annotated[list[_Pause], Field(min_length=1), Listed] = Field(default=["anywhere"])
    """Which pauses to skip: all of them, or only those at the start or the end of an episode."""
    steps: bool | None = None
    """Whether the actions are velocities or deltas, which are at rest only at 0. By default this is
    inferred."""


def switched(value: Any) -> Any:
    """Turn `true` into a section with the default options, and `false` into None."""
    word = str(value).strip().lower() if isinstance(value, bool | str) else None
    if word in ("true", "yes", "on"):
        return {}
    if word in ("false", "no", "off"):
        return None
    return value

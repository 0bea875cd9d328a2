"""The fields that choose among an entry's episodes and frames. They are data, and never code."""

import math
from typing import Annotated, Any, Literal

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
        raise ValueError(f"is no regular expression ({error}). Put \\ before ( [ * + ?.") from None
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
_Place = Annotated[Literal["start", "end", "anywhere"], Folded]


class Condition(Section):
    """All of the tests that are given must hold."""

    equals: _Value | None = None
    one_of: Annotated[list[_Value], Listed] | None = None
    none_of: Annotated[list[_Value], Listed] | None = None
    above: _Bound = None
    below: _Bound = None
    at_least: _Bound = None
    at_most: _Bound = None
    # A regular expression, which is searched for in a text.
    matches: _Pattern | None = None
    # For a column: in which of an episode's frames. By default that follows from the tests.
    frames: Annotated[Literal["any", "all", "first", "last"], Folded] | None = None
    # For a column of several values: which one.
    dim: _Frames | None = None

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.model_dump(exclude={"frames", "dim"}, exclude_none=True):
            raise ValueError("tests nothing. Give a value, or such as {at_least: 1}.")
        return self


class Keep(Section):
    """An episode is kept if it meets all of these."""

    # Searched for in its prompts.
    task: _Pattern | None = None
    # Of its length as stored.
    min_frames: _Frames | None = None
    max_frames: _Frames | None = None
    # By the name of a column, or of a field of the episodes' metadata.
    where: dict[str, Annotated[Condition, BeforeValidator(_as_condition)]] | None = None


class Trim(Section):
    """What is cut from each episode: frames, or seconds."""

    start: _Frames = 0
    end: _Frames = 0
    start_seconds: _Seconds = 0
    end_seconds: _Seconds = 0

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if (self.start and self.start_seconds) or (self.end and self.end_seconds):
            raise ValueError("gives one end in both frames and seconds. Remove one.")
        return self


class SkipIdle(Section):
    # How far a dimension may move within a chunk, as a share of its range.
    threshold: _Share = 0.02
    where: Annotated[list[_Place], Field(min_length=1), Listed] = Field(default=["anywhere"])
    # Whether the actions are velocities or steps, which rest only at 0. Inferred by default.
    steps: bool | None = None


def switched(value: Any) -> Any:
    """`true` stands for the defaults, and `false` for none."""
    word = str(value).strip().lower() if isinstance(value, bool | str) else None
    return (
        {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else value
    )

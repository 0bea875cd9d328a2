"""The base class of all config models, and their validation errors in plain words."""

import json
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from robomix.base.errors import ConfigError, nearest

Model = TypeVar("Model", bound=BaseModel)

_MOST_PROBLEMS = 10


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"needs a number, not {str(value).lower()}.")
    return value


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _stripped(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


Number = BeforeValidator(_not_a_flag)
Stripped = BeforeValidator(_stripped)
# For a list of which a single item may be written alone.
Listed = BeforeValidator(_listed)
# For words in any letter case.
Folded = BeforeValidator(_folded)


class Section(BaseModel):
    """A frozen group of settings. An unknown key is an error that suggests the nearest one."""

    # Without `defer_build`, each nested section would be built twice whenever a command starts.
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    # Keys that users often guess, and that are not spelled like the field that they mean.
    guessed_keys: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        if isinstance(data, dict) and not data.keys() <= cls.model_fields.keys():
            known = list(cls.model_fields)
            unknown = [str(key) for key in data if key not in known][:_MOST_PROBLEMS]
            hints = {key: nearest(cls.guessed_keys.get(key, key[:80]), known) for key in unknown}
            raise ValueError(
                " ".join(f"unknown key {key!r:.80}. {hint}" for key, hint in hints.items())
            )
        return data


def parse(model: type[Model], data: object, source: object) -> Model:
    """Validate `data`. A `ConfigError` lists each problem, with `source` and the field's path."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        details = error.errors()
    lines = [f"{source}: {_describe(detail, data)}" for detail in details[:_MOST_PROBLEMS]]
    if len(details) > _MOST_PROBLEMS:
        lines.append(f"and {len(details) - _MOST_PROBLEMS} more problems.")
    raise ConfigError("\n".join(lines))


def as_written(value: object) -> str:
    """A short quotation of a value for a message. Lists and objects are shown as JSON."""
    if value is None or isinstance(value, bool | dict | list):
        with suppress(TypeError, ValueError):
            return json.dumps(value, ensure_ascii=False, default=_plain_text)[:80]
    return f"{value!r:.80}"


def _plain_text(value: object) -> str:
    return getattr(value, "text", None) or str(value)


def _describe(detail: ErrorDetails, data: Any) -> str:
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "model_type":
        message = "Input should be an object with keys"
    if detail["type"] not in ("value_error", "missing"):
        message += f", not {as_written(detail['input'])}."
    place = _place(detail["loc"], data, keep_last=detail["type"] == "missing")
    return f"{place}: {message}" if place else message


def _place(steps: tuple[int | str, ...], data: Any, keep_last: bool) -> str:
    """A field's path, like `datasets[2] (lab/arm).episodes[0]`, without pydantic's union tags."""
    place = ""
    for number, step in enumerate(steps, start=1):
        if isinstance(data, list) and isinstance(step, int):
            data = data[step]
            label = isinstance(data, dict) and (data.get("name") or data.get("repo_id"))
            place += f"[{step}] ({label!s:.80})" if label else f"[{step}]"
        elif isinstance(data, dict) and (step in data or (keep_last and number == len(steps))):
            data = data.get(step)
            place += f".{step}"
    return place.removeprefix(".")

"""One JSON or YAML file as plain values, however an editor saved it."""

import codecs
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from robomix import limits
from robomix.errors import ConfigError

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_values(path: Path) -> Any:
    """Parse `path`: as JSON if it is named so, else as YAML, which takes JSON too."""
    text = _read_text(path)
    if not text.strip():
        raise ConfigError(f"{path} is empty.")
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text, object_pairs_hook=_without_repeats)
        return yaml.load(text, _Loader)
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "JSON needs straight double quotes, and allows no comments or trailing commas."
        ) from None
    except RecursionError:
        raise too_deep(path) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ConfigError(
            f"{path}{place}: not valid YAML ({error.problem}). Indent with plain spaces, put one "
            "after each colon, and quote text that holds a colon or a #."
        ) from None
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise ConfigError(f"{path}: {error}") from None


def too_deep(path: Path) -> ConfigError:
    return ConfigError(f"{path} nests more than {limits.NESTING_DEPTH} levels deep.")


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limits.MIXTURE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len(data) > limits.MIXTURE_BYTES:
        raise ConfigError(f"{path} is over the limit of {limits.MIXTURE_BYTES >> 20} MiB.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice in one object. Remove one.")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    """YAML without the surprises of version 1.1, where `010` is 8 and `no` is false."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if not hasattr(node, "flattened"):
            node.flattened = True  # type: ignore[attr-defined]
            _without_repeats((key.value, None) for key, _ in node.value if key.id == "scalar")
        super().flatten_mapping(node)
        # Merge keys that repeat one anchor would double the pairs at every level.
        node.value = list({id(key): (key, value) for key, value in node.value}.values())

    def typed_scalar(self, node: yaml.ScalarNode) -> int | float | bool | str:
        # What is left as text still becomes a number or a flag where the schema wants one.
        text = str(self.construct_scalar(node))
        if re.fullmatch(r"[-+]?(0|[1-9][0-9]*)", text):
            return int(text)
        if re.fullmatch(r"[-+]?[0-9]*\.[0-9]+([eE][-+][0-9]+)?", text):
            return float(text)
        return {"true": True, "false": False}.get(text.lower(), text)


for _tag in ("int", "float", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.typed_scalar)

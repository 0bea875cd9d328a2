"""How a value is written into a YAML or JSON file. Whatever a text holds, it stays text."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from robomix.mixture.config import document_text


def value_text(value: Any, *, as_json: bool = False) -> str:
    """Write a value on one line, so that a `#` before it makes all of it a comment."""
    if isinstance(value, dict):
        pairs = (pair_text(key, item, as_json=as_json) for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(value_text(item, as_json=as_json) for item in value) + "]"
    if isinstance(value, str):
        return _quoted(value, as_json=True) if as_json else _text(value)
    if value is None:
        return "null"
    return f"{value:.15g}" if isinstance(value, float) else str(value).lower()


def pair_text(key: Any, value: Any, *, as_json: bool = False) -> str:
    """Write `key: value` on one line."""
    key_text = value_text(str(key) if as_json else key, as_json=as_json)
    return f"{key_text}: {value_text(value, as_json=as_json)}"


def pair_lines(key: Any, value: Any) -> Iterator[str]:
    """Write `key: value` in YAML's block style, without indentation."""
    if is_short(value):
        yield pair_text(key, value)
    else:
        yield f"{value_text(key)}:"
        yield from (f"  {line}" for line in block_lines(value))


def item_lines(value: Any) -> Iterator[str]:
    """Write an item of a list in block style, with its dash."""
    lines = [value_text(value)] if is_short(value) else block_lines(value)
    for number, line in enumerate(lines):
        yield f"  {line}" if number else f"- {line}"


def block_lines(value: dict[Any, Any] | list[Any]) -> list[str]:
    if isinstance(value, dict):
        return [line for key, item in value.items() for line in pair_lines(key, item)]
    return [line for item in value for line in item_lines(item)]


def is_short(value: Any) -> bool:
    """Whether a value reads best on one line: a list of plain values, or an object of numbers."""
    if isinstance(value, dict):
        return not any(isinstance(item, dict | list | str) for item in value.values())
    return not isinstance(value, list) or not any(isinstance(item, dict | list) for item in value)


@cache
def _text(text: str) -> str:
    """Bare where the library would leave it so, for it knows the words that YAML takes as more."""
    is_plain = re.fullmatch(r"[\w./-]+", text, re.ASCII)
    if is_plain and document_text([text], Path("text.yaml")) == f"[{text}]\n":
        return text
    return _quoted(text, as_json=False)


def _quoted(text: str, *, as_json: bool) -> str:
    """Put double quotes around a text, and escape each character that an editor would not show."""

    def escaped(character: str) -> str:
        if character.isprintable() and character not in '"\\':
            return character
        # YAML does not join the two halves in which JSON writes such a character.
        if ord(character) > 0xFFFF and not as_json:
            return f"\\U{ord(character):08x}"
        return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]

    return '"' + "".join(map(escaped, text)) + '"'

"""Reading and writing one JSON or YAML file, in any Unicode encoding."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from robomix.base import limits
from robomix.base.errors import ConfigError

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_SAMPLE_BYTES = 4096
_IF_DATASET = (
    "If you meant a dataset, give its folder, its HDF5 file (.hdf5, .h5) or its zipped Zarr (.zip)."
)


def read_values(path: Path, content: bytes | None = None) -> Any:
    """Parse `path`: as JSON if it is named so, else as YAML, which takes JSON too.

    The file may be UTF-8, UTF-16 or UTF-32. Anything wrong with it, a repeated key included, is a
    `ConfigError` that gives the line where there is one. `read_document` also resolves `$ref`.
    If `content` is given, it is parsed in place of the file's bytes.
    """
    text = _decoded(_read_bytes(path) if content is None else content, path)
    if not text.strip():
        raise ConfigError(f"{path} is empty. Write JSON or YAML into it.")
    try:
        return (_from_json if path.suffix.lower() == ".json" else _from_yaml)(text, path)
    except RecursionError:
        raise too_deep(path) from None


def document_text(value: Any, path: Path) -> str:
    """`value` as the text of a file called `path`: YAML for .yaml and .yml, else indented JSON.

    Keys keep their order, and `read_values` gives `value` back. JSON turns a number that is a key
    into text, which the schemas accept.

    >>> document_text({"name": "010", "episodes": [1, 2]}, Path("mixture.yaml"))
    "name: '010'\\nepisodes: [1, 2]\\n"
    """
    if path.suffix.lower() not in (".yaml", ".yml"):
        return json.dumps(value, indent=2) + "\n"
    from robomix.mixture.config import yaml_dialect

    return yaml_dialect.dump(value)


def too_deep(path: Path) -> ConfigError:
    return ConfigError(f"{path} nests more than {limits.NESTING_DEPTH} levels deep.")


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limits.MIXTURE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def _decoded(data: bytes, path: Path) -> str:
    if len(data) > limits.MIXTURE_BYTES:
        limit = f"{limits.MIXTURE_BYTES >> 20} MiB"
        raise ConfigError(f"{path} is over the limit of {limit} for JSON or YAML. {_IF_DATASET}")
    if _is_binary(data[:_SAMPLE_BYTES]):
        raise ConfigError(f"{path} is a binary file, not JSON or YAML. {_IF_DATASET}")
    try:
        # YAML 1.2 takes its encodings from JSON, but ruamel.yaml's reader lacks UTF-32.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None


def _is_binary(start: bytes) -> bool:
    """Whether a file's first bytes show that it is not text. A few stray characters are allowed."""
    encoding = json.detect_encoding(start)
    text = start.decode(encoding, errors="replace")
    suspicious = len(_CONTROL_CHARACTER.findall(text))
    # Text in a legacy encoding fails as UTF-8, but only zero bytes suggest UTF-16 or UTF-32.
    if not encoding.startswith("utf-8"):
        suspicious += text.count("\N{REPLACEMENT CHARACTER}")
    return suspicious > 2 + len(text) // 100


def _from_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "JSON needs straight double quotes, and allows no comments or trailing commas."
        ) from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _from_yaml(text: str, path: Path) -> Any:
    # Imported here, so that a JSON mixture does not wait for it.
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    from robomix.mixture.config import yaml_dialect

    try:
        return yaml_dialect.load(text, _without_repeats)
    except MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ConfigError(
            f"{path}{place}: not valid YAML ({error.problem}). Indent with plain spaces, put one "
            "after each colon, and quote text that holds a colon or a #."
        ) from None
    # ruamel.yaml lets the last two out for some malformed escapes and tags.
    except (YAMLError, ValueError, TypeError, OverflowError, AssertionError) as error:
        raise ConfigError(f"{path}: {error}") from None


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice in one object. Remove one.")
        mapping[key] = value
    return mapping

"""A config file with its `$ref` includes resolved."""

import glob
import os
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from robomix.base import limits
from robomix.base.errors import ConfigError, nearest
from robomix.mixture.config.syntax import read_values, too_deep
from robomix.storage import Address, parse_address, remote_matches

# Editors read this key of a file to find its JSON Schema. Loading ignores it.
SCHEMA_KEY = "$schema"
# The suffixes of datasets that are a single file.
DATASET_SUFFIXES = (".hdf5", ".h5", ".hdf", ".zip")
# The suffixes of mixture files and recipe files.
FILE_SUFFIXES = (".json", ".yaml", ".yml")
# In a mixture file, paths and modules under these keys are looked for beside that file.
PATH_KEYS = ("root", "python", "urdf", "join", "recipe")
# How `$ref` names a mixture file that comes with robomix.
_READY = "robomix:"


@dataclass(frozen=True)
class WrittenPath:
    """A path as typed, and the folder of the file that it was typed in."""

    text: str
    folder: Path = Path()

    @property
    def address(self) -> Address | None:
        """The remote address, or None for a path on this machine."""
        return parse_address(self.text)

    def candidates(self) -> list[str]:
        """Where to look, in order: beside the file, then in the working directory.

        Each is also tried with `/` for `\\` and in both Unicode forms, since mixture files move
        between operating systems.
        """
        return [os.path.join(base, text) for base, text in self._locations()]  # noqa: PTH118

    def find(self) -> Path | None:
        """The first candidate that exists, made absolute and free of links."""
        for path in self.candidates():
            with suppress(OSError, ValueError):
                return Path(os.path.realpath(path, strict=True))
        return None

    def is_pattern(self) -> bool:
        """Whether it has a wildcard, and no file or folder has exactly this name."""
        return glob.escape(self.text) != self.text and self.find() is None

    def matches(self) -> Iterator["WrittenPath"]:
        """The pattern's matches in the first location that has any, without hidden ones.

        Files match only if it ends in a dataset's suffix, as `*.hdf5` does.
        """
        takes_files = self.text.strip().lower().endswith(DATASET_SUFFIXES)
        if address := self.address:
            for match in remote_matches(address, with_files=takes_files):
                if not match.rpartition("/")[2].startswith("."):
                    yield WrittenPath(match)
            return
        for base, text in self._locations():
            # A final separator matches folders alone.
            pattern = text if takes_files else os.path.join(text, "")  # noqa: PTH118
            matches = glob.iglob(pattern, root_dir=base or None)  # noqa: PTH207
            if first := next(matches, None):
                for match in chain([first], matches):
                    yield WrittenPath(match.rstrip(os.sep), Path(base))
                return

    def _locations(self) -> list[tuple[Path | str, str]]:
        forms = [self.text, self.text.strip().replace("\\", "/")]
        if not self.text.isascii():
            forms += [unicodedata.normalize(form, forms[1]) for form in ("NFC", "NFD")]
        texts = [os.path.expanduser(form) for form in dict.fromkeys(forms)]  # noqa: PTH111
        return [(base, text) for base in (self.folder, "") for text in texts]


def written_path(value: Any) -> WrittenPath:
    """Validate a field that holds a path or an address."""
    if isinstance(value, str | os.PathLike):
        value = WrittenPath(os.fspath(value))
    if not isinstance(value, WrittenPath) or not value.text.strip():
        raise ValueError("must be a path, in quotes.")
    parse_address(value.text)
    return value


def read_document(
    path: Path, *, path_keys: Collection[str] = (), content: bytes | None = None
) -> Any:
    """Read JSON or YAML, replacing each `{"$ref": FILE, ...}` with that file's value.

    FILE is relative to the file that names it. Keys beside `$ref` are merged on top: objects
    merge, anything else replaces. Text under one of `path_keys` becomes a `WrittenPath`, and so do
    the items of a list there, and the `path` of an object. If `content` is given, it is read in
    place of the bytes of `path`.
    """
    return _Resolver(path_keys).read(Path(path), depth=0, content=content)


class _Resolver:
    def __init__(self, path_keys: Collection[str]) -> None:
        self._path_keys = path_keys
        self._files: dict[Path, Any] = {}
        self._resolved: dict[tuple[int, Path, int], tuple[Any, int]] = {}
        self._chain: list[Path] = []
        self._folder = cache(lambda file: file.absolute().parent)
        self._values = 0

    def read(self, path: Path, depth: int, content: bytes | None = None) -> Any:
        real = Path(os.path.realpath(path))
        if real in self._chain:
            cycle = " -> ".join(file.name for file in [*self._chain, real])
            raise ConfigError(f"{path}: $ref runs in a cycle ({cycle}). Remove one of them.")
        if len(self._chain) > limits.REF_DEPTH:
            raise ConfigError(f"{path}: $ref goes more than {limits.REF_DEPTH} files deep.")
        if real not in self._files:
            values = read_values(path, content)
            if isinstance(values, dict):
                values.pop(SCHEMA_KEY, None)
            self._files[real] = values
        self._chain.append(real)
        value = self._resolve(self._files[real], path, depth)
        self._chain.pop()
        return value

    def _resolve(self, value: Any, file: Path, depth: int) -> Any:
        if not isinstance(value, dict | list):
            return value
        # A repeated include is counted but not walked again, so a blow-up is refused at once.
        if (id(value), file, depth) in self._resolved:
            resolved, size = self._resolved[id(value), file, depth]
            self._count(size, file)
            return resolved
        before = self._values
        resolved = self._walk(value, file, depth)
        self._resolved[id(value), file, depth] = resolved, self._values - before
        return resolved

    def _walk(self, value: dict[Any, Any] | list[Any], file: Path, depth: int) -> Any:
        self._count(len(value), file)
        if depth > limits.NESTING_DEPTH:
            raise too_deep(file)
        if isinstance(value, list):
            return [self._resolve(item, file, depth + 1) for item in value]
        siblings = {
            key: self._resolve(item, file, depth + 1)
            for key, item in value.items()
            if key != "$ref"
        }
        siblings = _located(siblings, self._path_keys, self._folder(file))
        return self._include(value["$ref"], siblings, file, depth) if "$ref" in value else siblings

    def _include(self, target: object, siblings: dict[Any, Any], file: Path, depth: int) -> Any:
        if not isinstance(target, str):
            raise ConfigError(f"{file}: $ref must be the path of a file, not {target!r:.80}.")
        # Finding a file costs as much as copying many values.
        self._count(200, file)
        found = ready_mixture(target, file) or WrittenPath(target, self._folder(file)).find()
        if found is None:
            raise ConfigError(
                f"{file}: $ref names {target!r}, which does not exist. "
                "Give the path of a file, relative to this one; URLs and #fragments are not read."
            )
        included = self.read(found, depth)
        if not siblings:
            return included
        if not isinstance(included, dict):
            raise ConfigError(
                f"{file}: {target!r} does not hold an object, so $ref can have no keys beside it."
            )
        return merged(included, siblings)

    def _count(self, values: int, file: Path) -> None:
        self._values += values
        if self._values > limits.EXPANDED_VALUES:
            raise ConfigError(
                f"{file} expands to more than the limit of {limits.EXPANDED_VALUES:,} values. "
                "Look for a $ref or a YAML alias that is repeated at several levels."
            )


def ready_mixtures() -> dict[str, Path]:
    """The mixture files that come with robomix, by name."""
    folder = Path(__file__).with_name("recipes") / "mixtures"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def ready_mixture(target: object, label: object) -> Path | None:
    """The file that a `$ref` such as `robomix:octo` names. It is None for any other `$ref`."""
    if not isinstance(target, str) or not target.startswith(_READY):
        return None
    name, files = target.removeprefix(_READY).strip(), ready_mixtures()
    if name not in files:
        hint = nearest(name[:80], list(files))
        raise ConfigError(f"{label}: $ref: there is no ready mixture {name!r:.80}. {hint}")
    return files[name]


def with_paths(value: Any, folder: Path) -> Any:
    """A copy of plain values, with their paths as if they had been read from a file in `folder`."""
    if isinstance(value, list):
        return [with_paths(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: with_paths(item, folder) for key, item in value.items()}
    return _located(fields, PATH_KEYS, folder)


def _located(fields: dict[Any, Any], keys: Collection[str], folder: Path) -> dict[Any, Any]:
    """`fields`, in which the text under each of `keys` has become a `WrittenPath`."""
    for key in keys:
        # A recipe may also be a name, and a user's column may be called recipe.
        is_name = key == "recipe" and not str(fields.get(key)).strip().lower().endswith(
            FILE_SUFFIXES
        )
        if key in fields and not is_name:
            fields[key] = _as_paths(fields[key], folder)
    return fields


def _as_paths(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_as_paths(item, folder) for item in value]
    if isinstance(value, dict) and "path" in value:
        return value | {"path": _as_paths(value["path"], folder)}
    return WrittenPath(value, folder) if isinstance(value, str) else value


def merged(base: dict[Any, Any], top: dict[Any, Any]) -> dict[Any, Any]:
    """Merge `top` over `base`. Nested objects are merged, and other values are replaced."""
    result = dict(base)
    for key, value in top.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result

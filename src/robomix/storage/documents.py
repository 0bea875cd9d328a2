"""Stored documents: reading JSON, fingerprints, and the versions of a format.

What a released robomix stored opens in every later one. Only the newest version of a format is
written. A format that has older versions converts them in the `migrations.py` beside it.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import xxhash

from robomix.base.errors import DataError, listing

Reader = TypeVar("Reader")
Record = TypeVar("Record")

Json = dict[str, Any]
"""A JSON object whose keys have not been checked yet, or which another program defines."""


class _File(Protocol):
    def read_bytes(self) -> bytes: ...


def read_json_object(path: _File) -> Json:
    """The object in a JSON file. Anything else there is a `DataError` that names the file."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is unreadable ({error}). Restore it from its source.") from None
    if not isinstance(value, dict):
        raise DataError(f"{path} does not hold a JSON object. Restore it from its source.")
    return value


def digest(*values: object) -> str:
    """A fingerprint of plain values, the same on every machine."""
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())


def reader_of(version: object, readers: Mapping[int, Reader], subject: str) -> Reader:
    """Return `readers[version]`, or raise a `DataError` whose message starts with `subject`.

    >>> read = reader_of(stored.get("format_version"), {1: _read_version_1}, "The tokenizer")
    """
    if type(version) is not int or version not in readers:
        noun = "versions" if len(readers) > 1 else "version"
        known = f"{noun} {listing(readers)}"
        raise DataError(
            f"{subject} has format version {version!r:.40}, but this robomix reads {known}. "
            "Upgrade robomix."
        )
    return readers[version]


@dataclass(frozen=True)
class Migrations:
    """The conversions that take each older version of a JSON format to the newest one.

    Attributes:
        steps: by version, from 1 on, the function that returns a document of the next version.
        key: where a document states its version.
    """

    steps: Mapping[int, Callable[[Json], Json]]
    key: str = "format_version"

    @property
    def newest(self) -> int:
        """The version that is written."""
        return len(self.steps) + 1

    def apply(self, stored: Json, subject: str) -> Json:
        """Return `stored` in the newest version, without changing it.

        An unknown version raises a `DataError` whose message starts with `subject`.
        """
        remaining = {first: range(first, self.newest) for first in range(1, self.newest + 1)}
        for version in reader_of(stored.get(self.key), remaining, subject):
            stored = self.steps[version](stored)
        return stored | {self.key: self.newest}


def read_record(
    path: _File, validate: Callable[[Json], Record], migrations: Migrations | None = None
) -> Record:
    """Read the JSON file at `path`, convert it to the newest version, and `validate` it.

    A format without `migrations` has only version 1.
    """
    stored = (migrations or Migrations({})).apply(read_json_object(path), str(path))
    try:
        return validate(stored)
    except ValueError:  # Pydantic raises one, and importing it here would slow every command down.
        raise DataError(f"{path} is damaged. Copy its checkpoint again.") from None

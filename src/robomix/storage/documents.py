"""Stored documents: reading JSON, fingerprints, and the reader of each version of a format.

What a released robomix stored opens in every later one. So a format keeps a table from version to
reader. A new version adds a row and removes none, and an old version's reader returns today's type.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import xxhash

from robomix.errors import DataError, listing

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
    """The reader of `version`, or else a `DataError` that starts with `subject`.

    >>> read = reader_of(stored.get("format_version"), {1: _from_v1, 2: _from_v2}, "The bundle")
    """
    if type(version) is not int or version not in readers:
        known = f"version{'s' * (len(readers) > 1)} {listing(readers)}"
        raise DataError(
            f"{subject} has format version {version!r:.40}, and this robomix reads {known}. "
            "Upgrade robomix."
        )
    return readers[version]


def read_record(path: _File, readers: Mapping[int, Callable[[Any], Record]]) -> Record:
    """The JSON file at `path`, validated by the reader of its `format_version`."""
    stored = read_json_object(path)
    read = reader_of(stored.get("format_version"), readers, str(path))
    try:
        return read(stored)
    except ValueError:  # Pydantic raises one, and importing it here would slow every command down.
        raise DataError(f"{path} is damaged. Copy its checkpoint again.") from None

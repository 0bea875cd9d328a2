"""Small results that are derived from a dataset and kept on disk, such as an index.

Decoded columns and frames are large and are mapped into memory, so they have caches of their own.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from robomix.storage import atomic
from robomix.storage.caches import writing_cache


class CachedResult(NamedTuple):
    """One file in the cache. Any number of threads and processes may read and write it at once.

    The file starts with a checksum of the key and the result. So a result that is missing, damaged
    or stored under another key reads as None, and the caller works it out again. A cache that
    cannot be written is an error that says how to move it.

    >>> cached = CachedResult(f"{folder}/lengths.json", key=digest(FORMAT, stamp(file)))
    >>> lengths = cached.read_json()
    >>> if lengths is None:
    ...     lengths = measure(file)
    ...     cached.write_json(lengths)
    """

    # The file. It stays the same when the inputs change, so a new result replaces the old one.
    path: str
    # A hash of everything that the result depends on, including the version of the code's rules.
    key: str

    def read(self) -> bytes | None:
        try:
            # A `Path` and a buffer would slow down a mixture of thousands of datasets.
            with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
                checksum, _, result = file.read().partition(b"\n")
        except OSError:
            return None
        return result if checksum == self._checksum(result) else None

    def write(self, result: bytes) -> None:
        with writing_cache(), atomic.new_file(Path(self.path)) as scratch:
            scratch.write_bytes(self._checksum(result) + b"\n" + result)

    def read_json(self) -> Any:
        result = self.read()
        return None if result is None else json.loads(result)

    def write_json(self, value: object) -> None:
        self.write(json.dumps(value, separators=(",", ":")).encode())

    def _checksum(self, result: bytes) -> bytes:
        seed = xxhash.xxh3_64_intdigest(self.key.encode())
        return xxhash.xxh3_64_hexdigest(result, seed).encode()

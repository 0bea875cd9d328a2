"""One Zarr array, in format 2 or 3, read by rows.

Zarr's own library would run any codec that an array names, and take a lost chunk for zeros. It also
needs Python 3.11, which OpenTau does not allow.
"""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.base import limits
from robomix.base.errors import DataError, RobomixError
from robomix.base.properties import cached_property
from robomix.sources.zarr.codecs import decode
from robomix.sources.zarr.stores import Store
from robomix.storage import Json

_NOT_IN_A_SHARD = 2**64 - 1
_MOST_CHUNK_BYTES = 2**31

_Corner = tuple[int, ...]


@dataclass(frozen=True)
class _Sharding:
    """Format 3 can keep many chunks in one file, with a table of their byte ranges."""

    chunks_per_file: tuple[int, ...]
    codecs: list[Json]
    is_at_start: bool


@dataclass(frozen=True, eq=False)
class Array:
    store: Store
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    codecs: list[Json]
    fill: Any
    # A chunk file's name is `prefix` followed by the chunk's coordinates, joined by `separator`.
    prefix: str
    separator: str
    sharding: _Sharding | None = None

    @classmethod
    def open(cls, store: Store, key: str) -> "Array | None":
        """Open the array whose metadata is at `key`. Returns None for a group or a scalar."""
        name, _, file = key.rpartition("/")
        try:
            raw = json.loads(store.get(key) or b"")
            if raw.get("node_type") == "group" or not raw["shape"]:
                return None
            parse = _version_2 if file == ".zarray" else _version_3
            array = parse(store, name, raw)
            array._validate()
        except RobomixError:
            raise
        except Exception as error:  # JSON of any shape, from a zip in any state.
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise DataError(
                f"{key} in {store.root} is unreadable ({reason}). Restore it."
            ) from None
        return array

    def rows(self, number: int) -> NDArray[Any]:
        """All rows of the chunks with this number along the first axis.

        A file that is absent is an error. Writers may leave out a chunk that holds only the fill
        value, but they keep no record of that, so it cannot be told from a lost one. Only a shard's
        table does mark such chunks, and those read as the fill value.
        """
        count = min(self.chunks[0], self.shape[0] - number * self.chunks[0])
        parts = {corner: self._chunk(corner) for corner in self._corners(number)}
        if self.chunks[1:] == self.shape[1:]:
            whole = next(iter(parts.values()))
            if whole is not None:
                return whole[:count]
        rows = np.full((count, *self.shape[1:]), self.fill, self.dtype)
        for corner, part in parts.items():
            if part is not None:
                starts = [0, *np.multiply(corner, self.chunks)[1:]]
                target = rows[tuple(map(slice, starts, np.add(starts, self.chunks)))]
                target[...] = part[tuple(map(slice, target.shape))]
        return rows

    def whole(self) -> NDArray[Any]:
        parts = map(self.rows, self.numbers(0, self.shape[0]))
        return np.concatenate([np.empty((0, *self.shape[1:]), self.dtype), *parts])

    def numbers(self, start: int, stop: int) -> range:
        """The chunk numbers to pass to `rows` in order to read the rows from `start` to `stop`."""
        return range(start // self.chunks[0], -(-stop // self.chunks[0]))

    def keys(self, number: int) -> list[str]:
        """The files that `rows` reads."""
        return list(dict.fromkeys(map(self._key, self._corners(number))))

    @cached_property
    def _width(self) -> int:
        return math.prod(self.shape[1:])

    def _validate(self) -> None:
        sides = (*self.chunks, *(self.sharding.chunks_per_file if self.sharding else ()))
        if len(self.chunks) != len(self.shape) or min(sides) < 1 or min(self.shape) < 0:
            raise ValueError("its chunks do not fit its shape")
        rows = min(self.chunks[0], self.shape[0])
        size = max(math.prod(self.chunks), rows * self._width) * self.dtype.itemsize
        if size > _MOST_CHUNK_BYTES or self._width > limits.ARRAY_VALUES:
            raise ValueError("its chunks are over 2 GiB")
        if self.separator not in (".", "/"):
            raise ValueError("its dimension separator is neither a dot nor a slash")

    def _corners(self, number: int) -> Iterator[_Corner]:
        counts = (-(-side // step) for side, step in zip(self.shape, self.chunks, strict=True))
        return product([number], *map(range, list(counts)[1:]))

    def _key(self, corner: _Corner) -> str:
        numbers = (
            np.floor_divide(corner, self.sharding.chunks_per_file) if self.sharding else corner
        )
        return f"{self.name}/{self.prefix}{self.separator.join(map(str, numbers))}"

    def _chunk(self, corner: _Corner) -> NDArray[Any] | None:
        """None for a chunk that its shard marks as empty."""
        key = self._key(corner)
        try:
            data = self._from_shard(key, corner) if self.sharding else self._bytes(key)
            return None if data is None else decode(data, self.codecs, self.chunks, self.dtype)
        except RobomixError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            raise DataError(
                f"{key} in {self.store.root} cannot be read ({error}). Restore it, or write the "
                "array again."
            ) from None

    def _bytes(self, key: str, part: slice | None = None) -> bytes:
        data = self.store.get(key, part)
        if data is None:
            root = self.store.root
            is_folder = isinstance(root, Path) and root.is_dir()
            place = f"{root if is_folder else 'COPY'}/{self.name}"
            copy = "" if is_folder else " on a local, unpacked COPY"
            raise DataError(
                f"{key} is missing from {root}. Restore it. Zarr also leaves out chunks that hold "
                f"only the fill value ({self.fill}). If you are sure that no file was lost, write "
                f"those chunks with Zarr 3{copy}: `import zarr; "
                "zarr.config.set({'array.write_empty_chunks': True}); "
                f"a = zarr.open_array({place!r}, mode='r+'); a[:] = a[:]`"
            )
        return data

    def _from_shard(self, key: str, corner: _Corner) -> bytes | None:
        assert self.sharding is not None
        counts, codecs = self.sharding.chunks_per_file, self.sharding.codecs
        size = 16 * math.prod(counts) + 4 * sum(codec["id"] == "crc32c" for codec in codecs)
        table = self._bytes(key, slice(size) if self.sharding.is_at_start else slice(-size, None))
        byte_ranges = decode(table, codecs, (*counts, 2), np.dtype(np.uint64))
        start, length = byte_ranges[tuple(np.mod(corner, counts))].tolist()
        return None if start == _NOT_IN_A_SHARD else self._bytes(key, slice(start, start + length))


def _version_2(store: Store, name: str, raw: Json) -> Array:
    shape = _sides(raw["shape"])
    dtype = np.dtype(raw["dtype"] if isinstance(raw["dtype"], str) else "V1")
    transpose = []
    if raw.get("order") == "F":
        transpose.append({"id": "transpose", "order": list(range(len(shape)))[::-1]})
    codecs = [*transpose, *(raw.get("filters") or ()), *filter(None, [raw.get("compressor")])]
    separator = raw.get("dimension_separator") or "."
    return Array(
        store, name, shape, dtype, _sides(raw["chunks"]), codecs, _fill(raw, dtype), "", separator
    )


def _version_3(store: Store, name: str, raw: Json) -> Array:
    dtype = _dtype(raw["data_type"])
    keys = raw["chunk_key_encoding"]
    chunks = _sides(raw["chunk_grid"]["configuration"]["chunk_shape"])
    codecs = _codecs(raw["codecs"])
    is_default = keys["name"] == "default"
    separator = keys.get("configuration", {}).get("separator", "/" if is_default else ".")
    sharding = None
    if [codec["id"] for codec in codecs] == ["sharding_indexed"]:
        [inner] = codecs
        shard_shape = chunks
        chunks = _sides(inner["chunk_shape"])
        codecs = _codecs(inner["codecs"])
        counts = tuple(side // step for side, step in zip(shard_shape, chunks, strict=True))
        is_at_start = inner.get("index_location") == "start"
        sharding = _Sharding(counts, _codecs(inner["index_codecs"]), is_at_start)
    prefix = f"c{separator}" if is_default else ""
    shape = _sides(raw["shape"])
    fill = _fill(raw, dtype)
    return Array(store, name, shape, dtype, chunks, codecs, fill, prefix, separator, sharding)


def _sides(raw: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, raw))


def _codecs(raw: Sequence[Json]) -> list[Json]:
    """Convert format 3's codec descriptions to the form that format 2 uses."""
    return [c.get("configuration", {}) | {"id": c["name"].removeprefix("numcodecs.")} for c in raw]


def _dtype(raw: Any) -> np.dtype[Any]:
    if isinstance(raw, dict):
        size = raw.get("configuration", {}).get("length_bytes", 0)
        kinds = {"fixed_length_utf32": f"U{size // 4}", "null_terminated_bytes": f"S{size}"}
        return np.dtype(kinds.get(raw["name"], "V1"))
    if raw in ("string", "bytes", "variable_length_bytes"):
        return np.dtype(object)
    return np.dtype(raw if raw in np.sctypeDict else "V1")


def _fill(raw: Json, dtype: np.dtype[Any]) -> Any:
    fill = raw.get("fill_value")
    if dtype.kind not in "biuf":
        return fill if isinstance(fill, str) and dtype.kind in "UO" else ""
    if isinstance(fill, str):
        # "NaN", "Infinity", or the value's bits.
        if fill.startswith("0x"):
            return np.frombuffer(bytes.fromhex(fill[2:]), dtype.newbyteorder(">"))[0]
        return float(fill)
    return fill or 0

"""Reading the keys of a Zarr group from a folder or a zip. No file is kept open."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from robomix.base.errors import DataError
from robomix.storage import AnyPath, Stamp, bounded_cache, prefetch, read_span, stamp

METADATA = (".zarray", "zarr.json")
ENDS = "meta/episode_ends"
# What precedes a member's name and its extra field, and ends in their lengths.
_HEADER = struct.Struct("<26xHH")
_MOST_EXTRA = 1024


class Store(Protocol):
    @property
    def root(self) -> AnyPath: ...

    def get(self, key: str, part: slice | None = None) -> bytes | None:
        """The bytes at `key`, or a `part` of them, or None. Damage raises a `ValueError`."""
        ...

    def file(self, key: str) -> AnyPath | None:
        """The file that holds `key`, or None if the key is absent."""
        ...

    def arrays(self) -> Iterator[str]:
        """The key of each array's or group's metadata. No chunk is looked at."""
        ...

    def version(self, array: str) -> object:
        """Plain values that change with any chunk of an array."""
        ...

    def prefetch(self, key: str) -> None: ...


@dataclass(frozen=True)
class Folder:
    root: AnyPath

    def get(self, key: str, part: slice | None = None) -> bytes | None:
        path = self.file(key)
        if path is None:
            return None
        start, stop, _ = (part or slice(None)).indices(path.stat().st_size)
        return read_span(path, start, stop - start)

    def file(self, key: str) -> AnyPath | None:
        path = self.root / key
        return path if path.is_file() else None

    def arrays(self, group: str = "") -> Iterator[str]:
        for child in sorted(path.name for path in (self.root / group).iterdir() if path.is_dir()):
            candidates = [f"{group}{child}/{name}" for name in METADATA]
            keys = [key for key in candidates if self.file(key)]
            yield from keys
            # Only format 3 has one name for the metadata of both arrays and groups.
            is_array = keys and (
                keys[0].endswith(".zarray") or b'"group"' not in (self.get(keys[0]) or b"")
            )
            # The depth limit ends a loop of links.
            if not is_array and group.count("/") < 8:
                yield from self.arrays(f"{group}{child}/")

    def version(self, array: str) -> object:
        return sorted((p.name, stamp(p)) for p in (self.root / array).glob("**/*") if p.is_file())

    def prefetch(self, key: str) -> None:
        if path := self.file(key):
            prefetch(path, [(0, path.stat().st_size)])


class _Member(NamedTuple):
    start: int
    method: int
    stored_size: int
    size: int
    crc: int


@dataclass(frozen=True)
class Zip:
    root: AnyPath
    stamp: Stamp

    def get(self, key: str, part: slice | None = None) -> bytes | None:
        member = _members(self).get(key)
        if member is None:
            return None
        lengths = _HEADER.unpack(read_span(self.root, member.start, _HEADER.size))
        first = member.start + _HEADER.size + sum(lengths)
        if part and member.method == zipfile.ZIP_STORED:
            start, stop, _ = part.indices(member.size)
            return read_span(self.root, first + start, stop - start)
        data = read_span(self.root, first, member.stored_size)
        if member.method == zipfile.ZIP_DEFLATED:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, member.size + 1)
        if zlib.crc32(data) != member.crc:
            raise ValueError("it fails its checksum, or is neither stored nor deflated")
        return data[part or slice(None)]

    def file(self, key: str) -> AnyPath | None:
        return self.root if key in _members(self) else None

    def arrays(self) -> Iterator[str]:
        return (key for key in sorted(_members(self)) if key.rpartition("/")[2] in METADATA)

    def version(self, array: str) -> object:
        return self.stamp

    def prefetch(self, key: str) -> None:
        if member := _members(self).get(key):
            prefetch(self.root, [(member.start, member.start + _MOST_EXTRA + member.stored_size)])


@bounded_cache(4_000_000, lambda members: min(len(members) + 1, 4_000_000))
def _members(store: Zip) -> dict[str, _Member]:
    """The zip's members by Zarr key, without the folder of the zip that contains the group."""
    try:
        with store.root.open("rb") as file, zipfile.ZipFile(file) as archive:
            listed = archive.infolist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise DataError(f"{store.root} is unreadable ({error}). Restore it.") from None
    marks = tuple(f"/{ENDS}/{name}" for name in METADATA)
    tops = {m.filename.rpartition(ENDS)[0] for m in listed if f"/{m.filename}".endswith(marks)}
    if len(tops) != 1:
        raise DataError(
            f"{store.root} holds {len(tops)} Zarr groups with {ENDS}. Unpack it, and set root to "
            "one dataset."
        )
    [top] = tops
    return {
        m.filename.removeprefix(top): _Member(
            m.header_offset, m.compress_type, m.compress_size, m.file_size, m.CRC
        )
        for m in listed
        if m.filename.startswith(top)
    }

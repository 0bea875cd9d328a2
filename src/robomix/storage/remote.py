"""`RemotePath`: a file or folder in a bucket or on the Hub, which is read as a `Path` is.

Every format is written against the methods that the two share, so none knows where its data lies.
The paths that derive from one root share one listing, which is taken when it is first needed. They
see the objects as they were then, and reading one that has changed since is an error.
"""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, NamedTuple

import xxhash

from robomix.base.errors import ConfigError
from robomix.base.properties import cached_property
from robomix.storage import hub
from robomix.storage.downloads import BlockReader, Blocks, UnpackedBlocks
from robomix.storage.objects import Object
from robomix.storage.stores import open_store

# One slash will do, since that is what `Path` leaves of an address.
_SCHEME = re.compile(r"\s*(?:(s3a?|gs|gcs|hf):/+|([a-z][a-z0-9+.-]+)://)", re.IGNORECASE)
_BUCKET = re.compile(r"[a-z0-9][\w.-]*", re.ASCII | re.IGNORECASE)
_REPO = re.compile(r"datasets/([^/@]+/[^/@]+)(?:@(refs/[^/]+/[^/]+|[^/]+))?(?:/(.*))?", re.DOTALL)
_SAME_SCHEME = {"s3a": "s3", "gcs": "gs"}


class Address(NamedTuple):
    scheme: str
    # A bucket, or a Hub id.
    name: str
    key: str
    revision: str | None = None


def parse_address(text: str | os.PathLike[str]) -> Address | None:
    """None for a local path. An error never quotes `text`, which may hold a secret."""
    if not (match := _SCHEME.match(text := os.fspath(text))):
        return None
    scheme, rest = (match[1] or "").lower(), text[match.end() :].strip()
    name, _, key = rest.partition("/")
    if scheme == "hf" and (repo := _REPO.fullmatch(rest)):
        return Address(scheme, repo[1], (repo[3] or "").strip("/"), repo[2])
    if scheme in ("", "hf") or not _BUCKET.fullmatch(name) or re.search(r"\?[\w-]+=", key):
        raise ConfigError(
            "this is not a valid address. An address looks like s3://BUCKET/PATH, "
            "gs://BUCKET/PATH or hf://datasets/OWNER/NAME/PATH. Do not put credentials in it: "
            "they are read from the cloud's usual settings."
        )
    return Address(_SAME_SCHEME.get(scheme, scheme), name, key.strip("/"))


def locate(address: Address) -> "RemotePath":
    """With a listing of its own. Only the Hub is asked anything yet: once, for a commit to pin."""
    store = f"{address.scheme}://{address.name}"
    if address.scheme == "hf":
        hub.require_valid(address.name)
        commit = hub.pin(address.name, address.revision, ("main",))
        store = f"hf://datasets/{address.name}@{commit}"
    return RemotePath(store, address.key, _Listing(store, address.key))


@dataclass
class _Listing:
    store: str
    top: str
    listed: dict[str, Object] | None = None

    # Before Python 3.12, a `cached_property` would let only one listing be taken at a time.
    @property
    def files(self) -> dict[str, Object]:
        if self.listed is None:
            self.listed = self._list()
        return self.listed

    def _list(self) -> dict[str, Object]:
        store = open_store(self.store)
        found = store.objects(f"{self.top}/".lstrip("/"))
        if not found and self.top:
            found = {key: own for key, own in store.objects(self.top, 1).items() if key == self.top}
        # A key that ends in a slash only marks a folder.
        return {key: own for key, own in found.items() if hub.stays_inside(key)}

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        """The names in each."""
        names: dict[str, set[str]] = defaultdict(set)
        for key in self.files:
            while key != self.top:
                key, _, name = key.rpartition("/")
                names[key].add(name)
        return dict(names)


class _Status(NamedTuple):
    st_size: int
    # Stands in for the time, so that a `stamp` changes with the object's version and only then.
    st_mtime_ns: int
    st_ctime_ns: int = 0
    st_mode: int = 0
    st_uid: int = 0
    st_gid: int = 0
    st_nlink: int = 1


@dataclass(frozen=True)
class RemotePath:
    store: str
    key: str
    _listing: _Listing = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.store}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "RemotePath":
        key = f"{self.key}/{name}".strip("/")
        return RemotePath(self.store, key, self._listing)

    def __reduce__(self) -> tuple[Any, ...]:
        # A file goes to another process without the listing of all others.
        listing = self._listing
        if listing.listed and self.is_file():
            listing = _Listing(self.store, self.key, {self.key: self._stored})
        return RemotePath, (self.store, self.key, listing)

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return self.store.partition("@")[0].rpartition("/")[2], *filter(None, self.key.split("/"))

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self.store, self.key.rpartition("/")[0], self._listing)

    @property
    def parents(self) -> list["RemotePath"]:
        return [self.parent, *self.parent.parents] if self.key else []

    def absolute(self) -> "RemotePath":
        return self

    def resolve(self, strict: bool = False) -> "RemotePath":
        return self

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return self.key in self._listing.files

    def is_dir(self) -> bool:
        return bool(self._listing.files) and self.key in self._listing.folders

    def is_symlink(self) -> bool:
        return False

    def iterdir(self) -> Iterator["RemotePath"]:
        return (self / name for name in sorted(self._listing.folders.get(self.key, ())))

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        first, _, rest = pattern.partition("/")
        if first == "**":
            yield from self.glob(rest)
        for child in self.iterdir():
            if first == "**":
                yield from child.glob(pattern)
            elif fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]

    def stat(self) -> _Status:
        version = xxhash.xxh3_64_intdigest(self._stored.version.encode()) >> 1
        return _Status(self._blocks.size, version)

    def open(self, mode: str = "rb", buffering: int = 0) -> IO[bytes]:
        """To read. No read is short, but at the end."""
        assert mode == "rb"
        return BlockReader(self._blocks)  # type: ignore[return-value]

    def read_bytes(self) -> bytes:
        return self._blocks.read(0, self._blocks.size)

    def write_bytes(self, data: bytes) -> None:
        """The listing stays as it was."""
        open_store(self.store).write(self.key, data)

    @property
    def _stored(self) -> Object:
        if not self.is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return self._listing.files[self.key]

    @cached_property
    def _blocks(self) -> Blocks:
        kind = UnpackedBlocks if self._stored.is_gzip else Blocks
        return kind(self.store, self.key, self._stored)


AnyPath = Path | RemotePath


def relative(path: AnyPath, root: AnyPath) -> PurePath:
    """`path.relative_to(root)`."""
    return PurePath(*path.parts[len(root.parts) :])


def in_order_of_names(paths: Iterable[AnyPath]) -> list[AnyPath]:
    return sorted(paths, key=lambda path: path.parts)


def is_remote(path: object) -> bool:
    return isinstance(path, RemotePath)


def prefetch(path: AnyPath, spans: Iterable[tuple[int, int]]) -> None:
    """Have these (start, stop) bytes of a file on this machine, as they will be read soon."""
    if isinstance(path, RemotePath):
        path._blocks.fetch(spans)


def read_span(path: AnyPath, start: int, size: int) -> bytes:
    """Raises `EOFError` if the file ends before. It allocates no more than the file holds."""
    if start < 0 or size < 0 or start + size > path.stat().st_size:
        raise EOFError("the file is cut short")
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)


def natively(path: AnyPath) -> Any:
    """What a library that opens files itself is given: a local file's name, or else a reader."""
    return path.open() if isinstance(path, RemotePath) else str(path.absolute())

"""What robomix needs of an object store, whether that is S3, Google Cloud Storage or the Hub."""

from typing import NamedTuple, Protocol

PARALLEL_REQUESTS = 32


class Object(NamedTuple):
    # In bytes, as stored.
    size: int
    # An ETag, a generation or a hash: it changes when the bytes do.
    version: str
    # Whether the stored bytes are a compressed form of the file, which a download unpacks.
    is_gzip: bool = False


class Store(Protocol):
    """One bucket, or one commit of a repo. Keys have no leading slash."""

    def objects(self, prefix: str, most: int | None = None) -> dict[str, Object]:
        """List the objects whose keys start with `prefix`, in key order, and at most `most`."""
        ...

    def children(self, prefix: str) -> set[str]:
        """The keys that start with `prefix`, each cut after the first slash that follows it.

        So a folder is given once, with a final slash, and its contents are not listed.
        """
        ...

    def read(self, key: str, version: str, start: int, stop: int) -> bytes:
        """Return exactly the bytes from `start` to `stop` of this `version` of an object.

        An object that has changed or been deleted raises a `DataError`. A failure of the store
        itself raises a plain `RobomixError`, so that it is never mistaken for damaged data.
        """
        ...

    def write(self, key: str, data: bytes) -> None: ...

"""File stamps, by which a cache or an open mixture notices that a file has been rewritten.

A stamp is only valid on one file system. So it is used in cache keys, but never in a fingerprint,
which must survive a move or a copy.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from robomix.base.errors import DataError


class Stamp(NamedTuple):
    """A file's version according to `stat`. A cached result is valid only if all fields match.

    `cp -p`, `rsync -a` and `tar` can replace a file and keep its modification time, but no program
    can set the time of its last status change. The inode is left out, because mounted buckets and
    some network file systems give a file a new one at any time.
    """

    size: int
    modified_ns: int
    status_changed_ns: int
    # A change of these also counts as a status change.
    mode: int
    owner: int
    group: int
    links: int


class _File(Protocol):
    def stat(self) -> Any: ...


def stamp(file: _File) -> Stamp:
    status = file.stat()
    return Stamp(
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
        status.st_mode,
        status.st_uid,
        status.st_gid,
        status.st_nlink,
    )


def has_stamp(path: _File, expected: Sequence[int]) -> bool:
    """Whether a file that is in use is still the same. False also for a file that is gone.

    A status change that new permissions, a new owner or a hard link explain does not count, so
    that `chmod` or `cp -al` does not stop a run.
    """
    try:
        now = stamp(path)
    except OSError:
        return False
    if now == tuple(expected):
        return True
    before = Stamp(*expected)
    if (now.size, now.modified_ns) != (before.size, before.modified_ns):
        return False
    return now._replace(status_changed_ns=before.status_changed_ns) != before


def require_stamp(path: _File, expected: Sequence[int]) -> None:
    """Raise a `DataError` unless a dataset's file still has the `stamp` that it was opened with."""
    if not has_stamp(path, expected):
        raise changed(path)


def changed(path: object) -> DataError:
    """The error for a file that changed while a mixture was using it."""
    return DataError(
        f"{path} changed after the mixture was opened, so old and new data would be mixed. "
        "Open the mixture again."
    )

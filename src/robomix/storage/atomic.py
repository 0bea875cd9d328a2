"""Atomic writes, so that a killed process leaves either the old version or the new one.

One rename replaces one file. But a bundle, a checkpoint or an export is many files, in a folder
that may hold other files or be a mount point, so the folder cannot be swapped as a whole. Writing
many files therefore takes two steps:

1. *Commit.* Everything is written to a hidden folder, which is renamed to `.robomix-committed`.
   The rename fails while another commit is there, so writers take turns.
2. *Settle.* The committed files are moved to their final paths. Any process that finds a commit
   finishes it, which covers a writer that was killed between two moves.

Both steps are safe without a lock, because NFS cannot lock folders (see `_move`). Where locks do
work, writers also wait for processes that are inside `reading`.
"""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from robomix.base.errors import DataError

T = TypeVar("T")

_COMMITTED = ".robomix-committed"
# That folder holds one commit, named with this prefix and a unique id.
_COMMIT = ".robomix-commit-"
# A commit of `new_contents` holds the new items, and the old ones once they have been replaced.
# A commit of `write_files` holds a list of files. Each waits beside its target under a hidden name.
_ITEMS, _REPLACED, _FILES = "items", "replaced", "files.json"

_READ_ATTEMPTS = 30
_WINDOWS = os.name == "nt"

# The folders that this thread has locked, by device and inode.
_held: ContextVar[frozenset[tuple[int, int]]] = ContextVar("held", default=frozenset())


class _ChangedError(DataError):
    """A folder's items were replaced while they were being read."""


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _scratch_in(path.parent)
    try:
        with _naming_full_disk(path):
            yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 `text`, the same bytes on every platform."""
    with new_file(path) as scratch:
        scratch.write_bytes(text.encode())


def write_json(path: Path, value: object) -> None:
    """Replace `path` with indented JSON. NaN and infinity are refused."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def replace_if_unchanged(path: Path, expected: bytes, content: bytes) -> bool:
    """Replace a file that people also edit, unless it no longer holds `expected`.

    The file keeps its mode and, where that is allowed, its owner. A link to it stays a link. Other
    callers wait, and an editor, which takes no lock, can slip in only between the comparison and
    the rename.

    Returns:
        Whether the file was replaced.
    """
    target = path.resolve()
    scratch = _scratch_in(target.parent)
    try:
        with _locked(target.parent), _naming_full_disk(target):
            scratch.write_bytes(content)
            _flush(scratch)
            status = target.stat()
            if not _WINDOWS:
                with suppress(OSError):
                    os.chown(scratch, -1, status.st_gid)
                    os.chown(scratch, status.st_uid, -1)
            shutil.copymode(target, scratch)
            if target.read_bytes() != expected:
                return False
            scratch.replace(target)
            return True
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def claimed(path: Path) -> Iterator[bool]:
    """Yield whether no other process is in such a block for `path`. This never waits.

    It only spares double work: where files cannot be locked, every process gets the claim.
    """
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    # Named like a scratch file, so that one left by a killed process is swept up with those.
    lock = path.with_name(f".{path.name}.partial")
    with lock.open("wb") as file:
        is_free = True
        with suppress(OSError):
            is_free = filelock.lock_descriptor(file.fileno(), blocking=False)
        try:
            yield is_free
        finally:
            if is_free:
                with suppress(OSError):
                    lock.unlink()


@contextmanager
def new_contents(folder: Path) -> Iterator[Path]:
    """Yield an empty scratch folder whose items then move into `folder`, all or none of them.

    Each item replaces the whole file or folder of the same name. Other items of `folder` stay. Any
    number of threads and processes may write at once: all succeed, and the last to commit wins.

    >>> with new_contents(bundle) as scratch:
    ...     write_json(scratch / "manifest.json", manifest)
    ...     tokenizer.save(scratch / "tokenizer")
    """
    with _new_commit(folder) as commit:
        (commit / _ITEMS).mkdir()
        (commit / _REPLACED).mkdir()
        yield commit / _ITEMS


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all of `files`, which maps paths within `folder` to their contents, or none.

    Unlike `new_contents`, this replaces single files, so nested folders keep their other files.
    It raises `OSError`, with no file changed, if one cannot be written or a folder has its name.

    >>> write_files(out, {"assets/arm/norm_stats.json": stats, "robomix-export.json": record})
    """
    with ExitStack() as undo, _new_commit(folder) as commit:
        for number, (name, content) in enumerate(files.items()):
            # The file waits beside its target, so that the move cannot fail for lack of permission
            # or space, or because a nested folder is a link to another disk.
            waiting = _waiting_file(folder / name, commit, number)
            waiting.parent.mkdir(parents=True, exist_ok=True)
            undo.callback(_discard, waiting, commit)
            waiting.write_bytes(content)
            _flush(waiting)
        for target in (folder / name for name in files):
            if target.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
        write_json(commit / _FILES, list(files))


def link(source: str, target: str) -> None:
    """Hard-link a file, or copy it where links are not supported.

    This is a `copy_function` for files that are only ever replaced, never edited in place.
    """
    try:
        os.link(source, target)
    except OSError:  # exFAT and mounted object stores have no hard links.
        shutil.copyfile(source, target)
        _flush(Path(target))


def remove(folder: Path, via: Path) -> None:
    """Delete `folder` if it exists. It first moves into `via`, so nobody sees it half deleted."""
    aside = _scratch_in(via)
    with suppress(FileNotFoundError):
        folder.rename(aside)
    # NFS keeps a file that is still open. It then stays under its scratch name.
    shutil.rmtree(aside, ignore_errors=True)


def newest_folder(folder: Path, name: str) -> Path | None:
    """Find the last committed version of `folder / name`, or return None if there is none.

    This is for readers that must neither write nor delay a writer. The result may be moved or
    replaced at any time, so they must check afterwards that it is still the same.
    """
    committed = folder / _COMMITTED
    # Try twice, because a commit may happen between checking the commits and checking `folder`.
    for _ in range(2):
        waiting = [committed / commit / _ITEMS for commit in _names_in(committed)]
        # robomix 0.1 put its items directly into `committed`.
        for parent in (committed, *waiting, folder):
            if (parent / name).is_dir():
                return parent / name
    return None


def settle(folder: Path) -> None:
    """Finish a committed write in `folder`, if one is pending. Otherwise this writes nothing."""
    if _is_pending(folder):
        with _locked(folder):
            _settle(folder)


@contextmanager
def reading(folder: Path, items: Collection[str]) -> Iterator[None]:
    """Guarantee that, inside the block, the `items` of `folder` all come from the same write.

    The items need not exist, and no write permission is needed. Writers and other readers wait for
    the block to end. Where the folder cannot be locked they do not wait, and the block raises a
    `DataError` if an item was replaced in the meantime. Use `read` to retry instead.
    """
    with _locked(folder):
        # Without write permission the commit stays pending, which is reported below.
        with suppress(OSError):
            settle(folder)
        before = _identities(folder, items)
        if _is_pending(folder):
            raise _ChangedError(
                f"{folder} holds a write that is not finished. Try again. If the process that was "
                "writing it was killed, open the folder once as a user with write permission."
            )
        try:
            yield
        except Exception:
            # A mix of two writes looks like damage, so report the real cause instead.
            _require_unchanged(folder, items, before)
            raise
        _require_unchanged(folder, items, before)


def read(folder: Path, items: Collection[str], reader: Callable[[Path], T]) -> T:
    """Return `reader(folder)`, called inside `reading` and retried if a writer interfered.

    >>> bundle = read(folder, ["manifest.json", "stats.json", "tokenizer"], _read_bundle)
    """

    def attempt() -> T:
        with reading(folder, items):
            return reader(folder)

    # The first try nearly always succeeds, so it skips the slow import of tenacity.
    with suppress(_ChangedError):
        return attempt()
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_ChangedError),
        stop=tenacity.stop_after_attempt(_READ_ATTEMPTS),
        wait=tenacity.wait_random_exponential(0.01, max=0.2),
        reraise=True,
    )(attempt)


@contextmanager
def _new_commit(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, then commit and settle it."""
    folder.mkdir(parents=True, exist_ok=True)
    settle(folder)
    scratch = _scratch_in(folder)
    commit = scratch / f"{_COMMIT}{uuid.uuid4().hex}"
    commit.mkdir(parents=True)
    try:
        with _naming_full_disk(folder):
            yield commit
            for path in commit.rglob("*"):
                if path.is_file():
                    _flush(path)
        with _locked(folder):
            while not _try_commit(scratch, folder):
                _settle(folder)
            _settle(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _naming_full_disk(path: Path) -> Iterator[None]:
    """Make a "disk full" error name `path`. It would otherwise name a scratch file, or nothing."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = str(path)
        raise


def _try_commit(scratch: Path, folder: Path) -> bool:
    try:
        scratch.replace(folder / _COMMITTED)
    except OSError as error:
        # Windows reports an existing folder with a different error code.
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST) or (_WINDOWS and _is_pending(folder)):
            return False
        raise
    return True


def _settle(folder: Path) -> None:
    committed = folder / _COMMITTED
    _adopt_loose_items(committed)
    for commit in (committed / name for name in _names_in(committed)):
        for name in _names_in(commit / _ITEMS):
            _move(commit / _ITEMS / name, folder / name, commit / _REPLACED / name)
        for number, name in enumerate(_listed_files(commit)):
            with suppress(FileNotFoundError):
                _waiting_file(folder / name, commit, number).replace(folder / name)
        # Deleting it in place would empty `_REPLACED` while a slow settler can still reach it.
        remove(commit, via=folder)
    # This fails if it is gone, or if the next commit is there already.
    with suppress(OSError):
        committed.rmdir()


def _move(item: Path, target: Path, replaced: Path) -> None:
    """Replace `target` with `item`, safely even if other processes are making the same move.

    An existing folder has to be removed first, and the danger is that a slow process removes what
    has by now become the new folder. So the old one is not deleted but renamed to `replaced`. That
    can succeed only once: afterwards the name is taken, until the whole commit is removed.
    """
    with suppress(OSError):
        item.replace(target)
        return
    # In this order: a target that was there while the item still waited is the old one.
    if os.path.lexists(target) and os.path.lexists(item):
        with suppress(OSError):
            target.rename(replaced)
    try:
        item.replace(target)
    except OSError:
        if os.path.lexists(item):
            raise


def _adopt_loose_items(committed: Path) -> None:
    """Wrap in a commit the bare items that a killed writer of robomix 0.1 left behind."""
    if loose := [name for name in _names_in(committed) if not name.startswith(_COMMIT)]:
        commit = committed / f"{_COMMIT}0"
        with suppress(FileNotFoundError):
            for part in (commit, commit / _ITEMS, commit / _REPLACED):
                part.mkdir(exist_ok=True)
        for name in loose:
            with suppress(FileNotFoundError):
                (committed / name).rename(commit / _ITEMS / name)


def _listed_files(commit: Path) -> list[str]:
    try:
        return json.loads((commit / _FILES).read_bytes())
    except FileNotFoundError:
        return []


def _waiting_file(target: Path, commit: Path, number: int) -> Path:
    return target.with_name(f"{commit.name}-{number}")


def _discard(waiting: Path, commit: Path) -> None:
    """Remove a waiting file, unless its commit is pending and still needs it."""
    if not (commit.parent.with_name(_COMMITTED) / commit.name).exists():
        waiting.unlink(missing_ok=True)


def _is_pending(folder: Path) -> bool:
    return (folder / _COMMITTED).is_dir()


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []  # Another process has settled it.


def _identities(folder: Path, items: Collection[str]) -> dict[str, tuple[int, int]]:
    found = {}
    for name in items:
        with suppress(OSError):
            status = (folder / name).stat()
            # The time is for file systems that hand out a freed inode again.
            found[name] = status.st_ino, status.st_mtime_ns
    return found


def _require_unchanged(
    folder: Path, items: Collection[str], before: dict[str, tuple[int, int]]
) -> None:
    if _identities(folder, items) != before or _is_pending(folder):
        raise _ChangedError(f"{folder} was written to while it was being read. Try again.")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other threads and processes out of the block, where the folder can be locked."""
    import filelock

    with ExitStack() as stack:
        # Locking the folder itself leaves no file in it, and needs no right to write there.
        # Windows opens no folder, and NFS locks only what is open for writing.
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            status = os.fstat(descriptor)
            key = (status.st_dev, status.st_ino)
            if key not in _held.get():
                filelock.lock_descriptor(descriptor, poll_interval=0.005)
                stack.callback(filelock.unlock_descriptor, descriptor)
                token = _held.set(_held.get() | {key})
                stack.callback(_held.reset, token)
        yield


def _scratch_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}.partial"


def _flush(path: Path) -> None:
    # Without this, a power cut could keep the rename and lose the bytes.
    with path.open("r+b") as file:
        os.fsync(file.fileno())

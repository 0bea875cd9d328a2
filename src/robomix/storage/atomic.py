"""Writing files and folders so that a killed process leaves the old version or the new one."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_COMMITTED = ".robomix-committed"


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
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


@contextmanager
def new_contents(folder: Path) -> Iterator[Path]:
    """Yield an empty scratch folder whose items all replace their namesakes in `folder`, or none.

    Swapping the folder itself would lose the other files in it, and fails on a mount point. So
    one rename commits the scratch folder, and its items then move into place. Readers call
    `settle` first, which finishes the moves if the writer was killed among them.
    """
    folder.mkdir(parents=True, exist_ok=True)
    settle(folder)
    scratch = folder / f".{uuid.uuid4().hex}.partial"
    scratch.mkdir()
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(folder / _COMMITTED)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    settle(folder)


def settle(folder: Path) -> None:
    """Finish a committed `new_contents` write in `folder`, if one is pending."""
    committed = folder / _COMMITTED
    if not committed.is_dir():
        return
    with _locked(folder):
        # Another process may have finished it while this one waited.
        if committed.is_dir():
            for item in sorted(committed.iterdir()):
                _move(item, folder / item.name)
            committed.rmdir()


def _move(item: Path, target: Path) -> None:
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    elif item.is_dir():
        target.unlink(missing_ok=True)
    item.replace(target)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of the block, on file systems that can lock a folder."""
    import filelock

    with ExitStack() as stack:
        # Locking the folder itself leaves no file in it, and needs no right to write there.
        # Windows opens no folder, and NFS locks only what is open for writing.
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            filelock.lock_descriptor(descriptor, poll_interval=0.005)
            stack.callback(filelock.unlock_descriptor, descriptor)
        yield


def _flush(folder: Path) -> None:
    # Without this, a power cut could keep the rename and lose the bytes.
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())

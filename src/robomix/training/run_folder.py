"""Where a run's checkpoints lie, and how they change while other processes read them.

A checkpoint is several files, and no portable call replaces one folder by another. Locks cannot
bridge that gap: some network file systems ignore them, and a reader may not be allowed to write.
So a checkpoint gets a folder of its own that never changes, and one small file says which is
current. Replacing that file is the commit. Readers take no lock and write nothing.

    RUN/checkpoints/
        step-00000500/   renamed into place when whole, and renamed away before it is deleted
        current.json     the pointer
        last/, best/     aliases for people and other programs, renewed after each commit
        best-step-00000200/   the best checkpoint of an earlier stage

An alias is a folder of hard links. A symbolic link would be simpler, but `cp -r best elsewhere`
would copy the link and none of the weights. When a trainer ends it removes the pointer and the
step folders that nobody asked to keep, so a run at rest is just its aliases.
"""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal, TypeVar, get_args

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field
from safetensors import SafetensorError

from robomix.errors import ConfigError, DataError, warn
from robomix.runs import find_launched
from robomix.storage import Json, atomic, reader_of

# Every checkpoint has this file, and no two have the same bytes in it.
RECORD = "checkpoint.json"

Which = Literal["best", "last"]

_CHECKPOINTS = "checkpoints"
_LOCK = ".lock"
_POINTER = "current.json"
_POINTER_VERSION = 1
_STEP_FOLDER = re.compile(r"step-(\d+)")
# robomix 0.1 committed new aliases into this folder, then moved them out one by one.
_RELEASED_COMMIT = ".robomix-committed"

_Result = TypeVar("_Result")
_StepFolder = Annotated[str, Field(pattern=f"^{_STEP_FOLDER.pattern}$")]


class _Pointer(BaseModel):
    """The step folder behind each alias. None: the alias itself is current."""

    format_version: int = _POINTER_VERSION
    last: _StepFolder | None = None
    best: _StepFolder | None = None


_POINTER_READERS = {1: _Pointer.model_validate}


def find_checkpoint(path: Path, which: Which) -> Path:
    """The folder of a run's best or last checkpoint. `path` may also be one checkpoint's folder."""
    if which not in get_args(Which):
        raise ConfigError(f"which must be 'best' or 'last', not {which!r}.")
    if find_launched(path):
        raise ConfigError(
            f"{path} is a run of `robomix launch lerobot`, which `robomix train` cannot go on "
            "from. Use `robomix launch lerobot MIXTURE -- --policy.path=FOLDER`."
        )
    if folder := _resolve(path / _CHECKPOINTS, which):
        return folder
    if folder := _resolve(path / _CHECKPOINTS, "last"):
        warn(f"{path} has had no validation to choose a best checkpoint by; using the last one.")
        return folder
    if path.name in get_args(Which) and (folder := _resolve(path.parent, path.name)):
        return folder
    if (path / RECORD).is_file():
        return path
    raise ConfigError(
        f"{path} holds no checkpoint. Give the output folder of `robomix train`, or of "
        "`robomix launch lerobot`."
    )


def read_whole(path: Path, which: Which, read: Callable[[Path], _Result]) -> _Result:
    """`read(folder)` of a checkpoint, again if a trainer replaced or removed it meanwhile."""
    while True:
        folder = find_checkpoint(path, which)
        before = _record_bytes(folder)
        try:
            result = read(folder)
        except Exception:
            # Without a record the folder is either damaged, or was gone before it was opened.
            if _record_bytes(folder) == before and (before or folder.is_dir()):
                raise
            continue
        after = _record_bytes(folder)
        # A step folder that is gone by now held one checkpoint for as long as it could be read.
        if before and (after == before or (after is None and _step_of(folder) is not None)):
            return result


@contextmanager
def located_write_errors(run: Path) -> Iterator[None]:
    """Turn a failed write in the block, such as one to a full disk, into a `DataError`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise DataError(
            f"Cannot write to {run}: {error}. What was saved before is intact. Free some space "
            "or mend the folder's permissions, then go on with --resume."
        ) from error


class RunFolder:
    """A run's folder as the one process that writes to it sees it.

    It remembers which checkpoint is the last. If that changes behind its back, another trainer is
    at work on a file system that does not lock, and this one stops before it touches anything.
    """

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise ConfigError(f"{path} is a file. Give a folder for the run.")
        self.path = path
        self._root = path / _CHECKPOINTS
        self._known = self._last_record()

    @property
    def last(self) -> Path | None:
        """The folder of the last checkpoint, if there is one."""
        return _resolve(self._root, "last")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out during the block. Raises `ConfigError` at once if one is in."""
        created = not self.path.exists()
        with located_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise self._busy() from None
        except OSError as error:
            warn(f"Cannot lock {self.path} ({error}). Start only one trainer on it at a time.")
        try:
            self._require_no_rival()
            yield
        finally:
            # A call that was refused leaves nothing behind.
            with suppress(OSError):
                if created and {item.name for item in self.path.iterdir()} <= {_LOCK}:
                    (self.path / _LOCK).unlink(missing_ok=True)
                    self.path.rmdir()
            lock.release()

    @contextmanager
    def new_checkpoint(self, record: Json, step: int, *, best: bool, keep: int) -> Iterator[Path]:
        """Yield a folder that holds `record`, to fill. It then becomes `last`, and maybe `best`.

        The newest `keep` step folders stay, this one included. The one that it supersedes stays
        until the next call in any case, which gives its readers time to finish.
        """
        self._require_no_rival()
        with located_write_errors(self.path):
            self._renew_aliases()
            self._prune(max(keep - 1, 0), before=step)
            with _scratch(self._root) as scratch:
                atomic.write_json(scratch / RECORD, record)
                yield scratch
                # safetensors makes its files private, whatever the umask.
                for path in scratch.rglob("*.safetensors"):
                    shutil.copymode(scratch / RECORD, path)
                _flush(scratch)
                # A rival that clears away scratch folders may have taken the first files.
                if (written := _record_bytes(scratch)) is None:
                    raise self._busy()
                self._require_no_rival()
                name = f"step-{step:08d}"
                _replace(self._root / name, scratch)
            self._commit(_Pointer(last=name, best=name if best else None))
            self._known = written
            self._renew_aliases()

    def keep_best_of_stage(self, shares: str | None) -> None:
        """Keep `best` under a name of its own, if other shares than these chose it."""
        folder = _resolve(self._root, "best")
        record = _record_bytes(folder) if folder else None
        if folder is None or record is None:
            return
        best = json.loads(record)["best"]
        if best.get("shares") != shares:
            self._require_no_rival()
            with located_write_errors(self.path):
                self._link(folder, self._root / f"best-step-{best['step']:08d}")

    def tidy(self, step: int, keep: int) -> None:
        """Leave a run that ends at `step` with its aliases and its newest `keep` step folders."""
        if self._last_record() == self._known:
            with located_write_errors(self.path):
                self._renew_aliases()
                (self._root / _POINTER).unlink(missing_ok=True)
                self._prune(keep, before=step + 1)

    def _commit(self, pointer: _Pointer) -> None:
        with _scratch(self._root) as scratch:
            atomic.write_json(scratch / _POINTER, pointer.model_dump())
            _flush(scratch)
            (scratch / _POINTER).replace(self._root / _POINTER)

    def _renew_aliases(self) -> None:
        """Bring the aliases up to the last commit, whether this trainer's or a killed one's."""
        for which in get_args(Which):
            current, alias = _resolve(self._root, which), self._root / which
            if current and _record_bytes(current) != _record_bytes(alias):
                self._link(current, alias)
        _remove(self._root / _RELEASED_COMMIT)

    def _link(self, folder: Path, alias: Path) -> None:
        with _scratch(self._root) as scratch:
            shutil.copytree(folder, scratch, copy_function=atomic.link, dirs_exist_ok=True)
            _replace(alias, scratch)

    def _prune(self, keep: int, before: int) -> None:
        # What killed runs left is as large as checkpoints, so it goes before more is written.
        for leftover in list(self._root.glob(".*.partial")):
            _remove(leftover)
        steps = {f: n for f in self._root.glob("step-*") if (n := _step_of(f)) is not None}
        # Step 0 has learnt nothing, and later steps than this run's were never committed.
        earlier = [folder for folder, number in steps.items() if 0 < number < before]
        kept = sorted(earlier, key=steps.__getitem__, reverse=True)[:keep]
        for folder in steps:
            if folder not in kept and folder != self.last:
                _remove(folder)

    def _last_record(self) -> bytes | None:
        last = self.last
        return _record_bytes(last) if last else None

    def _require_no_rival(self) -> None:
        if self._last_record() != self._known:
            raise self._busy()

    def _busy(self) -> ConfigError:
        return ConfigError(
            f"Another trainer is working in {self.path}. Stop it first, or choose another folder."
        )


def _resolve(root: Path, which: str) -> Path | None:
    # Twice, because a commit may come between reading the pointer and looking for the alias.
    for _ in range(2):
        for name in (getattr(_read_pointer(root), which), f"{_RELEASED_COMMIT}/{which}", which):
            if name and (root / name).is_dir():
                return root / name
    return None


def _read_pointer(root: Path) -> _Pointer:
    path = root / _POINTER
    try:
        stored = json.loads(path.read_bytes())
        return reader_of(stored["format_version"], _POINTER_READERS, str(path))(stored)
    except (OSError, ValueError, KeyError, TypeError):
        # A run at rest has none. If it is damaged, the aliases are still whole.
        return _Pointer()


def _record_bytes(folder: Path) -> bytes | None:
    try:
        return (folder / RECORD).read_bytes()
    except OSError:
        return None


def _step_of(folder: Path) -> int | None:
    match = _STEP_FOLDER.fullmatch(folder.name)
    return int(match[1]) if match else None


def _scratch_path(root: Path) -> Path:
    return root / f".{uuid.uuid4().hex}.partial"


@contextmanager
def _scratch(root: Path) -> Iterator[Path]:
    scratch = _scratch_path(root)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _replace(target: Path, source: Path) -> None:
    with _set_aside(target):
        source.rename(target)


def _remove(folder: Path) -> None:
    with _set_aside(folder):
        pass


@contextmanager
def _set_aside(folder: Path) -> Iterator[None]:
    """Rename `folder` away and delete it after the block, so that nobody sees half of it."""
    aside = _scratch_path(folder.parent)
    with suppress(FileNotFoundError):
        folder.rename(aside)
    yield
    # NFS keeps a file that is still open. The next call of `_prune` tries again.
    shutil.rmtree(aside, ignore_errors=True)


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            _flush_file(path)


def _flush_file(path: Path) -> None:
    # Without this, a power cut could keep a later rename and lose the bytes.
    with path.open("r+b") as file:
        os.fsync(file.fileno())

"""Where a run's checkpoints are stored, and how they are replaced while others read them.

    RUN/checkpoints/
        last/, best/          the checkpoints that people and programs ask for
        step-00000500/        each recent checkpoint, under the name of its step
        best-step-00000200/   the best checkpoint of an earlier stage

All names of a new checkpoint are committed together by `atomic.new_contents`. Readers take no lock
and write nothing: they read again if the checkpoint was replaced meanwhile.

The folders of one checkpoint share their files as hard links. A symbolic link would be simpler, but
`cp -r best elsewhere` would copy the link and none of the weights. When a trainer ends, it removes
the step folders that nobody asked to keep.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal, TypeVar, get_args

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field
from safetensors import SafetensorError

from robomix.base.errors import ConfigError, DataError, warn
from robomix.runs import find_launched
from robomix.storage import Json, atomic, reader_of

# Every checkpoint has this file, and no two have the same bytes in it.
RECORD = "checkpoint.json"

Which = Literal["best", "last"]

_CHECKPOINTS = "checkpoints"
_LOCK = ".lock"
_POINTER = "current.json"
_STEP_FOLDER = re.compile(r"step-(\d+)")

_Result = TypeVar("_Result")
_StepFolder = Annotated[str, Field(pattern=f"^{_STEP_FOLDER.pattern}$")]


class _Pointer(BaseModel):
    """The step folders of `last` and `best`, as a killed trainer of an earlier release left them.

    They may be newer than the folders of those names. None: the folder of that name is current.
    """

    last: _StepFolder | None = None
    best: _StepFolder | None = None


_POINTER_READERS = {1: _Pointer.model_validate}


def find_checkpoint(path: Path, which: Which) -> Path:
    """The folder of a run's best or last checkpoint. `path` may also be one checkpoint's folder."""
    if which not in get_args(Which):
        raise ConfigError(f"which must be 'best' or 'last', not {which!r}.")
    if find_launched(path):
        raise ConfigError(
            f"{path} is a run of `robomix launch lerobot`, which `robomix train` cannot continue "
            "from. Use `robomix launch lerobot MIXTURE -- --policy.path=FOLDER`."
        )
    if folder := _resolve(path / _CHECKPOINTS, which):
        return folder
    if folder := _resolve(path / _CHECKPOINTS, "last"):
        warn(f"{path} has had no validation, so it has no best checkpoint. Using the last one.")
        return folder
    if path.name in get_args(Which) and (folder := _resolve(path.parent, path.name)):
        return folder
    if (path / RECORD).is_file():
        return path
    raise ConfigError(
        f"{path} holds no checkpoint. Give the output folder of `robomix train`, or of "
        "`robomix launch lerobot`."
    )


def run_of(checkpoint: Path) -> Path:
    """The folder of the run that holds `checkpoint`, which may still be being written.

    A checkpoint that was copied out of its run stands for the run itself.
    """
    checkpoint = checkpoint.absolute()
    holders = (folder for folder in checkpoint.parents if folder.name == _CHECKPOINTS)
    return next((folder.parent for folder in holders), checkpoint)


def read_whole(path: Path, which: Which, read: Callable[[Path], _Result]) -> _Result:
    """Call `read` on a checkpoint's folder, and retry if a trainer replaced it meanwhile."""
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
            f"Cannot write to {run}: {error}. What was saved before is intact. Free some space or "
            "fix the folder's permissions, then continue with --resume."
        ) from error


class RunFolder:
    """The writer's view of a run's folder. Only one process writes to it.

    It remembers which checkpoint is the last. If that changes unexpectedly, another trainer is at
    work on a file system without locks, and this one stops before it changes anything.
    """

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise ConfigError(f"{path} is a file. Give a folder for the run.")
        self.path = path
        self._root = path / _CHECKPOINTS
        self._expected_record = self._last_record()

    @property
    def last(self) -> Path | None:
        """The folder of the last checkpoint, if there is one."""
        return _resolve(self._root, "last")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for the block. Raises `ConfigError` if another trainer has the lock."""
        created = not self.path.exists()
        with located_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise self._busy_error() from None
        except OSError as error:
            warn(f"Cannot lock {self.path} ({error}). Start only one trainer on it at a time.")
        try:
            self._require_no_other_trainer()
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
        self._require_no_other_trainer()
        with located_write_errors(self.path):
            self._finish_pending_write()
            self._prune(max(keep - 1, 0), before=step, spared=self._expected_record)
            with atomic.new_contents(self._root) as scratch:
                folder = scratch / f"step-{step:08d}"
                atomic.write_json(folder / RECORD, record)
                yield folder
                # Another trainer that clears scratch folders may have removed the first files.
                written = _record_bytes(folder)
                if written is None:
                    raise self._busy_error()
                # safetensors makes its files private, whatever the umask.
                for path in folder.rglob("*.safetensors"):
                    shutil.copymode(folder / RECORD, path)
                for name in ("last", "best") if best else ("last",):
                    _link(folder, scratch / name)
                self._require_no_other_trainer()
            self._expected_record = written

    def keep_best_of_stage(self, shares: str | None) -> None:
        """Copy `best` to `best-step-N` if it was chosen under other shares than `shares`."""
        self._require_no_other_trainer()
        with located_write_errors(self.path):
            self._finish_pending_write()
            record = _record_bytes(self._root / "best")
            best = json.loads(record)["best"] if record else None
            if best and best.get("shares") != shares:
                with atomic.new_contents(self._root) as scratch:
                    _link(self._root / "best", scratch / f"best-step-{best['step']:08d}")

    def tidy(self, step: int, keep: int) -> None:
        """At the end of a run, remove all step folders but the newest `keep` up to `step`."""
        if self._last_record() == self._expected_record:
            with located_write_errors(self.path):
                self._finish_pending_write()
                self._prune(keep, before=step + 1)

    def _finish_pending_write(self) -> None:
        """Bring `last` and `best` up to what a killed trainer committed."""
        atomic.settle(self._root)
        if (self._root / _POINTER).exists():
            with atomic.new_contents(self._root) as scratch:
                for which in get_args(Which):
                    if folder := _resolve(self._root, which):
                        _link(folder, scratch / which)
            (self._root / _POINTER).unlink()

    def _prune(self, keep: int, before: int, spared: bytes | None = None) -> None:
        """Remove step folders, except the newest `keep` whose step is below `before`.

        The folder whose record has the bytes `spared` also stays.
        """
        # Partial folders of killed runs are as large as checkpoints, so remove them first.
        for leftover in list(self._root.glob(".*.partial")):
            atomic.remove(leftover, via=self._root)
        found = {folder: _step_of(folder) for folder in self._root.glob("step-*")}
        steps = {folder: number for folder, number in found.items() if number is not None}
        # Step 0 has learnt nothing, and later steps than this run's were never committed.
        earlier = [folder for folder, number in steps.items() if 0 < number < before]
        kept = sorted(earlier, key=steps.__getitem__, reverse=True)[:keep]
        for folder in steps:
            if folder not in kept and not (spared and _record_bytes(folder) == spared):
                atomic.remove(folder, via=self._root)

    def _last_record(self) -> bytes | None:
        last = self.last
        return _record_bytes(last) if last else None

    def _require_no_other_trainer(self) -> None:
        if self._last_record() != self._expected_record:
            raise self._busy_error()

    def _busy_error(self) -> ConfigError:
        return ConfigError(
            f"Another trainer is working in {self.path}. Stop it first, or choose another folder."
        )


def _resolve(root: Path, which: str) -> Path | None:
    step_folder = getattr(_read_pointer(root), which)
    if step_folder and (root / step_folder).is_dir():
        return root / step_folder
    return atomic.newest_folder(root, which)


def _read_pointer(root: Path) -> _Pointer:
    path = root / _POINTER
    try:
        stored = json.loads(path.read_bytes())
        return reader_of(stored["format_version"], _POINTER_READERS, str(path))(stored)
    except (OSError, ValueError, KeyError, TypeError):
        # Few runs have one. If it is damaged, `last` and `best` are still whole.
        return _Pointer()


def _record_bytes(folder: Path) -> bytes | None:
    try:
        return (folder / RECORD).read_bytes()
    except OSError:
        return None


def _step_of(folder: Path) -> int | None:
    match = _STEP_FOLDER.fullmatch(folder.name)
    return int(match[1]) if match else None


def _link(folder: Path, name: Path) -> None:
    shutil.copytree(folder, name, copy_function=atomic.link)

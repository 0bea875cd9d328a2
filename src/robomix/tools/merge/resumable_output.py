"""The output folder, in which a merge may be killed at any moment and be run again.

All is first written under `.robomix-merge/`, while an earlier result stays whole. Then that result
loses its `meta/info.json`, and the new files move into place, `meta/` last. So the folder is a
whole dataset or none. Each video bears a label of what it shows, and is found again by that
wherever it lies. No journal can therefore disagree with the files.
"""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import xxhash

from robomix.base.errors import ConfigError, DataError, listing
from robomix.media import video_label
from robomix.mixture import Mixture
from robomix.storage import Json, atomic, read_json_object

_STATE_FOLDER, _CLAIMED = ".robomix-merge", "files.json"
_PARTS = ("videos", "data", "meta")
# What systems leave in a folder that its user takes for empty.
_LITTER = (".DS_Store", "Thumbs.db", "lost+found")


class Output:
    """The output folder, which must be empty or hold only an earlier merge.

    Creating this object writes nothing. `inputs` is a hash of the data that is merged. A dataset
    that was merged from other data is replaced only with `force`.
    """

    def __init__(self, path: Path, mixture: Mixture, inputs: str, force: bool) -> None:
        self._inputs, self._force = inputs, force
        self.path = path.expanduser().absolute()
        self._state_folder = self.path / _STATE_FOLDER
        self._work = self._state_folder / "work"
        # Where `data/` and `meta/` are put together.
        self.draft = self._work / "dataset"
        self._require_no_input(mixture)
        self._require_nothing_to_lose()

    def free_bytes(self, labels: Collection[str]) -> int:
        """The free disk space once `opened` has removed the leftovers that lack these labels."""
        existing = next(path for path in (self.path, *self.path.parents) if path.exists())
        stale = (path for path in self._leftovers(labels) if path.is_file())
        return shutil.disk_usage(existing).free + sum(path.stat().st_size for path in stale)

    def videos(self) -> dict[str, Path]:
        """By label, the videos that earlier runs have finished."""
        paths = [*self.path.glob("videos/**/*.mp4"), *self._work.glob("*.mp4")]
        return {label: path for path in paths if (label := video_label(path))}

    def video_path(self, label: str) -> Path:
        """Where a video waits for the others."""
        return self._work / f"{label}.mp4"

    @contextmanager
    def opened(self, labels: Collection[str]) -> Iterator[None]:
        """Lock the folder, and remove what a killed merge left, except videos with these labels."""
        self._work.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self._state_folder / "lock", timeout=0).acquire()
        except filelock.Timeout:
            raise DataError(
                f"Another merge is writing to {self.path}. Wait for it, or choose another --out."
            ) from None
        with lock:
            for path in self._leftovers(labels):
                _remove(path)
            yield

    def commit(self, videos: Iterable[tuple[str, Path, str]]) -> None:
        """Replace the dataset by `draft` and the videos: each one's label, path and new name."""
        videos = list(videos)
        self._require_nothing_to_lose()
        new = _marks(self.draft) | {_mark(name, path) for _, path, name in videos}
        self._claim(_marks(self.path) | new, self._claimed().get("inputs"))
        (self.path / "meta/info.json").unlink(missing_ok=True)
        self._claim(set(self._claimed()["files"]), self._inputs)
        for label, path, _ in videos:
            path.replace(self.video_path(label))
        for part in _PARTS:
            _remove(self.path / part)
        for label, _, name in videos:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            self.video_path(label).replace(self.path / name)
        for part in ("data", "meta"):
            (self.draft / part).replace(self.path / part)
        self._claim(new, self._inputs)
        _remove(self._work)

    def _leftovers(self, labels: Collection[str]) -> list[Path]:
        return [p for p in self._work.glob("*") if p.suffix != ".mp4" or p.stem not in labels]

    def _claim(self, marks: set[str], inputs: str | None) -> None:
        """Record that a merge wrote these files, and which data the dataset is made of."""
        claim = {"format_version": 1, "files": sorted(marks), "inputs": inputs}
        atomic.write_json(self._state_folder / _CLAIMED, claim)

    def _claimed(self) -> Json:
        with suppress(DataError):
            return read_json_object(self._state_folder / _CLAIMED)
        return {}

    def _require_no_input(self, mixture: Mixture) -> None:
        out = self.path.resolve()
        replaced = [out / part for part in (*_PARTS, _STATE_FOLDER)]
        for entry in mixture.entries:
            location = getattr(getattr(entry, "info", None), "location", None)
            root = Path(location).resolve() if location and Path(location).is_absolute() else None
            if root and (out.is_relative_to(root) or any(map(root.is_relative_to, replaced))):
                raise ConfigError(
                    f"{self.path} would write into {entry.name}, which the mixture reads. "
                    "Choose another --out.",
                    dataset=entry.name,
                )

    def _require_nothing_to_lose(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"{self.path} is a file. Choose another --out.")
        held = sorted(path.name for path in self.path.glob("*") if path.name not in _LITTER)
        if held and _STATE_FOLDER not in held:
            raise ConfigError(
                f"{self.path} holds {listing(held)}, which no merge wrote. "
                "Choose an empty or a new folder as --out."
            )
        claimed = self._claimed()
        if edits := sorted(_marks(self.path).difference(claimed.get("files", ()))):
            names = listing((mark.rpartition(" ")[0] for mark in edits), most=3)
            raise ConfigError(
                f"{self.path} has changed since it was merged, and {names} would be lost. "
                "Move such files away, or choose another --out."
            )
        is_dataset = (self.path / "meta/info.json").exists()
        if is_dataset and claimed.get("inputs") != self._inputs and not self._force:
            raise ConfigError(
                f"{self.path} holds a dataset that was merged from other data, which this merge "
                "would delete. Choose another --out, or pass --force to replace it."
            )


def _marks(root: Path) -> set[str]:
    paths = (path for part in _PARTS for path in (root / part).rglob("*"))
    files = (path for path in paths if path.is_file() and path.name not in _LITTER)
    return {_mark(path.relative_to(root).as_posix(), path) for path in files}


def _mark(name: str, path: Path) -> str:
    """The file's name with its hash or size, which reveals an edit but survives a copy."""
    if path.suffix in (".json", ".jsonl"):
        return f"{name} {xxhash.xxh3_64_hexdigest(path.read_bytes())}"
    return f"{name} {path.stat().st_size}"


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)

"""The results of `robomix validate --episodes`, as a run keeps them.

LOGS/episode_losses/step-00002000/episodes.json    the loss of each episode
LOGS/episode_losses/step-00002000/NAME.parquet     for each dataset, a side table for `join`
"""

import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from typing_extensions import TypedDict

from robomix.base.errors import ConfigError, DataError
from robomix.mixture import Mixture, RobotEntry
from robomix.runs.folders import log_folder
from robomix.sources import recorded_source, write_side_table
from robomix.storage import Json, atomic, digest, read_record
from robomix.transforms import Ints

_FOLDER = "episode_losses"
_SUMMARY = "episodes.json"
_LONGEST_NAME = 60


class FrameLosses(NamedTuple):
    """The loss along one episode: `(n,)` frame numbers as recorded, and the loss of each sample."""

    frames: Ints
    losses: NDArray[np.float32]


class EpisodeLoss(TypedDict):
    """The loss of one episode."""

    dataset: str
    episode: int
    # Whether the run trained on the episode, or held it out.
    split: Literal["train", "val"]
    # The mean over its samples, and the highest loss of one sample with that sample's frame.
    loss: float
    max_loss: float
    max_frame: int
    samples: int


class _Summary(BaseModel):
    format_version: int = 1
    step: int
    # By dataset, the name of its table's file.
    tables: dict[str, str] = {}
    episodes: list[EpisodeLoss] = []


@dataclass(frozen=True)
class EpisodeLosses:
    """A checkpoint's loss on each episode, and along it.

    >>> losses = robomix.validate("run", episodes=True)
    >>> worst = losses.episodes[0]
    >>> frames, values = losses.along(worst["dataset"], worst["episode"])

    Attributes:
        step: the step of the checkpoint that was measured.
        episodes: the episodes, the highest mean loss first. Each is a dict with `dataset`,
            `episode`, `split` ("train" or "val"), `loss`, `max_loss`, `max_frame` and `samples`.
        tables: by dataset, the side table with the loss at each of its frames.
    """

    step: int
    episodes: list[EpisodeLoss]
    tables: dict[str, Path]

    def along(self, dataset: str, episode: int) -> FrameLosses | None:
        """The measured frames of an episode and their losses, or None if it was not measured."""
        import pyarrow.parquet as pq

        if dataset not in self.tables:
            return None
        path, wanted = self.tables[dataset], [("episode_index", "=", episode)]
        try:
            rows = pq.read_table(path, columns=["loss", "loss_measured"], filters=wanted)
        except (OSError, ValueError) as error:
            raise DataError(
                f"{path} is unreadable ({error}). Run `robomix validate --episodes` again."
            ) from error
        frames = np.flatnonzero(rows["loss_measured"].to_numpy())
        return FrameLosses(frames, rows["loss"].to_numpy()[frames]) if len(frames) else None

    def to_json(self) -> Json:
        """What `robomix validate --episodes --json` prints."""
        tables = {name: str(path) for name, path in self.tables.items()}
        return {"step": self.step, "tables": tables, "episodes": self.episodes}

    def copied_to(self, folder: Path) -> "EpisodeLosses":
        """Copy the tables into `folder`, and return these results with the paths of the copies."""
        tables = {name: folder / path.name for name, path in self.tables.items()}
        for name, path in self.tables.items():
            with _writing_to(folder), atomic.new_file(tables[name]) as scratch:
                shutil.copyfile(path, scratch)
        return EpisodeLosses(self.step, self.episodes, tables)


def read_episode_losses(run: str | Path) -> EpisodeLosses | None:
    """What `robomix validate RUN --episodes` has measured, or None if it has not been run.

    If several checkpoints were measured, these are the results of the one with the highest step.
    """
    path = _latest_summary(run)
    if path is None:
        return None
    return _results(read_record(path, _Summary.model_validate), path.parent)


def episode_losses_version(run: str | Path) -> str:
    """A text that changes whenever the result of `read_episode_losses` does. It reads no file."""
    path = _latest_summary(run)
    return f"{path.parent.name} {path.stat().st_mtime_ns}" if path else ""


def _latest_summary(run: str | Path) -> Path | None:
    return max((log_folder(run) / _FOLDER).glob(f"step-*/{_SUMMARY}"), default=None)


class EpisodeLossWriter:
    """Writes the losses of one checkpoint into its run's folder.

    They join those of the other datasets that were measured earlier at the same step.

    Args:
        checkpoint: the checkpoint's folder.
        step: its step.
        mixture: the run's mixture.
        datasets: the names of the datasets that will be added.
        out: a folder to copy their tables to.
    """

    def __init__(
        self,
        checkpoint: Path,
        step: int,
        mixture: Mixture,
        datasets: Sequence[str],
        out: Path | None,
    ) -> None:
        self._folder = log_folder(checkpoint) / _FOLDER / f"step-{step:08d}"
        self._files, self._out = _file_names(mixture.names), out
        if out:
            _require_not_joined([out / self._files[name] for name in datasets], mixture)
        self._new = _Summary(step=step)
        # A folder that cannot be written must fail before the work, and not after it.
        for folder in filter(None, (self._folder, out)):
            with _writing_to(folder):
                folder.mkdir(parents=True, exist_ok=True)

    def add(self, entry: RobotEntry, rows: Ints, losses: NDArray[np.float32]) -> None:
        """Write the table of `entry`, from the `(n,)` losses of its samples at ascending `rows`."""
        episodes, frames = entry.locate(rows)
        starts = np.flatnonzero(np.diff(episodes, prepend=-1))
        parts = zip(np.split(frames, starts[1:]), np.split(losses, starts[1:]), strict=True)
        measured = dict(zip(episodes[starts].tolist(), map(FrameLosses._make, parts), strict=True))
        held_out = set(entry.whole.episodes[entry.held_out].tolist())
        self._new.episodes += [
            {
                "dataset": entry.name,
                "episode": episode,
                "split": "val" if episode in held_out else "train",
                "loss": float(along.losses.mean(dtype=np.float64)),
                "max_loss": float(along.losses.max()),
                "max_frame": int(along.frames[along.losses.argmax()]),
                "samples": len(along.frames),
            }
            for episode, along in measured.items()
        ]
        # A table is joined before any transform or filter, so it needs rows for what those remove.
        source = recorded_source(entry.source)
        has_lost_episodes = any(filtered["episodes"] for filtered in entry.filtered)
        listed = sorted(source.info.lengths if has_lost_episodes else entry.whole.episodes.tolist())
        highest = float(losses.max())

        def columns(episode: int) -> dict[str, NDArray[np.generic]]:
            length = source.info.lengths[episode]
            return _columns(measured.get(episode), length, episode in held_out, highest)

        file = self._new.tables[entry.name] = self._files[entry.name]
        with _writing_to(self._folder), atomic.new_file(self._folder / file) as scratch:
            write_side_table(scratch, source, listed, columns)

    def finish(self) -> EpisodeLosses:
        """Write the summary, and return the results of the datasets that were added."""
        path, new = self._folder / _SUMMARY, self._new
        old = read_record(path, _Summary.model_validate) if path.exists() else new
        others = [episode for episode in old.episodes if episode["dataset"] not in new.tables]
        update = {"tables": old.tables | new.tables, "episodes": others + new.episodes}
        with _writing_to(self._folder):
            atomic.write_text(path, new.model_copy(update=update).model_dump_json())
        results = _results(new, self._folder)
        return results.copied_to(self._out) if self._out else results


def _require_not_joined(paths: Sequence[Path], mixture: Mixture) -> None:
    """Refuse to replace a table that the run was trained with, because it could not be resumed."""
    joined = {Path(t["path"]).resolve(): e.name for e in mixture.robots for t in e.tables}
    for path in paths:
        if name := joined.get(path.resolve()):
            raise ConfigError(
                f"{name}: this run's mixture joins {path}, so that table is never replaced. Choose "
                "another folder for the new tables.",
                dataset=name,
            )


def _results(summary: _Summary, folder: Path) -> EpisodeLosses:
    episodes = sorted(summary.episodes, key=lambda episode: -episode["loss"])
    tables = {name: folder / Path(file).name for name, file in summary.tables.items()}
    return EpisodeLosses(summary.step, episodes, tables)


def _columns(
    along: FrameLosses | None, length: int, is_held_out: bool, highest: float
) -> dict[str, NDArray[np.generic]]:
    """The table's columns for an episode of `length` recorded frames.

    A frame that was not measured gets the loss of the nearest one that was. An episode that the
    entry does not use gets the dataset's `highest` loss, so that no upper limit lets it in. NaN
    would be refused by `keep_frames` and `loss_weight`, which run before `skip_idle` removes it.
    """
    is_measured = np.zeros(length, bool)
    losses, mean = np.full(length, highest, np.float32), highest
    if along is not None:
        is_measured[along.frames] = True
        midpoints = (along.frames[1:] + along.frames[:-1]) / 2
        losses = along.losses[midpoints.searchsorted(np.arange(length))]
        mean = float(along.losses.mean(dtype=np.float64))
    return {
        "loss": losses,
        "episode_loss": np.full(length, mean, np.float32),
        "loss_measured": is_measured,
        "loss_held_out": np.full(length, is_held_out),
    }


def _file_names(names: Sequence[str]) -> Mapping[str, str]:
    """A file name for each dataset. They differ also on a file system that ignores case."""
    stems = {name: re.sub(r"[^\w-]+", "_", name)[-_LONGEST_NAME:] for name in names}
    counts = Counter(stem.casefold() for stem in stems.values())
    return {
        name: f"{stem}{'' if counts[stem.casefold()] == 1 else '-' + digest(name)[:8]}.parquet"
        for name, stem in stems.items()
    }


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write to {folder}: {error}. Free some space, or fix the folder's permissions."
        ) from error

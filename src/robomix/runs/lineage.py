"""What a run and its ancestors trained on, so that a fine-tune can tell if its validation leaks.

A checkpoint holds its whole lineage, since the ancestors' folders may be gone by then.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from pydantic import BaseModel

from robomix.bundle import Bundle
from robomix.errors import listing, numbered, warn
from robomix.mixture import Entry, Mixture, RobotEntry
from robomix.transforms import Ints


class TrainedData(BaseModel):
    """The training episodes of one entry."""

    # Its dataset's name, place and content. Any one tells it again, after a move or a renaming.
    marks: list[str]
    # Runs of ids, as "0-16,18-99": VQA entries have millions.
    episodes: str


class Ancestor(BaseModel):
    """A checkpoint whose weights a run began with, directly or through others."""

    run_id: str
    # Where it was then.
    path: str
    step: int
    trained_on: list[TrainedData]


class _Trained(Protocol):
    """A checkpoint's record, of `robomix train` or of `robomix launch`."""

    run_id: str
    step: int
    trained_on: list[TrainedData] | None
    ancestors: list[Ancestor]


def lineage_of(record: _Trained, path: Path, bundle: Bundle) -> list[Ancestor]:
    """The ancestors of a run that starts from the checkpoint at `path`, oldest first."""
    data = _fitted_data(bundle) if record.trained_on is None else record.trained_on
    latest = Ancestor(run_id=record.run_id, path=str(path), step=record.step, trained_on=data)
    return [*record.ancestors, latest]


def mixture_address(mixture: object) -> str | None:
    """What opens a run's mixture again from any folder; None if it was built in Python."""
    if not isinstance(mixture, str | Path):
        return None
    path = Path(mixture).expanduser()
    return str(path.absolute() if path.exists() else mixture)


def trained_data(mixture: Mixture, position: int) -> list[TrainedData]:
    """The entries that have had a share before this position of the stream."""
    draws = mixture.expected_draws(position)
    return [
        TrainedData(marks=_marks(mixture, entry), episodes=_written(entry.train.episodes))
        for entry in mixture.entries
        if draws[entry.name]
    ]


def _fitted_data(bundle: Bundle) -> list[TrainedData]:
    """For a checkpoint that records no more: all the training episodes of its bundle's robots."""
    roots = {entry.name: entry.fields.get("root") for entry in bundle.manifest.mixture.entries}
    found = []
    for name, dataset in bundle.manifest.datasets.items():
        root = roots.get(name)
        identity = dataset.repo_id or (Path(root).name if root else name)
        marks = [mark for mark in (identity, root, dataset.content) if mark]
        found.append(TrainedData(marks=marks, episodes=_written(np.array(dataset.train_episodes))))
    return found


def warn_about_leaks(mixture: Mixture, ancestors: Sequence[Ancestor]) -> None:
    """Warn for each entry that holds out an episode which an ancestor trained on."""
    by_mark = defaultdict(list)
    for ancestor in ancestors:
        for data in ancestor.trained_on:
            for mark in data.marks:
                by_mark[mark].append((ancestor.path, data.episodes))
    for entry in (entry for entry in mixture.entries if entry.val.frames):
        found = dict.fromkeys(pair for mark in _marks(mixture, entry) for pair in by_mark[mark])
        if message := _leak(entry, [(path, _read(episodes)) for path, episodes in found]):
            warn(f"{entry.name}: {message}", "ancestor_leak", entry.name)


def _leak(entry: Entry, trained: list[tuple[str, set[int]]]) -> str | None:
    held = set(entry.val.episodes.tolist())
    if not (runs := dict.fromkeys(path for path, episodes in trained if held & episodes)):
        return None
    seen = set().union(*(episodes for _, episodes in trained))
    if unseen := sorted(held - seen) or sorted(set(entry.train.episodes.tolist()) - seen):
        choice = f'give the entry "val_episodes": [{listing(unseen[: len(held)], 100)}]'
    else:
        choice = 'record new episodes, and name those in the entry\'s "val_episodes"'
    return (
        f"{listing(runs)} trained on the held-out {numbered('episode', held & seen)}, so "
        f"validation will look better than it is. To hold out only what no ancestor saw, {choice}. "
        'With "split": "stable" and one seed from the first run on, episodes keep their side.'
    )


def _marks(mixture: Mixture, entry: Entry) -> list[str]:
    place = entry.info.location if isinstance(entry, RobotEntry) else None
    return [mark for mark in (mixture.identity(entry.name), place, entry.content_digest) if mark]


def _written(ids: Ints) -> str:
    """Of ids in rising order."""
    breaks = np.flatnonzero(np.diff(ids) != 1)
    firsts, lasts = np.r_[ids[:1], ids[breaks + 1]], np.r_[ids[breaks], ids[-1:]]
    return ",".join(map("{}-{}".format, firsts.tolist(), lasts.tolist()))


def _read(text: str) -> set[int]:
    runs = (run.split("-") for run in text.split(",") if run)
    return {episode for first, last in runs for episode in range(int(first), int(last) + 1)}

"""What a run and its ancestors trained on, so that a fine-tune never validates on that data.

A checkpoint holds its whole lineage, because the ancestors' folders may be deleted later. These
records identify episodes by number. They are needed for VQA entries, and for runs whose bundle has
no episode signatures.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from robomix.bundle import Bundle
from robomix.mixture import History, Mixture, NumberedSplit, Recorded, marks_of, written_ids


class TrainedData(BaseModel):
    """The training episodes of one entry."""

    # The dataset's name, location and content hash. A match on any one of them identifies the
    # dataset after a move or a rename.
    marks: list[str]
    # Ranges of episode ids, such as "0-16,18-99", because a VQA entry can have millions.
    episodes: str


class Ancestor(BaseModel):
    """A checkpoint whose weights a run began with, directly or through others."""

    run_id: str
    # The checkpoint's path when the fine-tune started.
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
    """A path or id that reopens a mixture from any folder; None if it was built in Python."""
    if not isinstance(mixture, str | Path):
        return None
    path = Path(mixture).expanduser()
    return str(path.absolute() if path.exists() else mixture)


def trained_data(mixture: Mixture, position: int) -> list[TrainedData]:
    """List the training episodes of each entry that had a share before stream `position`."""
    draws = mixture.expected_draws(position)
    return [
        TrainedData(marks=marks_of(entry), episodes=written_ids(entry.train.episodes))
        for entry in mixture.entries
        if draws[entry.name]
    ]


def _fitted_data(bundle: Bundle) -> list[TrainedData]:
    """List the bundle's training episodes, for a checkpoint that did not record its own."""
    splits = bundle.manifest.history.numbered
    return [TrainedData(marks=list(split.marks), episodes=split.trained) for split in splits]


def recorded_for_run(
    bundle: Bundle | None, parent: Bundle | None = None, ancestors: Sequence[Ancestor] = ()
) -> Recorded | None:
    """Work out the split and the conventions that a run must open its mixture with.

    Args:
        bundle: the bundle that the run is given or resumes with, whose split it must repeat.
        parent: for a new fine-tune, the bundle of the weights that it starts from.
        ancestors: the lineage of those weights.

    Returns:
        The `recorded` argument of `Mixture.open`, or None if the run has neither bundle.
    """
    if parent is None:
        return bundle.recorded if bundle else None
    covers_robots = not parent.manifest.signatures
    numbered = tuple(
        NumberedSplit(marks=tuple(data.marks), trained=data.episodes, covers_robots=covers_robots)
        for ancestor in ancestors
        for data in ancestor.trained_on
    )
    recorded = bundle.recorded if bundle else parent.manifest.inherited
    return recorded.after(parent.manifest.history | History(numbered=numbered))

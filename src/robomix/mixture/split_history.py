"""What bundles and runs before this mixture trained on, and what they held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from robomix.mixture.config import source_name
from robomix.mixture.entries import Entry, Part, RobotEntry
from robomix.mixture.signatures import SIGNATURE, Signatures
from robomix.transforms import Ints

_SIDED = np.dtype([("signature", SIGNATURE), ("held_out", "?")])
Mask = NDArray[np.bool_]


class NumberedSplit(BaseModel):
    """One entry's split by episode number, from a record that has no signatures."""

    model_config = ConfigDict(frozen=True)

    # As `marks_of` gives them. Any one identifies the dataset, after a move or a renaming.
    marks: tuple[str, ...]
    # As `written_ids` gives them.
    trained: str
    held_out: str = ""
    # The `content_digest` of just those episodes, if it is known.
    content: str | None = None
    # False where signatures cover the robot entries, which they do better than numbers.
    covers_robots: bool = True


@dataclass(frozen=True)
class History:
    """The episodes that were trained on or held out before. Trained ones are never held out."""

    # Signatures, each with whether it was only ever held out. This is how a bundle stores them.
    packed: bytes = b""
    numbered: tuple[NumberedSplit, ...] = ()

    @classmethod
    def of(cls, entries: Sequence[Entry], signatures: Sequence[Signatures]) -> "History":
        """The sides that `entries` have now, given the signatures of their episodes."""
        sided = np.empty(sum(map(len, signatures)), _SIDED)
        sided["signature"] = np.frombuffer(b"".join(part.data for part in signatures), SIGNATURE)
        sided["held_out"] = np.concatenate([entry.held_out for entry in entries])
        return cls(sided.tobytes())

    def __bool__(self) -> bool:
        return bool(self.packed or self.numbered)

    def __or__(self, other: "History") -> "History":
        numbered = tuple(dict.fromkeys([*self.numbered, *other.numbered]))
        if other.packed in (b"", self.packed):
            return History(self.packed, numbered)
        sided = np.frombuffer(self.packed + other.packed, _SIDED)
        trained_first = np.argsort(sided["held_out"], kind="stable")
        _, distinct = np.unique(sided["signature"]["key"][trained_first], return_index=True)
        return History(sided[trained_first[distinct]].tobytes(), numbered)

    @property
    def signatures(self) -> Signatures:
        return np.ascontiguousarray(np.frombuffer(self.packed, _SIDED)["signature"])

    @property
    def held_out(self) -> Mask:
        """For each of `signatures`, whether that episode was only ever held out."""
        return np.frombuffer(self.packed, _SIDED)["held_out"]

    def sides_by_number(self, entry: Entry) -> Iterator[tuple[Mask, Mask]]:
        """For each record of this dataset, yield masks of the trained and the held-out episodes."""
        is_robot, episodes = isinstance(entry, RobotEntry), entry.whole.episodes
        records = [record for record in self.numbered if record.covers_robots or not is_robot]
        marks = set(marks_of(entry)) if records and len(episodes) else set()
        for record in records:
            if marks.isdisjoint(record.marks):
                continue
            trained, held_out = read_ids(record.trained), read_ids(record.held_out)
            if isinstance(entry, RobotEntry) and self._may_be_renumbered(entry, record):
                trained, held_out = episodes, episodes[:0]
            yield np.isin(episodes, trained), np.isin(episodes, held_out)

    def _may_be_renumbered(self, entry: RobotEntry, record: NumberedSplit) -> bool:
        """Whether the recorded numbers can move, and no longer give the recorded content."""
        if record.content in (None, entry.content_digest) or not entry.info.movable:
            return False
        episodes = np.union1d(read_ids(record.trained), read_ids(record.held_out))
        if not np.isin(episodes, entry.whole.episodes).all() or entry.active is not None:
            return True
        lengths = entry.whole.lengths[entry.whole.episodes.searchsorted(episodes)]
        whole = Part(episodes, lengths, np.cumsum(lengths) - lengths)
        columns = replace(entry.columns, episodes=episodes.tolist(), rows=whole.frames)
        return replace(entry, whole=whole, columns=columns).content_digest != record.content

    def after(self, entries: Sequence[RobotEntry], signatures: Sequence[Signatures]) -> "History":
        """Return the history that a bundle of these entries passes on.

        Signatures replace the records by episode number that they cover.
        """
        selected = {mark: entry.whole.episodes for entry in entries for mark in marks_of(entry)}

        def is_covered(record: NumberedSplit) -> bool:
            found = (selected[mark] for mark in record.marks if mark in selected)
            return any(np.isin(read_ids(record.trained), episodes).all() for episodes in found)

        left = tuple(r for r in self.numbered if r.covers_robots and not is_covered(r))
        return History(self.packed, left) | History.of(entries, signatures)


def marks_of(entry: Entry) -> list[str]:
    """Return what identifies an entry's dataset: its name, its location and its content hash."""
    location = entry.info.location if isinstance(entry, RobotEntry) else None
    return [mark for mark in (source_name(entry.config), location, entry.content_digest) if mark]


def written_ids(ids: Ints) -> str:
    """Encode ascending ids as ranges, such as "0-16,18-99", since VQA entries have millions."""
    breaks = np.flatnonzero(np.diff(ids) != 1)
    firsts, lasts = np.r_[ids[:1], ids[breaks + 1]], np.r_[ids[breaks], ids[-1:]]
    return ",".join(map("{}-{}".format, firsts.tolist(), lasts.tolist()))


def read_ids(text: str) -> Ints:
    """The inverse of `written_ids`."""
    runs = (run.split("-") for run in text.split(",") if run)
    ranges = [np.arange(int(first), int(last) + 1) for first, last in runs]
    return np.concatenate([np.empty(0, np.int64), *ranges])

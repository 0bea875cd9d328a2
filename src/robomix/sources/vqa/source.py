"""Rows of image, question and answer: from files, from a known id, or from a user's object."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.base.errors import ConfigError, DataError, naming
from robomix.media import Cells, Pixels, Size, load_image
from robomix.sources.vqa.files import VqaFiles, answer_text, choose_columns, find_files
from robomix.storage import hub


class VqaSource(Protocol):
    """Numbered rows, each with an image, a prompt and a response. Picklable."""

    fingerprint: str
    """A hash of the rows' content, which stays the same if the files are moved."""

    identity: str
    """Equal for two sources that read the same rows."""

    @property
    def groups(self) -> NDArray[np.int64] | None:
        """For each row, the first row with the same image; None if that is unknown."""
        ...

    @property
    def image_hashes(self) -> NDArray[np.uint64] | None:
        """For each row, a hash of its image's bytes or path; None if that is unknown."""
        ...

    def __len__(self) -> int: ...

    def texts(self, rows: Sequence[int]) -> tuple[list[str], list[str]]:
        """The prompts and the responses of `rows`."""
        ...

    def images(self, rows: Sequence[int], box: Size) -> Iterator[Pixels]:
        """The images of `rows`, resized to fit `box`."""
        ...

    def embedded(self, rows: Sequence[int]) -> list[Cells] | None:
        """Where the images of `rows` lie, if they are inside parquet files."""
        ...


@dataclass(frozen=True)
class _KnownDataset:
    """A dataset that OpenTau's mixture files name by a short id."""

    repo_id: str
    question_contains: str = ""
    tidy_answer: Callable[[str], str] | None = None


def _tagged_answer(solution: str) -> str:
    tagged = re.search(r"<answer>(.*?)</answer>", solution, re.DOTALL)
    return tagged.group(1).strip() if tagged else solution


_KNOWN = {
    "clevr": _KnownDataset(
        "MMInstruction/Clevr_CoGenT_TrainA_70K_Complex", tidy_answer=_tagged_answer
    ),
    "cocoqa": _KnownDataset("ThucPD/coco-qa-vi", question_contains="where"),
}
_TRAIN_FILES = ["train*.parquet", "*/train*.parquet"]
_HUB_ID = re.compile(r"[\w.-]+/[\w.-]+")


def open_vqa(
    vqa_id: str | None,
    root: Path | None,
    mapping: Mapping[str, str],
    *,
    revision: str | None,
    name: str,
) -> VqaSource:
    """Open the parquet or JSON Lines file or folder at `root`, or else what `vqa_id` names.

    `mapping` gives the columns of the roles `camera0`, `prompt` and `response`; the usual names
    are inferred.
    """
    if root is None and vqa_id == "dummy":
        return _DatasetObject(_DummyDataset(), {}, name)
    known = _KNOWN.get(vqa_id or "", _KnownDataset(vqa_id or ""))
    return VqaFiles(
        find_files(root or _download(known.repo_id, revision, name), name),
        mapping,
        name,
        question_contains=known.question_contains,
        tidy_answer=known.tidy_answer,
    )


def wrap_dataset(dataset: Any, mapping: Mapping[str, str], name: str) -> VqaSource:
    """Wrap a map-style dataset whose items are dicts of an image, a question and an answer."""
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise ConfigError(
            f"{name}: a dataset object needs __len__ and __getitem__, "
            f"which {type(dataset).__name__} lacks."
        )
    return _DatasetObject(dataset, mapping, name)


def _download(repo_id: str, revision: str | None, name: str) -> Path:
    if repo_id == "vsr":
        raise ConfigError(
            f"{name}: cambridgeltl/vsr_random lists its images as URLs, which robomix does not "
            "fetch. Download them, write a JSON Lines file with the columns image (a path), "
            "question (the caption) and answer (the label), and give it as this entry's root."
        )
    if not _HUB_ID.fullmatch(repo_id) or repo_id.endswith((".parquet", ".jsonl")):
        raise ConfigError(
            f"{name}: {repo_id!r} is not dummy, clevr, cocoqa or a Hub id. To use your own data, "
            "set the entry's root to a parquet or JSON Lines file, or to a folder of them."
        )
    return hub.download_files(repo_id, _TRAIN_FILES, revision=revision)


class _DummyDataset:
    """The `dummy` dataset: plain black, white and gray images in turn."""

    def __len__(self) -> int:
        return 1000

    def __getitem__(self, row: int) -> dict[str, Any]:
        shade, level = [("black", 0), ("white", 255), ("gray", 128)][row % 3]
        return {
            "image": np.full((224, 224, 3), level, np.uint8),
            "question": "What do you see in the image?",
            "answer": f"This is a {shade} image",
        }


class _DatasetObject:
    """A map-style dataset. Reading it all could take hours, so a few rows fingerprint it."""

    groups = image_hashes = None
    _PROBES = 16

    def __init__(self, dataset: Any, mapping: Mapping[str, str], name: str) -> None:
        self._dataset = dataset
        self._name = name
        self._length = len(dataset)
        self._columns = choose_columns(list(self._item(0)), mapping, name) if self._length else {}
        probes = np.linspace(0, self._length - 1, min(self._length, self._PROBES), dtype=int)
        content = (self._length, self.texts(probes.tolist()))
        self.fingerprint = self.identity = xxhash.xxh3_128_hexdigest(ascii(content).encode())

    def __len__(self) -> int:
        return self._length

    def texts(self, rows: Sequence[int]) -> tuple[list[str], list[str]]:
        pairs = [self._cells(row, "prompt", "response") for row in rows]
        return [str(pair[0]) for pair in pairs], [answer_text(pair[1]) for pair in pairs]

    def images(self, rows: Sequence[int], box: Size) -> Iterator[Pixels]:
        for row in rows:
            [cell] = self._cells(row, "camera0")
            with naming(self._name, episode=row):
                image = load_image(cell, box, folder=None, place=f"{self._name}, row {row}")
            yield image

    def embedded(self, rows: Sequence[int]) -> None:
        return None

    def _cells(self, row: int, *roles: str) -> list[Any]:
        item = self._item(row)
        for role in roles:
            if item.get(self._columns[role]) is None:
                raise DataError(
                    f"{self._name}, row {row}: {self._columns[role]!r} is missing. Fix or remove "
                    "that row.",
                    kind="malformed_rows",
                    dataset=self._name,
                    episode=row,
                )
        return [item[self._columns[role]] for role in roles]

    def _item(self, row: int) -> Mapping[str, Any]:
        try:
            item = self._dataset[row]
        except Exception as error:
            # What `add_note` does, which Python 3.10 lacks.
            note = f"Raised by row {row} of the dataset object {self._name}."
            error.__notes__ = [*getattr(error, "__notes__", []), note]
            raise
        if not isinstance(item, Mapping):
            raise ConfigError(
                f"{self._name}: items must be dicts with an image, a question and an answer, "
                f"but row {row} is a {type(item).__name__}.",
                kind="malformed_rows",
                dataset=self._name,
                episode=row,
            )
        return item

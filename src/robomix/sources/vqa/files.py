"""VQA rows in parquet or JSON Lines files. Texts stay in memory; images are read when asked."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from robomix.base import progress
from robomix.base.errors import ConfigError, DataError, RobomixError, listing, naming, nearest
from robomix.base.properties import cached_property
from robomix.media import Cells, Pixels, Size, load_image, parquet_cells
from robomix.storage import CachedResult, cache_dir, digest, stamp

_USUAL_COLUMNS = {
    "camera0": ("image", "camera0", "image_path", "file_name", "img"),
    "prompt": ("prompt", "question", "problem"),
    "response": ("response", "answer", "postfix", "solution"),
}
_SUFFIXES = (".parquet", ".jsonl", ".ndjson")


def find_files(root: Path, name: str) -> list[Path]:
    """`root` if it is a file, or else the tables under it, preferring a `train` split."""
    if root.is_file():
        return [root.absolute()]
    found = sorted(
        path.relative_to(root)
        for path in root.rglob("*")
        if path.suffix in _SUFFIXES and not path.name.startswith(".") and path.is_file()
    )
    if not found:
        raise DataError(f"{name}: no parquet or JSON Lines file at {root}. Check the entry's root.")
    train = [path for path in found if any(part.startswith("train") for part in path.parts)]
    return [root.absolute() / path for path in train or found]


def choose_columns(columns: Sequence[str], mapping: Mapping[str, str], name: str) -> dict[str, str]:
    """The column of each role: the mapped one, else the first of the usual names."""
    chosen = {}
    for role, usual in _USUAL_COLUMNS.items():
        column = mapping.get(role) or next((known for known in usual if known in columns), None)
        if column is None:
            raise ConfigError(
                f"{name}: cannot tell which of the columns {listing(columns)} is the {role}. Name "
                f'it with "data_features_name_mapping": {{"{role}": "COLUMN"}}.'
            )
        if column not in columns:
            raise ConfigError(
                f"{name}: no column {column!r} for {role}. {nearest(str(column), columns)}"
            )
        chosen[role] = column
    return chosen


def answer_text(answer: Any) -> str:
    """An answer as text; of several accepted answers, the first."""
    return str(answer[0] if isinstance(answer, list) and answer else answer)


@dataclass(frozen=True)
class _Table:
    """One file. `paths` is None where the images are embedded in `image_column`."""

    path: Path
    image_column: str
    prompts: pa.Array
    responses: pa.Array
    paths: pa.Array | None

    def cells(self, rows: Sequence[int]) -> Iterator[Any]:
        if self.paths is None:
            return parquet_cells(self.path, self.image_column, rows)
        return iter(self.paths.take(rows).to_pylist())

    def digest(self) -> bytes:
        """A hash of the texts and the image paths; the file's size stands in for embedded bytes."""
        images = stamp(self.path)[0] if self.paths is None else self.paths.to_pylist()
        content = [self.prompts.to_pylist(), self.responses.to_pylist(), images]
        return xxhash.xxh3_128_digest(json.dumps(content).encode())

    def image_hashes(self) -> NDArray[np.uint64]:
        """One number per row, equal for equal images. Kept on disk, as it reads every image."""
        name = digest(str(self.path), self.image_column)
        cached = CachedResult(f"{cache_dir()}/vqa/{name}.hashes", digest(stamp(self.path)))
        if stored := cached.read():
            return np.frombuffer(stored, np.uint64)
        cells = self.cells(list(range(len(self.prompts)))) if len(self.prompts) else ()
        hashes = np.array([_image_hash(cell) for cell in cells], np.uint64)
        # Nothing else of a VQA dataset is cached, so it works without a writable cache.
        with suppress(RobomixError):
            cached.write(hashes.tobytes())
        return hashes


class VqaFiles:
    """A `VqaSource` over files, in order, without the rows that `question_contains` rejects."""

    def __init__(
        self,
        files: Sequence[Path],
        mapping: Mapping[str, str],
        name: str,
        *,
        question_contains: str = "",
        tidy_answer: Callable[[str], str] | None = None,
    ) -> None:
        self._name = name
        self._tidy_answer = tidy_answer
        self._tables = [_read_table(path, mapping, name) for path in files]
        self._starts = np.cumsum([0, *(len(table.prompts) for table in self._tables)])
        prompts = pa.chunked_array([table.prompts for table in self._tables])
        self._kept = np.flatnonzero(pc.match_substring(prompts, question_contains).to_numpy())
        content = b"".join(table.digest() for table in self._tables) + question_contains.encode()
        self.identity = xxhash.xxh3_128_hexdigest(content)
        self.fingerprint = f"{self.identity}{'-tidied' if tidy_answer else ''}"

    def __len__(self) -> int:
        return len(self._kept)

    @cached_property
    def image_hashes(self) -> NDArray[np.uint64]:
        tables = progress.track(self._tables, "Finding repeated images", len(self._tables))
        return np.concatenate([table.image_hashes() for table in tables])[self._kept]

    @cached_property
    def groups(self) -> NDArray[np.int64]:
        _, first, inverse = np.unique(self.image_hashes, return_index=True, return_inverse=True)
        return first[inverse]

    def texts(self, rows: Sequence[int]) -> tuple[list[str], list[str]]:
        prompts, responses = [], []
        for table, file_rows in self._rows_by_file(rows):
            prompts += table.prompts.take(file_rows).to_pylist()
            responses += table.responses.take(file_rows).to_pylist()
        return prompts, list(map(self._tidy_answer or str, responses))

    def images(self, rows: Sequence[int], box: Size) -> Iterator[Pixels]:
        numbers = iter(rows)
        for table, file_rows in self._rows_by_file(rows):
            with naming(self._name):
                cells = table.cells(file_rows)
            for file_row, cell in zip(file_rows, cells, strict=True):
                where = f"{self._name}, row {file_row} of {table.path}"
                with naming(self._name, episode=next(numbers)):
                    image = load_image(cell, box, folder=table.path.parent, place=where)
                yield image

    def embedded(self, rows: Sequence[int]) -> list[Cells] | None:
        file_rows = list(self._rows_by_file(rows))
        if any(table.paths is not None for table, _ in file_rows):
            return None
        return [Cells(table.path, table.image_column, part) for table, part in file_rows]

    def _rows_by_file(self, rows: Sequence[int]) -> Iterator[tuple[_Table, list[int]]]:
        """Split `rows` into runs that lie in one file, as row numbers of that file."""
        unfiltered = self._kept[np.asarray(rows, np.int64)]
        numbers = np.searchsorted(self._starts, unfiltered, side="right") - 1
        pairs = zip(numbers.tolist(), (unfiltered - self._starts[numbers]).tolist(), strict=True)
        for number, run in groupby(pairs, key=lambda pair: pair[0]):
            yield self._tables[number], [file_row for _, file_row in run]


def _image_hash(cell: Any) -> int:
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    return xxhash.xxh3_64_intdigest(cell if isinstance(cell, bytes) else ascii(cell).encode())


def _read_table(path: Path, mapping: Mapping[str, str], name: str) -> _Table:
    read = _read_parquet if path.suffix == ".parquet" else _read_json_lines
    try:
        image_column, values = read(path, mapping, name)
        for role, cells in values.items():
            if None in cells:
                raise DataError(
                    f"{name}: row {cells.index(None)} of {path} has no {role}. "
                    "Fix or remove that row."
                )
        text = pa.large_string()
        return _Table(
            path,
            image_column,
            prompts=pa.array(map(str, values["prompt"]), text),
            responses=pa.array(map(answer_text, values["response"]), text),
            paths=pa.array(values["camera0"], text) if "camera0" in values else None,
        )
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise DataError(f"{name}: cannot read {path}: {error}. Restore the file.") from error


def _read_parquet(
    path: Path, mapping: Mapping[str, str], name: str
) -> tuple[str, dict[str, list[Any]]]:
    """The name of the image column, and each role's values. Embedded images are not read."""
    with pq.ParquetFile(path) as file:
        columns = choose_columns(file.schema_arrow.names, mapping, name)
        image_column = columns["camera0"]
        if file.schema_arrow.field(image_column).type not in (pa.string(), pa.large_string()):
            del columns["camera0"]
        table = file.read(columns=sorted(set(columns.values())))
    return image_column, {role: table[column].to_pylist() for role, column in columns.items()}


def _read_json_lines(
    path: Path, mapping: Mapping[str, str], name: str
) -> tuple[str, dict[str, list[Any]]]:
    columns: dict[str, str] = {}
    values: dict[str, list[Any]] = {role: [] for role in _USUAL_COLUMNS}
    for record in _records(path, name):
        columns = columns or choose_columns(list(record), mapping, name)
        for role, column in columns.items():
            values[role].append(record.get(column))
    images = [cell.get("path") if isinstance(cell, dict) else cell for cell in values["camera0"]]
    values["camera0"] = [cell if isinstance(cell, str) else None for cell in images]
    return columns.get("camera0", ""), values


def _records(path: Path, name: str) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise DataError(
                    f"{name}: line {number} of {path} is not a JSON object. Fix or remove it."
                )
            yield record

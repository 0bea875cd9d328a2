"""Parsing TFRecord files, and the `tf.Example` in each record.

No stored length is trusted: each is checked against the bytes that are really there before anything
is allocated. Damaged data raises a `ValueError` that says what is wrong.
"""

import struct
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

Span = tuple[int, int]
"""The start and the stop of some bytes."""

# The kinds of list in a `tf.train.Feature`, by their field's number.
BYTES, FLOATS, INTEGERS = 1, 2, 3
# No protocol buffer is larger.
MOST_BYTES = 2**31

_HEADER, _CHECKSUM = struct.Struct("<8sI"), struct.Struct("<I")
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def read_records(file: IO[bytes], size: int) -> Iterator[tuple[int, bytes | None]]:
    """Yield each record's data offset and its data, from a file of `size` bytes.

    The data is None if its checksum fails. Raises a `ValueError` if the next record cannot be
    found.
    """
    offset = 0
    while offset < size:
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size:
            raise ValueError(f"is cut short at byte {offset:,}")
        stored, checksum = _HEADER.unpack(header)
        length = int.from_bytes(stored, "little")
        start = offset + _HEADER.size
        if checksum != masked_crc(stored) or length > MOST_BYTES:
            raise ValueError(f"has no valid record at byte {offset:,}")
        if start + length + _CHECKSUM.size > size:
            raise ValueError(f"is cut short in the record at byte {offset:,}")
        data = file.read(length)
        is_intact = file.read(_CHECKSUM.size) == _CHECKSUM.pack(masked_crc(data))
        yield start, data if is_intact else None
        offset = start + length + _CHECKSUM.size


def masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def features(example: bytes) -> dict[str, Span]:
    """The byte range of each key's `Feature` within a serialized `tf.Example`."""
    found = {}
    for outer in _messages(example, (0, len(example))):
        for entry in _messages(example, outer):
            parts = {number: span for number, _, span in _fields(example, entry)}
            key = example[slice(*parts.get(1, (0, 0)))].decode(errors="replace")
            found[key] = parts.get(2, (0, 0))
    return found


def items(data: bytes, feature: Span, kind: int) -> list[Span]:
    """The byte ranges in a `Feature`: one per `BYTES` item, or one per packed run of numbers."""
    found: list[Span] = []
    for number, wire, values in _fields(data, feature):
        if (number, wire) != (kind, _DELIMITED):
            raise ValueError("is stored as a different type from the one in features.json")
        found += [span for number, _, span in _fields(data, values) if number == 1]
    return found


def count(data: bytes, feature: Span, kind: int) -> int:
    """The length of a `Feature`'s list."""
    spans = items(data, feature, kind)
    if kind == INTEGERS:
        runs = (np.frombuffer(data, np.uint8, stop - start, start) for start, stop in spans)
        return sum(int(np.count_nonzero(run < 0x80)) for run in runs)
    return len(spans) if kind == BYTES else sum(stop - start for start, stop in spans) // 4


def split_run(data: bytes, run: Span, kind: int, size: int) -> list[Span]:
    """Where each group of `size` numbers lies in a run of packed floats or integers."""
    start, stop = run
    if kind == INTEGERS:
        last_bytes = np.flatnonzero(np.frombuffer(data, np.uint8, stop - start, start) < 0x80)
        ends = (start + 1 + last_bytes[size - 1 :: size]).tolist()
    else:
        ends = list(range(start + 4 * size, stop + 1, 4 * size))
    return list(pairwise([start, *ends]))


def numbers(feature: bytes, kind: int) -> NDArray[Any]:
    """The flat float32 or int64 values of a whole `Feature`."""
    runs = items(feature, (0, len(feature)), kind)
    return unpacked(b"".join(feature[a:b] for a, b in runs), kind)


def unpacked(packed: bytes, kind: int) -> NDArray[Any]:
    """The float32 or int64 values of a run of packed numbers."""
    if kind == INTEGERS:
        return _varints(np.frombuffer(packed, np.uint8))
    if len(packed) % 4:
        raise ValueError("ends in the middle of a number")
    return np.frombuffer(packed, "<f4")


def inflated(data: bytes, size: int) -> bytes:
    """Decompress a zlib buffer that must hold `size` bytes, without ever allocating more."""
    inflater = zlib.decompressobj()
    try:
        whole = inflater.decompress(data, size + 1)
    except zlib.error:
        raise ValueError("is a damaged zlib buffer") from None
    if len(whole) != size or not inflater.eof:
        raise ValueError(f"does not decompress to the {size:,} bytes that features.json declares")
    return whole


def _messages(data: bytes, message: Span) -> Iterator[Span]:
    return (span for *field, span in _fields(data, message) if field == [1, _DELIMITED])


def _fields(data: bytes, message: Span) -> Iterator[tuple[int, int, Span]]:
    """Each field's number, its wire type and where its value lies."""
    offset, end = message
    while offset < end:
        tag, start = _varint(data, offset, end)
        wire = tag & 7
        if wire == _DELIMITED:
            length, start = _varint(data, start, end)
            offset = start + length
        elif wire == _VARINT:
            offset = _varint(data, start, end)[1]
        else:
            offset = start + _FIXED_SIZES.get(wire, MOST_BYTES)
        if offset > end:
            raise ValueError("is not a valid tf.Example")
        yield tag >> 3, wire, (start, offset)


def _varint(data: bytes, offset: int, end: int) -> tuple[int, int]:
    """Decode the varint at `offset`. Returns its value, and the offset after it."""
    value = shift = 0
    while offset < end and shift < 70:
        byte = data[offset]
        value |= (byte & 0x7F) << shift
        shift += 7
        offset += 1
        if byte < 0x80:
            return value, offset
    raise ValueError("is not a valid tf.Example")


def _varints(packed: NDArray[np.uint8]) -> NDArray[np.int64]:
    ends = np.flatnonzero(packed < 0x80) + 1
    if len(ends) == len(packed):
        return packed.astype(np.int64)
    lengths = np.diff(ends, prepend=0)
    if packed[-1] >= 0x80 or lengths.max() > 10:
        raise ValueError("ends in the middle of a number")
    shifts = 7 * (np.arange(len(packed)) - (ends - lengths).repeat(lengths))
    parts = (packed & 0x7F).astype(np.uint64) << shifts.astype(np.uint64)
    return np.bitwise_or.reduceat(parts, ends - lengths).view(np.int64)

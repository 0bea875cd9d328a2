"""openpi's messages: msgpack, in which NumPy arrays and scalars are maps with byte keys."""

import math
import re
from typing import Any

import msgpack
import numpy as np

from robomix.base.errors import ConfigError

# One byte of msgpack can become a Python object of 60 bytes, so limiting the size of a message is
# not enough.
MOST_VALUES = 1_000_000
_PLAIN_KINDS = "biufSU"
_SIMPLE_DTYPE = re.compile(r"[<>|=]?[A-Za-z]+[0-9]*")


def pack(value: object) -> bytes:
    return msgpack.packb(value, default=_array_as_map)


def unpack(message: bytes | str) -> Any:
    """Decode a message, with arrays as read-only views. Raises `ConfigError` if malformed."""
    if isinstance(message, str):
        raise ConfigError("Send the observation as a binary msgpack frame, not as text.")
    values = 0

    def counted(container: Any) -> Any:
        nonlocal values
        values += len(container) + 1
        if values > MOST_VALUES:
            raise ValueError(f"it has over {MOST_VALUES:,} values outside arrays")
        return container

    try:
        return msgpack.unpackb(
            message,
            object_hook=lambda fields: _map_as_array(counted(fields)),
            list_hook=counted,
            max_array_len=MOST_VALUES,
            max_map_len=MOST_VALUES,
        )
    except (msgpack.UnpackException, ValueError, TypeError, OverflowError) as error:
        reason = str(error)[:200] or type(error).__name__
        raise ConfigError(f"The message is not msgpack in openpi's form: {reason}.") from None


def _array_as_map(value: object) -> dict[bytes, Any]:
    if isinstance(value, np.ndarray) and value.dtype.kind in _PLAIN_KINDS:
        layout = {b"dtype": value.dtype.str, b"shape": value.shape}
        return {b"__ndarray__": True, b"data": value.tobytes(), **layout}
    if isinstance(value, np.generic) and value.dtype.kind in _PLAIN_KINDS:
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    raise TypeError(f"Cannot send a {type(value).__name__}.")


def _map_as_array(fields: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in fields:
        # The value is already a plain one, and nothing here depends on its width.
        return fields.get(b"data")
    if b"__ndarray__" not in fields:
        return fields
    data, dtype, shape = (fields.get(key) for key in (b"data", b"dtype", b"shape"))
    if not (isinstance(data, bytes) and isinstance(dtype, str) and isinstance(shape, list)):
        raise ValueError("an array needs bytes as data, text as dtype and a list as shape")
    # Object arrays would be raw pointers, and NumPy evaluates a structured dtype's text.
    element = np.dtype(dtype) if _SIMPLE_DTYPE.fullmatch(dtype) else None
    if element is None or element.kind not in _PLAIN_KINDS:
        raise ValueError(f"arrays of dtype {dtype!r:.40} are not accepted")
    sides_are_counts = len(shape) <= 32 and all(type(side) is int and side >= 0 for side in shape)
    if not sides_are_counts or math.prod(shape) * element.itemsize != len(data):
        raise ValueError(
            f"{len(data)} bytes do not match an array of {dtype} with the shape {shape[:32]}"
        )
    return np.frombuffer(data, element).reshape(shape)

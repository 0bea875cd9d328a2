"""From a client's message to an observation, and back.

openpi's messages are msgpack, in which NumPy arrays and scalars are maps with byte keys. Their keys
are the client's own, which a `KeyMap` adapts.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgpack
import numpy as np

from robomix.config import CAMERA_ROLE
from robomix.errors import ConfigError, listing, nearest
from robomix.serving.observations import numbers

# One byte of msgpack can become a Python object of sixty, so the size limit alone is too weak.
MOST_VALUES = 1_000_000
_PLAIN_KINDS = "biufSU"
_SIMPLE_DTYPE = re.compile(r"[<>|=]?[A-Za-z]+[0-9]*")
_ROLES = ["state", "prompt", "dataset", "images", "camera0"]


@dataclass(frozen=True)
class KeyMap:
    """Where a client keeps each part of an observation."""

    # Role to the client's keys. Only `state` has several, which are joined in order.
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For observations without one.
    prompt: str | None = None

    @classmethod
    def parse(cls, pairs: Sequence[str], prompt: str | None = None) -> "KeyMap":
        """From `ROLE=KEY` texts, such as `state=observation/joints,observation/gripper`."""
        sources: dict[str, list[str]] = {}
        for pair in pairs:
            role, _, keys = pair.partition("=")
            if not all(keys.split(",")):
                raise ConfigError(f"--key takes ROLE=KEY, as in state=qpos, not {pair!r}.")
            if role not in _ROLES and not CAMERA_ROLE.fullmatch(role):
                raise ConfigError(
                    f"--key {pair}: there is no role {role!r}. {nearest(role, _ROLES)}"
                )
            sources.setdefault(role, []).extend(keys.split(","))
            if role != "state" and len(sources[role]) > 1:
                raise ConfigError(f"--key gives {role} several keys. Only state can join them.")
        return cls(sources, prompt)

    def apply(self, sent: Any) -> Any:
        """The observation in what a client `sent`. Mapped cameras replace its `images`."""
        if not isinstance(sent, dict):
            return sent
        observation = dict(sent)
        cameras: dict[str, Any] = {}
        for role, keys in self.sources.items():
            values = [_lookup(sent, key, role) for key in keys]
            value = values[0] if len(values) == 1 else _joined(values, keys)
            (cameras if role.startswith("camera") else observation)[role] = value
        if cameras:
            observation["images"] = cameras
        if self.prompt is not None and observation.get("prompt") is None:
            observation["prompt"] = self.prompt
        return observation


def pack(value: object) -> bytes:
    return msgpack.packb(value, default=_array_as_map)


def unpack(message: bytes | str) -> Any:
    """The value in a message; its arrays are read-only views. Raises `ConfigError` if malformed."""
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
        raise ValueError(f"{len(data)} bytes are not an array of {dtype} shaped {shape[:32]}")
    return np.frombuffer(data, element).reshape(shape)


def _lookup(sent: dict[Any, Any], key: str, role: str) -> Any:
    """The value at `key`, or else at the path of nested maps that its slashes spell."""
    if key in sent:
        return sent[key]
    value: Any = sent
    for step in key.split("/"):
        if not isinstance(value, dict) or step not in value:
            found = listing(f"{name!r:.60}" for name in sent) or "none"
            raise ConfigError(f"The observation has no {key!r} ({role}). Its keys are: {found}.")
        value = value[step]
    return value


def _joined(values: Sequence[Any], keys: Sequence[str]) -> Any:
    parts = [np.atleast_1d(numbers(value, key)) for value, key in zip(values, keys, strict=True)]
    if len({part.shape[:-1] for part in parts}) > 1:
        shapes = listing(f"{key} {part.shape}" for key, part in zip(keys, parts, strict=True))
        raise ConfigError(f"Cannot join {shapes} into one state: only the last axis may differ.")
    return np.concatenate(parts, axis=-1)

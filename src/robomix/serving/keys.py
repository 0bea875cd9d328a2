"""Mapping the keys that a client or a simulator uses to the keys of an observation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robomix.base.errors import ConfigError, listing, nearest
from robomix.mixture.config import CAMERA_ROLE
from robomix.serving.arrays import numbers

_ROLES = ["state", "prompt", "dataset", "images", "camera0"]
# In place of a key, this says that the robot acts without that camera or feature.
_NOTHING = "none"


@dataclass(frozen=True)
class KeyMap:
    """Where a client keeps each part of an observation."""

    # Role to the client's keys. Only `state` has several, which are joined in order.
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The prompt for observations that have none.
    prompt: str | None = None

    def __post_init__(self) -> None:
        for role, keys in self.sources.items():
            if not keys:
                raise ConfigError(f"{role} has no key. Give it one, or leave it out.")
            if role != "state" and len(keys) > 1:
                raise ConfigError(
                    f"{role} has several keys, but only the state can be joined from several. "
                    "Give it one key."
                )

    @classmethod
    def parse(cls, pairs: Sequence[str], prompt: str | None = None) -> "KeyMap":
        """Parse `ROLE=KEY` options, such as `state=observation/joints,observation/gripper`."""
        sources: dict[str, list[str]] = {}
        for pair in pairs:
            role, _, keys = pair.partition("=")
            if not all(keys.split(",")):
                raise ConfigError(f"--key takes ROLE=KEY, as in state=qpos, not {pair!r}.")
            sources.setdefault(role, []).extend(keys.split(","))
        return cls(sources, prompt)

    def require_roles(self, features: Collection[str]) -> None:
        """Raise if a role is neither a standard one nor one of the policy's input `features`."""
        known = list(dict.fromkeys([*_ROLES, *features]))
        for role in self.sources:
            if role not in known and not CAMERA_ROLE.fullmatch(role):
                raise ConfigError(
                    f"The key mapping has an unknown role {role!r}. {nearest(role, known)}"
                )

    def apply(self, sent: Any, *, one_step: bool = False) -> Any:
        """Build an observation from what a client `sent`. Mapped cameras replace its `images`.

        With `one_step`, the values have no history axis, so each part of the state is flattened, as
        a dataset's columns are.
        """
        if not isinstance(sent, dict):
            return sent
        observation = dict(sent)
        cameras: dict[str, Any] = {}
        for role, keys in self.sources.items():
            target = cameras if CAMERA_ROLE.fullmatch(role) else observation
            if role not in ("state", "prompt", "dataset", "images") and keys[0] == _NOTHING:
                target[role] = None
                continue
            values = [_lookup(sent, key, role) for key in keys]
            if one_step and role == "state":
                values = [
                    numbers(value, key).ravel() for value, key in zip(values, keys, strict=True)
                ]
            target[role] = values[0] if len(values) == 1 else _joined(values, keys)
        if cameras:
            observation["images"] = cameras
        if self.prompt is not None and observation.get("prompt") is None:
            observation["prompt"] = self.prompt
        return observation


def _lookup(sent: dict[Any, Any], key: str, role: str) -> Any:
    """Find `key` in `sent`, either as it is or as a slash-separated path into nested dicts."""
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

"""Putting each dataset's cameras into the slots where a pretrained policy expects them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from robomix.base.errors import ConfigError, listing, nearest
from robomix.integrations.launching import Slots
from robomix.integrations.lerobot.robots import policy_key
from robomix.mixture import Mixture, Mount, RobotEntry, mount_of

# Rules for giving a dataset's camera a policy's slot, best first: the same mount, any wrist for a
# wrist, and then any mount.
_MATCHES: list[Callable[[Mount, Mount], bool]] = [
    lambda given, wanted: given == wanted,
    lambda given, wanted: Mount.SCENE not in (given, wanted),
    lambda given, wanted: True,
]


@dataclass(frozen=True)
class ExpectedCameras:
    """The cameras of a policy's config. A camera's index among them is its slot."""

    keys: Sequence[str]
    # The user's `--rename_map`, from a dataset's name to one of `keys`.
    rename_map: Mapping[str, str] = field(default_factory=dict)
    # By dataset, the slots in which the policy has seen its cameras, if robomix trained it.
    seen: Mapping[str, Slots] = field(default_factory=dict)
    # Whether the user listed the cameras, in which case any others are dropped.
    is_complete: bool = False

    def slots(self, mixture: Mixture) -> dict[str, Slots]:
        """Assign each entry's cameras to the policy's slots, and return them by entry name.

        Cameras that cannot be matched by name keep the mixture's order and alignment.
        """
        self._require_known_names(mixture)
        named = {entry.name: self._by_name(entry) for entry in mixture.robots}
        usual = self._usual_slots(mixture.robots, named)
        placed = {}
        for entry in mixture.robots:
            slots = {slot: key for key, slot in named[entry.name].items()}
            for old_slot, key in sorted(entry.cameras.items()):
                if key not in named[entry.name]:
                    new_slot = usual[old_slot]
                    if new_slot in slots:
                        new_slot = next(slot for slot in count() if slot not in slots)
                    slots[new_slot] = key
            most = len(self.keys) if self.is_complete else None
            placed[entry.name] = {s: slots[s] for s in sorted(slots) if most is None or s < most}
        return placed

    def describe(self, mixture: Mixture) -> Iterator[str]:
        """Yield a summary line for each slot whose camera has another name than the policy's."""
        assigned: dict[int, dict[str, None]] = defaultdict(dict)
        for entry in mixture.robots:
            for slot, key in entry.cameras.items():
                if slot >= len(self.keys) or self._renamed(key) != self.keys[slot]:
                    assigned[slot][policy_key(key)] = None
        for slot, keys in sorted(assigned.items()):
            if slot < len(self.keys):
                yield f"The policy's camera {self.keys[slot]} gets {listing(keys)}."
            else:
                yield f"The policy gets one more camera: {listing(keys)}."

    def _renamed(self, key: str) -> str:
        return self.rename_map.get(policy_key(key), policy_key(key))

    def _by_name(self, entry: RobotEntry) -> dict[str, int]:
        """Match an entry's cameras to slots by name, trying the most reliable rule first."""
        whole = {key: slot for slot, key in enumerate(self.keys)}
        last_parts = {_last_part(key): slot for key, slot in whole.items()}
        before = {key: slot for slot, key in self.seen.get(entry.name, {}).items()}
        elsewhere = {_last_part(k): s for seen in self.seen.values() for s, k in seen.items()}
        rules: list[Callable[[str], int | None]] = [
            lambda key: whole.get(self.rename_map.get(policy_key(key), "")),
            before.get,
            lambda key: whole.get(policy_key(key)),
            lambda key: last_parts.get(_last_part(key)),
            lambda key: elsewhere.get(_last_part(key)),
        ]
        found: dict[str, int] = {}
        for rule in rules:
            for key in entry.cameras.values():
                slot = rule(key)
                if slot is not None and key not in found and slot not in found.values():
                    found[key] = slot
        return found

    def _usual_slots(
        self, entries: Sequence[RobotEntry], named: Mapping[str, Mapping[str, int]]
    ) -> dict[int, int]:
        """Map the mixture's slots to the policy's: by name, then by mount, then in order."""
        votes = Counter(
            (old_slot, named[entry.name][key])
            for entry in entries
            for old_slot, key in entry.cameras.items()
            if key in named[entry.name]
        )
        usual: dict[int, int] = {}
        for (old_slot, slot), _ in votes.most_common():
            if old_slot not in usual and slot not in usual.values():
                usual[old_slot] = slot
        mounts = {s: mount_of(key) for e in reversed(entries) for s, key in e.cameras.items()}
        expected = [mount_of(key) for key in self.keys]
        # Names such as camera1 say nothing about the mount, and then only the order decides.
        names_a_wrist = any(mount != Mount.SCENE for mount in expected)
        for is_match in _MATCHES if names_a_wrist else _MATCHES[-1:]:
            for old_slot in sorted(mounts.keys() - usual.keys()):
                for slot, mount in enumerate(expected):
                    if slot not in usual.values() and is_match(mounts[old_slot], mount):
                        usual[old_slot] = slot
                        break
        surplus = sorted(mounts.keys() - usual.keys())
        return usual | dict(zip(surplus, count(len(expected))))

    def _require_known_names(self, mixture: Mixture) -> None:
        cameras = sorted(
            {policy_key(k) for entry in mixture.robots for k in entry.cameras.values()}
        )
        for source, target in self.rename_map.items():
            if source not in cameras:
                hint = nearest(source, cameras or ["(no cameras)"])
                raise ConfigError(f"--rename_map: no dataset has a camera {source!r}. {hint}")
            if target not in self.keys:
                hint = nearest(target, self.keys or ["(no cameras)"])
                raise ConfigError(f"--rename_map: the policy has no camera {target!r}. {hint}")
        for entry in mixture.robots:
            renamed = Counter(map(self._renamed, entry.cameras.values()))
            if twice := [key for key, times in renamed.items() if times > 1]:
                raise ConfigError(
                    f"{entry.name}: --rename_map leaves two of its cameras with the name "
                    f"{twice[0]}. Rename the other one too.",
                    dataset=entry.name,
                )


def _last_part(key: str) -> str:
    return key.rpartition(".")[2].lower()

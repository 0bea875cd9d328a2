"""Giving each camera a slot, which is all that a policy knows of it.

Every slot costs compute for every sample, so cameras that never appear together share one. But a
scene camera never shares with a wrist camera, nor a left wrist with a right one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from robomix.mixture.camera_mounts import Mount, mount_of
from robomix.mixture.column_mapping import colour_cameras
from robomix.mixture.entries import RobotEntry
from robomix.mixture.recorded import RecordedOrder
from robomix.mixture.stated_orders import Names, StatedOrder, are_followed

# Slot to the source's name for a camera.
Slots = Mapping[int, str]


class _Camera(NamedTuple):
    name: str
    mount: Mount
    # Set where an existing file gives its slot to another camera of the same dataset too.
    is_displaced: bool = False


# One dataset's cameras in their stored order, each with the source's name for it.
_Layout = dict[_Camera, str]


def camera_names(cameras: Slots) -> dict[int, str]:
    """By slot, the name under which a camera is matched with those of other datasets.

    That is the last part of its key in small letters, or the whole key where that part repeats.
    """
    words = {slot: re.split(r"[./]", key)[-1].lower() for slot, key in sorted(cameras.items())}
    counts = Counter(words.values())
    return {slot: word if counts[word] == 1 else cameras[slot] for slot, word in words.items()}


def stored_slots(entry: RobotEntry) -> dict[int, str]:
    """The slots that it has alone, if it states none."""
    return dict(enumerate(colour_cameras(entry.info)))


def aligned_slots(
    entries: Sequence[RobotEntry], recorded: Mapping[str, RecordedOrder]
) -> dict[str, dict[int, str]]:
    """By name, the slots of each entry that states none, so that a camera's name has one slot.

    That is its slot in the bundle, else one that is stated, else its slot in the first entry that
    has it. An entry that the bundle has `recorded` keeps its slots.
    """
    unstated = {entry.name: stored_slots(entry) for entry in entries if entry.may_move_cameras}
    stated = [entry for entry in entries if entry.name not in unstated]
    is_followed = are_followed(
        [_stated_order(entry) for entry in stated], map(_in_order, unstated.values())
    )
    slots = CameraSlots(
        (order.cameras for order in recorded.values()),
        (entry.cameras for entry, follow in zip(stated, is_followed, strict=True) if follow),
    )
    as_before = {
        name: dict(recorded[name].cameras)
        for name, cameras in unstated.items()
        if name in recorded and sorted(recorded[name].cameras.values()) == sorted(cameras.values())
    }
    layouts = {
        name: slots.layout_of(cameras)
        for name, cameras in unstated.items()
        if name not in as_before
    }
    slots.add_as_stored(list(layouts.values()))
    return as_before | {name: slots.keys_by_slot(layout) for name, layout in layouts.items()}


def _in_order(cameras: Slots) -> Names:
    return tuple(camera_names(cameras).values())


def _stated_order(entry: RobotEntry) -> StatedOrder:
    stored = [key for key in entry.info.cameras if key in entry.cameras.values()]
    return StatedOrder(_in_order(dict(enumerate(stored))), _in_order(entry.cameras))


def _cameras_by_slot(cameras: Slots) -> dict[int, _Camera]:
    names = camera_names(cameras)
    return {slot: _Camera(name, mount_of(cameras[slot])) for slot, name in names.items()}


def _companions(layouts: Iterable[_Layout]) -> dict[_Camera, set[_Camera]]:
    """For each camera, those that some dataset has beside it."""
    companions: dict[_Camera, set[_Camera]] = defaultdict(set)
    for layout in layouts:
        for camera in layout:
            companions[camera].update(layout)
    return companions


def _can_share(mounts: Collection[Mount]) -> bool:
    if Mount.SCENE in mounts:
        return len(mounts) == 1
    return not (Mount.LEFT_WRIST in mounts and Mount.RIGHT_WRIST in mounts)


class CameraSlots:
    """The slot of each camera so far. A camera keeps the slot that it was first given.

    Args:
        followed: groups of datasets that have their slots already. The first group that has a
            camera gives it the slot that is commonest there.
    """

    def __init__(self, *followed: Iterable[Slots]) -> None:
        self._slots: dict[_Camera, int] = {}
        self._mounts: dict[int, set[Mount]] = defaultdict(set)
        for group in followed:
            uses = Counter(pair for cameras in group for pair in _cameras_by_slot(cameras).items())
            for (slot, camera), _ in uses.most_common():
                self._slots.setdefault(camera, slot)
                self._mounts[slot].add(camera.mount)

    def layout_of(self, cameras: Slots) -> _Layout:
        layout, taken = {}, set()
        for stored, camera in _cameras_by_slot(cameras).items():
            slot = self._slots.get(camera)
            is_displaced = slot is not None and slot in taken
            layout[camera._replace(is_displaced=is_displaced)] = cameras[stored]
            taken.add(slot)
        return layout

    def keys_by_slot(self, layout: _Layout) -> dict[int, str]:
        """Two cameras that got one slot before they were seen together are moved apart."""
        keys: dict[int, str] = {}
        for camera, key in layout.items():
            slot = self._slots[camera]
            keys[max(*self._mounts, *keys) + 1 if slot in keys else slot] = key
        return dict(sorted(keys.items()))

    def add(self, layouts: Sequence[_Layout]) -> None:
        """Place the cameras that have no slot yet.

        This is graph colouring, by the DSATUR heuristic: the camera with the fewest slots open to
        it goes next. Among equals the commonest goes first, so it tends to get slot 0.
        """
        is_first, companions = not self._slots, _companions(layouts)
        uses = Counter(camera for layout in layouts for camera in layout)
        waiting = {
            camera: self._slots_of(companions[camera])
            for camera in uses
            if camera not in self._slots
        }
        while waiting:
            camera = min(waiting, key=lambda c: (c.mount, -len(waiting[c]), -uses[c]))
            slot = self._place(camera, taken=waiting.pop(camera))
            for other in companions[camera] & waiting.keys():
                waiting[other].add(slot)
        if is_first:
            self._put_wrists_second()

    def add_as_stored(self, layouts: Sequence[_Layout]) -> None:
        """As `add`, but a camera keeps its stored slot, unless a companion has that slot."""
        companions = _companions(layouts)
        for layout in layouts:
            for slot, camera in enumerate(layout):
                if camera not in self._slots and slot not in self._slots_of(companions[camera]):
                    self._slots[camera] = slot
                    self._mounts[slot].add(camera.mount)
            for camera in layout:
                if camera not in self._slots:
                    self._place(camera, taken=self._slots_of(companions[camera]))

    def _slots_of(self, cameras: Iterable[_Camera]) -> set[int]:
        return {self._slots[camera] for camera in cameras if camera in self._slots}

    def _place(self, camera: _Camera, taken: set[int]) -> int:
        shared = (
            slot
            for slot, mounts in sorted(self._mounts.items())
            if slot not in taken and _can_share({camera.mount, *mounts})
        )
        # An existing file may have left slot 0 free for a scene camera.
        first = 1 if self._mounts and camera.mount != Mount.SCENE else 0
        slot = next(shared, next(slot for slot in count(first) if slot not in self._mounts))
        self._slots[camera] = slot
        self._mounts[slot].add(camera.mount)
        return slot

    def _put_wrists_second(self) -> None:
        """Pretrained policies expect a scene camera, the left wrist and the right wrist."""
        scenes = [slot for slot, mounts in self._mounts.items() if Mount.SCENE in mounts]
        wrists = [slot for slot in self._mounts if slot not in scenes]
        numbers = {slot: n for n, slot in enumerate([*scenes[:1], *wrists, *scenes[1:]])}
        self._slots = {camera: numbers[slot] for camera, slot in self._slots.items()}
        self._mounts = defaultdict(set, {numbers[s]: mounts for s, mounts in self._mounts.items()})

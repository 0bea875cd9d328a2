"""Giving each camera a slot, which is all that a policy knows of it.

Every slot costs compute for every sample, so cameras that never appear together share one. But a
scene camera never shares with a wrist camera, nor a left wrist with a right one.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from typing import NamedTuple

from robomix import limits
from robomix.checks import camera_fields, camera_slots
from robomix.errors import listing
from robomix.mixture import Mount, RobotEntry, mount_of
from robomix.pooling import fields_text
from robomix.survey.draft import MAPPING, Draft


class _Camera(NamedTuple):
    name: str
    mount: Mount
    # Set where an existing file gives its slot to another camera of the same dataset too.
    is_displaced: bool = False


# One dataset's cameras in their stored order, each with the source's name for it.
_Layout = dict[_Camera, str]


def assign_slots(drafts: Sequence[Draft], listed: Iterable[RobotEntry] = ()) -> None:
    """Write each draft's cameras, leaving out those without videos.

    Args:
        listed: the entries of an existing file, whose slots are followed.
    """
    slots = _Slots(listed)
    layouts = [slots.layout_of(draft.entry) for draft in drafts]
    recorded = [
        {camera: key for camera, key in layout.items() if key not in draft.cameras_without_videos}
        for draft, layout in zip(drafts, layouts, strict=True)
    ]
    slots.add(recorded)
    # The others get slots too, for the comments, but take none from a camera that has videos.
    slots.add(layouts)
    for draft, layout, used in zip(drafts, layouts, recorded, strict=True):
        if draft.entry.info.cameras:
            _write(draft, slots.keys_by_slot(used), slots.keys_by_slot(layout))


def _write(draft: Draft, used: dict[int, str], declared: dict[int, str]) -> None:
    entry = draft.entry
    fitting = {slot: key for slot, key in used.items() if slot < limits.CAMERAS}
    draft.set(camera_fields(entry, fitting))
    if surplus := [key for slot, key in used.items() if slot not in fitting]:
        draft.choices.append(
            f"{listing(surplus)} is left out, because a batch has at most {limits.CAMERAS} slots."
        )
    if others := [key for key in entry.info.cameras if key not in entry.cameras.values()]:
        draft.choices.append(
            f"{listing(others)} takes no slot. Only colour cameras get one, unless you list others."
        )
    if draft.cameras_without_videos:
        absent = listing(draft.cameras_without_videos)
        effect = "that is left out" if used else "the dataset is trained on without images"
        fields = camera_fields(entry, declared)
        restored = fields_text(fields.get(MAPPING, fields)) + f" under {MAPPING}" * (
            MAPPING in fields
        )
        draft.choices.append(
            f"There is no video of {absent}, so {effect}. After restoring the videos, replace "
            f"the entry's cameras with {restored}."
        )


def _cameras_by_slot(entry: RobotEntry) -> dict[int, _Camera]:
    names = camera_slots(entry)
    return {slot: _Camera(name, mount_of(entry.cameras[slot])) for name, slot in names.items()}


def _can_share(mounts: Collection[Mount]) -> bool:
    if Mount.SCENE in mounts:
        return len(mounts) == 1
    return not (Mount.LEFT_WRIST in mounts and Mount.RIGHT_WRIST in mounts)


class _Slots:
    """The slot of each camera so far. A camera keeps the slot that it was first given."""

    def __init__(self, listed: Iterable[RobotEntry]) -> None:
        self._slots: dict[_Camera, int] = {}
        self._mounts: dict[int, set[Mount]] = defaultdict(set)
        uses = Counter(pair for entry in listed for pair in _cameras_by_slot(entry).items())
        for (slot, camera), _ in uses.most_common():
            self._slots.setdefault(camera, slot)
            self._mounts[slot].add(camera.mount)

    def layout_of(self, entry: RobotEntry) -> _Layout:
        layout, taken = {}, set()
        for stored, camera in _cameras_by_slot(entry).items():
            slot = self._slots.get(camera)
            is_displaced = slot is not None and slot in taken
            layout[camera._replace(is_displaced=is_displaced)] = entry.cameras[stored]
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
        is_first = not self._slots
        companions: dict[_Camera, set[_Camera]] = defaultdict(set)
        for layout in layouts:
            for camera in layout:
                companions[camera].update(layout)
        uses = Counter(camera for layout in layouts for camera in layout)
        waiting = {
            camera: {self._slots[other] for other in companions[camera] if other in self._slots}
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

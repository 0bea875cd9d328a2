"""Reading the older versions of a stream's state. Only the newest version is written.

| Version | What it changed |
|---|---|
| 2 | Always has `contents`, `stages`, `conventions` and `shuffle`, which were optional |
"""

from robomix.mixture import Entry, RobotEntry
from robomix.storage import Json, Migrations


def _version_1_to_2(state: Json) -> Json:
    """The earliest states have no `contents`, so their texts and columns cannot be checked."""
    return {"contents": None, "stages": [], "conventions": 1, "shuffle": "frames"} | state


MIGRATIONS = Migrations({1: _version_1_to_2}, key="version")


def earliest_camera_slots(entry: Entry) -> dict[int, str] | None:
    """The slots in the fingerprint of a state without `contents`.

    The release that wrote those gave every camera a slot, also a depth camera, unless the entry
    chose its cameras.
    """
    if not isinstance(entry, RobotEntry):
        return None
    is_chosen = entry.config.cameras is not None or entry.config.mapped_cameras
    return entry.cameras if is_chosen else dict(enumerate(entry.info.cameras))

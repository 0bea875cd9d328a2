"""What a policy's folder passes on to a fine-tune, wherever that folder is copied to.

FOLDER/robomix/origin.json
FOLDER/robomix/bundle
"""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from robomix.bundle import Bundle
from robomix.media import Size
from robomix.runs.launched import BUNDLE, FOLDER, is_launched, link_bundle, read_launched
from robomix.runs.lineage import Ancestor, lineage_of
from robomix.storage import atomic, read_record

_RECORD = "origin.json"


class Origin(NamedTuple):
    """How a policy was trained."""

    bundle: Bundle
    # The checkpoints that the weights came through, oldest first, including this policy's.
    lineage: list[Ancestor]
    image_size: Size
    # For each of the policy's cameras, its slot in the bundle's datasets. Empty if unknown.
    slots: list[int]


class _Record(BaseModel):
    format_version: int = 1
    lineage: list[Ancestor]
    image_size: Size
    slots: list[int]


def write_origin(folder: Path, origin: Origin, bundle_folder: Path) -> None:
    """Write `origin` into a policy's folder. Its bundle is linked from `bundle_folder`."""
    link_bundle(bundle_folder, folder / FOLDER)
    record = _Record(lineage=origin.lineage, image_size=origin.image_size, slots=origin.slots)
    atomic.write_json(folder / FOLDER / _RECORD, record.model_dump(mode="json"))


def read_origin(folder: Path) -> Origin | None:
    """The origin of a policy's folder, or None if robomix did not train it."""
    path = folder / FOLDER / _RECORD
    if not path.is_file():
        return _of_checkpoint(folder.resolve())
    record = read_record(path, _Record.model_validate)
    bundle = Bundle.load(folder / FOLDER / BUNDLE)
    return Origin(bundle, record.lineage, record.image_size, record.slots)


def _of_checkpoint(folder: Path) -> Origin | None:
    """Read the origin from the enclosing checkpoint, as launch records of version 1 require."""
    for checkpoint in list(folder.parents)[:3]:
        if is_launched(checkpoint):
            record, bundle = read_launched(checkpoint)
            return Origin(bundle, lineage_of(record, checkpoint, bundle), record.image_size, [])
    return None

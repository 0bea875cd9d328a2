"""An entry with every field written out, and with paths that work from any folder."""

from robomix.mixture import (
    EPISODE_FIELDS,
    Entry,
    RobotEntry,
    lasting_field,
    lasting_ids,
    portable_entry,
)
from robomix.mixture.config import CAMERA_ROLE, EntryConfig
from robomix.storage import Json
from robomix.tools.check.cross_dataset import camera_fields
from robomix.tools.check.exclusions import Exclusions

_MAPPING = "data_features_name_mapping"


def entry_fields(entry: Entry, exclusions: Exclusions | None = None) -> Json:
    """An entry's fields for a file that works from any folder, without its `exclusions`."""
    config = entry.config
    fields = portable_entry(entry.name, config)
    if exclusions and exclusions.cameras:
        assert isinstance(entry, RobotEntry)
        fields = _without_cameras(fields, entry, exclusions)
    if exclusions and exclusions.episodes:
        fields["excluded_episodes"] = [*(config.excluded_episodes or ()), *exclusions.episodes]
    for field in (field for field in EPISODE_FIELDS if fields.get(field)):
        ids = fields[field]
        if not isinstance(entry, RobotEntry):
            fields[field] = sorted(set(ids))
        elif isinstance(ids, dict):
            fields[field] = lasting_field(entry, field)
        else:
            fields[field] = lasting_ids(entry.source, ids)
    return {key: fields[key] for key in EntryConfig.model_fields if key in fields}


def _without_cameras(fields: Json, entry: RobotEntry, exclusions: Exclusions) -> Json:
    """The fields without the excluded cameras. The others keep their slots, to stay aligned."""
    kept = {slot: key for slot, key in entry.cameras.items() if key not in exclusions.cameras}
    cameras = camera_fields(entry, kept)
    roles = (fields.get(_MAPPING) or {}).items()
    mapping = {role: columns for role, columns in roles if not CAMERA_ROLE.fullmatch(role)}
    mapping |= cameras.get(_MAPPING, {}) | {name: [] for name in exclusions.features}
    others = {key: value for key, value in fields.items() if key not in ("cameras", _MAPPING)}
    return others | cameras | ({_MAPPING: mapping} if mapping else {})

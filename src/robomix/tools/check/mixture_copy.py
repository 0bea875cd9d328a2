"""Writing the mixture that `check --write` or `weigh` has made, in the form of the user's file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robomix.base.errors import RobomixError, warn, without_any_warning
from robomix.engine import LocalEngine
from robomix.mixture import EPISODE_FIELDS, Entry, open_entries
from robomix.mixture.config import EntryConfig, MixtureConfig, document_text, parse
from robomix.mixture.editing import MixtureFile, UnsafeEditError, changed_copy
from robomix.storage import Json, atomic
from robomix.tools.check.long_form import entry_fields

_YAML_SUFFIXES = (".yaml", ".yml")


def write_mixture(path: Path, document: Json, entries: Sequence[Entry], source: object) -> None:
    """Write a mixture that means the same as `document`.

    It works from any folder. If both `source` and `path` are YAML files, the result keeps the text
    of `source` with its comments, as far as that is possible. Otherwise it is `document` itself.

    Args:
        document: the new mixture, with each of its datasets as `entry_fields` gives it.
        entries: for each of those datasets, the entry of `source` that it was made from.
        source: what the user gave as the mixture.
    """
    content = document_text(document, path).encode()
    original = Path(source).expanduser() if isinstance(source, str | os.PathLike) else Path()
    if original.is_file() and all(f.suffix.lower() in _YAML_SUFFIXES for f in (original, path)):
        try:
            with without_any_warning():
                file = MixtureFile(original, original.read_bytes())
                # A train config's other sections are left out, and so are its comments.
                if not file.keys:
                    content = _like(file, path, document, entries)
        except RobomixError as error:
            warn(
                f"{path} is complete, but it lacks the comments and the layout of "
                f"{original.name}, because {error}"
            )
    with atomic.new_file(path) as scratch:
        scratch.write_bytes(content)


def _like(file: MixtureFile, path: Path, document: Json, entries: Sequence[Entry]) -> bytes:
    if any(file.names[entry.position :][:1] != [entry.name] for entry in entries):
        raise UnsafeEditError("that file has changed meanwhile.")
    loses_entries = len(entries) < len(file.names)
    changes = {}
    for entry, fields in zip(entries, document["datasets"], strict=True):
        changes[entry.position] = _changed_fields(entry, fields)
        if loses_entries and fields.get("name") != entry.config.name:
            changes[entry.position]["name"] = fields["name"]
    before = file.config.model_dump(exclude={"datasets"})
    wanted = parse(MixtureConfig, document, path)
    settings = {
        key: document[key]
        for key, value in wanted.model_dump(exclude={"datasets"}).items()
        if key in document and (value != before[key] or key in ("weights", "stages"))
    }
    copy = changed_copy(file, path, changes, settings)
    openings = open_entries(copy.config, LocalEngine(), drop_faulty=True)
    found = [_comparable(entry_fields(o.entry)) if o.entry else None for o in openings]
    is_same = dict(copy.config, datasets=None) == dict(wanted, datasets=None)
    if not is_same or found != list(map(_comparable, document["datasets"])):
        raise UnsafeEditError("its shared fields or its relative paths would mean something else.")
    return copy.content


def _changed_fields(entry: Entry, fields: Json) -> Json:
    """Those of `fields` that differ from the entry's. A field that is gone has None."""
    before = entry_fields(entry)
    changed = {
        key: fields.get(key) for key in before | fields if fields.get(key) != before.get(key)
    }
    for field in EPISODE_FIELDS:
        # `entry_fields` sorts these, and puts names in the place of numbers that can change.
        if set(fields.get(field) or ()) != set(getattr(entry.config, field) or ()):
            changed[field] = fields[field]
    return changed


def _comparable(fields: Json) -> dict[str, Any]:
    """An entry's long form with its defaults filled in, and one spelling of each table's path."""
    values = parse(EntryConfig, fields, "the entry").model_dump(exclude={"root"})
    for table in values["join"] or ():
        table["path"] = os.path.normpath(table["path"])
    return values | {"root": fields.get("root")}

"""Writing an export without overwriting files that robomix did not write."""

import json
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from robomix.base.errors import ConfigError, DataError, listing, warn
from robomix.bundle import Bundle
from robomix.storage import atomic

# Relative path to content.
Files = dict[str, bytes]

RECORD = "robomix_export.json"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Export:
    """What is to be written for one target."""

    files: Files
    # Head key to the file or folder that is for it.
    heads: dict[str, str] = field(default_factory=dict)


def as_json(value: object) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


def read_files(folder: Path, prefix: str = "") -> Files:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def tokenizer_files(bundle: Bundle, prefix: str = "tokenizer/") -> Files:
    with tempfile.TemporaryDirectory() as scratch:
        bundle.save_tokenizer(scratch)
        return read_files(Path(scratch), prefix)


def folder_names(keys: Iterable[str]) -> dict[str, str]:
    """For each head's key, a folder name that is safe and distinct on every file system."""
    names = {}
    taken = {"tokenizer", RECORD}
    for key in keys:
        name = base = re.sub(r"[^A-Za-z0-9-]+", "_", key).strip("_-")[:100] or "head"
        number = 1
        while name.lower() in taken:
            number += 1
            name = f"{base}_{number}"
        taken.add(name.lower())
        names[key] = name
    return names


def write_export(folder: Path, export: Export, bundle: Bundle) -> Files:
    """Write an export of `bundle` and its record, all or nothing, and return the files.

    A file that is already there is replaced only if an earlier export wrote it and nobody has
    edited it since.
    """
    files = export.files
    _require_outside_datasets(folder, files)
    atomic.settle(folder)
    earlier, fingerprint = _earlier_export(folder)
    foreign = [
        name for name in files if not _may_write(folder / name, files[name], earlier.get(name))
    ]
    if foreign:
        raise ConfigError(
            f"Exporting to {folder} would replace {listing(foreign)}, which robomix did not write "
            "or somebody has edited. Nothing was written. Choose another --out, or move them away."
        )
    left = [name for name in earlier if name not in files and (folder / name).exists()]
    if left and fingerprint != bundle.fingerprint:
        warn(f"{folder} still holds {listing(left)} from the export of another bundle.")
    record = {
        "format_version": _FORMAT_VERSION,
        "bundle_fingerprint": bundle.fingerprint,
        "heads": export.heads,
        "files": {name: earlier[name] for name in left} | {n: _hash(c) for n, c in files.items()},
    }
    files = files | {RECORD: as_json(record)}
    atomic.write_files(folder, files)
    return files


def _require_outside_datasets(folder: Path, names: Iterable[str]) -> None:
    folders = {(folder / name).parent.resolve() for name in names}
    for parent in sorted({parent for target in folders for parent in (target, *target.parents)}):
        if parent.is_file():
            raise ConfigError(f"{parent} is a file. Choose another folder for --out.")
        if (parent / "meta" / "info.json").is_file():
            raise ConfigError(
                f"{parent} is a dataset, and robomix never writes into one. Choose another --out."
            )


def _earlier_export(folder: Path) -> tuple[dict[str, str], str | None]:
    """The hash of each file that was exported here, and the fingerprint of the last bundle."""
    path = folder / RECORD
    if not path.exists():
        return {}, None
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] != _FORMAT_VERSION:
            raise DataError(f"{path} is from a newer robomix. Upgrade, or choose another --out.")
        return dict(record["files"]), record["bundle_fingerprint"]
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{path} is damaged. Remove it, or choose another --out.") from None


def _may_write(path: Path, content: bytes, earlier: str | None) -> bool:
    if not path.is_file():
        return not (path.exists() or path.is_symlink())
    return _hash(path.read_bytes()) in (earlier, _hash(content))


def _hash(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)

"""A bundle's folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robomix import __version__
from robomix.bundle.manifest import Head, Manifest
from robomix.errors import ConfigError, DataError, listing
from robomix.mixture.entries import digest
from robomix.storage import atomic, read_json_object
from robomix.tokenizer import Tokenizer

if TYPE_CHECKING:
    from robomix.bundle.bundle import Bundle

FORMAT = "robomix-bundle"
FORMAT_VERSION = 1

_ITEMS = ("manifest.json", "stats.json", "tokenizer", "fit_report.json", "report.html")


def fingerprint(manifest: Manifest, heads: Mapping[str, Head], tokenizer: Tokenizer) -> str:
    # Checkpoints and stream positions hold this value, so its inputs are fixed for format 1.
    return digest(
        manifest.chunking.chunk_size,
        manifest.settings.action_dim,
        manifest.settings.padding,
        manifest.settings.token_dtype,
        sorted((name, source.head) for name, source in manifest.datasets.items()),
        json.dumps({key: head.to_json() for key, head in heads.items()}, sort_keys=True),
        tokenizer.fingerprint,
    )


def require_free(folder: Path) -> None:
    """Raise unless saving into `folder` would replace nothing but an earlier bundle."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise ConfigError(f"{folder} is a file, or lies under one. Choose a folder for the bundle.")
    atomic.settle(folder)
    taken = [name for name in _ITEMS if (folder / name).exists()]
    if taken and not is_bundle(folder):
        raise ConfigError(
            f"{folder} is no bundle, and saving there would replace its {listing(taken)}. "
            "Choose another folder, or move those away."
        )


def write(folder: Path, bundle: "Bundle") -> None:
    from robomix.report import write_report

    require_free(folder)
    stats = bundle.stats
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "robomix_version": __version__,
        "fingerprint": bundle.fingerprint,
        **bundle.manifest.model_dump(mode="json"),
        "heads": {key: head.to_json() for key, head in bundle.heads.items()},
    }
    with atomic.new_contents(folder) as scratch:
        atomic.write_json(scratch / "manifest.json", manifest)
        atomic.write_json(scratch / "stats.json", stats)
        atomic.write_json(scratch / "fit_report.json", bundle.report)
        bundle.save_tokenizer(scratch / "tokenizer")
        plan = bundle.report["plan"]
        write_report(
            scratch / "report.html",
            title="Fit",
            plan=plan,
            stats=stats,
            fit=bundle.report,
        )


def read(folder: Path) -> dict[str, Any]:
    """The fields of the `Bundle` saved in `folder`."""
    atomic.settle(folder)
    if not (folder / "manifest.json").is_file():
        raise ConfigError(f"{folder} is no bundle: it lacks manifest.json. Run `robomix fit`.")
    stored = read_json_object(folder / "manifest.json")
    _require_known_format(stored, folder)
    stats = read_json_object(folder / "stats.json")
    if not (folder / "tokenizer").is_dir():
        raise DataError(f"{folder} lacks its tokenizer folder. Restore it, or fit again.")
    tokenizer = Tokenizer.load(folder / "tokenizer")
    try:
        manifest = Manifest.model_validate(stored)
        heads = {
            key: Head.from_json(head, stats["heads"][key], stats.get("trainer", {}).get(key, {}))
            for key, head in stored["heads"].items()
        }
        intact = fingerprint(manifest, heads, tokenizer) == stored["fingerprint"]
        member_stats = stats["datasets"]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
        raise DataError(f"The bundle {folder} is damaged ({reason}). Fit it again.") from None
    if not intact:
        raise DataError(
            f"The bundle {folder} does not match its fingerprint: manifest.json or the tokenizer "
            "was edited, or comes from another fit. Restore it, or fit again."
        )
    return {
        "manifest": manifest,
        "heads": heads,
        "tokenizer": tokenizer,
        "member_stats": member_stats,
        "report": read_json_object(folder / "fit_report.json"),
    }


def _require_known_format(stored: dict[str, Any], folder: Path) -> None:
    if stored.get("format") != FORMAT:
        raise ConfigError(f"{folder} is no bundle: its manifest.json is another program's.")
    if stored.get("format_version") != FORMAT_VERSION:
        raise DataError(
            f"The bundle {folder} has format version {stored.get('format_version')!r}, and this "
            f"robomix reads version {FORMAT_VERSION}. Upgrade robomix."
        )


def is_bundle(folder: Path) -> bool:
    try:
        with (folder / "manifest.json").open("rb") as file:
            # Not parsed, so that a damaged bundle can be fitted again in place.
            return f'"{FORMAT}"'.encode() in file.read(1 << 26)
    except OSError:
        return False

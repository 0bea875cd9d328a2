"""Writing and reading a bundle's folder. `migrations` converts the older versions."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
import xxhash

from robomix import __version__
from robomix.base.errors import ConfigError, DataError, RobomixError, listing
from robomix.base.properties import cached_property
from robomix.bundle.fit_report import FitReport
from robomix.bundle.manifest import Manifest
from robomix.bundle.migrations import MIGRATIONS
from robomix.bundle.normalization import Head
from robomix.bundle.statistics import Summary
from robomix.storage import (
    Address,
    AnyPath,
    Json,
    RemotePath,
    atomic,
    digest,
    locate,
    parse_address,
    read_json_object,
    relative,
)
from robomix.tokenizer import Tokenizer
from robomix.transforms import Normalize

FORMAT = "robomix-bundle"

C = TypeVar("C", bound="Contents")

_SIGNATURES = "episodes.bin"
_ITEMS = ("manifest.json", "stats.json", _SIGNATURES, "tokenizer", "fit_report.json", "report.html")


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """Everything that a bundle's files hold. `Bundle` adds the methods that use it."""

    manifest: Manifest
    heads: dict[str, Head]
    tokenizer: Tokenizer
    # Each dataset's own minimum, maximum, mean and std, as in `stats.json`.
    member_stats: dict[str, Json]
    report: FitReport = field(default_factory=lambda: cast(FitReport, {}))

    @property
    def stats(self) -> Json:
        """The normalization statistics, as `stats.json` holds them.

        `stats["heads"][key]["actions"]` has a head's exact `min`, `max`, `mean`, `std`, `q01`,
        `q10`, `q50`, `q90` and `q99`, each a list with one value per dimension in robot units.
        "state" has the same. `stats["datasets"]` has each dataset's own range, mean and standard
        deviation. If a profile normalizes with other values, `stats["trainer"]` has those.
        """
        heads = {
            key: {role: summary.to_json() for role, summary in head.stats.items()}
            for key, head in self.heads.items()
        }
        trainer = {
            key: {
                role: {name: values.tolist() for name, values in stored.items()}
                for role, stored in head.trainer_stats.items()
            }
            for key, head in self.heads.items()
            if head.trainer_stats
        }
        stats = {"heads": heads, "datasets": self.member_stats}
        return {**stats, "trainer": trainer} if trainer else stats

    @property
    def normalization(self) -> dict[str, Json]:
        """By head, the center and spread of "actions" and "state", and the pairs of "delta"."""
        steps = self.manifest.head_steps
        return {
            key: head.normalize.to_json() | {"delta": list(map(list, steps[key].delta_pairs))}
            for key, head in self.heads.items()
        }

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides normalized values and tokens."""
        manifest = self.manifest
        extensions = {name: steps.to_json() for name, steps in manifest.extensions.items()}
        places = {name: d.places for name, d in manifest.datasets.items() if d.places}
        # Checkpoints hold this value, so what version 1 can express keeps version 1's inputs.
        return digest(
            manifest.chunking.chunk_size,
            manifest.settings.action_dim,
            manifest.settings.padding,
            manifest.settings.token_dtype,
            sorted((name, dataset.head) for name, dataset in manifest.datasets.items()),
            json.dumps(self.normalization, sort_keys=True),
            self.tokenizer.fingerprint,
            *(json.dumps(more, sort_keys=True) for more in (extensions, places) if more),
        )

    def save_tokenizer(self, folder: str | PathLike[str]) -> None:
        """Write the tokenizer's folder, with any file that the profile's trainer looks for."""
        self.tokenizer.save(folder)
        for name, content in self.manifest.settings.sidecars.items():
            atomic.write_json(Path(folder).expanduser() / Path(name).name, content)


def require_free(folder: Path) -> None:
    """Raise unless saving into `folder` would replace nothing but an earlier bundle."""
    if address := parse_address(folder):
        _free_folder(address)
        return
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise ConfigError(f"{folder} is a file, or lies under one. Choose a folder for the bundle.")
    _require_no_other(folder, atomic.read(folder, _ITEMS, _foreign))


def _foreign(folder: AnyPath) -> list[str]:
    return [] if is_bundle(folder) else [name for name in _ITEMS if (folder / name).exists()]


def _require_no_other(folder: AnyPath, taken: list[str]) -> None:
    if taken:
        raise ConfigError(
            f"{folder} is not a bundle, and saving there would replace its {listing(taken)}. "
            "Choose another folder, or move those away."
        )


def is_bundle(folder: AnyPath) -> bool:
    """Whether `folder` holds a bundle, even a damaged one."""
    try:
        with (folder / "manifest.json").open("rb") as file:
            # Not parsed, so that a damaged bundle can be fitted again in place.
            return f'"{FORMAT}"'.encode() in file.read(1 << 26)
    except OSError:
        return False


def write(folder: Path, bundle: Contents) -> None:
    """Write all of the bundle's files, or none. Here and in `read`, `folder` may be an address."""
    from robomix.reports.html import write_report

    if address := parse_address(folder):
        _upload(address, bundle)
        return
    require_free(folder)
    stats = bundle.stats
    manifest = {
        "format": FORMAT,
        "format_version": MIGRATIONS.newest,
        "robomix_version": __version__,
        "fingerprint": bundle.fingerprint,
        **bundle.manifest.model_dump(mode="json", by_alias=True),
        "heads": bundle.normalization,
    }
    signatures = bundle.manifest.signatures
    if signatures:
        manifest["episodes_checksum"] = xxhash.xxh3_64_hexdigest(signatures)
    with atomic.new_contents(folder) as scratch:
        if signatures:
            (scratch / _SIGNATURES).write_bytes(signatures)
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


def read(folder: Path, kind: type[C]) -> C:
    """Read the bundle in `folder`, in any version of the format, and verify its fingerprint."""
    if address := parse_address(folder):
        return _download(address, kind)
    return atomic.read(folder, _ITEMS, lambda folder: _read(folder, kind))


def _upload(address: Address, bundle: Contents) -> None:
    """Write a bundle to a bucket.

    Buckets have no atomic rename. So the manifest is written last, and its fingerprint reveals an
    interrupted upload.
    """
    folder = _free_folder(address)
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch), bundle)
        files = [path for path in Path(scratch).rglob("*") if path.is_file()]
        for path in sorted(files, key=lambda path: path.name == "manifest.json"):
            (folder / path.relative_to(scratch).as_posix()).write_bytes(path.read_bytes())


def _download(address: Address, kind: type[C]) -> C:
    folder = locate(address)
    with tempfile.TemporaryDirectory() as scratch:
        for path in [*(folder / name for name in _ITEMS[:-1]), *folder.glob("tokenizer/*")]:
            if path.is_file():
                with atomic.new_file(Path(scratch, relative(path, folder))) as copy:
                    copy.write_bytes(path.read_bytes())
        try:
            return read(Path(scratch), kind)
        except RobomixError as error:
            raise type(error)(str(error).replace(scratch, str(folder))) from None


def _free_folder(address: Address) -> RemotePath:
    if address.scheme == "hf":
        raise ConfigError(
            "A bundle can be saved only to a folder, s3:// or gs://. For the Hub, use `robomix "
            "export`."
        )
    folder = locate(address)
    _require_no_other(folder, _foreign(folder))
    return folder


def _read(folder: Path, kind: type[C]) -> C:
    if not (folder / "manifest.json").is_file():
        raise ConfigError(
            f"{folder} is not a bundle: it has no manifest.json. Run `robomix fit` to create one."
        )
    stored = read_json_object(folder / "manifest.json")
    if stored.get("format") != FORMAT:
        raise ConfigError(
            f"{folder} is not a bundle: its manifest.json was written by another program."
        )
    with _reporting_damage(folder):
        stored = MIGRATIONS.apply(stored, f"The bundle {folder}")
    stats = read_json_object(folder / "stats.json")
    if not (folder / "tokenizer").is_dir():
        raise DataError(f"{folder} lacks its tokenizer folder. Restore it, or fit again.")
    tokenizer = Tokenizer.load(folder / "tokenizer")
    report = cast(FitReport, read_json_object(folder / "fit_report.json"))
    signatures = _read_signatures(folder, stored.get("episodes_checksum"))
    with _reporting_damage(folder):
        manifest = Manifest.model_validate(stored | {"signatures": signatures})
        heads = {
            key: _head(key, fields, stats, manifest) for key, fields in stored["heads"].items()
        }
        contents = kind(manifest, heads, tokenizer, stats["datasets"], report)
        intact = contents.fingerprint == stored["fingerprint"]
    if not intact:
        raise DataError(
            f"The bundle {folder} does not match its fingerprint: manifest.json or the tokenizer "
            "was edited, or comes from another fit. Restore it, or fit again."
        )
    return contents


@contextmanager
def _reporting_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
        raise DataError(f"The bundle {folder} is damaged ({reason}). Fit it again.") from None


def _read_signatures(folder: Path, checksum: str | None) -> bytes:
    if checksum is None:
        return b""
    path = folder / _SIGNATURES
    signatures = path.read_bytes() if path.is_file() else b""
    if xxhash.xxh3_64_hexdigest(signatures) != checksum:
        raise DataError(f"{path} is missing or damaged. Restore it, or fit again.")
    return signatures


def _head(key: str, fields: Json, stats: Json, manifest: Manifest) -> Head:
    normalize = Normalize.from_json(fields)
    return Head(
        stats={role: Summary.from_json(summary) for role, summary in stats["heads"][key].items()},
        normalize=normalize,
        pad=manifest.settings.pad(len(normalize.actions.center)),
        trainer_stats={
            role: {name: np.array(values, np.float64) for name, values in stored.items()}
            for role, stored in stats.get("trainer", {}).get(key, {}).items()
        },
    )

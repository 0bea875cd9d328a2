"""Loading a mixture's config from a file, a dict, a dataset's folder or a Hub id."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robomix.base import limits
from robomix.base.errors import ConfigError, listing, warn
from robomix.mixture.config.document import (
    DATASET_SUFFIXES,
    FILE_SUFFIXES,
    PATH_KEYS,
    SCHEMA_KEY,
    WrittenPath,
    merged,
    read_document,
    ready_mixture,
)
from robomix.mixture.config.groups import ActionSpace
from robomix.mixture.config.recipes import explaining_recipes, with_recipes
from robomix.mixture.config.schema import (
    OPENTAU_LAUNCH_FIELDS,
    UNUSED,
    EntryConfig,
    MixtureConfig,
    is_source,
)
from robomix.mixture.config.section import parse
from robomix.mixture.config.shorthand import (
    too_many_entries,
    under_root,
    with_defaults,
    written_out,
)

MixtureSource = str | os.PathLike[str] | Mapping[str, Any] | MixtureConfig

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def load_mixture(source: MixtureSource) -> MixtureConfig:
    """Read a mixture file, a train config, one dataset's root or Hub id, or a dict.

    No dataset is opened. Fields that change nothing in robomix are listed in one warning.
    """
    if isinstance(source, MixtureConfig):
        return written_out(source, "mixture")
    if isinstance(source, Mapping):
        data, label = _with_objects_as_entries(source), "mixture"
    elif isinstance(source, str | os.PathLike):
        label = os.fspath(source)
        data = _read(label)
    else:
        raise ConfigError(f"A mixture is a path, a Hub id or a dict, not {source!r:.80}.")
    as_written = parse_mixture(data, label)
    config = written_out(as_written, label)
    _warn_about_opentau_fields(config, label)
    if config.action_space != ActionSpace():
        entries = enumerate(as_written.datasets)
        without_groups = [f"datasets[{n}]" for n, e in entries if not (e.action_groups or e.is_vqa)]
        if without_groups:
            warn(
                f"{label}: action_space leaves {listing(without_groups)} as stored. "
                "To convert an entry, give it action_groups."
            )
    return config


def parse_mixture(document: Any, label: str) -> MixtureConfig:
    """Check the values of a mixture file or a train config. Each item of `datasets` stays one
    entry, until `written_out` expands the patterns."""
    data = out_of_train_config(document, label)
    if isinstance(data.get("datasets"), list) and len(data["datasets"]) > limits.ENTRIES:
        raise too_many_entries(label)
    data = with_recipes(with_defaults(under_root(data, label), label), label)
    with explaining_recipes(data):
        return parse(MixtureConfig, data, label)


def _warn_about_opentau_fields(config: MixtureConfig, label: str) -> None:
    remarks = {
        "take effect only under `robomix launch opentau`": OPENTAU_LAUNCH_FIELDS,
        "are accepted but unused": UNUSED,
    }
    given = {remark: config.given_among(fields) for remark, fields in remarks.items()}
    sentences = [
        f"these OpenTau fields {remark}: {', '.join(fields)}."
        for remark, fields in given.items()
        if fields
    ]
    if sentences:
        warn(f"{label}: {' Also, '.join(sentences)}")


def _read(text: str) -> Any:
    if address := WrittenPath(text).address:
        if address.key.lower().endswith(FILE_SUFFIXES):
            raise ConfigError(f"{text}: a mixture file must be on this machine. Copy it here.")
        return {"datasets": [{"root": text}]}
    path = WrittenPath(text).find() if text.strip() else None
    # In the Hub's cache, only the link has the suffix.
    suffixes = {Path(text.strip()).suffix.lower(), path and path.suffix.lower()}
    if path is not None and (path.is_dir() or suffixes.intersection(DATASET_SUFFIXES)):
        return {"datasets": [{"root": text}]}
    if path is not None:
        # Use the path as typed if possible, so that relative paths start at a link, not its target.
        return read_document(Path(text) if Path(text).exists() else path, path_keys=PATH_KEYS)
    if _HUB_ID.fullmatch(text) and not text.lower().endswith(FILE_SUFFIXES + DATASET_SUFFIXES):
        _warn_if_mistyped_path(text)
        return {"datasets": [{"repo_id": text}]}
    raise ConfigError(
        f"{text} does not exist. Give a mixture file, a dataset's folder or a Hub id (owner/name)."
    )


def _warn_if_mistyped_path(hub_id: str) -> None:
    """A mistyped path such as `data/puor` looks like a Hub id, so the error is about the Hub."""
    folder, _, name = hub_id.partition("/")
    siblings = [path.name for path in Path(folder).glob("*")]
    if close := difflib.get_close_matches(name, siblings, n=1, cutoff=0.7):
        warn(
            f"{hub_id} is not a path on this machine, so it is read as a Hub id. "
            f"Did you mean {folder}/{close[0]}?"
        )


def out_of_train_config(data: Any, label: str) -> dict[str, Any]:
    """The fields of the mixture, whether `data` is a mixture or a train config that has one."""
    if isinstance(data, dict) and "dataset_mixture" in data:
        beside = {key: data[key] for key in ("action_chunk", "seed") if data.get(key) is not None}
        data = data["dataset_mixture"]
        data = beside | data if isinstance(data, dict) else data
    if not isinstance(data, dict):
        raise ConfigError(f'{label}: a mixture is an object like {{"datasets": [...]}}.')
    return data


def _with_objects_as_entries(source: Mapping[str, Any]) -> dict[str, Any]:
    def entry(item: Any) -> Any:
        if isinstance(item, dict | str | EntryConfig):
            return item
        if is_source(item):
            return {"source": item}
        return {"dataset": item} if hasattr(item, "__getitem__") else item

    data = {key: value for key, value in source.items() if key != SCHEMA_KEY}
    if ready := ready_mixture(data.get("$ref"), "mixture"):
        del data["$ref"]
        data = merged(read_document(ready), data)
    if isinstance(data.get("datasets"), list | tuple):
        data["datasets"] = [entry(item) for item in data["datasets"]]
    return data

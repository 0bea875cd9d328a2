"""Write the mixture again, without what the check found bad."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from robomix.checks.run import Result
from robomix.config import EntryConfig
from robomix.errors import DataError
from robomix.mixture import Entry
from robomix.mixture.names import base_name
from robomix.report.numbers import counted
from robomix.storage import atomic


def write_mended(result: Result, path: Path) -> str:
    """Write a mixture that works from any folder; return in words what it leaves out.

    `$ref`s are resolved and roots made absolute. Each entry keeps its name and its weight.
    """
    excluded: dict[str, set[int]] = defaultdict(set)
    for finding in result.findings:
        excluded[finding.dataset].update(finding.excluded)
    usable = result.mixture.entries if result.mixture else []
    if not any(set(entry.whole.episodes.tolist()) - excluded[entry.name] for entry in usable):
        raise DataError(f"No usable episode is left, so {path} was not written.")

    config = result.config
    document = config.model_dump(exclude_unset=True, exclude={"datasets"})
    document = {"datasets": [_entry(entry, excluded[entry.name]) for entry in usable], **document}
    if isinstance(config.weights, list):
        document["weights"] = [config.weights[entry.position] for entry in usable]
    atomic.write_text(path, _text(document, path))
    episodes = counted(sum(len(excluded[entry.name]) for entry in usable), "bad episode")
    removed = len(config.datasets) - len(usable)
    return f"{episodes} and {counted(removed, 'unusable dataset')}" if removed else episodes


def _entry(entry: Entry, excluded: set[int]) -> dict[str, Any]:
    config = entry.config
    fields = config.model_dump(exclude_unset=True, exclude={"root"})
    if config.root is not None:
        fields["root"] = str(_absolute_root(config))
    if entry.name != base_name(config):
        # A counter such as #1 would shift if an earlier namesake were removed.
        fields["name"] = entry.name
    if mapping := config.data_features_name_mapping:
        fields["data_features_name_mapping"] = {
            role: columns[0] if len(columns) == 1 else columns for role, columns in mapping.items()
        }
    if excluded:
        fields["excluded_episodes"] = sorted(excluded.union(config.excluded_episodes or ()))
    return {key: fields[key] for key in EntryConfig.model_fields if key in fields}


def _absolute_root(config: EntryConfig) -> Path:
    """The last part stays as typed, even if it is a link: it may be the entry's name."""
    assert config.root is not None
    path = next(path for path in map(Path, config.root.candidates()) if path.exists())
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def _text(document: dict[str, Any], path: Path) -> str:
    if path.suffix.lower() in (".yaml", ".yml"):
        return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)
    return json.dumps(document, indent=2) + "\n"

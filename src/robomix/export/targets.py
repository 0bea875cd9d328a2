"""What each target gets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from robomix.bundle import Bundle
from robomix.errors import warn
from robomix.export import hub, opentau, statistics
from robomix.export.folder import Files, as_json, folder_names, tokenizer_files

_STATISTICS: dict[str, tuple[str, Callable[[Bundle, str], dict[str, Any]]]] = {
    "openpi": ("norm_stats.json", statistics.openpi_stats),
    "lerobot": ("stats.json", statistics.lerobot_stats),
}


@dataclass(frozen=True)
class Export:
    files: Files
    # Head key to the file or folder that is for it.
    heads: dict[str, str] = field(default_factory=dict)


def with_statistics(bundle: Bundle, trainer: str, head: str | None) -> Export:
    """For "openpi" or "lerobot": the tokenizer, and statistics for one head or for each."""
    file, convert = _STATISTICS[trainer]
    keys = bundle.head_keys if head is None else [bundle.head_key(head)]
    _warn_unless_fitted_for(bundle, trainer)
    statistics.warn_about_transforms(bundle, keys, trainer)
    folders = folder_names(bundle.head_keys)
    paths = {key: f"{folders[key]}/{file}" for key in keys}
    files = {path: as_json(convert(bundle, key)) for key, path in paths.items()}
    return Export(files | tokenizer_files(bundle), paths)


def for_opentau(bundle: Bundle, *, hold_out: bool, partial: bool) -> Export:
    mixture = opentau.plain_mixture(bundle, hold_out=hold_out, partial=partial)
    _warn_unless_fitted_for(bundle, "opentau")
    return Export({"mixture.json": as_json(mixture)} | tokenizer_files(bundle))


def for_hub(bundle: Bundle, repo_id: str) -> Export:
    return Export(hub.repository(bundle, repo_id))


def _warn_unless_fitted_for(bundle: Bundle, trainer: str) -> None:
    if bundle.manifest.settings.profile != trainer:
        warn(
            f"This bundle was not fitted for {trainer}, which normalizes in its own way, so its "
            f"chunks may need more tokens or be clipped. Fit with `--for {trainer}` to match it."
        )

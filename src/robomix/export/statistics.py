"""A head's statistics as openpi's `norm_stats.json` and as LeRobot's `stats.json`."""

from collections.abc import Sequence
from typing import Any

from robomix.bundle import Bundle
from robomix.errors import listing, warn

# What LeRobot gives cameras by default, whatever a dataset stores. It needs the keys to be there.
IMAGENET = {
    "mean": [[[0.485]], [[0.456]], [[0.406]]],
    "std": [[[0.229]], [[0.224]], [[0.225]]],
    "min": [[[0.0]]] * 3,
    "max": [[[1.0]]] * 3,
}
LEROBOT_KEYS = {"actions": "action", "state": "observation.state"}


def openpi_stats(bundle: Bundle, key: str) -> dict[str, Any]:
    stats = {role: bundle.head(key).stats_in_use(role).to_json() for role in ("state", "actions")}
    names = ("mean", "std", "q01", "q99")
    return {"norm_stats": {role: {name: stats[role][name] for name in names} for role in stats}}


def lerobot_stats(bundle: Bundle, key: str) -> dict[str, Any]:
    stats = {}
    for role, feature in LEROBOT_KEYS.items():
        summary = bundle.head(key).stats_in_use(role)
        stats[feature] = summary.to_json() | {"count": [summary.count]}
    members = [source for source in bundle.manifest.datasets.values() if source.head == key]
    camera = IMAGENET | {"count": stats["observation.state"]["count"]}
    return stats | {name: camera for source in members for name in source.cameras.values()}


def warn_about_transforms(bundle: Bundle, keys: Sequence[str], trainer: str) -> None:
    """Name the datasets whose statistics are not those of their columns as stored."""
    changed = [
        name
        for name, source in bundle.manifest.datasets.items()
        if source.head in keys
        and (
            bundle.heads[source.head].delta.pairs
            or not (source.actions.is_plain and source.state.is_plain)
        )
    ]
    if changed:
        warn(
            f"The statistics of {listing(changed)} describe the values after the mixture's column "
            f"choice and delta actions. Apply the same in {trainer} before it normalizes."
        )
    resting = [
        f"{key} {role} [{listing(normalizer.nearly_constant)}]"
        for key in keys
        for head in [bundle.heads[key]]
        for role, normalizer in (("actions", head.actions), ("state", head.state))
        if normalizer.nearly_constant and role not in head.trainer_stats
    ]
    if resting:
        warn(
            f"These dimensions rest but for rare large values, which {trainer} will blow up: "
            f"{listing(resting, most=4)}. `robomix fit --for {trainer} --exact-stats` bounds them."
        )

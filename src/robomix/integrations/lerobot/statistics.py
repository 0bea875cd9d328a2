"""A bundle as LeRobot reads it: the tokenizer, and a `stats.json` for each head."""

from robomix.bundle import Bundle
from robomix.integrations.export import IMAGENET, Export, with_statistics
from robomix.storage import Json

__all__ = ["IMAGENET", "export_bundle"]

_FEATURES = {"actions": "action", "state": "observation.state"}


def export_bundle(bundle: Bundle, head: str | None) -> Export:
    """The files for one head (or one dataset's head), or for each head with None."""
    return with_statistics(bundle, head, "lerobot", "stats.json", _stats)


def _stats(bundle: Bundle, key: str) -> Json:
    stats = {}
    for role, feature in _FEATURES.items():
        summary = bundle.head(key).stats_in_use(role)
        stats[feature] = summary.to_json() | {"count": [summary.count]}
    members = [dataset for dataset in bundle.manifest.datasets.values() if dataset.head == key]
    camera = IMAGENET | {"count": stats["observation.state"]["count"]}
    return stats | {name: camera for dataset in members for name in dataset.cameras.values()}

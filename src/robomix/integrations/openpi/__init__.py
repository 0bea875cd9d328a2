"""What openpi reads: the tokenizer, and a `norm_stats.json` for each head."""

from robomix.bundle import Bundle
from robomix.export import Export, with_statistics
from robomix.storage import Json

__all__ = ["export_bundle"]


def export_bundle(bundle: Bundle, head: str | None) -> Export:
    """The files for one head (or one dataset's head), or for each head with None."""
    return with_statistics(bundle, head, "openpi", "norm_stats.json", _norm_stats)


def _norm_stats(bundle: Bundle, key: str) -> Json:
    stats = {role: bundle.head(key).stats_in_use(role).arrays for role in ("state", "actions")}
    names = ("mean", "std", "q01", "q99")
    return {"norm_stats": {role: {n: stats[role][n].tolist() for n in names} for role in stats}}

"""A bundle as openpi reads it: the tokenizer, and a `norm_stats.json` for each head."""

import numpy as np

from robomix.bundle import Bundle
from robomix.integrations.export import Export, with_statistics
from robomix.storage import Json

FILE = "norm_stats.json"


def export_bundle(bundle: Bundle, head: str | None) -> Export:
    """The files for one head (or one dataset's head), or for each head with None."""
    return with_statistics(bundle, head, "openpi", FILE, _norm_stats)


def affine_stats(bundle: Bundle, key: str) -> Json:
    """Build statistics with which openpi normalizes a head exactly as the stream did.

    They work for any mode or profile of the bundle. openpi divides by `std + 1e-6`, or by half of
    `q99 - q01 + 1e-6`.
    """
    head = bundle.heads[key]
    stats = {}
    for role, normalizer in (("state", head.state), ("actions", head.actions)):
        spread = normalizer.spread
        if role == "state":
            # The stream turns a dimension without spread into 0, and so does a huge divisor.
            spread = np.where(spread == 0, 1e30, spread)
        low, high = normalizer.center - spread, normalizer.center + spread
        values = {"mean": normalizer.center, "std": spread - 1e-6, "q01": low, "q99": high - 1e-6}
        stats[role] = {name: vector.tolist() for name, vector in values.items()}
    return {"norm_stats": stats}


def _norm_stats(bundle: Bundle, key: str) -> Json:
    stats = {role: bundle.head(key).stats_in_use(role).arrays for role in ("state", "actions")}
    names = ("mean", "std", "q01", "q99")
    return {"norm_stats": {role: {n: stats[role][n].tolist() for n in names} for role in stats}}

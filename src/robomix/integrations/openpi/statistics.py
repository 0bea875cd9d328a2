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
    """Those with which openpi normalizes as the stream did, whatever the bundle's mode or profile.

    It divides by `std + 1e-6`, or by half of `q99 - q01 + 1e-6`.
    """
    head, stats = bundle.heads[key], {}
    for role, own in (("state", head.state), ("actions", head.actions)):
        # A state dimension without spread becomes 0 in the stream, as it does divided by this.
        spread = np.where(own.spread == 0, 1e30, own.spread) if role == "state" else own.spread
        low, high = own.center - spread, own.center + spread
        values = {"mean": own.center, "std": spread - 1e-6, "q01": low, "q99": high - 1e-6}
        stats[role] = {name: vector.tolist() for name, vector in values.items()}
    return {"norm_stats": stats}


def _norm_stats(bundle: Bundle, key: str) -> Json:
    stats = {role: bundle.head(key).stats_in_use(role).arrays for role in ("state", "actions")}
    names = ("mean", "std", "q01", "q99")
    return {"norm_stats": {role: {n: stats[role][n].tolist() for n in names} for role in stats}}

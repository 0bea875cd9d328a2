"""Which episodes are held out.

Each episode has a score that depends only on the seed, the dataset's identity and its id. An
entry holds out its lowest-scoring episodes. The difficulty is entries that overlap in one
dataset: they are settled together, so that no episode is on both sides.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robomix.mixture.scores import scores

Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Claim:
    """An entry's distinct episode ids, and the share of them that it wants held out."""

    episodes: Ids
    ratio: float


def held_out(claims: Sequence[Claim], identity: str, seed: int) -> list[NDArray[np.bool_]]:
    """For each claim on one dataset, a mask over its episodes: true where held out.

    A positive ratio holds out `round(ratio * n)` episodes, at least one, and every claim keeps at
    least one. What one claim holds out, all do, so overlapping claims may get more than they ask.
    """
    orders = [np.argsort(scores(claim.episodes, seed, identity)) for claim in claims]
    if len(claims) == 1:
        mask = np.zeros(len(claims[0].episodes), bool)
        mask[orders[0][: _wanted(claims[0])]] = True
        return [mask]
    ranked = [claim.episodes[order] for claim, order in zip(claims, orders, strict=True)]
    kept = _union([claim.episodes for claim in claims if len(claim.episodes) == 1])
    spared = _union([claim.episodes for claim in claims if claim.ratio == 0])
    while True:
        held = _union(
            [_pick(ids, _wanted(c), kept, spared) for c, ids in zip(claims, ranked, strict=True)]
        )
        masks = [np.isin(claim.episodes, held) for claim in claims]
        emptied = [ids for ids, mask in zip(ranked, masks, strict=True) if len(ids) and mask.all()]
        if not emptied:
            return masks
        kept = np.append(kept, emptied[0][-1])


def _wanted(claim: Claim) -> int:
    count = len(claim.episodes)
    if claim.ratio == 0 or count < 2:
        return 0
    return min(max(int(claim.ratio * count + 0.5), 1), count - 1)


def _pick(ranked: Ids, count: int, kept: Ids, spared: Ids) -> Ids:
    """The first `count` that may be held out, sparing those of a ratio-0 claim where possible."""
    allowed = ranked[~np.isin(ranked, kept)]
    preferred = allowed[~np.isin(allowed, spared)]
    return (preferred if len(preferred) else allowed)[:count]


def _union(groups: list[Ids]) -> Ids:
    return np.unique(np.concatenate([np.empty(0, np.int64), *groups]))

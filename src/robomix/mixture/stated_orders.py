"""Deciding which stated orders of joints or cameras are adopted by the entries that state none."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Names = tuple[str, ...]


class StatedOrder(NamedTuple):
    """The names of the joints or cameras that an entry uses: as stored, and in its stated order."""

    stored: Names
    used: Names


def are_followed(stated: Sequence[StatedOrder], unstated: Iterable[Names]) -> list[bool]:
    """For each stated order, return whether the entries with the `unstated` orders should adopt it.

    They do, unless the stated order corrects a dataset whose names are wrong, because adopting it
    would undo the correction. An order counts as a correction if it rearranges names that all the
    unstated entries store in the same order as this entry, and those entries are at least as many
    as the entries that state it.
    """
    stated_counts, unstated_counts = Counter(stated), Counter(unstated)

    def is_correction(order: StatedOrder) -> bool:
        if order.stored == order.used:
            return False
        used = set(order.used)
        others: Counter[Names] = Counter()
        for names, count in unstated_counts.items():
            if used.issubset(names):
                others[tuple(name for name in names if name in used)] += count
        return len(others) == 1 and others[order.stored] >= stated_counts[order]

    corrections = set(filter(is_correction, stated_counts))
    return [order not in corrections for order in stated]

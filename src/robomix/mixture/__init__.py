"""Names, heads, shares, the split, and action chunks in robot units."""

from robomix.mixture.entries import Entry, RobotEntry, VqaEntry
from robomix.mixture.mixture import Mixture
from robomix.mixture.part import Part

__all__ = ["Entry", "Mixture", "Part", "RobotEntry", "VqaEntry"]

"""Names, heads, shares, the split, and each entry's samples in robot units."""

from robomix.mixture.entries import Entry, Part, RobotEntry, VqaEntry
from robomix.mixture.heads import members_by_head, warn_about_separate_heads
from robomix.mixture.mixture import Mixture
from robomix.mixture.names import base_name, entry_names, head_key, is_blank
from robomix.mixture.opening import Opening, find_root, open_entries
from robomix.mixture.roles import Vector
from robomix.mixture.split import scores, split_entries
from robomix.mixture.texts import text_oddities, texts_digest

__all__ = [
    "Entry",
    "Mixture",
    "Opening",
    "Part",
    "RobotEntry",
    "Vector",
    "VqaEntry",
    "base_name",
    "entry_names",
    "find_root",
    "head_key",
    "is_blank",
    "members_by_head",
    "open_entries",
    "scores",
    "split_entries",
    "text_oddities",
    "texts_digest",
    "warn_about_separate_heads",
]

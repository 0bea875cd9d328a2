"""Phrases that the messages about a head's members share with those of `robomix check`."""

import json
from collections.abc import Iterable

from robomix.base.errors import listing, numbered
from robomix.mixture import RobotEntry
from robomix.storage import Json
from robomix.transforms import ROLES

SEPARATE = 'Convert the data, or give the entry a "control_mode" of its own.'


def dimension_label(entry: RobotEntry, role: str, dims: list[int]) -> str:
    """Name some dimensions in a message, as in `actions dimension 4 (wrist_roll)`."""
    names = entry.dimension_names(role) if role in ROLES else None
    label = numbered(f"{role} dimension", dims)
    return f"{label} ({listing((names[dim] for dim in dims), most=4)})" if names else label


def fields_text(fields: Json) -> str:
    """Fields as they stand in a mixture file, between the braces of an entry."""
    return json.dumps(fields)[1:-1]


def accept_sentence(entry: RobotEntry, kind: str) -> str:
    """The sentence that says how to overrule a refusal with `accept`.

    It repeats the kinds that are accepted already, because an entry's list replaces the default
    one.
    """
    kinds = [*(entry.config.accept or ()), kind]
    return f"If the data is right as it is, give the entry {fields_text({'accept': kinds})}."


def examples(details: Iterable[str]) -> str:
    """The first few details of a finding that covers many episodes."""
    texts = list(details)
    return "; ".join(texts[:3]) + (f"; and {len(texts) - 3:,} more" if len(texts) > 3 else "")

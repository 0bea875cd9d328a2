"""The lines in which two versions of a file differ, for the page to show."""

import json
import re
from difflib import SequenceMatcher

from robomix.storage import Json

_CONTEXT_LINES = 3


def diff_hunks(before: bytes, after: bytes) -> list[list[Json]]:
    """Return groups of nearby lines. Each line has its `kind`, its `number` and its `text`.

    The kind is "same", "removed" or "added". A removed line has its number in `before`, and the
    others have theirs in `after`.
    """
    old, new = _lines(before), _lines(after)
    hunks = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        lines = []
        for tag, old_start, old_stop, new_start, new_stop in group:
            if tag != "equal":
                lines += [("removed", n + 1, old[n]) for n in range(old_start, old_stop)]
            kind = "same" if tag == "equal" else "added"
            lines += [(kind, n + 1, new[n]) for n in range(new_start, new_stop)]
        hunks.append([dict(zip(("kind", "number", "text"), line, strict=True)) for line in lines])
    return hunks


def _lines(content: bytes) -> list[str]:
    lines = re.split(r"\r\n|\r|\n", content.decode(json.detect_encoding(content)))
    return lines if lines[-1] else lines[:-1]

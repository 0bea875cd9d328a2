"""Lists, numbers, sizes and suggestions as they appear in messages."""

import difflib
from collections.abc import Iterable, Sequence
from itertools import groupby


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, cut to stay readable: `1, 2, 3 and 97 more`."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most} more"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Name numbered items in a message, such as `episode 17` or `episodes 1, 2, 5-9`."""
    ids = sorted(set(numbers))
    parts: list[object] = []
    for _, pairs in groupby(enumerate(ids), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else run
    label = f"{noun}s" if len(ids) > 1 else noun
    return f"{label} {listing(parts if len(parts) <= 12 else ids, 12)}"


def nearest(word: str, choices: Sequence[str]) -> str:
    """A sentence that offers the choice closest to a mistyped `word`, or else lists them."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if close:
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"Choose from: {listing(choices, most=20)}."


def readable(size: float) -> str:
    """Format a number of bytes for people, such as `1.2 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"

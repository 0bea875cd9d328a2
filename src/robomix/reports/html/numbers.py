"""Numbers as people read them."""

import json
import math
from collections.abc import Mapping
from typing import Any, TypeGuard

_MISSING = "\N{EN DASH}"


def is_finite(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def short(value: float | None, digits: int = 3) -> str:
    """A few significant digits: `0.0123`, `45.6`, `7,890`, `120k`, `3.4M`."""
    if not is_finite(value):
        return _MISSING
    size = abs(value)
    for unit, suffix, least in ((1e9, "G", 1e9), (1e6, "M", 1e6), (1e3, "k", 1e4)):
        if least <= size < 1e12:
            return f"{value / unit:.{max(digits, 4)}g}{suffix}"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= size < 1e4 else f"{value + 0:.{digits}g}"


def whole(value: float | None) -> str:
    return f"{value:,.0f}" if is_finite(value) else _MISSING


def percent(share: float | None) -> str:
    """A fraction as a percentage. A fraction above zero is never shown as 0%."""
    if not is_finite(share):
        return _MISSING
    if 0 < share < 1e-6:
        return "<0.0001%"
    return f"{share:.1%}" if share >= 0.001 else f"{100 * share:.2g}%"


def change(row: Mapping[str, Any]) -> str:
    """An `effect` on the logarithm of an error, with any `margin`: `+12% (+8% to +16%)`."""
    if "effect" not in row:
        return _MISSING
    mean, low, high = (
        f"{math.expm1(row['effect'] + side * row.get('margin', 0)):+.0%}" for side in (0, -1, 1)
    )
    return f"{mean} ({low} to {high})" if "margin" in row else mean


def difference(row: Mapping[str, Any]) -> str:
    """A `difference` with any `standard_error`: `-0.012 ± 0.004`."""
    error = "" if row["standard_error"] is None else f" ± {short(row['standard_error'], 2)}"
    sign = "+" if row["difference"] > 0 else ""
    return f"{sign}{short(row['difference'])}{error}"


def setting(value: object, most: int = 60) -> str:
    """A JSON value as it would be typed, cut to fit a table."""
    if value is None:
        return _MISSING
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # Paths and lists tend to differ at either end.
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def counted(count: int, noun: str) -> str:
    """`1 episode`, `1,200 episodes`. For nouns whose plural adds an s."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""The geometry of small SVG charts: numbers in; ticks and path strings out.

The page has to open from a disk, years later and with no network, so it uses no plotting library.
Coordinates are rounded to a tenth of a pixel, which keeps it small and the same on every machine.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from robomix.reports.html.numbers import is_finite, short

Point = tuple[float, float]

# style.css has this many, as the classes c0, c1 and so on.
COLOURS = 8
# The margins of a chart, in pixels.
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 14, 8, 20


class Tick(NamedTuple):
    position: float
    label: str


class Mark(NamedTuple):
    path: str
    # Class names in style.css.
    style: str
    tooltip: str = ""


@dataclass(frozen=True)
class Axis:
    """Maps the values from `low` to `high` onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def covering(cls, values: Iterable[float], start: float, end: float) -> "Axis":
        """The axis from the least finite value to the greatest, widened if those are equal."""
        finite = [value for value in values if is_finite(value)] or [0.0]
        low, high = min(finite), max(finite)
        if high - low <= max(1e-9 * abs(high), 1e-30):
            margin = abs(high) / 10 if abs(high) > 1e-30 else 1.0
            low, high = low - margin, high + margin
        return cls(low, high, start, end)

    def __call__(self, value: float) -> float:
        fraction = (value - self.low) / (self.high - self.low)
        return round(self.start + fraction * (self.end - self.start), 1)

    def ticks(self, most: int, *, whole: bool = False) -> list[Tick]:
        """Up to about `most` round values: multiples of 1, 2 or 5 times a power of ten."""
        rough = max(self.high / most - self.low / most, 1.0 if whole else 0.0)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        largest = max(abs(self.low), abs(self.high), step)
        digits = max(3, math.floor(math.log10(largest)) - math.floor(math.log10(step)) + 1)
        return [Tick(self(n * step), short(n * step, digits)) for n in multiples]


@dataclass
class Chart:
    """Two axes that cover some points, and the marks drawn on them."""

    title: str
    width: int
    height: int
    x: Axis
    y: Axis
    caption: str = ""
    marks: list[Mark] = field(default_factory=list)
    labels: list[tuple[float, float, str]] = field(default_factory=list)

    @classmethod
    def covering(
        cls, title: str, points: Sequence[Point], *, width: int = 330, height: int = 170
    ) -> "Chart":
        x = Axis.covering((x for x, _ in points), _LEFT, width - _RIGHT)
        y = Axis.covering((y for _, y in points), height - _BOTTOM, _TOP)
        return cls(title, width, height, x, y)

    def line(self, points: Sequence[Point], style: str, tooltip: str = "") -> None:
        """Join the points, with a break at each that is not finite. A lone point is a dot."""
        commands, broken = [], True
        for x, y in points:
            if is_finite(y):
                at = f"{self.x(x):g} {self.y(y):g}"
                commands.append(f"M{at}h0" if broken else f"L{at}")
            broken = not is_finite(y)
        self.marks.append(Mark("".join(commands), f"line {style}", tooltip))

    def dots(self, points: Sequence[Point], style: str, tooltip: str = "") -> None:
        path = "".join(f"M{self.x(x):g} {self.y(y):g}h0" for x, y in points if is_finite(y))
        self.marks.append(Mark(path, f"dots {style}", tooltip))

    def upright(self, x: float, style: str, tooltip: str) -> None:
        """A vertical line, if the chart reaches as far as `x`."""
        if self.x.low <= x <= self.x.high:
            self.marks.append(
                Mark(f"M{self.x(x):g} {self.y.start:g}V{self.y.end:g}", style, tooltip)
            )

    def label(self, point: Point, text: str) -> None:
        self.labels.append((self.x(point[0]), self.y(point[1]), text))


def effect_axis(rows: Iterable[Mapping[str, Any]]) -> Axis:
    """An axis that covers 0 and each row's `effect`, plus and minus its `margin`."""
    ends = (r["effect"] + side * r["margin"] for r in rows if "effect" in r for side in (-1, 1))
    return Axis.covering([0, *ends], 4, 196)


def bars(spans: Iterable[tuple[float, float, float]], x: Axis, y: Axis) -> str:
    """The path of a bar for each (left, right, height)."""
    return "".join(
        f"M{x(left):g} {y.start:g}V{min(y(height), y.start - 1):g}H{x(right):g}V{y.start:g}z"
        for left, right, height in spans
        if height
    )


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """At most `most` points. Each stretch keeps its lowest and highest, so spikes survive."""
    if len(points) <= most:
        return list(points)
    size = math.ceil(len(points) / (most // 2))
    kept: list[Point] = []
    for start in range(0, len(points), size):
        stretch = points[start : start + size]
        finite = [point for point in stretch if is_finite(point[1])] or stretch[:1]
        kept += sorted({min(finite, key=lambda p: p[1]), max(finite, key=lambda p: p[1])})
    return kept

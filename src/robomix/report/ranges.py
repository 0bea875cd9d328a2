"""Each head's action range, dimension by dimension, beside the ranges of its members."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robomix.report.charts import Axis, Mark
from robomix.report.curves import COLOURS
from robomix.report.numbers import short

STRIP_WIDTH = 160
_ROW = 5
# A mixture of thousands lists its other heads in a table.
_MOST_DRAWN = 16

Json = Mapping[str, Any]
Stats = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Strip:
    name: str
    extent: str
    height: int
    marks: list[Mark]


@dataclass(frozen=True)
class Head:
    key: str
    members: int
    width: int
    # The members that are drawn, in the order of their colours.
    drawn: list[str]
    strips: list[Strip]
    nearly_constant: list[int]


def heads(stats: Json, planned: Mapping[str, Json], flat: Json) -> list[Head]:
    """Every head, largest share first. Only the first few have strips.

    `flat` is the fit report's `heads`, which lists the nearly constant dimensions.
    """
    members: dict[str, dict[str, Stats]] = defaultdict(dict)
    shares: dict[str, float] = defaultdict(float)
    for name, dataset in stats.get("datasets", {}).items():
        members[dataset["head"]][name] = dataset["actions"]
        shares[dataset["head"]] += planned.get(name, {}).get("share", 0.0)
    found: list[Head] = []
    for key in sorted(stats["heads"], key=lambda key: -shares[key]):
        pooled = stats["heads"][key]["actions"]
        width, is_drawn = len(pooled["min"]), len(found) < _MOST_DRAWN
        drawn = _most_unusual(members[key], pooled) if is_drawn else {}
        names = dimension_names(planned.get(next(iter(drawn), ""), {}), width)
        strips = [_strip(names[d], d, pooled, drawn) for d in range(width if is_drawn else 0)]
        resting = flat[key]["actions"]["nearly_constant"] if key in flat else []
        found.append(Head(key, len(members[key]), width, list(drawn), strips, resting))
    return found


def dimension_names(dataset: Json, width: int) -> list[str]:
    names = dataset.get("action_names") or []
    return list(names) if len(names) == width else [f"dim {d}" for d in range(width)]


def _most_unusual(members: dict[str, Stats], pooled: Stats) -> dict[str, Stats]:
    if len(members) <= COLOURS:
        return members
    scales = [1 / std if std else 0.0 for std in pooled["std"]]

    def distance(name: str) -> float:
        return max(
            abs(own - shared) * scale
            for key in ("mean", "std")
            for own, shared, scale in zip(members[name][key], pooled[key], scales, strict=True)
        )

    return {name: members[name] for name in sorted(members, key=distance, reverse=True)[:COLOURS]}


def _strip(name: str, d: int, pooled: Stats, members: Mapping[str, Stats]) -> Strip:
    low, high = pooled["min"][d], pooled["max"][d]
    x = Axis.covering([low, high], 2, STRIP_WIDTH - 2)
    height = _ROW * max(len(members), 1) + 9
    band = f"M{x(pooled['q01'][d]):g} 0V{height}H{x(pooled['q99'][d]):g}V0z"
    marks = [Mark(band, "solid band", f"q01 to q99: {_span(pooled, d, 'q01', 'q99')}")]
    for row, (member, own) in enumerate(members.items()):
        path = f"M{x(own['min'][d]):g} {7 + _ROW * row}H{x(own['max'][d]):g}"
        marks.append(Mark(path, f"range c{row}", f"{member}: {_span(own, d, 'min', 'max')}"))
    extent = f"always {short(low)}" if low == high else _span(pooled, d, "min", "max")
    return Strip(name, extent, height, marks)


def _span(stats: Stats, d: int, low: str, high: str) -> str:
    return f"{short(stats[low][d])} to {short(stats[high][d])}"

"""The tokenizer's section, from fit_report.json: lengths, round trips and the choice of scale."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robomix.report.charts import Axis, Chart, Mark, bars, thinned
from robomix.report.numbers import short
from robomix.report.ranges import dimension_names

Json = Mapping[str, Any]

HISTOGRAM_SIZE = 300, 26
_BINS = 50
_MOST_HISTOGRAMS = 60
_MOST_TRACES = 8


@dataclass(frozen=True)
class Row:
    dataset: Json
    histogram: list[Mark]
    # The dimension with the largest round-trip error, and that error in the robot's units.
    worst: str
    error: float


@dataclass(frozen=True)
class Example:
    chunk: Json
    width: int
    charts: list[Chart]


@dataclass(frozen=True)
class Tokens:
    settings: Json
    # Over the datasets, weighed by their shares.
    mean: float
    # The limit that was asked for, if any, and the one that would cut nothing.
    limit: int | None
    longest: int
    # Longest first.
    rows: list[Row]
    # The datasets that had no held-out episode, and were judged on training data.
    seen: int
    trade: Chart | None
    lengths: Chart
    examples: list[Example]


def tokens(fit: Json, planned: Mapping[str, Json]) -> Tokens:
    datasets = sorted(fit["datasets"], key=lambda dataset: -dataset["tokens"]["max"])
    shares = [planned.get(dataset["name"], {}).get("share", 1.0) for dataset in datasets]
    shares = [share / sum(shares) for share in shares] if any(shares) else [0.0] * len(shares)
    limit, longest = fit["settings"].get("max_tokens"), fit["token_limit"]
    # A limit far beyond every chunk would squeeze the histograms to nothing.
    drawn_limit = limit if limit and limit <= 3 * longest else None
    step = math.ceil((max(longest, drawn_limit or 0) + 1) / _BINS)
    by_name = {dataset["name"]: dataset for dataset in datasets}
    return Tokens(
        settings=fit["settings"],
        mean=sum(share * d["tokens"]["mean"] for share, d in zip(shares, datasets, strict=True)),
        limit=limit,
        longest=longest,
        rows=[
            _row(d, planned, _histogram(d, step, drawn_limit) if n < _MOST_HISTOGRAMS else [])
            for n, d in enumerate(datasets)
        ],
        seen=sum(not dataset["held_out"] for dataset in datasets),
        trade=_trade(fit["trade"], fit["settings"]["scale"]) if fit["trade"] else None,
        lengths=_lengths(datasets, shares, step, drawn_limit),
        examples=[_example(e, by_name[e["dataset"]], planned) for e in fit["examples"]],
    )


def _row(dataset: Json, planned: Mapping[str, Json], histogram: list[Mark]) -> Row:
    errors = dataset["round_trip_error"]["rms"]
    names = dimension_names(planned.get(dataset["name"], {}), len(errors))
    return Row(dataset, histogram, names[errors.index(max(errors))], max(errors))


def _binned(dataset: Json, step: int) -> Counter[int]:
    binned: Counter[int] = Counter()
    histogram = dataset["token_histogram"]
    for length, count in zip(histogram["lengths"], histogram["counts"], strict=True):
        binned[length // step] += count
    return binned


def _spans(heights: Mapping[int, float], step: int) -> list[tuple[float, float, float]]:
    return [(n * step, (n + 0.85) * step, height) for n, height in sorted(heights.items())]


def _histogram(dataset: Json, step: int, limit: int | None) -> list[Mark]:
    width, height = HISTOGRAM_SIZE
    binned = _binned(dataset, step)
    x, y = Axis(0, _BINS * step, 0, width), Axis(0, max(binned.values()), height, 0)
    marks = [
        Mark(f"M0 {height}H{width}", "rule"),
        Mark(bars(_spans(binned, step), x, y), "solid c0"),
    ]
    return marks + ([Mark(f"M{x(limit):g} 0V{height}", "limit")] if limit else [])


def _lengths(
    datasets: Sequence[Json], shares: Sequence[float], step: int, limit: int | None
) -> Chart:
    heights = dict.fromkeys(range(_BINS), 0.0)
    for dataset, share in zip(datasets, shares, strict=True):
        for number, count in _binned(dataset, step).items():
            heights[number] += 100 * share * count / dataset["chunks"]
    corner = _BINS * step, 1.1 * max(heights.values())
    chart = Chart.covering("Tokens per chunk", [(0, 0), corner], width=520, height=190)
    chart.caption = "% of chunks, weighed by share"
    chart.marks.append(Mark(bars(_spans(heights, step), chart.x, chart.y), "solid c0"))
    if limit:
        chart.line([(limit, 0), (limit, corner[1])], "limit", f"The limit: {limit} tokens")
    return chart


def _trade(trade: Sequence[Json], chosen: float) -> Chart:
    points = [(point["tokens"], point["error"]) for point in trade]
    corner = 1.18 * max(x for x, _ in points), 1.15 * max(y for _, y in points)
    chart = Chart.covering("The choice of scale", [(0, 0), corner], width=520, height=190)
    chart.caption = "normalized RMS error, by tokens per chunk"
    chart.line(points, "c0")
    for point, at in zip(trade, points, strict=True):
        is_chosen = point["scale"] == chosen
        tooltip = f"{short(at[0])} tokens, error {short(at[1])}"
        chart.dots([at], "chosen c1" if is_chosen else "c0", tooltip)
        chart.label(
            at, f"scale {point['scale']:g} (in use)" if is_chosen else f"{point['scale']:g}"
        )
    return chart


def _example(chunk: Json, dataset: Json, planned: Mapping[str, Json]) -> Example:
    real = list(zip(*chunk["actions"], strict=True))
    restored = list(zip(*chunk["reconstruction"], strict=True))
    names = dimension_names(planned.get(chunk["dataset"], {}), len(real))
    liveliest = sorted(range(len(real)), key=lambda dim: min(real[dim]) - max(real[dim]))
    charts = []
    for dim in sorted(liveliest[:_MOST_TRACES]):
        lines = [thinned(list(enumerate(values[dim])), 200) for values in (real, restored)]
        error = dataset["round_trip_error"]["rms"][dim]
        # Without a least height, the rounding error of a joint at rest would fill its chart.
        middle = (min(real[dim]) + max(real[dim])) / 2
        room = [(0, middle - 12 * error), (0, middle + 12 * error)]
        chart = Chart.covering(names[dim], [*lines[0], *lines[1], *room], width=260, height=120)
        chart.caption = f"RMS error {short(error, 2)}"
        chart.line(lines[0], "real c0", "Recorded")
        chart.line(lines[1], "c1", "Decoded")
        charts.append(chart)
    return Example(chunk, len(real), charts)

"""The sections about actions: each head's ranges, and what the tokenizer makes of them.

`heads` feeds templates/heads.html and `tokens` feeds templates/tokens.html. A mixture may have
thousands of datasets, so each section draws a bounded number, those most worth a look, and lists
the others.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from robomix.reports.html.charts import COLOURS, Axis, Chart, Mark, bars, thinned
from robomix.reports.html.document import Document
from robomix.reports.html.numbers import short

STRIP_WIDTH = 160
_ROW = 5
# A mixture of thousands lists its other heads in a table.
_MOST_DRAWN = 16

Planned = Mapping[str, Document]

HISTOGRAM_SIZE = 300, 26
_BINS = 50
_MOST_HISTOGRAMS = 60
_MOST_TRACES = 8


@dataclass(frozen=True)
class DimensionRange:
    """One dimension of a head: a band for the head, and a line for each member."""

    name: str
    extent: str
    height: int
    marks: list[Mark]


@dataclass(frozen=True)
class HeadRanges:
    """One head's card. Without `strips` it is only a row of a table."""

    key: str
    members: int
    width: int
    # The members that are drawn, in the order of their colours.
    drawn: list[str]
    strips: list[DimensionRange]
    nearly_constant: list[int]


def heads(
    stats: Document, planned: Planned, flat: Mapping[str, Mapping[str, Document]]
) -> list[HeadRanges]:
    """Every head, largest share first. Only the first few have strips.

    `flat` is the fit report's `heads`, which lists the nearly constant dimensions.
    """
    members: dict[str, dict[str, Document]] = defaultdict(dict)
    shares: dict[str, float] = defaultdict(float)
    for name, dataset in stats.get("datasets", {}).items():
        members[dataset["head"]][name] = dataset["actions"]
        shares[dataset["head"]] += planned[name]["share"] if name in planned else 0.0
    found: list[HeadRanges] = []
    for key in sorted(stats["heads"], key=lambda key: -shares[key]):
        pooled = stats["heads"][key]["actions"]
        width, is_drawn = len(pooled["min"]), len(found) < _MOST_DRAWN
        drawn = _most_unusual(members[key], pooled) if is_drawn else {}
        names = _head_names(members[key], planned) if is_drawn else {}
        dims = range(width if is_drawn else 0)
        strips = [_strip(names.get(d, f"dim {d}"), d, pooled, drawn) for d in dims]
        resting = flat[key]["actions"]["nearly_constant"] if key in flat else []
        found.append(HeadRanges(key, len(members[key]), width, list(drawn), strips, resting))
    return found


def _head_dims(member: Document) -> Sequence[int]:
    """The index in the head of each of a member's dimensions."""
    return member.get("places") or range(len(member["min"]))


def _head_names(members: Mapping[str, Document], planned: Planned) -> dict[int, str]:
    """Each dimension's name, from the first member that has it."""
    names: dict[int, str] = {}
    for name, stats in members.items():
        if name in planned:
            member_names = _dimension_names(planned[name], len(stats["min"]))
            names = dict(zip(_head_dims(stats), member_names, strict=True)) | names
    return names


def _dimension_names(dataset: Document | None, width: int) -> list[str]:
    names = (dataset.get("action_names") if dataset else None) or []
    return list(names) if len(names) == width else [f"dim {d}" for d in range(width)]


def _most_unusual(members: dict[str, Document], pooled: Document) -> dict[str, Document]:
    """The members to draw, one per colour: those most standard deviations from the head."""
    if len(members) <= COLOURS:
        return members
    scales = [1 / std if std else 0.0 for std in pooled["std"]]

    def distance(name: str) -> float:
        return max(
            abs(value - pooled[key][d]) * scales[d]
            for key in ("mean", "std")
            for value, d in zip(members[name][key], _head_dims(members[name]), strict=True)
        )

    return {name: members[name] for name in sorted(members, key=distance, reverse=True)[:COLOURS]}


def _strip(name: str, d: int, pooled: Document, members: Mapping[str, Document]) -> DimensionRange:
    low, high = pooled["min"][d], pooled["max"][d]
    x = Axis.covering([low, high], 2, STRIP_WIDTH - 2)
    height = _ROW * max(len(members), 1) + 9
    band = f"M{x(pooled['q01'][d]):g} 0V{height}H{x(pooled['q99'][d]):g}V0z"
    marks = [Mark(band, "solid band", f"q01 to q99: {_span(pooled['q01'][d], pooled['q99'][d])}")]
    for row, (member, stats) in enumerate(members.items()):
        if d in _head_dims(stats):
            at = _head_dims(stats).index(d)
            least, most = stats["min"][at], stats["max"][at]
            path = f"M{x(least):g} {7 + _ROW * row}H{x(most):g}"
            marks.append(Mark(path, f"range c{row}", f"{member}: {_span(least, most)}"))
    extent = f"always {short(low)}" if low == high else _span(low, high)
    return DimensionRange(name, extent, height, marks)


def _span(low: float, high: float) -> str:
    return f"{short(low)} to {short(high)}"


@dataclass(frozen=True)
class TokenRow:
    """One dataset's row in the table of token lengths."""

    dataset: Document
    histogram: list[Mark]
    # The dimension with the largest round-trip error, and that error in the robot's units.
    worst: str
    error: float


@dataclass(frozen=True)
class RoundTrip:
    """A recorded chunk beside its decoded tokens, for the dimensions that move most."""

    chunk: Document
    width: int
    charts: list[Chart]


@dataclass(frozen=True)
class TokenSection:
    """All that templates/tokens.html shows."""

    settings: Document
    # Over the datasets, weighed by their shares.
    mean: float
    # The limit that was asked for, if any, and the one that would cut nothing.
    limit: int | None
    longest: int
    # Longest first.
    rows: list[TokenRow]
    # The datasets that had no held-out episode, and were judged on training data.
    seen: int
    trade: Chart | None
    lengths: Chart
    examples: list[RoundTrip]
    extension: Document | None


def tokens(fit: Document, planned: Planned) -> TokenSection:
    """Lengths, round trips and the choice of scale. Without a plan, datasets weigh the same."""
    datasets = sorted(fit["datasets"], key=lambda dataset: -dataset["tokens"]["max"])
    shares = [planned[d["name"]]["share"] if d["name"] in planned else 1.0 for d in datasets]
    shares = [share / sum(shares) for share in shares] if any(shares) else [0.0] * len(shares)
    limit, longest = fit["settings"].get("max_tokens"), fit["token_limit"]
    # A limit far beyond every chunk would squeeze the histograms to nothing.
    drawn_limit = limit if limit and limit <= 3 * longest else None
    step = math.ceil((max(longest, drawn_limit or 0) + 1) / _BINS)
    by_name = {dataset["name"]: dataset for dataset in datasets}
    return TokenSection(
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
        extension=fit.get("extension"),
    )


def _row(dataset: Document, planned: Planned, histogram: list[Mark]) -> TokenRow:
    errors = dataset["round_trip_error"]["rms"]
    names = _dimension_names(planned.get(dataset["name"]), len(errors))
    return TokenRow(dataset, histogram, names[errors.index(max(errors))], max(errors))


def _binned(dataset: Document, step: int) -> Counter[int]:
    binned: Counter[int] = Counter()
    histogram = dataset["token_histogram"]
    for length, count in zip(histogram["lengths"], histogram["counts"], strict=True):
        binned[length // step] += count
    return binned


def _spans(heights: Mapping[int, float], step: int) -> list[tuple[float, float, float]]:
    return [(n * step, (n + 0.85) * step, height) for n, height in sorted(heights.items())]


def _histogram(dataset: Document, step: int, limit: int | None) -> list[Mark]:
    width, height = HISTOGRAM_SIZE
    binned = _binned(dataset, step)
    x, y = Axis(0, _BINS * step, 0, width), Axis(0, max(binned.values()), height, 0)
    marks = [
        Mark(f"M0 {height}H{width}", "rule"),
        Mark(bars(_spans(binned, step), x, y), "solid c0"),
    ]
    return marks + ([Mark(f"M{x(limit):g} 0V{height}", "limit")] if limit else [])


def _lengths(
    datasets: Sequence[Document], shares: Sequence[float], step: int, limit: int | None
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


def _trade(trade: Sequence[Document], chosen: float) -> Chart:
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


def _example(chunk: Document, dataset: Document, planned: Planned) -> RoundTrip:
    real = list(zip(*chunk["actions"], strict=True))
    restored = list(zip(*chunk["reconstruction"], strict=True))
    names = _dimension_names(planned.get(chunk["dataset"]), len(real))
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
    return RoundTrip(chunk, len(real), charts)

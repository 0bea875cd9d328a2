"""Training and validation curves, from the rows of metrics.jsonl."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from robomix.reports.html.charts import COLOURS, Chart, Point, thinned
from robomix.reports.html.document import Document
from robomix.reports.html.numbers import is_finite, short

_MOST_POINTS = 400
_MOST_TRAINING_CHARTS = 12
_PREFIX = "Validation/"
_ERROR_PREFIX = "Standard Error/"
_ROLLOUT_PREFIX = "Rollout/"
_DATASET_LOSS = re.compile("Training/(.+)/Loss", re.DOTALL)
# These never change, and have a section of their own.
_BASELINES = ("/Hold L1", "/Mean L1")

# `step`, and whatever was logged at it.
MetricsRow = Mapping[str, Any]


class Latest(NamedTuple):
    value: float | None
    standard_error: float | None


class Change(NamedTuple):
    """A metric at step 0, and at the latest validation."""

    first: float | None
    last: float | None

    @property
    def relative(self) -> float | None:
        return self.last / self.first - 1 if self.first and self.last is not None else None


@dataclass(frozen=True)
class Curves:
    """All that templates/curves.html shows."""

    rollouts: list[Chart]
    # The tasks that those draw beside their mean, if there are several.
    tasks: list[str]
    validation: list[Chart]
    training: list[Chart]
    # The training loss by dataset, and the datasets that it draws: those with the highest loss.
    by_dataset: Chart | None
    trained: list[str]
    # The datasets that are drawn, in the order of their colours.
    drawn: list[str]
    metrics: list[str]
    # The last value of each metric: for the mixture, and for each dataset, worst first.
    overall: list[Latest]
    latest: list[tuple[str, list[Latest]]]
    step: float
    # For a fine-tune: each dataset's metrics since step 0, the greatest rise in `ranking` first.
    changes: list[tuple[str, list[Change]]]
    ranking: str
    # Whether a stage begins within these steps.
    is_staged: bool


def curves(rows: Sequence[MetricsRow], boundaries: Sequence[float] = ()) -> Curves | None:
    """A chart for each metric, or None if no row holds a number.

    `Validation/METRIC` is the mixture's line and `Validation/DATASET/METRIC` a dataset's.
    `Training/DATASET/Loss` is a line of the chart of training losses. Any other key is a training
    curve of its own. `boundaries` are the steps at which other shares take over.
    """
    series = {key: line for key, line in _series(rows).items() if not key.endswith(_BASELINES)}
    if not series:
        return None
    overall: dict[str, list[Point]] = {}
    by_dataset: dict[str, dict[str, list[Point]]] = defaultdict(dict)
    for key, points in series.items():
        # A dataset's name may hold slashes; a metric's does not.
        name, _, metric = key.removeprefix(_PREFIX).rpartition("/")
        if key.startswith(_PREFIX) and not name:
            overall[metric] = points
        elif key.startswith(_PREFIX) and not name.startswith("by_head/"):
            by_dataset[name][metric] = points
    metrics = list(overall)
    latest = [(name, [_latest(series, f"{name}/{m}") for m in metrics]) for name in by_dataset]
    latest.sort(key=lambda row: -(row[1][0].value or 0.0) if row[1] else 0.0)
    drawn = sorted(name for name, _ in latest[:COLOURS])
    prefixes = _PREFIX, _ERROR_PREFIX, _ROLLOUT_PREFIX
    losses = {match[1]: series[key] for key in series if (match := _DATASET_LOSS.fullmatch(key))}
    trained = sorted(sorted(losses, key=lambda name: -_recent_mean(losses[name]))[:COLOURS])
    training = [k for k in series if not (k.startswith(prefixes) or _DATASET_LOSS.fullmatch(k))]
    loss_lines = {name: losses[name] for name in trained}
    rollouts, tasks = _rollouts(series)
    ranking = "L1 Loss" if "L1 Loss" in metrics else next(iter(metrics), "")
    changes = [
        (name, [_change(by_metric.get(metric, [])) for metric in metrics])
        for name, by_metric in by_dataset.items()
        if any(len(points) > 1 and points[0][0] == 0 for points in by_metric.values())
    ]
    changes.sort(key=lambda row: -(_change(by_dataset[row[0]].get(ranking, [])).relative or 0.0))
    step = max(points[-1][0] for points in series.values())
    return Curves(
        rollouts=rollouts,
        tasks=tasks,
        validation=[
            _chart(
                metric,
                overall[metric],
                {n: by_dataset[n].get(metric, []) for n in drawn},
                boundaries,
            )
            for metric in metrics
        ],
        training=[
            _chart(key.removeprefix("Training/"), series[key], {}, boundaries)
            for key in training[:_MOST_TRAINING_CHARTS]
        ],
        by_dataset=(
            _chart("Loss by dataset", series.get("Training/Loss", []), loss_lines, boundaries)
            if len(losses) > 1
            else None
        ),
        trained=trained,
        drawn=drawn,
        metrics=metrics,
        overall=[_latest(series, metric) for metric in metrics],
        latest=latest,
        step=step,
        changes=changes,
        ranking=ranking,
        is_staged=any(boundary <= step for boundary in boundaries),
    )


def overlaid(runs: Sequence[Document]) -> list[Chart]:
    """A chart for each curve that the first run shares with another."""
    charts = []
    for key in runs[0]["curves"]:
        lines = [[(x, y) for x, y in run["curves"].get(key, [])] for run in runs]
        if not any(lines[1:]):
            continue
        chart = Chart.covering(key, [point for line in lines for point in line])
        for number, (run, line) in enumerate(zip(runs, lines, strict=True)):
            _draw(chart, line, f"c{number % COLOURS}", run["name"])
        charts.append(chart)
    return charts


def _rollouts(series: Mapping[str, list[Point]]) -> tuple[list[Chart], list[str]]:
    by_metric: dict[str, dict[str, list[Point]]] = defaultdict(dict)
    for key, points in series.items():
        if key.startswith(_ROLLOUT_PREFIX):
            task, _, metric = key.removeprefix(_ROLLOUT_PREFIX).rpartition("/")
            by_metric[metric][task] = points
    tasks = [task for task in next(iter(by_metric.values()), ()) if task]
    tasks = tasks[:COLOURS] if len(tasks) > 1 else []
    charts = [
        _chart(metric, by_task.get("", []), {task: by_task.get(task, []) for task in tasks}, ())
        for metric, by_task in by_metric.items()
    ]
    return charts, tasks


def _series(rows: Sequence[MetricsRow]) -> dict[str, list[Point]]:
    # A resumed run may log a step again; the later row holds.
    values: dict[str, dict[float, float]] = defaultdict(dict)
    for row in rows:
        step = row.get("step")
        if is_finite(step):
            for key, value in row.items():
                if key != "step" and (value is None or isinstance(value, int | float)):
                    values[key][step] = float("nan") if value is None else value
    return {key: sorted(by_step.items()) for key, by_step in values.items()}


def _latest(series: Mapping[str, list[Point]], key: str) -> Latest:
    return Latest(_last(series.get(_PREFIX + key)), _last(series.get(_ERROR_PREFIX + key)))


def _last(points: list[Point] | None) -> float | None:
    return points[-1][1] if points and is_finite(points[-1][1]) else None


def _recent_mean(points: list[Point]) -> float:
    """The mean of a line's last values. One row has too few samples of a small dataset."""
    values = [value for _, value in points[-10:] if is_finite(value)]
    return sum(values) / len(values) if values else 0.0


def _change(points: list[Point]) -> Change:
    return Change(_last([point for point in points[:1] if point[0] == 0]), _last(points))


def _chart(
    title: str, main: list[Point], others: Mapping[str, list[Point]], boundaries: Sequence[float]
) -> Chart:
    chart = Chart.covering(title, [*main, *(p for points in others.values() for p in points)])
    chart.caption = short(_last(main))
    for number, boundary in enumerate(boundaries, start=2):
        chart.upright(boundary, "boundary", f"Stage {number}")
    for colour, (name, points) in enumerate(others.items()):
        _draw(chart, points, f"c{colour}", name)
    _draw(chart, main, "main" if others else "c0", "Mixture" if others else title)
    return chart


def _draw(chart: Chart, points: list[Point], style: str, name: str) -> None:
    chart.line(thinned(points, _MOST_POINTS), style, name)
    if len(points) <= 12:
        chart.dots(points, style, name)

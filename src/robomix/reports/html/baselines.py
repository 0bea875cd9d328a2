"""A validation beside its baselines: the verdicts, and the errors by joint and by step."""

from collections.abc import Sequence
from typing import NamedTuple

from robomix.base.errors import listing
from robomix.reports.html.charts import Chart
from robomix.reports.html.document import Document

_BASELINES = {"hold": "holding the last action", "mean": "the mean action"}
_STYLES = {"policy": "main", "hold": "c0", "mean": "c1"}
_MOST_DRAWN = 24


class Section(NamedTuple):
    """All that templates/errors.html shows."""

    verdicts: list[str]
    # The one that does worst beside its better baseline comes first.
    datasets: list[Document]
    # The first of those, each with its error by step.
    drawn: list[tuple[Document, Chart]]


def verdicts(errors: Sequence[Document]) -> list[str]:
    """A sentence for each baseline that the policy fails to beat, or one saying it beats both."""
    sentences = [
        f"The policy does not beat {words} on {listing(names)}."
        for baseline, words in _BASELINES.items()
        if (names := [dataset["name"] for dataset in errors if baseline in dataset["unbeaten"]])
    ]
    if errors and not sentences:
        return [f"The policy beats {' and '.join(_BASELINES.values())} on every dataset."]
    return sentences


def section(errors: Sequence[Document]) -> Section:
    def ratio(dataset: Document) -> float:
        return dataset["l1"]["policy"] / max(min(dataset["l1"][name] for name in _BASELINES), 1e-12)

    ranked = sorted(errors, key=ratio, reverse=True)
    return Section(
        verdicts(errors), ranked, [(dataset, _by_step(dataset)) for dataset in ranked[:_MOST_DRAWN]]
    )


def _by_step(dataset: Document) -> Chart:
    lines = {name: list(enumerate(values)) for name, values in dataset["by_step"].items()}
    points = [(0, 0), *(point for line in lines.values() for point in line)]
    chart = Chart.covering("Normalized error by step of the chunk", points, width=480, height=220)
    for name, line in lines.items():
        chart.line(line, _STYLES[name], name)
    return chart

"""report.html: gather the sections and fill the template.

Names, tasks and messages come from other people's datasets. So the template escapes every value,
and the page's own policy forbids it to load anything.
"""

import base64
import functools
import hashlib
import html
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from robomix.base.errors import ConfigError
from robomix.reports.html import actions, baselines, charts, curves, numbers, samples
from robomix.reports.html.document import Document
from robomix.storage import atomic

if TYPE_CHECKING:
    import jinja2

_TEMPLATES = Path(__file__).with_name("templates")


class MixtureSection(NamedTuple):
    """All that templates/mixture.html shows."""

    # Largest share first.
    datasets: list[Document]
    skipped: list[Document]
    heads: int
    train_frames: int
    val_frames: int
    # Empty unless the shares change.
    stages: list[Document]
    # Largest share first. Empty if the plan has none.
    tasks: list[Document]


def write_report(
    path: str | os.PathLike[str],
    *,
    title: str,
    plan: Document | None = None,
    stats: Document | None = None,
    fit: Document | None = None,
    findings: Sequence[Document] | None = None,
    metrics: Sequence[curves.MetricsRow] | None = None,
    batch_size: int | None = None,
    errors: Sequence[Document] | None = None,
    comparison: Document | None = None,
    weights: Document | None = None,
    view: Document | None = None,
) -> None:
    """Write the page, with a section for each kind of data given. Equal data gives equal bytes.

    Args:
        plan: the result of `Mixture.plan()`.
        stats: the content of stats.json.
        fit: the content of fit_report.json.
        findings: the findings of `robomix check`, as one document for each group.
        metrics: the rows of metrics.jsonl.
        batch_size: converts the sample positions of the plan's stages to training steps.
        errors: the latest validation's errors by dataset.
        comparison: the result of `robomix compare`.
        weights: the result of `robomix weigh`.
        view: the result of `robomix view`.

    >>> write_report("report.html", title="Fit", plan=mixture.plan(), stats=bundle.stats)
    """
    planned = {dataset["name"]: dataset for dataset in plan["datasets"]} if plan else {}
    stages = plan.get("stages", []) if plan else []
    boundaries = [stage["start"] / batch_size for stage in stages[1:]] if batch_size else []
    severities: Counter[str] = Counter()
    for group in findings or ():
        severities[group["severity"]] += group["count"]
    page = _template().render(
        title=title,
        mixture=_mixture(plan) if plan else None,
        heads=actions.heads(stats, planned, fit["heads"] if fit else {}) if stats else None,
        tokens=actions.tokens(fit, planned) if fit else None,
        findings=findings,
        severities=severities,
        curves=curves.curves(metrics, boundaries) if metrics else None,
        errors=baselines.section(errors) if errors else None,
        comparison=comparison,
        weights=weights,
        view=view,
    )
    # A file name that is not UTF-8 reaches Python as lone surrogates.
    atomic.write_text(Path(path), page.encode(errors="replace").decode())


def require_replaceable(path: Path) -> None:
    """Raise if a page at `path` would replace a file that robomix did not write."""
    if path.is_file() and path.stat().st_size and report_title(path) is None:
        raise ConfigError(
            f"{path} is not a page that robomix wrote. Move it, or name another file."
        )


def report_title(path: Path) -> str | None:
    """The `title` that `write_report` gave a page; None for any other file."""
    with path.open("rb") as file:
        start = file.read(4096).decode(errors="replace")
    found = re.search(r"^<title>(.*) · robomix</title>", start, re.MULTILINE)
    return html.unescape(found[1]) if found else None


def _mixture(plan: Document) -> MixtureSection:
    datasets = sorted(plan["datasets"], key=lambda dataset: -dataset["share"])
    return MixtureSection(
        datasets=datasets,
        skipped=plan.get("skipped", []),
        heads=len({dataset["head"] for dataset in datasets if dataset.get("kind") != "vqa"}),
        train_frames=sum(dataset["train_frames"] for dataset in datasets),
        val_frames=sum(dataset["val_frames"] for dataset in datasets),
        stages=plan.get("stages", []),
        tasks=plan.get("tasks", []),
    )


@functools.cache
def _template() -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (
        numbers.short,
        numbers.whole,
        numbers.percent,
        numbers.counted,
        numbers.change,
        numbers.difference,
        numbers.setting,
    ):
        environment.filters[function.__name__] = function
    style, script = ((_TEMPLATES / name).read_text("utf-8") for name in ("style.css", "filter.js"))
    # The page's policy lets this one script run, and loads nothing.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(
        style=style,
        chunk_charts=samples.chunk_charts,
        feature_charts=samples.feature_charts,
        trace_chart=samples.trace_chart,
        overlaid=curves.overlaid,
        effect_axis=charts.effect_axis,
        script=script,
        script_hash=digest,
        strip_width=actions.STRIP_WIDTH,
        histogram_size=actions.HISTOGRAM_SIZE,
    )
    return environment.get_template("page.html")

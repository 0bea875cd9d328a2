"""Gather the sections and fill the template."""

import base64
import functools
import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from robomix.report import curves, numbers, ranges, tokens
from robomix.storage import atomic

Json = Mapping[str, Any]

_TEMPLATES = Path(__file__).with_name("templates")


def write_report(
    path: str | os.PathLike[str],
    *,
    title: str,
    plan: Json | None = None,
    stats: Json | None = None,
    fit: Json | None = None,
    findings: Json | None = None,
    metrics: Sequence[Json] | None = None,
) -> None:
    """Write the page, with a section for each kind of data given. Equal data gives equal bytes.

    `plan` is `Mixture.plan()`; `stats` and `fit` are the contents of stats.json and
    fit_report.json; `findings` is what `robomix check --json` prints; `metrics` is the rows of
    metrics.jsonl.
    """
    planned = {dataset["name"]: dataset for dataset in plan["datasets"]} if plan else {}
    page = _template().render(
        title=title,
        mixture=_mixture(plan) if plan else None,
        heads=ranges.heads(stats, planned, fit["heads"] if fit else {}) if stats else None,
        tokens=tokens.tokens(fit, planned) if fit else None,
        findings=findings["findings"] if findings else None,
        severities=Counter(item["severity"] for item in findings["findings"]) if findings else None,
        curves=curves.curves(metrics) if metrics else None,
    )
    # A file name that is not UTF-8 reaches Python as lone surrogates.
    atomic.write_text(Path(path), page.encode(errors="replace").decode())


def _mixture(plan: Json) -> Json:
    datasets = sorted(plan["datasets"], key=lambda dataset: -dataset["share"])
    return {
        "datasets": datasets,
        "skipped": plan.get("skipped", []),
        "heads": len({dataset["head"] for dataset in datasets if _is_robot(dataset)}),
        "train_frames": sum(dataset["train_frames"] for dataset in datasets),
        "val_frames": sum(dataset["val_frames"] for dataset in datasets),
    }


def _is_robot(dataset: Json) -> bool:
    return bool(dataset.get("kind") != "vqa")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (numbers.short, numbers.whole, numbers.percent, numbers.counted):
        environment.filters[function.__name__] = function
    style, script = ((_TEMPLATES / name).read_text("utf-8") for name in ("style.css", "filter.js"))
    # The page's policy lets this one script run, and loads nothing.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(
        style=style,
        script=script,
        script_hash=digest,
        strip_width=ranges.STRIP_WIDTH,
        histogram_size=tokens.HISTOGRAM_SIZE,
    )
    return environment.get_template("page.html")

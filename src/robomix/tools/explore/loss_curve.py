"""The endpoint of the Loss screen: a run's loss curves, its spikes, and where those come from."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from robomix.reports.validation import MetricsRow
from robomix.runs import Spike, SpikeSample, dataset_loss_key, read_run_metrics, read_spikes
from robomix.storage import Json
from robomix.tools.explore.endpoints import get
from robomix.tools.explore.workspace import Workspace

_MOST_POINTS = 1000
_MOST_DATASETS, _MOST_SOURCES = 6, 10


class LossQuery(BaseModel):
    # The one dataset whose curve to send. By default, those with the highest latest loss are sent.
    dataset: str | None = None


def loss_curves(workspace: Workspace, query: LossQuery) -> Json:
    run = workspace.require_run().folder
    rows, spikes = read_run_metrics(run), read_spikes(run)
    latest = _latest_by_dataset(rows)
    highest = sorted(latest, key=lambda name: -latest[name])[:_MOST_DATASETS]
    shown = [query.dataset] if query.dataset in latest else sorted(highest)
    return {
        "last_step": max((row["step"] for row in [*rows, *spikes]), default=0),
        "training": _curve(rows, "Training/Loss"),
        "validation": _curve(rows, "Validation/Loss"),
        "datasets": sorted(latest),
        "by_dataset": [{"name": name} | _curve(rows, dataset_loss_key(name)) for name in shown],
        "spikes": [spike_summary(spike) for spike in sorted(spikes, key=lambda s: -s["ratio"])],
        "sources": _sources(spikes),
    }


def _latest_by_dataset(rows: Sequence[MetricsRow]) -> dict[str, float]:
    before, after = dataset_loss_key("\0").split("\0")
    latest: Json = {}
    for row in rows:
        latest |= row
    return {
        key[len(before) : -len(after)]: loss or 0.0
        for key, loss in latest.items()
        if key.startswith(before) and key[len(before) :].endswith(after)
    }


def _curve(rows: Sequence[MetricsRow], key: str) -> Json:
    """The steps `x` and values `y` of one metric. In a long run, neighbours are averaged."""
    points = np.array([(row["step"], row[key]) for row in rows if key in row], float).reshape(-1, 2)
    if len(points) > _MOST_POINTS:
        points = np.array([part.mean(axis=0) for part in np.array_split(points, _MOST_POINTS)])
    return {"x": points[:, 0], "y": points[:, 1]}


def _worst(spike: Spike) -> SpikeSample | None:
    """The sample with the highest loss, or None if the run recorded no loss for single samples."""
    return next((sample for sample in spike["samples"] if sample["loss"] is not None), None)


def spike_summary(spike: Spike) -> Json:
    return {
        "step": spike["step"],
        "loss": spike["loss"],
        "usual_loss": spike["usual_loss"],
        "metric": spike["metric"],
        "ratio": spike["ratio"],
        "worst": _worst(spike),
    }


def _sources(spikes: Sequence[Spike]) -> list[Json]:
    """The episodes that most often held a spike's worst sample, with those samples' frames."""
    frames = defaultdict(list)
    for sample in filter(None, map(_worst, spikes)):
        frames[sample["dataset"], sample["episode"]].append(sample["frame"])
    commonest = sorted(frames.items(), key=lambda item: -len(item[1]))[:_MOST_SOURCES]
    return [
        {
            "dataset": dataset,
            "episode": episode,
            "spikes": len(at),
            "first": min(at),
            "last": max(at),
        }
        for (dataset, episode), at in commonest
    ]


ROUTES = [get("/api/loss", loss_curves, LossQuery)]

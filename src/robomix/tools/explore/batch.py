"""The endpoints of the Batch screen: the samples of one training step, as the model got them."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, Field
from starlette.responses import Response

from robomix.base.errors import ConfigError
from robomix.media import depth_as_grey
from robomix.mixture import Feature, Features, Mixture, RobotEntry
from robomix.runs import Spike, read_spikes
from robomix.storage import Json
from robomix.stream import Batch, feature_keys
from robomix.tools.explore.endpoints import get
from robomix.tools.explore.loss_curve import spike_summary
from robomix.tools.explore.paging import page_of
from robomix.tools.explore.workspace import Workspace

_PAGE_SIZE, _LOSSES_AT_ONCE = 24, 16
_MOST_OFFSETS, _MOST_DIMS = 4, 64


class StepQuery(BaseModel):
    step: int = Field(ge=1, le=2**40)


class PageQuery(StepQuery):
    page: int = Field(1, ge=1)


class ImageQuery(StepQuery):
    sample: int = Field(ge=0)
    image: int = Field(ge=0)


class _Shown(NamedTuple):
    label: str
    # Colour, or depth in metres.
    pixels: NDArray[Any]


def samples(workspace: Workspace, query: PageQuery) -> Json:
    """A page of the step's samples, the worst first."""
    run, config = workspace.require_run(), workspace.current().config
    mixture, step = run.trained(config).mixture, run.step(config, query.step)
    batch, spikes = step.batch, read_spikes(run.folder)
    spike = next((spike for spike in spikes if spike["step"] == query.step), None)
    recorded = _recorded_losses(spike, batch) if spike else {}
    known = recorded or ({} if _unmeasured(mixture, batch, step.measured) else step.measured)
    losses = [known.get(position) for position in batch["position"].tolist()]
    # A spike's own ranking comes first, since it compares each sample with those of its dataset.
    ranks = {s["position"]: n for n, s in enumerate(spike["samples"])} if spike and recorded else {}
    places = [ranks.get(position, len(ranks)) for position in batch["position"].tolist()]
    order = sorted(range(len(losses)), key=lambda n: (places[n], _worst_first(losses[n])))
    shown, page = page_of(len(order), query.page, _PAGE_SIZE)
    steps = [spike["step"] for spike in spikes]
    return {
        "count": len(order),
        "page": page["page"],
        "pages": page["pages"],
        "note": step.note,
        "spike": spike and spike_summary(spike),
        "previous_spike": max((other for other in steps if other < query.step), default=None),
        "next_spike": min((other for other in steps if other > query.step), default=None),
        "losses": "recorded" if recorded else "measured" if known else None,
        "measured_at": step.measured_at,
        "highest_loss": max((loss for loss in losses if loss is not None), default=None),
        "samples": [
            _sample(mixture, batch, number) | {"loss": losses[number]} for number in order[shown]
        ],
    }


def measure(workspace: Workspace, query: StepQuery) -> Json:
    """Compute the checkpoint's loss on a few more samples of a step, and say how many remain."""
    run, config = workspace.require_run(), workspace.current().config
    predictor, step = run.predictor(config), run.step(config, query.step)
    if predictor is None:
        return {"is_loading": True}
    batch, waiting = step.batch, _unmeasured(predictor.mixture, step.batch, step.measured)
    for n in waiting[:_LOSSES_AT_ONCE]:
        episode, frame = int(batch["episode"][n]), int(batch["frame"][n])
        [loss] = predictor.losses_at(batch["dataset"][n], episode, [frame])
        step.measured[int(batch["position"][n])] = float(loss)
    step.measured_at = predictor.step
    return {"remaining": len(waiting[_LOSSES_AT_ONCE:])}


def image(workspace: Workspace, query: ImageQuery) -> Response:
    """One image of one sample. It is a PNG, so that it has exactly the pixels of the batch."""
    run, config = workspace.require_run(), workspace.current().config
    batch, features = run.step(config, query.step).batch, run.trained(config).mixture.features
    is_sample = query.sample < len(batch["position"])
    shown = list(_images(batch, features, query.sample)) if is_sample else []
    if query.image >= len(shown):
        raise ConfigError(f"Step {query.step} has no image {query.image} of sample {query.sample}.")
    pixels, file = shown[query.image].pixels, io.BytesIO()
    colours = pixels if pixels.ndim == 3 else depth_as_grey(pixels)
    Image.fromarray(colours).save(file, "PNG", compress_level=1)
    return Response(file.getvalue(), media_type="image/png")


def _recorded_losses(spike: Spike, batch: Batch) -> dict[int, float]:
    """By position, the losses that training recorded. A large batch has only its worst."""
    if every := spike["losses"]:
        return dict(zip(batch["position"].tolist(), every, strict=False))
    return {s["position"]: s["loss"] for s in spike["samples"] if s["loss"] is not None}


def _unmeasured(mixture: Mixture, batch: Batch, measured: Mapping[int, float]) -> list[int]:
    """The robot samples of the batch whose loss has not been computed yet."""
    robots = {entry.name for entry in mixture.robots}
    pairs = enumerate(zip(batch["dataset"], batch["position"].tolist(), strict=True))
    return [n for n, (name, position) in pairs if name in robots and position not in measured]


def _worst_first(loss: float | None) -> float:
    return np.inf if loss is None else -np.inf if np.isnan(loss) else -loss


def _sample(mixture: Mixture, batch: Batch, number: int) -> Json:
    entry = mixture.entry(batch["dataset"][number])
    sample = {
        "number": number,
        "dataset": entry.name,
        "episode": batch["episode"][number],
        "frame": batch["frame"][number],
        "position": batch["position"][number],
        "prompt": batch["prompt"][number],
        "response": batch["response"][number],
        "loss_weight": batch["loss_weight"][number] if "loss_weight" in batch else None,
        "images": [shown.label for shown in _images(batch, mixture.features, number)],
        "image_size": batch["images"].shape[-3:-1],
    }
    return sample | (_chunk(entry, batch, number) if isinstance(entry, RobotEntry) else {})


def _chunk(entry: RobotEntry, batch: Batch, number: int) -> Json:
    """A sample's normalized actions, the frames that they cover, and its largest value."""
    rows = entry.rows_at(batch["episode"][number : number + 1], batch["frame"][number : number + 1])
    frames = entry.locate(entry.rows_around(rows, entry.features.actions.offsets).values[0])[1]
    actions = batch["actions"][number][:, batch["action_dim_mask"][number]]
    step, dim = np.unravel_index(np.abs(actions).argmax(), actions.shape)
    return {
        "actions": actions.T[:_MOST_DIMS].astype(np.float64).round(4),
        "is_pad": batch["action_is_pad"][number],
        "chunk": [frames.min(), frames.max()],
        "peak": {
            "value": actions[step, dim],
            "dimension": entry.action_labels[dim],
            "frame": frames[step],
        },
    }


def _images(batch: Mapping[str, Any], features: Features, number: int) -> Iterator[_Shown]:
    """Every image of a sample that is not masked. Of many time offsets, a few are shown."""
    for slot in np.flatnonzero(batch["image_mask"][number]):
        pixels = batch["images"][number][..., slot, :, :, :]
        yield from _at_offsets(f"slot {slot}", features.images, pixels)
    for feature in features.cameras:
        pixels, is_present = (batch[key][number] for key in feature_keys(feature)[:2])
        if is_present:
            yield from _at_offsets(feature.name, feature, pixels)


def _at_offsets(label: str, feature: Feature, pixels: NDArray[Any]) -> Iterator[_Shown]:
    if feature.offsets == (0,):
        yield _Shown(label, pixels[0] if feature.has_time_axis else pixels)
        return
    steps = np.linspace(0, len(pixels) - 1, min(len(pixels), _MOST_OFFSETS)).round().astype(int)
    yield from (_Shown(f"{label}, offset {feature.offsets[step]}", pixels[step]) for step in steps)


ROUTES = [
    get("/api/batch", samples, PageQuery),
    get("/api/batch/measure", measure, StepQuery),
    get("/api/batch/image", image, ImageQuery),
]

"""`robomix view`: reads samples with the stream's own code, and prepares them for a page."""

import base64
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import TypedDict

from robomix.base import limits, progress
from robomix.base.errors import ConfigError, DataError, listing, warn
from robomix.bundle import Bundle, fit
from robomix.media import Pixels, Size, depth_as_grey, encode_jpeg
from robomix.mixture import Entry, Feature, Features, Mixture, RobotEntry, named_grippers, switches
from robomix.mixture.config import MixtureSource
from robomix.reports.html import require_replaceable, write_report
from robomix.stream import Batch, feature_keys, order_of, read_samples
from robomix.tools.check import require_not_input
from robomix.transforms import Ints

_MOST_DATASETS, _MOST_SAMPLES = 40, 1024
_MOST_DIMS, _TRACE_POINTS = 64, 200
_MOST_IMAGES, _MOST_FEATURE_DIMS = 8, 12
_QUICK_FIT = 20_000


class Trace(TypedDict):
    """One dimension over an episode."""

    name: str
    frames: list[int]
    values: list[float]


class ViewedFeature(TypedDict):
    """One named feature of a sample. Its lists have one item for each offset that is shown."""

    name: str
    offsets: list[int | str]
    is_pad: list[bool]
    # For a camera or depth: JPEGs in base 64.
    images: list[str]
    # For a column: each dimension's steps, as the model gets them.
    values: list[list[float]]


class ViewedSample(TypedDict):
    episode: int
    frame: int
    # In the stream, if it was chosen by that.
    position: int | None
    prompt: str
    response: str
    # For each slot, a JPEG in base 64; None where it is masked.
    images: list[str | None]
    # The named features that its dataset has, and the images at their offsets if there are several.
    features: list[ViewedFeature]
    tokens: int
    clipped: int
    padded_steps: int
    # None if no entry of the mixture has one.
    loss_weight: float | None
    # For each dimension, its steps. Empty for VQA data.
    actions: list[list[float]]
    round_trip: list[list[float]]


class ViewedDataset(TypedDict):
    name: str
    head: str
    share: float
    is_held_out: bool
    # Why it is shown without images.
    problem: str | None
    cameras: list[str | None]
    dimensions: list[str]
    # Each dimension's q01 and q99 in its head.
    ranges: list[list[float]]
    grippers: list[Trace]
    samples: list[ViewedSample]


class View(TypedDict):
    """What the page of `robomix view` shows."""

    datasets: list[ViewedDataset]
    notes: list[str]


@dataclass(frozen=True)
class Choice:
    """Which samples to show. By default, a few of each dataset, spread over its training frames."""

    datasets: Sequence[str] = ()
    episode: int | None = None
    position: int | None = None
    samples: int | None = None
    shuffle: str = "frames"


class _Picked(NamedTuple):
    part: Literal["train", "val"]
    # Among that part's frames.
    numbers: Ints
    # They decide the augmentation and the wording.
    positions: Ints


def view(
    mixture: Mixture | MixtureSource,
    out: str | os.PathLike[str] = "view.html",
    *,
    bundle: Bundle | None = None,
    datasets: Sequence[str] = (),
    episode: int | None = None,
    position: int | None = None,
    samples: int | None = None,
    image_size: Size | None = (224, 224),
    shuffle: str = "frames",
) -> View:
    """Write an HTML page that shows samples as the model gets them: images, prompts and actions.

    >>> robomix.view("mixture.yaml", "pour.html", datasets=["pour"], episode=3)

    Args:
        mixture: a `Mixture`, or anything that `Mixture.open` takes.
        out: the HTML file to write.
        bundle: the bundle whose statistics and tokens to show. By default one is fitted quickly.
        datasets: the names of the datasets to show. By default all are shown, up to the 40 with the
            largest shares.
        episode: show samples of only this episode. This needs exactly one dataset.
        position: show the stream's samples from this position on.
        samples: how many samples to show: 3 per dataset by default, or 64 in all with `position`.
        image_size: the (height, width) to resize images to, or None for no images.
        shuffle: the stream's `shuffle` setting, which decides the samples at a `position`.

    Returns:
        The data that the page shows.
    """
    opened = (
        mixture
        if isinstance(mixture, Mixture)
        else Mixture.open(mixture, recorded=bundle.recorded if bundle else None)
    )
    page = Path(out).expanduser()
    require_not_input([page], mixture, opened.config)
    require_replaceable(page)
    names = [datasets] if isinstance(datasets, str) else datasets
    seen = look(opened, bundle, Choice(names, episode, position, samples, shuffle), image_size)
    write_report(page, title="What the model gets", view=seen)
    return seen


def look(mixture: Mixture, bundle: Bundle | None, choice: Choice, image_size: Size | None) -> View:
    """Read the chosen samples. Without a `bundle`, one is fitted quickly with default settings."""
    mixture = bundle.as_recorded(mixture) if bundle else mixture
    picked = _picked(mixture, choice)
    notes = []
    if bundle is None:
        bundle = fit(mixture, total_chunks=_QUICK_FIT)
        notes.append(
            "The tokens come from a quick fit. To see the tokens of a run, pass its --bundle."
        )
    if not choice.datasets and choice.position is None and len(picked) > _MOST_DATASETS:
        notes.append(
            f"Only the {_MOST_DATASETS} datasets with the largest shares are shown. For others, "
            "pass --dataset."
        )
        picked = dict(
            sorted(picked.items(), key=lambda item: -mixture.shares[item[0]])[:_MOST_DATASETS]
        )
    tasks = progress.track(picked.items(), "Reading samples", len(picked))
    are_drawn = choice.position is not None
    datasets = [
        _viewed(mixture, bundle, name, chosen, image_size, are_drawn) for name, chosen in tasks
    ]
    return View(datasets=datasets, notes=notes)


def _picked(mixture: Mixture, choice: Choice) -> dict[str, _Picked]:
    entries = [mixture.entry(name) for name in dict.fromkeys(choice.datasets)] or mixture.entries
    usual = 3 if choice.position is None else 64
    count = limits.whole_number(
        "samples", usual if choice.samples is None else choice.samples, 1, _MOST_SAMPLES
    )
    if choice.episode is not None:
        if len(entries) > 1 or choice.position is not None:
            raise ConfigError(
                "--episode needs exactly one --dataset, and cannot be combined with --position."
            )
        return {entries[0].name: _of_episode(entries[0], choice.episode, count)}
    if choice.position is None:
        spread = {e.name: _spread(0, e.train.frames, count) for e in entries if e.train.frames}
        return {
            name: _Picked("train", frames, np.arange(len(frames)))
            for name, frames in spread.items()
        }
    start = limits.whole_number("position", choice.position, 0, limits.POSITION)
    positions = start + np.arange(count)
    datasets, numbers = order_of(choice.shuffle).of(mixture).at(positions, mixture.seed)
    names = np.array(mixture.names, object)[datasets]
    if not (drawn := [entry.name for entry in entries if entry.name in set(names)]):
        raise ConfigError(
            f"The samples at those positions come only from {listing(dict.fromkeys(names))}. "
            "Raise --samples to reach the datasets that you chose."
        )
    return {
        name: _Picked("train", numbers[names == name], positions[names == name]) for name in drawn
    }


def _of_episode(entry: Entry, episode: int, count: int) -> _Picked:
    for name in ("train", "val"):
        part = getattr(entry, name)
        for slot in np.flatnonzero(part.episodes == episode):
            numbers = _spread(int(part.counts[:slot].sum()), int(part.counts[slot]), count)
            return _Picked(name, numbers, np.arange(len(numbers)))
    ids = listing(entry.whole.episodes.tolist()) or "none"
    raise ConfigError(
        f"{entry.name} has no episode {episode} among those that the mixture selects. The "
        f"selected episodes are: {ids}.",
        dataset=entry.name,
        episode=episode,
    )


def _spread(first: int, frames: int, count: int) -> Ints:
    return first + np.unique((np.arange(count) + 0.5) * frames // count).astype(np.int64)


def _viewed(
    mixture: Mixture, bundle: Bundle, name: str, picked: _Picked, size: Size | None, are_drawn: bool
) -> ViewedDataset:
    entry, problem = mixture.entry(name), None
    try:
        batch = read_samples(mixture, bundle, name, *picked, size)
    except DataError as error:
        # The numbers are worth seeing where videos were left out. A fault in them raises.
        batch, problem = read_samples(mixture, bundle, name, *picked, None), str(error)
        warn(problem, "images_not_shown", name)
    viewed = ViewedDataset(
        name=name,
        head=entry.head,
        share=mixture.shares[name],
        is_held_out=picked.part == "val",
        problem=problem,
        cameras=[],
        dimensions=[],
        ranges=[],
        grippers=[],
        samples=[
            _sample(batch, mixture.features, n, are_drawn) for n in range(len(picked.numbers))
        ],
    )
    if isinstance(entry, RobotEntry):
        _add_actions(
            viewed, entry, bundle, entry.chunks(getattr(entry, picked.part).rows(picked.numbers))[0]
        )
    return viewed


def _sample(batch: Batch, features: Features, number: int, is_drawn: bool) -> ViewedSample:
    images = batch["images"][number]
    if features.images.has_time_axis:
        images = images[features.images.observed_steps - 1]
    shown = zip(images, batch["image_mask"][number], strict=True)
    return ViewedSample(
        episode=int(batch["episode"][number]),
        frame=int(batch["frame"][number]),
        position=int(batch["position"][number]) if is_drawn else None,
        prompt=batch["prompt"][number],
        response=batch["response"][number],
        images=[_embedded(image) if is_there else None for image, is_there in shown],
        features=list(_features(batch, features, number)),
        tokens=int(batch["token_mask"][number].sum()),
        clipped=int(batch["clipped"][number]),
        padded_steps=int(batch["action_is_pad"][number, features.actions.past_steps :].sum()),
        loss_weight=float(batch["loss_weight"][number]) if "loss_weight" in batch else None,
        actions=[],
        round_trip=[],
    )


def _features(batch: Mapping[str, Any], features: Features, number: int) -> Iterator[ViewedFeature]:
    if len(features.images.offsets) > 1:
        for slot in np.flatnonzero(batch["image_mask"][number]):
            steps, is_pad = batch["images"][number, :, slot], batch["images_is_pad"][number]
            yield _feature(replace(features.images, name=f"camera {slot}"), steps, is_pad)
    for feature in features.named:
        values, mask, *is_pad = (batch[key][number] for key in feature_keys(feature))
        if mask:
            if is_pad:
                yield _feature(feature, values, is_pad[0])
            else:
                yield _feature(feature, values[None], [False])


def _feature(feature: Feature, steps: NDArray[Any], is_pad: ArrayLike) -> ViewedFeature:
    """`steps` has one item for each offset. Of many images, evenly spaced ones are shown."""
    count = len(steps) if feature.is_column else min(len(steps), _MOST_IMAGES)
    shown = np.linspace(0, len(steps) - 1, count).round().astype(int).tolist()
    images = [] if feature.is_column else [steps[step] for step in shown]
    return ViewedFeature(
        name=feature.name,
        offsets=[feature.offsets[step] for step in shown],
        is_pad=np.asarray(is_pad)[shown].tolist(),
        images=[_embedded(depth_as_grey(i) if feature.kind == "depth" else i) for i in images],
        values=steps.T[:_MOST_FEATURE_DIMS].tolist() if feature.is_column else [],
    )


def _add_actions(
    viewed: ViewedDataset, entry: RobotEntry, bundle: Bundle, chunks: np.ndarray
) -> None:
    head = bundle.head(entry.name)
    stats = head.stats_in_use("actions")
    ends = np.stack([head.actions.taken(stats.q01), head.actions.taken(stats.q99)], axis=1)
    viewed["cameras"] = [entry.cameras.get(n) for n in range(max(entry.cameras, default=-1) + 1)]
    viewed["dimensions"] = _names(entry)[:_MOST_DIMS]
    viewed["ranges"] = ends[:_MOST_DIMS].tolist()
    viewed["grippers"] = _grippers(entry.as_frames, viewed["samples"][0]["episode"])
    decoded = bundle.round_trip(chunks, entry.name)[1]
    for sample, real, again in zip(viewed["samples"], chunks, decoded, strict=True):
        sample["actions"], sample["round_trip"] = (a.T[:_MOST_DIMS].tolist() for a in (real, again))


def _names(entry: RobotEntry) -> list[str]:
    return entry.dimension_names("actions") or [f"dimension {n}" for n in range(entry.action_dim)]


def _grippers(entry: RobotEntry, episode: int) -> list[Trace]:
    """The grippers' traces over one whole episode. A reversed gripper shows upside down."""
    values, part = entry.values("actions"), entry.whole.subset(entry.whole.episodes == episode)
    sample = values[:: -(-len(values) // 5000)]
    dims = np.flatnonzero(named_grippers(entry, "actions"))
    if not len(dims):
        dims = np.flatnonzero(switches(sample, *np.quantile(sample, [0.01, 0.99], axis=0)))
    rows = part.rows(_spread(0, part.frames, _TRACE_POINTS))
    frames, names = entry.locate(rows)[1].tolist(), _names(entry)
    # The last dimension is the likeliest, and the page names whichever it shows.
    shown = dims[:2].tolist() or [len(names) - 1]
    return [Trace(name=names[d], frames=frames, values=values[rows, d].tolist()) for d in shown]


def _embedded(image: Pixels) -> str:
    return base64.b64encode(encode_jpeg(image)).decode()

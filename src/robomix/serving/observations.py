"""Checking what a robot sends, and taking it through the pipeline that training used."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix import limits
from robomix.bundle import Bundle, DatasetRecord
from robomix.errors import ConfigError, DataError, listing, nearest, warn
from robomix.media import Pixels, Size, letterbox
from robomix.properties import cached_property
from robomix.serving.model import Training
from robomix.stream import Group, Observations, Samples, collate_observations, is_blank_image
from robomix.transforms import Anchors, Floats, Normalize, Pipeline, Values

# Attention is quadratic in a prompt's length, and one client must not stall the others.
LONGEST_PROMPT = 4096


@dataclass(frozen=True)
class Sender:
    """A dataset, or the datasets of a head, as a client knows them. They agree on their columns."""

    # The first of them stands for all, but for their cameras.
    members: dict[str, DatasetRecord]
    pipeline: Pipeline

    @classmethod
    def find(cls, bundle: Bundle, key: str | None) -> "Sender":
        """The robot of a dataset's name or a head's key. None needs a bundle of one head."""
        datasets = bundle.manifest.datasets
        if key is None:
            key = _only_head(bundle)
        names = [key] if key in datasets else [n for n in datasets if datasets[n].head == key]
        repeats = [name for name in datasets if name.rpartition("#")[0] == key]
        # Nothing matches only if `head_key` raises, with the nearest name.
        names = names or repeats or [bundle.head_key(key)]
        if len({datasets[name].interface for name in names}) > 1:
            raise ConfigError(
                f"The datasets of {key!r} differ in head or column order, so name one of them: "
                f"{listing(names, most=20)}."
            )
        return cls({name: datasets[name] for name in names}, bundle.pipeline(names[0]))

    @property
    def dataset(self) -> str:
        return next(iter(self.members))

    @property
    def record(self) -> DatasetRecord:
        return self.members[self.dataset]

    @cached_property
    def rigs(self) -> dict[str, DatasetRecord]:
        """By name, the first member with each distinct arrangement of cameras."""
        firsts = {tuple(own.cameras.items()): name for name, own in reversed(self.members.items())}
        return {name: own for name, own in self.members.items() if name in firsts.values()}

    @property
    def head(self) -> str:
        return self.record.head

    def typical_state(self) -> Floats:
        """`(1, stored dims)`: a state that this robot could send."""
        normalize = self.pipeline.find(Normalize)
        assert normalize is not None
        # Near the middle of the state's range, but not on it, where a rotation may be all zeros.
        near = np.linspace(0.01, 0.1, len(normalize.state.center))[None, None]
        middle = Values(np.zeros((1, 0, len(normalize.actions.center))), near)
        return self.stored_state(self.pipeline.inverse(middle).state[0])

    def stored_state(self, state: Floats) -> Floats:
        """`(steps, dims)` at the stored width, from that or from the kept dimensions alone."""
        layout = self.record.state
        if state.shape[-1] == layout.stored_width:
            return state
        if state.shape[-1] == len(layout.kept):
            # The pipeline drops the others at once.
            whole = np.zeros((len(state), layout.stored_width))
            whole[:, sorted(layout.kept)] = state
            return whole
        kept = layout.kept
        fewer = f", or the {len(kept)} of its state_index" * (len(kept) < layout.stored_width)
        raise ConfigError(
            f"state has {state.shape[-1]} values, but {self.dataset} ({self.head}) has "
            f"{layout.stored_width}{fewer}. Send {listing(layout.columns)} as it was recorded."
        )


@dataclass(frozen=True)
class Observation:
    """One checked observation. Histories are oldest first, and may be shorter than the run's."""

    robot: Sender
    prompt: str
    # (steps, dims), as the robot's dataset stores it.
    state: Floats
    # Camera slot to (steps, height, width, 3).
    images: dict[int, Pixels]

    @classmethod
    def checked(cls, sent: Mapping[str, Any], robot: Sender, run: Training) -> "Observation":
        state = robot.stored_state(_state(_required(sent, "state"), robot, run.history or 1))
        robot.record.require_rotations(state, robot.dataset)
        prompt = text(_required(sent, "prompt"), "prompt")
        return cls(robot, prompt, state, _images(sent.get("images"), robot, run, len(state)))

    def trace(self, history: int) -> list[Values]:
        """The state after each step of the robot's pipeline. The last is what the model gets."""
        stored = np.empty((0, self.robot.record.actions.stored_width))
        return self.robot.pipeline.trace(
            Values(stored, self.state, Anchors.live(len(self.state), history))
        )


def as_batch(
    observations: Sequence[Observation], values: Sequence[Values], run: Training
) -> Observations:
    """The observations, whose normalized states are `values`, as a stream would give them."""
    count, steps = len(observations), run.history or 1
    images = np.zeros((count, steps, run.cameras, *(run.image_size or (0, 0)), 3), np.uint8)
    image_mask = np.zeros((count, run.cameras), bool)
    for row, seen in enumerate(observations):
        for slot, frames in seen.images.items():
            [shown] = seen.robot.pipeline.resample.history_rows(Anchors.live(len(frames), steps))
            images[row, :, slot], image_mask[row, slot] = frames[shown], True
    names = [seen.robot.dataset for seen in observations]
    heads = [run.bundle.head(name) for name in names]
    samples = Samples(
        dataset=names,
        head=[seen.robot.head for seen in observations],
        prompt=[seen.prompt for seen in observations],
        groups=[Group(np.array([row]), heads[row], own) for row, own in enumerate(values)],
        images=images,
        image_mask=image_mask,
    )
    return collate_observations(samples, run.bundle, run.history)


def text(value: object, key: str) -> str:
    """`value` as a string. Clients also send text as bytes, or as an array of one string."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    try:
        value = value.decode() if isinstance(value, bytes) else value
    except UnicodeError:
        raise ConfigError(f"{key} is not valid UTF-8.") from None
    if not isinstance(value, str):
        raise ConfigError(f"{key} must be text, not {type(value).__name__}.")
    if len(value) > LONGEST_PROMPT:
        raise ConfigError(f"{key} has {len(value):,} characters; the most is {LONGEST_PROMPT:,}.")
    return value


def numbers(value: object, key: str) -> NDArray[Any]:
    """`value` as an array of real numbers. NumPy alone would also turn text into numbers."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"{key} must be an array of numbers ({error}).") from None
    if array.dtype.kind not in "biuf":
        raise ConfigError(f"{key} must be an array of numbers, but it holds {array.dtype.name}.")
    return array


def _required(sent: Mapping[str, Any], key: str) -> Any:
    if sent.get(key) is None:
        found = listing(f"{name!r:.60}" for name in sent) or "none"
        raise ConfigError(f"The observation has no {key!r}. Its keys are: {found}.")
    return sent[key]


def _refuse_incomplete(record: DatasetRecord, message: str) -> None:
    """A run that recorded the first conventions still answers its clients, with a warning."""
    if record.conventions >= 2:
        raise ConfigError(message)
    warn(message)


def _state(value: object, robot: Sender, most_steps: int) -> Floats:
    state = numbers(value, "state")
    if state.ndim > 2 or (state.ndim == 2 and not 1 <= len(state) <= most_steps):
        history = f", or (up to {most_steps} steps, dims)" * (most_steps > 1)
        raise ConfigError(f"state has shape {state.shape}; send one of shape (dims,){history}.")
    if not np.isfinite(state).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(state)))[0].tolist()
        raise DataError(f"state has NaN or infinity at index {place}. Check that sensor.")
    if state.ndim < 2 and most_steps > 1:
        _refuse_incomplete(
            robot.record,
            f"This policy was trained on {most_steps} steps of history, but state has shape "
            f"{state.shape}. Send the latest steps as (steps, dims), oldest first. At the start of "
            "an episode, that is (1, dims).",
        )
    return np.atleast_2d(state).astype(np.float64)


def _images(sent: Any, robot: Sender, run: Training, steps: int) -> dict[int, Pixels]:
    """By slot, the images that are not masked. `steps` is the length of the state's history."""
    if run.image_size is None or not run.cameras:
        return {}
    named = _named(sent, run.history)
    dataset, slots = _slots(list(named), robot, run.cameras)
    record, images = robot.members[dataset], {}
    given: set[int] = set()
    for name, slot in slots.items():
        if slot in given:
            raise ConfigError(f"images has camera{slot} twice, the second time as {name!r}.")
        given.add(slot)
        if named[name] is None:
            continue
        key, recorded = f"images[{name!r}]", record.camera_sizes.get(record.cameras[slot])
        frames = _frames(named[name], key, run.image_size, recorded, run.history or 1)
        if len(frames) != steps:
            _refuse_incomplete(
                record,
                f"state has a history of {steps}, but {key} has one of {len(frames)}. Send the "
                "images of the same steps, as (steps, height, width, 3), oldest first.",
            )
        # Training masked a black placeholder too, except under the first conventions.
        if record.conventions < 2 or not is_blank_image(frames):
            images[slot] = frames
    cameras = {slot: key for slot, key in record.cameras.items() if slot < run.cameras}
    missing = {slot: key for slot, key in cameras.items() if slot not in given}
    extra = [f"{name!r:.60}" for name in named if name not in slots]
    if missing:
        found = f"{listing(extra)} instead" if extra else "no such image"
        message = (
            f"{dataset} was trained with {listing(missing.values())}, but the observation has "
            f"{found}. Send each image under its trained name. To act without a camera, send None "
            f"as its image, or pass --key camera{min(missing)}=none beside the other cameras' keys."
        )
        if extra:
            raise ConfigError(message)
        _refuse_incomplete(record, message)
    if cameras and extra:
        warn(f"The policy was not trained with the cameras {listing(extra)}, and ignores them.")
    return images


def _named(images: Any, history: int | None) -> Mapping[Any, Any]:
    """Images by camera name, from a mapping, a list in slot order, or an array like a batch's."""
    if images is None:
        return {}
    if not isinstance(images, Mapping | list | tuple):
        array = numbers(images, "images")
        if history and array.ndim == 5:
            array = array.swapaxes(0, 1)
        images = array if array.ndim > 3 else [array]
    # Counted first: a few bytes can describe millions, and one client must not stall the others.
    if len(images) > limits.CAMERAS:
        raise ConfigError(f"images has {len(images):,} cameras; the most is {limits.CAMERAS}.")
    if isinstance(images, Mapping):
        return images
    return {f"camera{slot}": image for slot, image in enumerate(images)}


def _slots(names: list[Any], robot: Sender, most: int) -> tuple[str, dict[str, int]]:
    """The dataset whose cameras fit these names best, and the slot of each name that it knows.

    The datasets of a head may hold one camera in different slots, so their slots are never merged.
    """
    known = {dataset: _aliases(record, most) for dataset, record in robot.rigs.items()}
    found = {dataset: {n: own[n] for n in names if n in own} for dataset, own in known.items()}
    # Most of the names, and then fewest cameras left without an image.
    best = max(found, key=lambda dataset: (len(found[dataset]), -len(known[dataset])))
    rivals = [dataset for dataset, own in found.items() if len(own) == len(found[best])]
    if any(found[dataset] != found[best] for dataset in rivals):
        raise ConfigError(
            f"The datasets of {robot.head} have these cameras in different slots. Name one as the "
            f"observation's `dataset`, or with --head: {listing(rivals, most=20)}."
        )
    choices = [alias for own in known.values() for alias in own]
    if names and choices and not found[best]:
        hint = nearest(str(names[0])[:80], list(dict.fromkeys(choices)))
        raise ConfigError(f"The policy has no camera {names[0]!r:.80}. {hint}")
    return best, found[best]


def _aliases(record: DatasetRecord, most: int) -> dict[str, int]:
    """What a client may call each camera: by its feature, that one's last part, or its slot."""
    cameras = [(slot, key) for slot, key in record.cameras.items() if slot < most]
    ends = Counter(key.rpartition(".")[2] for _, key in cameras)
    slots = {key.rpartition(".")[2]: slot for slot, key in cameras}
    slots = {end: slot for end, slot in slots.items() if ends[end] == 1}
    return slots | {key: slot for slot, key in cameras} | {f"camera{s}": s for s, _ in cameras}


def _frames(image: object, key: str, size: Size, recorded: Size | None, most_steps: int) -> Pixels:
    """`(steps, *size, 3)` from one image or a history of them."""
    # Only arrays may go on: `letterbox` would take text for the path of a file.
    sent = numbers(image, key)
    frames = sent[None] if sent.ndim == 3 else sent
    if frames.ndim != 4 or not 1 <= len(frames) <= most_steps:
        raise ConfigError(f"{key} has shape {sent.shape}; send RGB of shape (height, width, 3).")
    if max(frames.shape[1:]) > limits.IMAGE_SIDE:
        raise ConfigError(f"{key} has shape {sent.shape}; a side is at most {limits.IMAGE_SIDE:,}.")
    try:
        return np.stack([letterbox(frame, size, recorded) for frame in frames])
    except DataError as error:
        raise DataError(f"{key}: {error.__cause__}. Send uint8 (height, width, 3).") from None


def _only_head(bundle: Bundle) -> str:
    if len(bundle.head_keys) == 1:
        return bundle.head_keys[0]
    datasets = bundle.manifest.datasets
    heads = [
        f"{head} ({listing((name for name in datasets if datasets[name].head == head), most=3)})"
        for head in bundle.head_keys
    ]
    raise ConfigError(
        f"This run has {len(heads)} heads: {listing(heads, most=20)}. Choose a head or a dataset, "
        "with --head (head= in Python) or as the observation's `dataset`."
    )

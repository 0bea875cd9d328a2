"""Checking what a robot sends, and taking it through the pipeline that training used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from robomix.bundle import Bundle, DatasetRecord
from robomix.errors import ConfigError, DataError, listing, nearest, warn
from robomix.media import Pixels, Size, letterbox
from robomix.stream import Group, Observations, Samples, collate_observations
from robomix.transforms import Anchors, Floats, Pipeline, Values

if TYPE_CHECKING:
    from robomix.training import Checkpoint

# Attention is quadratic in a prompt's length, and one client must not stall the others.
LONGEST_PROMPT = 4096


@dataclass(frozen=True)
class Robot:
    """A head, with the columns and cameras of the dataset that stands for it."""

    dataset: str
    record: DatasetRecord
    pipeline: Pipeline

    @classmethod
    def find(cls, bundle: Bundle, key: str | None) -> "Robot":
        """The robot of a dataset's name or a head's key. None needs a bundle of one head."""
        datasets = bundle.manifest.datasets
        if key is None:
            key = _only_head(bundle)
        names = [key] if key in datasets else [n for n in datasets if datasets[n].head == key]
        repeats = [name for name in datasets if name.rpartition("#")[0] == key]
        # Nothing matches only if `head_key` raises, with the nearest name.
        names = names or repeats or [bundle.head_key(key)]
        first, *others = (cls(name, datasets[name], bundle.pipeline(name)) for name in names)
        if any(other._columns != first._columns for other in others):
            raise ConfigError(
                f"The datasets of {key!r} differ in head or column order, so name one of them: "
                f"{listing(names, most=20)}."
            )
        cameras = [robot.record.cameras for robot in (*others, first)]
        slots = {slot: name for own in cameras for slot, name in own.items()}
        return replace(first, record=first.record.model_copy(update={"cameras": slots}))

    @property
    def head(self) -> str:
        return self.record.head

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

    @property
    def _columns(self) -> tuple[object, ...]:
        actions, state, steps = self.record.actions, self.record.state, self.record.pipeline
        return self.head, actions.kept, state.kept, state.stored_width, steps.extensions


@dataclass(frozen=True)
class Observation:
    """One checked observation. Histories are oldest first, and may be shorter than the run's."""

    robot: Robot
    prompt: str
    # (steps, dims), as the robot's dataset stores it.
    state: Floats
    # Camera slot to (steps, height, width, 3).
    images: dict[int, Pixels]

    @classmethod
    def checked(cls, sent: Mapping[str, Any], robot: Robot, run: "Checkpoint") -> "Observation":
        state = robot.stored_state(_state(_required(sent, "state"), run.history or 1))
        prompt = text(_required(sent, "prompt"), "prompt")
        return cls(robot, prompt, state, _images(sent.get("images"), robot, run))

    def trace(self, history: int) -> list[Values]:
        """The state after each step of the robot's pipeline. The last is what the model gets."""
        stored = np.empty((0, self.robot.record.actions.stored_width))
        return self.robot.pipeline.trace(
            Values(stored, self.state, Anchors.live(len(self.state), history))
        )


def as_batch(
    observations: Sequence[Observation], values: Sequence[Values], run: "Checkpoint"
) -> Observations:
    """The observations, whose normalized states are `values`, as a stream would give them."""
    count, steps = len(observations), run.history or 1
    images = np.zeros((count, steps, run.cameras, *(run.image_size or (0, 0)), 3), np.uint8)
    image_mask = np.zeros((count, run.cameras), bool)
    for row, seen in enumerate(observations):
        for slot, frames in seen.images.items():
            [shown] = seen.robot.pipeline.resample.history_rows(Anchors.live(len(frames), steps))
            images[row, :, slot], image_mask[row, slot] = frames[shown], True
    heads = [seen.robot.head for seen in observations]
    samples = Samples(
        dataset=[seen.robot.dataset for seen in observations],
        head=heads,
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


def _state(value: object, most_steps: int) -> Floats:
    state = numbers(value, "state")
    if state.ndim > 2 or (state.ndim == 2 and not 1 <= len(state) <= most_steps):
        history = f", or (up to {most_steps} steps, dims)" * (most_steps > 1)
        raise ConfigError(f"state has shape {state.shape}; send one of shape (dims,){history}.")
    if not np.isfinite(state).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(state)))[0].tolist()
        raise DataError(f"state has NaN or infinity at index {place}. Check that sensor.")
    if state.ndim < 2 and most_steps > 1:
        warn(
            f"This policy was trained on {most_steps} steps of history but got one state, which "
            "it takes for the start of an episode. Send (steps, dims), oldest first."
        )
    return np.atleast_2d(state).astype(np.float64)


def _images(sent: Any, robot: Robot, run: "Checkpoint") -> dict[int, Pixels]:
    cameras = {slot: name for slot, name in robot.record.cameras.items() if slot < run.cameras}
    if run.image_size is None or not cameras:
        return {}
    images = {}
    for name, image in _named(sent, run.history).items():
        slot = _slot(name, cameras)
        if slot in images:
            raise ConfigError(f"images has camera{slot} twice, the second time as {name!r}.")
        images[slot] = _frames(image, f"images[{name!r}]", run.image_size, run.history or 1)
    if missing := [name for slot, name in cameras.items() if slot not in images]:
        warn(f"{robot.dataset} was trained with {listing(missing)}; the observation has no image.")
    return images


def _named(images: Any, history: int | None) -> Mapping[Any, Any]:
    """Images by camera name, from a mapping, a list in slot order, or an array like a batch's."""
    if images is None or isinstance(images, Mapping):
        return images or {}
    if not isinstance(images, list | tuple):
        array = numbers(images, "images")
        if history and array.ndim == 5:
            array = array.swapaxes(0, 1)
        images = array if array.ndim > 3 else [array]
    return {f"camera{slot}": image for slot, image in enumerate(images)}


def _slot(name: object, cameras: Mapping[int, str]) -> int:
    slots = {feature.rpartition(".")[2]: slot for slot, feature in cameras.items()}
    slots |= {feature: slot for slot, feature in cameras.items()}
    slots |= {f"camera{slot}": slot for slot in cameras}
    if not isinstance(name, str) or name not in slots:
        hint = nearest(str(name)[:80], list(slots))
        raise ConfigError(f"The policy has no camera {name!r:.80}. {hint}")
    return slots[name]


def _frames(image: object, key: str, size: Size, most_steps: int) -> Pixels:
    """`(steps, *size, 3)` from one image or a history of them."""
    # Only arrays may go on: `letterbox` would take text for the path of a file.
    sent = numbers(image, key)
    frames = sent[None] if sent.ndim == 3 else sent
    if frames.ndim != 4 or not 1 <= len(frames) <= most_steps:
        raise ConfigError(f"{key} has shape {sent.shape}; send RGB of shape (height, width, 3).")
    try:
        return np.stack([letterbox(frame, size) for frame in frames])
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

"""Checking what a robot sends, and laying it out as the stream lays out a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from robomix.errors import ConfigError, DataError, listing, nearest, warn
from robomix.media import Size
from robomix.serving.robots import Robot
from robomix.stats.summary import Floats
from robomix.stream import Batch, letterbox
from robomix.stream.samples import Samples

if TYPE_CHECKING:
    from robomix.training import Checkpoint

# Attention is quadratic in a prompt's length, and one client must not stall the others.
LONGEST_PROMPT = 4096


@dataclass(frozen=True)
class Observation:
    """One checked observation. Histories are oldest first, and may be shorter than the run's."""

    robot: Robot
    prompt: str
    state: Floats  # (steps, dims) in robot units, with the columns that training selected
    images: dict[int, NDArray[np.uint8]]  # camera slot to (steps, height, width, 3)

    @classmethod
    def checked(cls, sent: Mapping[str, Any], robot: Robot, run: "Checkpoint") -> "Observation":
        state = robot.selected_state(_state(_required(sent, "state"), run.history or 1))
        prompt = text(_required(sent, "prompt"), "prompt")
        return cls(robot, prompt, state, _images(sent.get("images"), robot, run))


def as_batch(observations: Sequence[Observation], run: "Checkpoint") -> Batch:
    """The keys of a stream's batch that do not hold targets."""
    bundle, count, steps = run.bundle, len(observations), run.history or 1
    samples = Samples(count, bundle, bundle.chunk_size, steps)
    images = np.zeros((count, steps, run.cameras, *(run.image_size or (0, 0)), 3), np.uint8)
    image_mask = np.zeros((count, run.cameras), bool)
    for row, seen in enumerate(observations):
        state = bundle.normalize_state(_full_history(seen.state, steps), seen.robot.head)
        samples.state[row, :, : state.shape[-1]] = state
        samples.state_dim_mask[row, : state.shape[-1]] = True
        samples.action_dim_mask[row, : bundle.head(seen.robot.head).action_dim] = True
        samples.history_is_pad[row, : steps - len(seen.state)] = True
        for slot, frames in seen.images.items():
            images[row, :, slot], image_mask[row, slot] = _full_history(frames, steps), True
    batch = {
        "dataset": [seen.robot.dataset for seen in observations],
        "head": [seen.robot.head for seen in observations],
        "prompt": [seen.prompt for seen in observations],
        "state_dim_mask": samples.state_dim_mask,
        "action_dim_mask": samples.action_dim_mask,
        "image_mask": image_mask,
    }
    if not run.history:
        return batch | {"state": samples.state[:, 0], "images": images[:, 0]}
    history = {"state": samples.state, "images": images, "history_is_pad": samples.history_is_pad}
    return batch | history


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


def _images(sent: Any, robot: Robot, run: "Checkpoint") -> dict[int, NDArray[np.uint8]]:
    cameras = {slot: name for slot, name in robot.source.cameras.items() if slot < run.cameras}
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


def _frames(image: object, key: str, size: Size, most_steps: int) -> NDArray[np.uint8]:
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


def _full_history(values: NDArray[Any], steps: int) -> NDArray[Any]:
    """Steps before an episode's start repeat its first frame, as they do in training."""
    return values[np.maximum(np.arange(len(values) - steps, len(values)), 0)]

"""From samples of unlike robots to one batch: padded to common widths, with a mask for each.

Training and serving both lay out what a model sees with `collate_observations`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from typing_extensions import NotRequired, TypedDict

from robomix.bundle import Bundle, Head
from robomix.errors import ConfigError, warn
from robomix.media import Pixels
from robomix.tokenizer import Packed
from robomix.transforms import Ints, Values

Mask = NDArray[np.bool_]


class Observations(TypedDict):
    """What a model is given, with one item per sample. docs/stream.md has each key's meaning.

    B is the batch size, and S and A the bundle's `state_dim` and `action_dim`. With a history of
    T steps, `state` and `images` have an axis of T after B.
    """

    dataset: list[str]
    head: list[str]
    state: NDArray[np.float32]  # (B, S), normalized
    state_dim_mask: Mask  # (B, S)
    history_is_pad: NotRequired[Mask]  # (B, T); only with a history
    action_dim_mask: Mask  # (B, A)
    prompt: list[str]
    images: Pixels  # (B, cameras, height, width, 3)
    image_mask: Mask  # (B, cameras)


class Batch(Observations):
    """A plain dict: `Observations`, what the model is to predict, and where each sample is from.

    A mixture's `extra_columns` add keys of their own; see `Extra`.
    """

    episode: Ints  # (B,)
    frame: Ints  # (B,)
    position: Ints  # (B,)
    actions: NDArray[np.float32]  # (B, chunk, A), normalized
    action_is_pad: Mask  # (B, chunk)
    tokens: Ints  # (B, length)
    token_mask: Mask  # (B, length)
    clipped: Ints  # (B,)
    cut: Ints  # (B,)
    response: list[str]


class Group(NamedTuple):
    """Samples that are normalized alike, at the widths of their head."""

    # Where each stands among the samples.
    places: Ints
    head: Head
    values: Values
    tokens: Packed | None = None


class Extra(NamedTuple):
    """An extra column. In a batch, these are under its name and under `NAME_mask`."""

    values: NDArray[np.float32]  # (B, width), 0 where the dataset lacks the column
    mask: Mask  # (B,)


@dataclass(frozen=True)
class Samples:
    """What was read for some samples. Those in no group are VQA rows, with no robot."""

    dataset: list[str]
    head: list[str]
    prompt: list[str]
    groups: Sequence[Group]
    # (samples, history, cameras, height, width, 3), and (samples, cameras).
    images: Pixels
    image_mask: Mask


@dataclass(frozen=True)
class TrainingSamples(Samples):
    episode: Ints
    frame: Ints
    position: Ints
    response: list[str]
    extras: Mapping[str, Extra]


def require_free_keys(extra_names: Iterable[str]) -> None:
    """Raise for an extra column that would take the place of something else in a batch."""
    # Training adds each sample's seed.
    taken = {*Batch.__annotations__, "seed"}
    for name in extra_names:
        if clash := taken.intersection(_keys_of(name)):
            raise ConfigError(
                f"The extra column {name!r} would replace a batch's {min(clash)!r}. Give it "
                'another name there: "extra_columns": {"NAME": "COLUMN"}.'
            )
        taken.update(_keys_of(name))


def collate_observations(samples: Samples, bundle: Bundle, history: int | None) -> Observations:
    """`history` is the mixture's `n_obs_history`; with None there is no axis for it."""
    count, steps = len(samples.dataset), history or 1
    state = np.zeros((count, steps, bundle.state_dim), np.float32)
    state_dim_mask = np.zeros((count, bundle.state_dim), bool)
    action_dim_mask = np.zeros((count, bundle.action_dim), bool)
    # A VQA row is an episode of one frame.
    history_is_pad = np.tile(np.arange(steps) < steps - 1, (count, 1))
    for places, head, values, _ in samples.groups:
        state[places, :, : head.state_dim] = values.state
        state_dim_mask[places, : head.state_dim] = head.state.present
        action_dim_mask[places, : head.action_dim] = head.actions.present
        history_is_pad[places] = values.history_is_pad
    observations = Observations(
        dataset=samples.dataset,
        head=samples.head,
        state=state if history else state[:, 0],
        state_dim_mask=state_dim_mask,
        action_dim_mask=action_dim_mask,
        prompt=samples.prompt,
        images=samples.images if history else samples.images[:, 0],
        image_mask=samples.image_mask,
    )
    if history:
        observations["history_is_pad"] = history_is_pad
    return observations


def collate(
    samples: TrainingSamples, bundle: Bundle, history: int | None, max_tokens: int | None
) -> Batch:
    """Tokens are padded with 0 to the longest, or else padded or cut to `max_tokens`."""
    count = len(samples.dataset)
    actions = np.zeros((count, bundle.chunk_size, bundle.action_dim), np.float32)
    action_is_pad = np.ones((count, bundle.chunk_size), bool)
    lengths, clipped, ids = np.zeros(count, np.int64), np.zeros(count, np.int64), []
    for places, _, values, packed in samples.groups:
        assert packed is not None
        actions[places, :, : values.actions.shape[-1]] = values.actions
        action_is_pad[places] = values.action_is_pad
        lengths[places], clipped[places] = packed.lengths, packed.clipped
        ids.append((places, packed.padded()[0]))
    length = max_tokens or int(lengths.max())
    tokens = np.zeros((count, length), np.int64)
    for places, own in ids:
        tokens[places, : own.shape[1]] = own[:, :length]
    if lengths.max() > length:
        warn(
            f"Some chunks need more than max_tokens={max_tokens} tokens. They are cut, "
            "and a batch's `cut` says by how many.",
            "cut_tokens",
        )
    batch = Batch(
        **collate_observations(samples, bundle, history),
        episode=samples.episode,
        frame=samples.frame,
        position=samples.position,
        actions=actions,
        action_is_pad=action_is_pad,
        tokens=tokens,
        token_mask=np.arange(length) < lengths[:, None],
        clipped=clipped,
        cut=np.maximum(lengths - length, 0),
        response=samples.response,
    )
    for name, extra in samples.extras.items():
        cast(dict[str, Any], batch).update(zip(_keys_of(name), extra, strict=True))
    return batch


def split_batch(batch: Batch, size: int, max_tokens: int | None) -> Iterator[Batch]:
    """A large batch as the batches of `size` that `collate` would have made of its parts."""
    columns = cast(dict[str, Any], batch)
    lengths = batch["token_mask"].sum(axis=1)
    for first in range(0, len(lengths), size):
        part = slice(first, first + size)
        own = {key: column[part] for key, column in columns.items()}
        length = max_tokens or lengths[part].max()
        for key in ("tokens", "token_mask"):
            own[key] = np.ascontiguousarray(own[key][:, :length])
        yield cast(Batch, own)


def _keys_of(extra_name: str) -> tuple[str, str]:
    return extra_name, f"{extra_name}_mask"

"""`Bundle`: robot units to normalized values to tokens, and back."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from robomix.base.errors import ConfigError, DataError, listing, nearest
from robomix.base.properties import cached_property
from robomix.bundle import matching
from robomix.bundle import saving as files
from robomix.bundle.normalization import Head
from robomix.mixture import Mixture, Recorded
from robomix.tokenizer import Packed
from robomix.transforms import Floats, Pipeline, Values


class Bundle(files.Contents):
    """The statistics and the tokenizer of one mixture. Get one from `fit` or `Bundle.load`.

    Where a method takes `key`, that is a dataset's name or a head's key. Actions in robot units
    are as `Mixture.chunks` gives them, so relative to the state where the head has delta actions.
    For a dataset that lacks some of its head's groups they have its own dimensions, while
    normalized values and tokens have the head's, with zeros in the gaps.

    >>> actions, is_pad = mixture.chunks("lab/arm", episode=0)
    >>> bundle.decode(bundle.encode(actions, "lab/arm"), "lab/arm")  # `actions`, rounded

    Attributes:
        tokenizer: works on normalized chunks.
        report: the content of `fit_report.json`.
    """

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> "Bundle":
        """Read a saved bundle. Raises `DataError` if its files are damaged or mismatched."""
        return files.read(Path(folder).expanduser(), cls)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the bundle's files, all or none. Other files in `folder` are left alone."""
        files.write(Path(folder).expanduser(), self)

    def normalize(self, actions: ArrayLike, key: str) -> Floats:
        """`(..., dims)` actions in robot units to float64 values of about -1 to 1."""
        own = self.head(key).actions
        return own.normalize(self._checked(actions, own.present.sum(), "actions", key))

    def unnormalize(self, normalized: ArrayLike, key: str) -> Floats:
        """The inverse of `normalize`. Dimensions beyond the head's are padding, and are dropped."""
        head = self.head(key)
        values = self._checked(normalized, head.action_dim, "actions", key, padded=True)
        return head.actions.unnormalize(values)

    def normalize_state(self, state: ArrayLike, key: str) -> Floats:
        """As `normalize`, for `(..., state dims)`."""
        own = self.head(key).state
        return own.normalize(self._checked(state, own.present.sum(), "state", key))

    def encode(self, actions: ArrayLike, key: str) -> list[list[int]]:
        """The token ids of each chunk in `(n, chunk, dims)` or `(chunk, dims)` robot units.

        Raises `TokenError` for a chunk so far outside the fitted data that the alphabet lacks it.
        """
        normalized = self.normalize(actions, key)
        if normalized.ndim < 2 or normalized.shape[-2] != self.chunk_size:
            raise ConfigError(
                f"{key}: this bundle encodes chunks of {self.chunk_size} steps, shaped "
                f"(n, {self.chunk_size}, {normalized.shape[-1]}), not {normalized.shape}."
            )
        return self.tokenize(normalized, clip=False).tolist()

    def decode(self, ids: object, key: str, *, repair: bool = False) -> Floats:
        """`(n, chunk, dims)` in robot units. See `Tokenizer.decode` for bad ids and `repair`."""
        width = self.token_width(key)
        return self.unnormalize(
            self.tokenizer.decode(ids, self.chunk_size, width, repair=repair), key
        )

    def convert_state(self, stored_state: ArrayLike, name: str) -> Floats:
        """`(..., dims)` states as dataset `name` stores them, in robot units: what a model gets."""
        return self._trace(stored_state, name)[-1].state[..., 0, :]

    def restore(self, chunks: ArrayLike, stored_state: ArrayLike, name: str) -> Floats:
        """Actions in robot units, back in the columns, order and units that dataset `name` stores.

        `chunks` are `(n, chunk, dims)` or one `(chunk, dims)`, and `stored_state` has the state at
        the start of each, as stored. Rotations are made orthonormal first, and angles come in the
        range that the dataset keeps them in. Dimensions that the entry does not use stay out.
        """
        trace = self._trace(stored_state, name)
        actions = self._checked(chunks, self.head(name).actions.present.sum(), "actions", name)
        shape = np.shape(stored_state)
        if actions.ndim < 2 or shape[:-1] != actions.shape[:-2]:
            raise ConfigError(
                f"{name}: give one state for each chunk. The states have shape {shape}, and the "
                f"chunks have shape {actions.shape}.",
                dataset=name,
            )
        restored = self.manifest.datasets[name].pipeline.restore(actions, trace)
        if not np.isfinite(restored).all():
            raise DataError(
                f"{name}: some actions hold an invalid rotation (for example all zeros), so they "
                "cannot be converted back.",
                dataset=name,
                kind="not_finite",
            )
        return restored

    def tokenize(self, normalized: Floats, *, clip: bool = True) -> Packed:
        """The tokens of normalized chunks at their true width, clipped and counted by default."""
        # Padding is the same in every head.
        return next(iter(self.heads.values())).encode(normalized, self.tokenizer, clip=clip)

    def round_trip(self, actions: Floats, key: str) -> tuple[Packed, Floats]:
        """The tokens that a stream gives `(n, chunk, dims)` actions, and what they decode to."""
        head = self.head(key)
        packed = head.encode(self.normalize(actions, key), self.tokenizer)
        return packed, head.actions.unnormalize(
            head.decode(packed, self.tokenizer, self.chunk_size)
        )

    def pipeline(self, name: str) -> Pipeline:
        """Every step between what the dataset `name` stores and what its tokens spell."""
        head = self.head(name)
        return Pipeline((*self.manifest.datasets[name].pipeline.steps, head.normalize, head.pad))

    def require_match(self, mixture: Mixture) -> None:
        """Raise a `ConfigError` that lists what differs, unless it serves `mixture`.

        It serves any subset of its datasets, with any weights and VQA entries.
        """
        matching.require_match(self.manifest, self.heads, self.as_recorded(mixture))

    def as_recorded(self, mixture: Mixture) -> Mixture:
        """`mixture` with the conventions, the split and the orders that this bundle recorded.

        That is `mixture` itself, unless the defaults have changed since the bundle was fitted, its
        split kept the sides of an earlier bundle, or it aligned joints or cameras differently.
        """
        return mixture.following(self.recorded)

    @cached_property
    def recorded(self) -> Recorded:
        """For `Mixture.open(file, recorded=...)`, which gives `as_recorded` in one step."""
        return self.manifest.recorded

    def for_training(self, mixture: Mixture) -> "Bundle":
        """This bundle as a run on `mixture` must save it, with that mixture's inputs and split."""
        mixture = self.as_recorded(mixture)
        self.require_match(mixture)
        manifest = self.manifest.with_split_of(mixture, self.manifest.history)
        return replace(self, manifest=manifest.with_inputs_of(mixture))

    def head(self, key: str) -> Head:
        """The statistics and normalizers of a dataset or a head."""
        return self._members.get(key) or self.heads[self.head_key(key)]

    def head_key(self, key: str) -> str:
        """The key of a dataset's head, or `key` itself if that is one."""
        datasets = self.manifest.datasets
        if key in datasets:
            return datasets[key].head
        if key in self.heads:
            return key
        hint = nearest(str(key), list(dict.fromkeys([*datasets, *self.heads])))
        if repeats := [name for name in datasets if name.rpartition("#")[0] == key]:
            hint = f"It is listed more than once; choose from {listing(repeats)}."
        raise ConfigError(f"The bundle has no robot dataset or head {key!r}. {hint}")

    def token_width(self, key: str) -> int:
        """The dimensions per step in a head's tokens: its true width unless `fit` padded."""
        return self.head(key).token_width

    @property
    def parent(self) -> str | None:
        """The fingerprint of the bundle that this one extends, if any."""
        return self.manifest.parent.fingerprint if self.manifest.parent else None

    @property
    def head_keys(self) -> list[str]:
        return list(self.heads)

    @property
    def chunk_size(self) -> int:
        return self.manifest.chunking.chunk_size

    @cached_property
    def action_dim(self) -> int:
        """The width that holds every head's actions."""
        return max(self.token_width(key) for key in self.heads)

    @cached_property
    def state_dim(self) -> int:
        """The width that holds every head's state."""
        return max(head.state_dim for head in self.heads.values())

    def _trace(self, stored_state: ArrayLike, name: str) -> list[Values]:
        """The state after each step of the dataset's pipeline, as a history of one."""
        key = self.head_key(name)
        if (dataset := self.manifest.datasets.get(name)) is None:
            members = [n for n, d in self.manifest.datasets.items() if d.head == key]
            raise ConfigError(
                f"{name} is a head, but this call needs a dataset. Name one of its datasets: "
                f"{listing(members)}."
            )
        state = self._checked(stored_state, dataset.state.stored_width, "a stored state", name)
        dataset.require_rotations(state[..., None, :], name)
        none = np.empty((*state.shape[:-1], 0, dataset.actions.stored_width))
        return dataset.pipeline.trace(Values(none, state[..., None, :]))

    def _checked(
        self, values: ArrayLike, width: int, role: str, key: str, padded: bool = False
    ) -> Floats:
        """`values` as float64, if they are finite and `width` wide, or wider if `padded`."""
        dataset = key if key in self.manifest.datasets else None
        try:
            array = np.asarray(values, np.float64)
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"{key}: {role} must be an array of numbers ({error}).", dataset=dataset
            ) from None
        if array.ndim == 0 or array.shape[-1] < width or (array.shape[-1] > width and not padded):
            raise ConfigError(
                f"{key} has {role} of width {width}, but the shape given is {array.shape}.",
                dataset=dataset,
            )
        array = array[..., :width]
        if not np.isfinite(array).all():
            place = np.argwhere(~np.isfinite(array))[0].tolist()
            raise DataError(
                f"{key}: NaN or infinity in the {role} at index {place}.",
                kind="not_finite",
                dataset=dataset,
            )
        return array

    @cached_property
    def _members(self) -> dict[str, Head]:
        """The datasets that lack part of their head. Those that lack the same share one object."""
        shared: dict[object, Head] = {}
        return {
            name: shared.setdefault((d.head, *own.items()), self.heads[d.head].of_member(own))
            for name, d in self.manifest.datasets.items()
            if (own := d.places)
        }

    def __repr__(self) -> str:
        return f"<Bundle of {listing(self.heads)}; chunk_size={self.chunk_size}>"

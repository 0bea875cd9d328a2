"""Which robot an observation comes from, and the order of that robot's own columns."""

from dataclasses import dataclass

import numpy as np

from robomix.bundle import Bundle
from robomix.bundle.manifest import Layout, Source
from robomix.errors import ConfigError, listing
from robomix.stats.summary import Floats


@dataclass(frozen=True)
class Robot:
    """A head, with the columns and cameras of the dataset that stands for it."""

    dataset: str
    source: Source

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
        first, *others = (cls(name, datasets[name]) for name in names)
        if any(other._columns != first._columns for other in others):
            raise ConfigError(
                f"The datasets of {key!r} differ in head or column order, so name one of them: "
                f"{listing(names, most=20)}."
            )
        cameras = [robot.source.cameras for robot in (*others, first)]
        slots = {slot: name for own in cameras for slot, name in own.items()}
        return cls(first.dataset, first.source.model_copy(update={"cameras": slots}))

    @property
    def head(self) -> str:
        return self.source.head

    @property
    def action_dims(self) -> list[int]:
        """The stored dimension that each column of `stored_actions` stands for."""
        return sorted(_kept(self.source.actions))

    def selected_state(self, state: Floats) -> Floats:
        """`(..., dims)` in stored order, whole or only the kept dimensions, as training saw it."""
        layout = self.source.state
        kept = _kept(layout)
        if state.shape[-1] == layout.stored_width:
            return state[..., kept]
        if state.shape[-1] == len(kept):
            return state[..., np.searchsorted(sorted(kept), kept)]
        fewer = f", or the {len(kept)} of its state_index" * (len(kept) < layout.stored_width)
        raise ConfigError(
            f"state has {state.shape[-1]} values, but {self.dataset} ({self.head}) has "
            f"{layout.stored_width}{fewer}. Send {listing(layout.columns)} as it was recorded."
        )

    def stored_actions(self, actions: Floats) -> Floats:
        """Undo `action_index`. Dimensions that it left out stay out: nothing predicts them."""
        index = self.source.actions.index
        return actions if index is None else actions[..., np.argsort(index)]

    @property
    def _columns(self) -> tuple[object, ...]:
        actions, state = self.source.actions, self.source.state
        return self.head, _kept(actions), _kept(state), state.stored_width


def _kept(layout: Layout) -> list[int]:
    return layout.index or list(range(layout.stored_width))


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

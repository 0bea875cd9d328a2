"""The player's curves: an episode's stored columns, or what the pipeline makes of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from robomix.bundle import Head
from robomix.mixture import RobotEntry, candidate_columns
from robomix.sources import NUMERIC
from robomix.tools.explore.player.episode import Episode
from robomix.tools.explore.player.stored import stored_column
from robomix.transforms import ROLES, Floats, Ints, Values

# Wider columns, such as point clouds, show only their first dimensions.
MOST_DIMS = 128
_VALUES_AT_ONCE = 2**20
_LOSS_WEIGHT = "loss weight"


class CurveGroup(TypedDict):
    """The dimensions of one column or feature."""

    name: str
    # What the entry uses a stored column as, such as "actions". Empty if it is not used.
    role: str
    dimensions: list[str]
    width: int
    is_open: bool


def stored_groups(episode: Episode) -> list[CurveGroup]:
    """Every numeric column of the dataset. Those that the entry reads come first, and are open."""
    info, roles = episode.source.info, episode.entry.roles
    used: dict[str, str] = {}
    vectors = {"actions": roles.actions, "state": roles.state, **roles.feature_columns}
    for role, vector in vectors.items():
        for span in vector.columns:
            used.setdefault(span.name, role)
    # A transform may have made the columns that the entry reads out of other columns.
    likely = [name for role in ROLES for name in candidate_columns(info, role)[0]]
    opened = [name for name in used if name in info.columns]
    opened += likely if len(opened) < len(used) else []
    return [
        _group(name, used.get(name, ""), list(column.names), column.width, name in opened)
        for name in dict.fromkeys([*opened, *info.columns])
        if (column := info.columns[name]).kind in NUMERIC and column.width and not column.labels
    ]


def converted_groups(entry: RobotEntry) -> list[CurveGroup]:
    """The actions, the state, the column features and the loss weight."""
    names = {role: entry.dimension_names(role) for role in ROLES}
    names |= {
        name: vector.names(entry.info) for name, vector in entry.roles.feature_columns.items()
    }
    widths = entry.widths | {_LOSS_WEIGHT: int(bool(entry.config.loss_weight))}
    return [
        _group(name, "", names.get(name) or [], width, is_open=True)
        for name, width in widths.items()
        if width
    ]


def stored_curves(episode: Episode, name: str, frames: slice) -> NDArray[Any]:
    """`(frames, dims)` values of one of `stored_groups`."""
    values = stored_column(episode, name)[frames, :MOST_DIMS]
    return values if values.dtype == np.float32 else values.astype(np.float64)


def converted_curves(episode: Episode, name: str, frames: slice, head: Head | None) -> NDArray[Any]:
    """`(frames, dims)` values of one of `converted_groups`, or NaN where the entry has no row.

    Each frame shows what its own sample holds for that moment. For the actions, that is the step of
    the chunk at the sample's frame. With a `head`, the values are normalized.
    """
    entry, rows = episode.entry, episode.rows[frames]
    present = np.flatnonzero(rows >= 0)
    curves = np.full((len(rows), min(entry.widths.get(name, 1), MOST_DIMS)), np.nan, np.float32)
    with np.errstate(over="ignore"):
        for piece in _pieces(entry, present):
            curves[piece] = _at_own_frame(entry, name, rows[piece], head)[:, :MOST_DIMS]
    return curves


def normalized_actions(chunks: Floats, head: Head | None) -> Floats:
    """Normalize `(..., dims)` actions if there is a `head`, keeping the entry's own dimensions."""
    return chunks if head is None else head.actions.taken(head.actions.normalize(chunks))


def _at_own_frame(entry: RobotEntry, name: str, rows: Ints, head: Head | None) -> NDArray[Any]:
    if name == _LOSS_WEIGHT:
        return entry.loss_weights(rows)[:, None]
    samples = _normalized(entry.samples(rows), head)
    if name == "state":
        return samples.state[:, -1]
    values = samples.actions if name == "actions" else samples.features[name].values
    # A feature without offset 0 shows its first step after the frame, or else its last.
    return values[:, min(entry.features[name].past_steps, values.shape[1] - 1)]


def _normalized(samples: Values, head: Head | None) -> Values:
    if head is None:
        return samples
    values = head.normalize.forward(samples)
    return values._replace(
        actions=head.actions.taken(values.actions), state=head.state.taken(values.state)
    )


def _pieces(entry: RobotEntry, indices: Ints) -> Iterator[Ints]:
    """Split `indices` so that the samples of each piece take little memory."""
    values = sum(len(entry.features[name].offsets) * width for name, width in entry.widths.items())
    size = max(1, _VALUES_AT_ONCE // max(1, values))
    return (indices[first : first + size] for first in range(0, len(indices), size))


def _group(name: str, role: str, names: list[str], width: int, is_open: bool) -> CurveGroup:
    shown = range(min(width, MOST_DIMS))
    labels = [str(names[dim]) if len(names) == width else f"{name} {dim}" for dim in shown]
    return CurveGroup(name=name, role=role, dimensions=labels, width=width, is_open=is_open)

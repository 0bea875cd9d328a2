"""The distribution of each dimension, for the datasets that share a normalization head.

The values are those of single frames, after an entry's selection and conversion of dimensions.
They are not yet made relative or normalized, since that would hide a wrong unit or offset.
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from robomix.base.errors import ConfigError
from robomix.mixture import RobotEntry, members_by_head
from robomix.storage import Json
from robomix.tools.explore.endpoints import get
from robomix.tools.explore.snapshot import Snapshot
from robomix.tools.explore.workspace import Workspace
from robomix.transforms import Floats

_BINS = 40
# The number of colours that the page can tell apart.
_MOST_SHOWN = 8
# The frames that are sampled from a whole head, and the least and the most from one member.
_HEAD_FRAMES = 400_000
_MEMBER_FRAMES = (400, 20_000)


class DistributionQuery(BaseModel):
    head: str
    role: Literal["actions", "state"] = "actions"


class _Member(NamedTuple):
    name: str
    # `(dims of the head, sampled frames)`, sorted along the frames. NaN for dimensions it lacks.
    values: Floats

    @property
    def ends(self) -> Floats:
        """`(2, dims)`: the 1st and the 99th percentile."""
        edge = self.values.shape[1] // 100
        return self.values[:, [edge, -1 - edge]].T


def distributions(workspace: Workspace, query: DistributionQuery) -> Json:
    return workspace.current().cached(_distributions, query.head, query.role)


def _distributions(snapshot: Snapshot, head: str, role: str) -> Json:
    robots = snapshot.mixture.robots if snapshot.mixture else []
    entries = [entry.as_frames for entry in members_by_head(robots).get(head, [])]
    if not entries:
        raise ConfigError(f"The mixture has no normalization head {head!r}. Choose another one.")
    width = max(entry.head_width(role) for entry in entries)
    frames = int(np.clip(_HEAD_FRAMES // len(entries), *_MEMBER_FRAMES))
    members = [_sample(entry, role, width, frames) for entry in entries]
    groups = [[member] for member in members]
    if len(members) > _MOST_SHOWN and width:
        ranked = [members[index] for index in np.argsort(-_oddness(members), kind="stable")]
        groups = [[member] for member in ranked[: _MOST_SHOWN - 1]] + [ranked[_MOST_SHOWN - 1 :]]
    names: dict[int, str] = {}
    for entry in reversed(entries[:_MOST_SHOWN]):
        names.update(zip(entry.layout(role), entry.dimension_names(role) or (), strict=False))
    dimensions = [
        {"name": names.get(dim, f"dimension {dim}"), **_dimension(groups, dim)}
        for dim in range(width)
    ]
    return {
        "members": [
            {"name": group[0].name, "datasets": len(group), "width": relative}
            for group, relative in zip(groups, _relative_widths(groups), strict=True)
        ],
        "dimensions": dimensions,
    }


def _sample(entry: RobotEntry, role: str, width: int, frames: int) -> _Member:
    total = entry.kept.frames
    # Evenly spaced frames could fall on the same moment of every episode.
    numbers = np.random.default_rng(0).choice(total, min(frames, total), replace=False)
    values = np.full((width, len(numbers)), np.nan)
    values[list(entry.layout(role))] = entry.values(role)[entry.kept.rows(np.sort(numbers))].T
    return _Member(entry.name, np.sort(values))


def _oddness(members: list[_Member]) -> Floats:
    """`(members,)`: how far each member's ranges lie from the typical ones, in typical widths."""
    ends = np.ma.masked_invalid([member.ends for member in members])
    typical = np.ma.median(ends, axis=0)
    widths = np.ma.masked_equal(typical[1] - typical[0], 0)
    return (np.abs(ends - typical).sum(axis=1) / widths).mean(axis=1).filled(0)


def _relative_widths(groups: list[list[_Member]]) -> list[float | None]:
    """How many times as wide each group's ranges are as those of the head's typical member.

    This is the median over the dimensions that vary in both. It is None if there are none, and
    for a group of several members.
    """
    widths = {m.name: np.diff(m.ends, axis=0)[0] for group in groups for m in group}
    # A median that is one member's value keeps two units from averaging into a third.
    ranked = sorted(widths.values(), key=np.nansum)
    typical = ranked[len(ranked) // 2]
    relative = []
    for group in groups:
        width = widths[group[0].name]
        varies = (width > 0) & (typical > 0) & (len(group) == 1)
        relative.append(float(np.median(width[varies] / typical[varies])) if varies.any() else None)
    return relative


def _dimension(groups: list[list[_Member]], dim: int) -> Json:
    """The histogram and the usual range of each group of members, on one common axis."""
    samples = [np.concatenate([member.values[dim] for member in group]) for group in groups]
    samples = [values[np.isfinite(values)] for values in samples]
    ranges = [np.quantile(values, [0.01, 0.99]) if len(values) else None for values in samples]
    known = np.array([ends for ends in ranges if ends is not None] or [np.zeros(2)])
    low, high = known.min(), known.max()
    margin = max((high - low) / 20, abs(high) * 1e-6) if high > low else max(abs(high) / 10, 1)
    axis = (low - margin, high + margin)
    shares = [np.histogram(values, _BINS, axis)[0] / max(1, len(values)) for values in samples]
    return {
        "axis": axis,
        "ranges": ranges,
        # The square root keeps a narrow histogram from flattening the rest.
        "heights": np.sqrt(np.divide(shares, np.max(shares) or 1)).round(3),
    }


ROUTES = [get("/api/distributions", distributions, DistributionQuery)]

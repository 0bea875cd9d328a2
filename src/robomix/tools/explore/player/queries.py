"""The arguments of the player's endpoints, and the episode and statistics that they name."""

from pydantic import Field

from robomix.base import limits
from robomix.base.errors import ConfigError
from robomix.bundle import Head
from robomix.mixture import RobotEntry
from robomix.tools.explore.endpoints import EpisodeId
from robomix.tools.explore.player.episode import Episode, Mode
from robomix.tools.explore.player.left_out import with_only
from robomix.tools.explore.snapshot import Snapshot
from robomix.tools.explore.workspace import Workspace
from robomix.transforms import ROLES


class EpisodeQuery(EpisodeId):
    mode: Mode = "converted"


class FramesQuery(EpisodeQuery):
    first: int = Field(0, ge=0, le=limits.POSITION)


def episode_of(snapshot: Snapshot, query: EpisodeQuery) -> Episode:
    entry = snapshot.entry(query.dataset)
    if not isinstance(entry, RobotEntry):
        raise ConfigError(f"{entry.name} is a VQA entry, which has no actions.")
    opening = snapshot.opening(entry.name)
    left_out_by = opening.left_out.get(query.episode)
    if left_out_by:
        entry = with_only(snapshot, entry, query.episode) or entry
    return Episode(entry, query.episode, opening.faults, left_out_by)


def frames_of(length: int, first: int, count: int) -> range:
    """`count` frames from `first` on, or fewer at the end of an episode of `length` frames."""
    if first >= length:
        raise ConfigError(f"The episode has no frame {first}. Its last frame is {length - 1}.")
    return range(first, min(first + count, length))


def head_of(workspace: Workspace, snapshot: Snapshot, query: EpisodeQuery) -> Head | None:
    """The run's normalization of the dataset, if the query asks for normalized values."""
    if query.mode != "normalized":
        return None
    bundle, entry = workspace.bundle, episode_of(snapshot, query).entry
    if bundle is None:
        raise ConfigError(
            "There are no statistics. Start `robomix explore` with --run RUN, and wait for that "
            "run's first checkpoint."
        )
    head = bundle.head(entry.name)
    fitted = bundle.manifest.datasets[entry.name].pipeline
    has_same_dims = all(fitted.layout(role) == entry.pipeline.layout(role) for role in ROLES)
    if not has_same_dims or fitted.on_samples.describe() != entry.pipeline.on_samples.describe():
        raise ConfigError(
            f"The dimensions or the conversions of {entry.name} have changed since the run was "
            "trained, so the run's statistics do not apply to them. Choose the converted values."
        )
    return head

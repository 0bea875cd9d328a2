"""The player's endpoints for the chunk at the cursor and for the loss. None waits for the model."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from robomix.base.errors import ConfigError, RobomixError
from robomix.bundle import Head
from robomix.mixture import RobotEntry
from robomix.runs import read_episode_losses
from robomix.sources import runs_of
from robomix.storage import Json
from robomix.tools.explore.endpoints import get
from robomix.tools.explore.player.curves import MOST_DIMS, converted_groups, normalized_actions
from robomix.tools.explore.player.episode import Episode
from robomix.tools.explore.player.queries import (
    EpisodeQuery,
    FramesQuery,
    episode_of,
    frames_of,
    head_of,
)
from robomix.tools.explore.workspace import Workspace
from robomix.transforms import Floats

if TYPE_CHECKING:
    from robomix.training import RunPredictor

# The loss is computed at about this many frames of an episode, a few for each request.
_LOSS_POINTS, _LOSSES_AT_ONCE = 200, 16
_MOST_LOSSES_SENT = 4000


class ChunkQuery(EpisodeQuery):
    frame: int = Field(ge=0)


def chunk(workspace: Workspace, query: ChunkQuery) -> Json:
    """The chunk that starts at a frame, and the run's prediction of it once the model is loaded."""
    snapshot = workspace.current()
    episode, head = episode_of(snapshot, query), head_of(workspace, snapshot, query)
    frames_of(episode.frames, query.frame, 1)
    answer: Json = {"frame": query.frame, "note": "No sample starts at this frame."}
    if episode.starts_sample[query.frame]:
        [actions], [is_pad] = episode.entry.chunks([episode.rows[query.frame]])
        answer |= _recorded(episode.entry, actions, is_pad, head) | {"note": None}
    if workspace.run is None or answer["note"]:
        return answer
    try:
        predictor = workspace.require_run().predictor(snapshot.config)
        if predictor is None:
            return answer | {"is_loading": True, "note": "The run's model is loading."}
        prediction = predictor.predict(query.dataset, query.episode, query.frame)
    except RobomixError as error:
        return answer | {"note": f"There is no prediction. {error}"}
    # Both chunks are those of the mixture that the run was trained on.
    answer |= _recorded(_as_trained(predictor, query), prediction.recorded, prediction.is_pad, head)
    if prediction.predicted is not None:
        answer["predicted"] = _by_dimension(prediction.predicted, head)
    return answer | {"step": predictor.step, "loss": prediction.loss}


def losses(workspace: Workspace, query: FramesQuery) -> Json:
    """The loss along an episode: as `validate --episodes` stored it, or else computed now.

    A computed answer covers only a few frames from `query.first` on. Its `next` is the `first` to
    ask for after it, or None at the end.
    """
    run, snapshot = workspace.require_run(), workspace.current()
    stored = None if query.first else read_episode_losses(run.folder)
    if stored and (along := stored.along(query.dataset, query.episode)):
        size = -(-len(along.frames) // _MOST_LOSSES_SENT)
        starts = range(0, len(along.frames), size)
        highest = [start + along.losses[start : start + size].argmax() for start in starts]
        found = {"frames": along.frames[highest], "losses": along.losses[highest]}
        return found | {"step": stored.step, "next": None}
    predictor = run.predictor(snapshot.config)
    if predictor is None:
        return {"is_loading": True}
    frames = np.flatnonzero(Episode(_as_trained(predictor, query), query.episode).starts_sample)
    if not len(frames):
        raise ConfigError("The mixture that the run was trained on does not use this episode.")
    frames = frames[:: -(-len(frames) // _LOSS_POINTS)]
    now, later = np.split(frames[frames >= query.first], [_LOSSES_AT_ONCE])
    return {
        "frames": now,
        "losses": predictor.losses_at(query.dataset, query.episode, now.tolist()),
        "step": predictor.step,
        "next": later[0] if len(later) else None,
    }


def _as_trained(predictor: "RunPredictor", query: EpisodeQuery) -> RobotEntry:
    for entry in predictor.mixture.robots:
        if entry.name == query.dataset:
            return entry
    raise ConfigError(f"The run was not trained on {query.dataset}.")


def _recorded(
    entry: RobotEntry, actions: Floats, is_pad: NDArray[np.bool_], head: Head | None
) -> Json:
    return {
        "dimensions": converted_groups(entry)[0]["dimensions"],
        "recorded": _by_dimension(actions, head),
        "padding": runs_of(np.flatnonzero(is_pad)),
    }


def _by_dimension(actions: Floats, head: Head | None) -> Floats:
    return normalized_actions(actions, head).T[:MOST_DIMS]


ROUTES = [
    get("/api/player/chunk", chunk, ChunkQuery),
    get("/api/player/losses", losses, FramesQuery),
]

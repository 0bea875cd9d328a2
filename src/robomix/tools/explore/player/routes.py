"""The player's endpoints that need no model: an episode's outline, images, curves and texts."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import Field
from starlette.responses import Response

from robomix.base.errors import ConfigError, naming, nearest
from robomix.media import encode_jpeg
from robomix.mixture import Entry, VqaEntry
from robomix.storage import Json
from robomix.tools.explore.endpoints import get
from robomix.tools.explore.player import curves
from robomix.tools.explore.player.cameras import LARGEST, Camera, Image, cameras_shown, read_images
from robomix.tools.explore.player.episode import Mode
from robomix.tools.explore.player.queries import (
    EpisodeQuery,
    FramesQuery,
    episode_of,
    frames_of,
    head_of,
)
from robomix.tools.explore.player.texts import TextTrack, text_tracks
from robomix.tools.explore.workspace import Workspace


class ImagesQuery(FramesQuery):
    count: int = Field(1, ge=1, le=64)


class CurvesQuery(FramesQuery):
    group: str
    count: int = Field(4096, ge=1, le=4096)


def outline(workspace: Workspace, query: EpisodeQuery) -> Json:
    """What the page needs to lay out an episode. No image is read for it."""
    snapshot = workspace.current()
    entry = snapshot.entry(query.dataset)
    common = _place_in(entry, query.episode) | {"has_run": workspace.run is not None}
    if isinstance(entry, VqaEntry):
        _require_row(entry, query.episode)
        row: Json = {"frames": 1, "fps": None, "mode": "stored", "modes": [], "is_vqa": True}
        return common | row | {"cameras": [Camera("image")._asdict()], "groups": [], "shades": []}
    episode = episode_of(snapshot, query)
    entry = episode.entry
    modes: list[Mode] = ["stored"]
    if episode.is_converted:
        is_fitted = workspace.bundle and entry.name in workspace.bundle.manifest.datasets
        modes += ["converted", "normalized"] if is_fitted else ["converted"]
    mode = query.mode if query.mode in modes else modes[-1]
    is_stored = mode == "stored"
    return common | {
        "frames": episode.frames,
        "fps": entry.fps,
        "mode": mode,
        "modes": modes,
        "is_vqa": False,
        "name": episode.source.info.episode_names.get(query.episode),
        "is_excluded": episode.is_excluded,
        "has_chunks": episode.is_converted,
        "cameras": [camera._asdict() for camera in cameras_shown(episode, mode)],
        "groups": curves.stored_groups(episode) if is_stored else curves.converted_groups(entry),
        "shades": episode.shades(),
    }


def images(workspace: Workspace, query: ImagesQuery) -> Response:
    """A block of JPEGs. For each frame and camera, the header has one's length or a reason.

    The block has fewer frames than were asked for if a video is damaged there.
    """
    snapshot = workspace.current()
    entry = snapshot.entry(query.dataset)
    by_frame: Sequence[Sequence[Image]]
    if isinstance(entry, VqaEntry):
        _require_row(entry, query.episode)
        with naming(entry.name):
            by_frame = [list(map(encode_jpeg, entry.source.images([query.episode], LARGEST)))]
    else:
        episode = episode_of(snapshot, query)
        frames = frames_of(episode.frames, query.first, query.count)
        cameras = read_images(episode, query.mode, frames, list(snapshot.entries.values()))
        count = min(map(len, cameras), default=len(frames))
        by_frame = [[camera[n] for camera in cameras] for n in range(count)]
    header = [[i if isinstance(i, str) else len(i) for i in frame] for frame in by_frame]
    jpegs = (image for frame in by_frame for image in frame if isinstance(image, bytes))
    return _packed({"frames": header}, jpegs)


def curve_values(workspace: Workspace, query: CurvesQuery) -> Response:
    """The `(frames, dims)` values of one group, as little-endian floats."""
    snapshot = workspace.current()
    episode, is_stored = episode_of(snapshot, query), query.mode == "stored"
    groups = curves.stored_groups(episode) if is_stored else curves.converted_groups(episode.entry)
    if query.group not in (names := [group["name"] for group in groups]):
        raise ConfigError(f"There are no curves of {query.group!r}. {nearest(query.group, names)}")
    frames = frames_of(episode.frames, query.first, query.count)
    part = slice(frames.start, frames.stop)
    if is_stored:
        values = curves.stored_curves(episode, query.group, part)
    else:
        head = head_of(workspace, snapshot, query)
        values = curves.converted_curves(episode, query.group, part, head)
    header = {"count": len(values), "type": values.dtype.name}
    return _packed(header, [values.astype(values.dtype.newbyteorder("<")).tobytes()])


def texts(workspace: Workspace, query: EpisodeQuery) -> Json:
    snapshot = workspace.current()
    entry = snapshot.entry(query.dataset)
    if not isinstance(entry, VqaEntry):
        return {"tracks": text_tracks(episode_of(snapshot, query), query.mode)}
    _require_row(entry, query.episode)
    with naming(entry.name):
        named = zip(("Prompt", "Response"), entry.source.texts([query.episode]), strict=True)
    return {"tracks": [TextTrack(name=name, starts=[0], texts=text) for name, text in named]}


def _place_in(entry: Entry, episode: int) -> Json:
    """An episode's side of the split, and its neighbours among the episodes that are used."""
    used = entry.whole.episodes
    held_out = entry.held_out[used == episode]
    before, after = used[used < episode], used[used > episode]
    return {
        "dataset": entry.name,
        "number": episode,
        "split": "not used" if not len(held_out) else "held out" if held_out[0] else "training",
        "previous": np.max(before) if len(before) else None,
        "next": np.min(after) if len(after) else None,
    }


def _require_row(entry: VqaEntry, row: int) -> None:
    if row >= len(entry.source):
        raise ConfigError(f"{entry.name} has no row {row}. Its last is {len(entry.source) - 1}.")


def _packed(header: Json, parts: Iterable[bytes]) -> Response:
    """The form that static/player/packed.js reads: a header's length, the header, and bytes."""
    text = json.dumps(header).encode()
    body = b"".join([len(text).to_bytes(4, "little"), text, *parts])
    return Response(body, media_type="application/octet-stream")


ROUTES = [
    get("/api/player/episode", outline, EpisodeQuery),
    get("/api/player/images", images, ImagesQuery),
    get("/api/player/curves", curve_values, CurvesQuery),
    get("/api/player/texts", texts, EpisodeQuery),
]

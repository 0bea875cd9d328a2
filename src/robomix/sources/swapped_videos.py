"""Detecting episodes whose videos have been swapped, by their numbers of frames.

If two episodes swap videos, the longer episode fails because its video is too short. The shorter
one would look like an episode with trimmed rows, and would silently show the other's images.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from robomix.base.errors import DataError, numbered
from robomix.sources.source import Suspicion

if TYPE_CHECKING:
    from robomix.media import VideoClip

# Mixed-up videos leave about as many episodes short as long. Trimming rows leaves only long ones.
_LONG_PER_SHORT = 4


def misplaced_videos(camera: str, clips: Mapping[int, "VideoClip"]) -> Iterator[Suspicion]:
    """Yield a `Suspicion` if some videos have exactly the frames that another episode needs.

    `clips` has one camera's clip for every episode. This opens all of their videos.
    """
    surplus = {episode: surplus_frames(clip) for episode, clip in clips.items()}
    short = [episode for episode, count in surplus.items() if count < -1]
    long = [episode for episode, count in surplus.items() if count > 1]
    if not short:
        return
    unfit = short if len(long) > _LONG_PER_SHORT * len(short) else short + long
    lengths = {clips[episode].rows for episode in unfit}
    # In a shared file, the boundary between two neighbours may have moved instead.
    lacks = {(clips[e].path, e + side, -surplus[e]) for e in short for side in (-1, 1)}
    suspects = [
        e
        for e in long
        if clips[e].rows + surplus[e] in lengths or (clips[e].path, e, surplus[e]) in lacks
    ]
    if suspects:
        yield Suspicion(
            suspects,
            f"{camera} has too few frames for {numbered('episode', short)}. For "
            f"{numbered('episode', suspects)} it has exactly the number of frames that another "
            "episode needs.",
        )


def surplus_frames(clip: "VideoClip") -> int:
    """How many more frames than rows the clip has; 0 if its file cannot be opened."""
    with suppress(DataError):
        return clip.present() - clip.rows
    return 0

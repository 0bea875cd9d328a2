"""Episodes whose video has just the frames that another episode lacks.

Of two episodes whose videos were exchanged, the longer one fails. The shorter one would pass for an
episode with trimmed rows, and show the other's images.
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
    """Judge all `clips` of a camera, by episode. This opens their videos."""
    surplus = {episode: surplus_frames(clip) for episode, clip in clips.items()}
    short, long = ([e for e, count in surplus.items() if sign * count > 1] for sign in (-1, 1))
    if not short:
        return
    unfit = short if len(long) > _LONG_PER_SHORT * len(short) else short + long
    lengths = {clips[episode].rows for episode in unfit}
    # In a shared file, the boundary between two neighbours may have moved instead.
    lacks = {(clips[e].path, e + side, -surplus[e]) for e in short for side in (-1, 1)}
    if suspects := [
        e
        for e in long
        if clips[e].rows + surplus[e] in lengths or (clips[e].path, e, surplus[e]) in lacks
    ]:
        yield Suspicion(
            suspects,
            f"{camera} has too few frames for {numbered('episode', short)}. For "
            f"{numbered('episode', suspects)} it has exactly the number of frames that another "
            "episode needs.",
        )


def surplus_frames(clip: "VideoClip") -> int:
    """Its frames less its rows; 0 for a file that does not open, which is another fault."""
    with suppress(DataError):
        return clip.present() - clip.rows
    return 0

"""Episodes whose every value says which episode and frame it comes from."""

import numpy as np

from robomix import MemorySource
from tests.support.datasets import smooth
from tests.support.depth import millimetres
from tests.support.video import numbered_frame

LENGTHS = (14, 9, 20, 12)
SIZE = (32, 32)
TOP, WRIST = "observation.images.top", "observation.images.wrist"


def wrench(episode, frames):
    return np.stack([100.0 * episode + frames, -2.0 * frames], axis=-1)


def image_number(camera, episode, frame):
    return 1000 * (camera == WRIST) + 100 * episode + frame


def numbered_entry(name="arm", *, cameras=(), columns=("wrench", "reward"), scale=1, **fields):
    """An entry in memory at 10 frames a second. Its state is (episode, frame)."""
    episodes = []
    for episode, length in enumerate(LENGTHS):
        frames = np.arange(length)
        stored = {"wrench": scale * wrench(episode, frames), "reward": frames % 3}
        images = {
            camera: np.stack(
                [numbered_frame(image_number(camera, episode, frame), SIZE) for frame in frames]
            )
            for camera in cameras
        }
        episodes.append(
            {
                "action": smooth(length, 2, [episode, *name.encode()]),
                "observation.state": np.stack([frames * 0.0 + episode, frames], axis=1),
                "task": "lift",
                **{column: stored[column] for column in columns},
                **images,
            }
        )
    return {"name": name, "source": MemorySource(episodes, 10), **fields}


def recorded(episode):
    """One episode's arrays for a writer of any format, with colour images and depth."""
    frames = np.arange(LENGTHS[episode])
    images = [numbered_frame(image_number("top", episode, frame), SIZE) for frame in frames]
    return {
        "action": smooth(len(frames), 2, [episode]).astype(np.float32),
        "observation.state": np.stack([frames * 0 + episode, frames], axis=1).astype(np.float32),
        "wrench": wrench(episode, frames).astype(np.float32),
        "reward": (frames % 3).astype(np.float32),
        "observation.top": np.stack(images),
        "observation.top_depth": millimetres(len(frames), (48, 64), episode)[..., None],
        "task": "lift",
    }


def plain_window(episode, frame, offsets, *, stride=1, trim=(0, 0)):
    """The stored frame at each offset, and whether the offset lies outside the episode."""
    first, last = trim[0], LENGTHS[episode] - 1 - trim[1]
    wanted = [last if offset == "last" else frame + stride * offset for offset in offsets]
    frames = [min(max(place, first), last) for place in wanted]
    return np.array(frames), [place != kept for place, kept in zip(wanted, frames, strict=True)]

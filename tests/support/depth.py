"""Depth images, and writers of them that share no code with the readers."""

import av
import numpy as np

from tests.support.cameras import add_video
from tests.support.datasets import edit_info, make_dataset


def millimetres(frames=5, size=(64, 80), seed=0):
    """Each pixel has a distance of its own, and about a tenth have no reading."""
    random = np.random.default_rng(seed)
    values = random.integers(200, 4000, (frames, *size)).astype(np.uint16)
    return np.where(random.random(values.shape) < 0.1, np.uint16(0), values)


def write_grey_video(path, frames, pix_fmt):
    """Lossless. 12 bits are written as LeRobot writes them."""
    is_hevc = pix_fmt == "gray12le"
    options = {"x265-params": "lossless=1:log-level=none:pools=none"} if is_hevc else {}
    with av.open(str(path), "w", "mp4" if is_hevc else "matroska") as container:
        stream = container.add_stream("libx265" if is_hevc else "ffv1", 30, options=options)
        stream.height, stream.width = frames.shape[1:]
        stream.pix_fmt = pix_fmt
        for values in frames:
            frame = av.VideoFrame(stream.width, stream.height, pix_fmt)
            padded = np.zeros(
                (len(values), frame.planes[0].line_size // values.itemsize), values.dtype
            )
            padded[:, : stream.width] = values
            frame.planes[0].update(padded.tobytes())
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def dataset_with_depth_video(root, frames, pix_fmt, info, key="observation.images.top_depth"):
    """A LeRobot dataset of one episode."""
    make_dataset(root, lengths=(len(frames),), version="v2.1")
    [path] = add_video(root, key).rglob("*.mp4")
    write_grey_video(path, frames, pix_fmt)
    feature = {"dtype": "video", "shape": [*frames.shape[1:], 1], "info": info}
    edit_info(root, features={key: feature})
    return root

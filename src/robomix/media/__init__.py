"""Decoding video and images, the one resize, augmentation, the frame cache, and writing video.

Nothing here knows a dataset: a source hands over a `Clip`, and gets no more than pixels back.
"""

from robomix.media.augment import Augmentation
from robomix.media.clips import Clip, ImageClip, NamedClip, TableClip, VideoClip, recorded_size
from robomix.media.frame_cache import STORAGES, FrameCache, Storage, encode
from robomix.media.images import Cells, letterbox, load_image, parquet_cells
from robomix.media.resize import Pixels, Size, centre, centred, fitted_size
from robomix.media.video import pixel_format, read_frames, video_index
from robomix.media.writing import (
    CODECS,
    Packets,
    VideoFormat,
    encode_video,
    frame_rate,
    join_videos,
    packets_of,
    video_label,
)

__all__ = [
    "CODECS",
    "STORAGES",
    "Augmentation",
    "Cells",
    "Clip",
    "FrameCache",
    "ImageClip",
    "NamedClip",
    "Packets",
    "Pixels",
    "Size",
    "Storage",
    "TableClip",
    "VideoClip",
    "VideoFormat",
    "centre",
    "centred",
    "encode",
    "encode_video",
    "fitted_size",
    "frame_rate",
    "join_videos",
    "letterbox",
    "load_image",
    "packets_of",
    "parquet_cells",
    "pixel_format",
    "read_frames",
    "recorded_size",
    "video_index",
    "video_label",
]

"""Decoding video and images, the one resize, augmentation and the frame cache.

Nothing here knows a dataset: a source hands over a `Clip`, and gets no more than pixels back.
"""

from robomix.media.augment import Augmentation
from robomix.media.clips import Clip, ImageClip, NamedClip, TableClip, VideoClip
from robomix.media.frame_cache import STORAGES, FrameCache, Storage, encode
from robomix.media.images import Cells, letterbox, load_image, parquet_cells
from robomix.media.resize import Pixels, Size, centre, centred, fitted_size
from robomix.media.video import pixel_format, read_frames, video_index

__all__ = [
    "STORAGES",
    "Augmentation",
    "Cells",
    "Clip",
    "FrameCache",
    "ImageClip",
    "NamedClip",
    "Pixels",
    "Size",
    "Storage",
    "TableClip",
    "VideoClip",
    "centre",
    "centred",
    "encode",
    "fitted_size",
    "letterbox",
    "load_image",
    "parquet_cells",
    "pixel_format",
    "read_frames",
    "video_index",
]

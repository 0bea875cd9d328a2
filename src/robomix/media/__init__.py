"""Video and image decoding, resizing, augmentation, the frame cache and video writing.

This package knows nothing about datasets. A source hands over a `Clip` and gets pixels back.
"""

from robomix.media.augment import Augmentation
from robomix.media.clips import (
    Caveat,
    Clip,
    ImageClip,
    NamedClip,
    StillClip,
    TableClip,
    VideoClip,
    frames_per_seek,
    holds_depth,
    in_passes,
    is_local,
    read_pass,
    recorded_size,
    suspect_video_fix,
)
from robomix.media.depth import Depth, is_plausible_depth, read_depth, resize_depth
from robomix.media.depth_units import MILLIMETRE, DepthUnit, Quantization
from robomix.media.frame_cache import (
    STORAGES,
    CachedClip,
    FrameCache,
    Storage,
    encode,
    file_bytes,
    storage_in,
)
from robomix.media.image_buffers import ImageBuffers, blacken_around
from robomix.media.images import Cells, letterbox, load_image, parquet_cells
from robomix.media.orientation import turned_size
from robomix.media.resize import Pixels, Size, centre, centred, fitted_size
from robomix.media.video import pixel_format, read_frames, video_index
from robomix.media.writing import (
    CODECS,
    Packets,
    VideoFormat,
    VideoWriter,
    encode_video,
    frame_rate,
    join_videos,
    packets_of,
    video_label,
)

__all__ = [
    "CODECS",
    "MILLIMETRE",
    "STORAGES",
    "Augmentation",
    "CachedClip",
    "Caveat",
    "Cells",
    "Clip",
    "Depth",
    "DepthUnit",
    "FrameCache",
    "ImageBuffers",
    "ImageClip",
    "NamedClip",
    "Packets",
    "Pixels",
    "Quantization",
    "Size",
    "StillClip",
    "Storage",
    "TableClip",
    "VideoClip",
    "VideoFormat",
    "VideoWriter",
    "blacken_around",
    "centre",
    "centred",
    "encode",
    "encode_video",
    "file_bytes",
    "fitted_size",
    "frame_rate",
    "frames_per_seek",
    "holds_depth",
    "in_passes",
    "is_local",
    "is_plausible_depth",
    "join_videos",
    "letterbox",
    "load_image",
    "packets_of",
    "parquet_cells",
    "pixel_format",
    "read_depth",
    "read_frames",
    "read_pass",
    "recorded_size",
    "resize_depth",
    "storage_in",
    "suspect_video_fix",
    "turned_size",
    "video_index",
    "video_label",
]

"""Video and image decoding, resizing, augmentation, the frame cache and video writing.

This package knows nothing about datasets. A source hands over a `Clip` and gets pixels back.
"""

from robomix.media.augment import Augmentation
from robomix.media.cached_clips import CachedClip, clip_bytes
from robomix.media.clips import (
    AbsentClip,
    Caveat,
    Clip,
    Identify,
    ImageClip,
    StillClip,
    TableClip,
    VideoClip,
    holds_depth,
    is_local,
)
from robomix.media.depth import Depth, depth_as_grey, is_plausible_depth, read_depth, resize_depth
from robomix.media.depth_units import MILLIMETRE, DepthUnit, Quantization
from robomix.media.frame_cache import FrameCache, storage_for, storage_in
from robomix.media.image_buffers import ImageBuffers, blacken_around
from robomix.media.images import (
    Cells,
    image_size,
    letterbox,
    load_channel,
    load_image,
    parquet_cells,
)
from robomix.media.named_clips import NamedClip, Provenance, recorded_size, suspect_video_fix
from robomix.media.orientation import turned_size
from robomix.media.pack_files import PackedClip, PackWriter, pack_clip, pack_index
from robomix.media.passes import frames_per_seek, in_passes, read_pass
from robomix.media.resize import Pixels, Size, centre, centred, fitted_size
from robomix.media.storages import FRAMES_PER_GROUP, STORAGES, Storage, bytes_per_frame, encode_jpeg
from robomix.media.video import pixel_format, read_frames, rgb_of, video_index
from robomix.media.video_cache import VideoCache, is_pack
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
    "FRAMES_PER_GROUP",
    "MILLIMETRE",
    "STORAGES",
    "AbsentClip",
    "Augmentation",
    "CachedClip",
    "Caveat",
    "Cells",
    "Clip",
    "Depth",
    "DepthUnit",
    "FrameCache",
    "Identify",
    "ImageBuffers",
    "ImageClip",
    "NamedClip",
    "PackWriter",
    "PackedClip",
    "Packets",
    "Pixels",
    "Provenance",
    "Quantization",
    "Size",
    "StillClip",
    "Storage",
    "TableClip",
    "VideoCache",
    "VideoClip",
    "VideoFormat",
    "VideoWriter",
    "blacken_around",
    "bytes_per_frame",
    "centre",
    "centred",
    "clip_bytes",
    "depth_as_grey",
    "encode_jpeg",
    "encode_video",
    "fitted_size",
    "frame_rate",
    "frames_per_seek",
    "holds_depth",
    "image_size",
    "in_passes",
    "is_local",
    "is_pack",
    "is_plausible_depth",
    "join_videos",
    "letterbox",
    "load_channel",
    "load_image",
    "pack_clip",
    "pack_index",
    "packets_of",
    "parquet_cells",
    "pixel_format",
    "read_depth",
    "read_frames",
    "read_pass",
    "recorded_size",
    "resize_depth",
    "rgb_of",
    "storage_for",
    "storage_in",
    "suspect_video_fix",
    "turned_size",
    "video_index",
    "video_label",
]

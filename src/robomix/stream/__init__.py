"""The stream: from a position to a batch (order, read, collate), and filling the frame cache."""

from robomix.media import letterbox
from robomix.stream.blank_cameras import hides_blank_cameras, is_blank_clip, is_blank_image
from robomix.stream.cache_filling import CacheBuild, checked_storage
from robomix.stream.cache_status import (
    CacheStatus,
    cache_status,
    prune_cache,
    set_download_limit,
    set_limit,
)
from robomix.stream.cameras import (
    RobotCamera,
    augmentation_numbers,
    checked_size,
    fetch_missing,
    require_slots,
)
from robomix.stream.collate import (
    Batch,
    Group,
    Observations,
    Samples,
    collate_observations,
    feature_keys,
    observation_keys,
    without_future,
)
from robomix.stream.episode_clips import (
    JUDGED_DEPTH_SIZE,
    named_clip,
    require_depth,
    require_image_count,
    require_no_depth,
)
from robomix.stream.images import ImageReader, Shown, image_layout
from robomix.stream.order import FrameOrder, Order
from robomix.stream.stream import (
    ChangedPastError,
    RowPass,
    Stream,
    ValidationPass,
    order_of,
    read_samples,
)
from robomix.stream.video_faults import video_faults

__all__ = [
    "JUDGED_DEPTH_SIZE",
    "Batch",
    "CacheBuild",
    "CacheStatus",
    "ChangedPastError",
    "FrameOrder",
    "Group",
    "ImageReader",
    "Observations",
    "Order",
    "RobotCamera",
    "RowPass",
    "Samples",
    "Shown",
    "Stream",
    "ValidationPass",
    "augmentation_numbers",
    "cache_status",
    "checked_size",
    "checked_storage",
    "collate_observations",
    "feature_keys",
    "fetch_missing",
    "hides_blank_cameras",
    "image_layout",
    "is_blank_clip",
    "is_blank_image",
    "letterbox",
    "named_clip",
    "observation_keys",
    "order_of",
    "prune_cache",
    "read_samples",
    "require_depth",
    "require_image_count",
    "require_no_depth",
    "require_slots",
    "set_download_limit",
    "set_limit",
    "video_faults",
    "without_future",
]

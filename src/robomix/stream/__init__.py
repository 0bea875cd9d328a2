"""From a position to a batch in three stages (order, read, collate), and filling the cache."""

from robomix.media import letterbox
from robomix.stream.caching import CacheBuild, checked_storage, readable
from robomix.stream.cameras import checked_size, fetch_missing, require_image_count, require_slots
from robomix.stream.collate import Batch, Group, Observations, Samples, collate_observations
from robomix.stream.order import FrameOrder, Order
from robomix.stream.stream import ChangedPastError, Stream, ValidationPass

__all__ = [
    "Batch",
    "CacheBuild",
    "ChangedPastError",
    "FrameOrder",
    "Group",
    "Observations",
    "Order",
    "Samples",
    "Stream",
    "ValidationPass",
    "checked_size",
    "checked_storage",
    "collate_observations",
    "fetch_missing",
    "letterbox",
    "readable",
    "require_image_count",
    "require_slots",
]

"""From a position to a sample, from samples to batches, and the frame cache."""

from robomix.media import letterbox
from robomix.stream.batches import Batch
from robomix.stream.training import Stream
from robomix.stream.validation import ValidationPass

__all__ = ["Batch", "Stream", "ValidationPass", "letterbox"]

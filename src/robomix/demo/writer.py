"""Writing episodes as a LeRobot dataset, under the names that the examples import."""

from robomix.sources.lerobot.writer import Episode, Recording, write_dataset

__all__ = ["Episode", "Recording", "write_dataset"]

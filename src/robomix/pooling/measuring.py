"""What is measured on one entry alone, so that it can be compared with the rest of its head."""

from contextlib import suppress
from dataclasses import dataclass, field

from robomix.config import MixtureConfig
from robomix.engine import Engine, LocalEngine
from robomix.errors import DataError
from robomix.mixture import Mixture, RobotEntry
from robomix.pooling.motion import Motion, measure_motion
from robomix.pooling.wraps import Wrap, find_wraps
from robomix.stats import Summary, compute_statistics


class LoadedMixture(Mixture):
    """Entries whose columns are decoded, and whose odd prompts were reported already."""

    def load(self, engine: Engine | None = None) -> None:
        """Taking statistics calls this, which would report those prompts again."""


@dataclass(kw_only=True)
class Measurements:
    """Of the frames, before any step on samples, over all of the entry's episodes."""

    # Of "actions" and "state". Empty if the values are too large to have statistics.
    summaries: dict[str, Summary] = field(default_factory=dict)
    # None if there are no summaries.
    motion: Motion | None = None
    wraps: list[Wrap] = field(default_factory=list)

    def measure(self, entry: RobotEntry, config: MixtureConfig) -> None:
        """Fill in every field, from an entry that has frames."""
        self.summaries = _summaries(entry, config)
        if self.summaries:
            self.motion = measure_motion(entry.as_frames, self.summaries)
        self.wraps = list(find_wraps(entry))


def _summaries(entry: RobotEntry, config: MixtureConfig) -> dict[str, Summary]:
    alone = LoadedMixture(config.model_copy(update={"weights": None}), [entry.as_frames], {})
    # Values too large to square have no statistics; they are reported as too_large.
    with suppress(DataError):
        # This task already has its share of the machine.
        return compute_statistics(alone, LocalEngine(threads=1)).heads[entry.head]
    return {}

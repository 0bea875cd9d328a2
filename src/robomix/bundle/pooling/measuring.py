"""What is measured on one entry alone, so that it can be compared with the rest of its head."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from robomix.base.errors import DataError
from robomix.bundle.pooling.motion import Motion, measure_motion
from robomix.bundle.pooling.rotation_conventions import Reading, pose_readings
from robomix.bundle.pooling.wraps import Wrap, find_wraps
from robomix.bundle.statistics import Summary, compute_statistics
from robomix.engine import Engine, LocalEngine
from robomix.mixture import Mixture, RobotEntry
from robomix.mixture.config import MixtureConfig
from robomix.transforms import ROLES, Floats

# The most frames that the sampled ranges are taken over.
_SAMPLE = 1000


class LoadedMixture(Mixture):
    """Entries whose columns are decoded, and whose odd prompts were reported already."""

    def load(self, engine: Engine | None = None) -> None:
        """Do nothing. Computing statistics calls this, which would warn about the prompts again."""


@dataclass(kw_only=True)
class Measurements:
    """What is measured on all of one entry's frames, before any step that works on samples."""

    # By role, `(2, dims)`: the 1st and 99th percentiles of a sample of the frames. Refusals are
    # based on these.
    sampled_ranges: dict[str, Floats] = field(default_factory=dict)
    # The angles that wrap. Empty if the entry accepts `angle_wrap`.
    wraps: list[Wrap] = field(default_factory=list)
    # By role, over all frames. Empty if the values are too large to have statistics.
    summaries: dict[str, Summary] = field(default_factory=dict)
    # None if there are no summaries.
    motion: Motion | None = None
    # By the role and the name of each declared pose.
    poses: dict[tuple[str, str], list[Reading]] = field(default_factory=dict)

    def screen(self, entry: RobotEntry, *, with_ranges: bool = True) -> None:
        """Fill in only `wraps` and `sampled_ranges`, which are enough to rule out a refusal."""
        self.wraps = [] if entry.accepts("angle_wrap") else list(find_wraps(entry))
        for role in ROLES if with_ranges else ():
            values = entry.values(role)
            rows = np.sort(values[:: -(-len(values) // _SAMPLE)], axis=0)
            margin = len(rows) // 100
            self.sampled_ranges[role] = rows[[margin, -1 - margin]].astype(np.float64)

    def measure(self, entry: RobotEntry, config: MixtureConfig) -> None:
        """Fill in every field, from an entry that has frames."""
        self.screen(entry)
        frames = replace(entry.as_frames, held_out=np.zeros_like(entry.held_out))
        self.summaries = summaries_of(frames, config)
        if self.summaries:
            self.motion = measure_motion(entry.as_frames, self.summaries)
            self.poses = pose_readings(entry)


def without_entries(config: MixtureConfig) -> MixtureConfig:
    """The mixture's settings without its entries, which is much cheaper to send to a task."""
    return config.model_copy(update={"datasets": [], "weights": None, "stages": None})


def summaries_of(
    entry: RobotEntry, config: MixtureConfig, roles: Sequence[str] = ROLES
) -> dict[str, Summary]:
    """By role, the exact statistics of the entry's training samples, as if it were alone."""
    alone = LoadedMixture(without_entries(config), [entry], {})
    # Values too large to square have no statistics; they are reported as too_large.
    with suppress(DataError):
        # This task already has its share of the machine.
        return compute_statistics(alone, LocalEngine(threads=1), roles).heads[entry.head]
    return {}

"""Reading the older versions of `launch.json`. Only the newest version is written.

| Version | What it changed |
|---|---|
| 2 | Adds the run's id, its mixture, camera slots, validation size, trained episodes and lineage |
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from robomix.base.errors import ConfigError
from robomix.mixture import Mixture, RobotEntry
from robomix.storage import Json, Migrations
from robomix.transforms import Pipeline, Resample


def _version_1_to_2(record: Json) -> Json:
    """A `trained_on` of None means that only the bundle tells what the run trained on."""
    return record | {"trained_on": None, "ancestors": []}


MIGRATIONS = Migrations({1: _version_1_to_2})


def load_version_1_state(load: Callable[[Json], None], state: Json, mixture: Mixture) -> None:
    """Load the stream `state` of a version 1 record, through the stream's `load_state_dict`.

    Version 1 left a trainer's offsets and edge frames out of the mixture's fingerprint. The
    checkpoint's own config determines those, so the state is compared with the fingerprint that
    `mixture` has without them.
    """
    current = mixture.fingerprint
    try:
        for fingerprint in _version_1_fingerprints(mixture):
            mixture.fingerprint = fingerprint
            with suppress(ConfigError):
                return load(state)
    finally:
        mixture.fingerprint = current
    return load(state)


@dataclass(frozen=True)
class _EarlyChunks(Resample):
    """How version 1 described chunks that start `lead` steps before their frame."""

    lead: int = 0


def _version_1_fingerprints(mixture: Mixture) -> Iterator[str]:
    yield mixture.data_fingerprint

    def described(entry: RobotEntry) -> RobotEntry:
        resample = entry.pipeline.resample
        early = _EarlyChunks(**vars(resample), lead=entry.features.actions.past_steps)
        steps = (early if step is resample else step for step in entry.pipeline.steps)
        return replace(entry, pipeline=Pipeline(tuple(steps)))

    # A run that was given its bundle hashed that description too.
    yield mixture.with_entries([described(entry) for entry in mixture.robots]).data_fingerprint

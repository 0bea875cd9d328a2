"""Reading the older versions of `launch.json`. Only the newest version is written.

| Version | What it changed |
|---|---|
| 2 | Adds the run's id, its mixture, camera slots, validation size, trained episodes and lineage |
"""

from collections.abc import Callable

from robomix.errors import ConfigError
from robomix.mixture import Mixture
from robomix.storage import Json, Migrations


def _version_1_to_2(record: Json) -> Json:
    """A `trained_on` of None means that only the bundle tells what the run trained on."""
    return record | {"trained_on": None, "ancestors": []}


MIGRATIONS = Migrations({1: _version_1_to_2})


def load_stream_state(load: Callable[[Json], None], state: Json, mixture: Mixture) -> None:
    """Call `load`, the `load_state_dict` of a stream over `mixture`, with a launch record's state.

    A state normally has the fingerprint of the user's mixture. A run that began with version 1
    and a given bundle has that of the samples as its trainer cuts them, and keeps it in all of its
    later checkpoints. `mixture` has the former cached, and computes the latter without the cache.
    """
    try:
        load(state)
    except ConfigError:
        if vars(mixture).pop("fingerprint", None) is None:
            raise
        load(state)

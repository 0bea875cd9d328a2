"""Converting an episode that its entry leaves out, so that the user can judge it like any other."""

from dataclasses import replace

from robomix.base.errors import without_any_warning
from robomix.engine import LocalEngine
from robomix.mixture import RobotEntry, open_entries
from robomix.storage import bounded_cache
from robomix.tools.explore.snapshot import Snapshot

_MOST_CACHED = 8
_NO_FILTERS = {"excluded_episodes": None, "keep": None, "keep_frames": None, "skip_idle": False}


@bounded_cache(
    _MOST_CACHED,
    lambda _: 1,
    key=lambda snapshot, entry, episode: (snapshot.version, entry.name, episode),
)
def with_only(snapshot: Snapshot, entry: RobotEntry, episode: int) -> RobotEntry | None:
    """Open `entry` again with one episode and no filters. None if that cannot be converted."""
    # The entry's config has the order of joints that it got among the other members of its head.
    alone = entry.config.model_copy(update={**_NO_FILTERS, "episodes": [episode]})
    config = snapshot.config.for_entries([entry.position]).model_copy(update={"datasets": [alone]})
    with without_any_warning():
        [opening] = open_entries(
            config, LocalEngine(), drop_faulty=True, is_partial=True, names=[entry.name]
        )
    opened = opening.entry
    if opening.error or not isinstance(opened, RobotEntry) or not opened.whole.frames:
        return None
    return replace(opened.with_cameras(entry.cameras), among=entry.among)

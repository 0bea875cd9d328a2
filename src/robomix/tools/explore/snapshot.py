"""One version of the mixture file, opened as far as its data allows."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from robomix.base.errors import ConfigError, DataError, RobomixError, nearest, without_any_warning
from robomix.engine import LocalEngine
from robomix.mixture import Entry, Mixture, Opening, Recorded, open_entries, split_entries
from robomix.mixture.config import MixtureConfig

T = TypeVar("T")


class Snapshot:
    """The mixture as it was opened once. Unlike `Mixture.open`, this carries on after faults.

    Attributes:
        version: a text that differs for each snapshot, also between runs of the server.
        config: the mixture file.
        openings: every item of `datasets` by name, with its faults and any error.
        entries: the entries that opened, by name, without their faulty episodes. This includes
            entries that do not fit their head, of which no episode is held out.
        mixture: the usable entries, with their shares. None if there is nothing to train on.
        problem: why `mixture` is None.
    """

    def __init__(self, config: MixtureConfig, recorded: Recorded | None, version: str) -> None:
        self.version = version
        self.mixture: Mixture | None = None
        self.problem = ""
        # The app shows the findings of `check` in place of warnings.
        with without_any_warning():
            self.config = recorded.applied_to(config) if recorded else config
            openings = open_entries(
                self.config, LocalEngine(), drop_faulty=True, recorded=recorded, verify_later=True
            )
            self.openings: dict[str, Opening] = {opening.name: opening for opening in openings}
            self.entries: dict[str, Entry] = {o.name: o.entry for o in openings if o.entry}
            try:
                self.mixture = self._usable_mixture(recorded)
            except RobomixError as error:
                self.problem = str(error)
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def opening(self, name: str) -> Opening:
        """Return the item of `datasets` with this name, or raise a `ConfigError`."""
        if name not in self.openings:
            advice = nearest(name, list(self.openings))
            raise ConfigError(f"The mixture has no entry {name!r}. {advice}")
        return self.openings[name]

    def entry(self, name: str) -> Entry:
        """Return the entry with this name, or raise the error that kept it from opening."""
        opening = self.opening(name)
        if name not in self.entries:
            raise DataError(str(opening.error), dataset=name)
        return self.entries[name]

    def cached(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """Return `compute(self, *arguments)`, which is called only once for this snapshot."""
        key = (compute, *arguments)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = compute(self, *arguments)
            return self._results[key]

    def _usable_mixture(self, recorded: Recorded | None) -> Mixture:
        errors = {name: str(o.error) for name, o in self.openings.items() if o.error}
        usable = [entry for name, entry in self.entries.items() if name not in errors]
        if not usable:
            raise DataError("No entry of the mixture can be used.")
        split = split_entries(usable, self.config, LocalEngine(), recorded)
        self.entries |= {entry.name: entry for entry in split}
        return Mixture(self.config, split, errors, recorded.history if recorded else None)

"""Open all of a mixture's entries, reading each dataset once, and split them."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from robomix import progress
from robomix.config import MixtureConfig
from robomix.engine import Engine
from robomix.errors import ConfigError, DataError, RobomixError
from robomix.mixture import heads, opening
from robomix.mixture.datasets import Opened, open_datasets
from robomix.mixture.entries import Entry, RobotEntry, naming
from robomix.mixture.holdout import split_entries
from robomix.mixture.names import entry_names
from robomix.mixture.opening import Request

T = TypeVar("T")


@dataclass
class Assembly:
    """The entries that opened, in the file's order, and by name why the others did not."""

    entries: list[Entry] = field(default_factory=list)
    failures: dict[str, RobomixError] = field(default_factory=dict)


def requests_of(config: MixtureConfig) -> list[Request]:
    names = entry_names(config.datasets)
    return [Request(names[n], n, entry) for n, entry in enumerate(config.datasets)]


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Indexes are millions of small objects without cycles. Searching them doubles the time."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 500_000), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_rarely()
def assemble(config: MixtureConfig, engine: Engine) -> Assembly:
    """Open, check and split the entries. Without `skip_broken`, the first failure is raised."""
    assembly, requests = Assembly(), requests_of(config)

    def attempt(name: str, step: Callable[..., T], *args: object) -> T | None:
        try:
            with naming(name):
                return step(*args)
        except (ConfigError, DataError) as error:
            if not config.skip_broken:
                raise
            assembly.failures[name] = error
            return None

    datasets = open_datasets([r for r in requests if not r.config.is_vqa], engine)
    opened = [attempt(r.name, _entry, r, datasets.get(r.name), config) for r in requests]
    robots = [entry for entry in opened if isinstance(entry, RobotEntry)]
    if config.skip_broken:
        # Faults in the values show only on decoding, and must be known before shares are set.
        for entry, error in zip(robots, load_columns(robots, engine), strict=True):
            attempt(entry.name, _raise, error)
    sound = [entry for entry in robots if entry.name not in assembly.failures]
    for name, error in heads.misfits(sound).items():
        attempt(name, _raise, error)
    kept = [entry for entry in opened if entry and entry.name not in assembly.failures]
    assembly.entries = split_entries(kept, config)
    return assembly


def load_columns(entries: Sequence[RobotEntry], engine: Engine) -> list[RobomixError | None]:
    """Decode each entry's columns into the cache, and return each one's error, if any."""
    missing = {entry.frames.path: entry for entry in entries if not entry.frames.path.exists()}
    errors = progress.track(engine.map(_load, missing.values()), "Reading columns", len(missing))
    failed = {path: error for path, error in zip(missing, errors, strict=True) if error}

    def error_of(entry: RobotEntry) -> RobomixError | None:
        error = failed.get(entry.frames.path)
        # Entries that share their columns are read once, but each needs an error in its own name.
        return error and (error if missing[entry.frames.path] is entry else _load(entry))

    return list(map(error_of, entries))


def _load(entry: RobotEntry) -> RobomixError | None:
    try:
        entry.load()
    except RobomixError as error:
        return error
    return None


def _raise(error: RobomixError | None) -> None:
    if error is not None:
        raise error


def _entry(request: Request, dataset: Opened | None, config: MixtureConfig) -> Entry:
    if dataset is None:
        return opening.vqa_entry(request)
    if isinstance(dataset, RobomixError):
        raise dataset
    episodes = opening.select_episodes(dataset, request.config)
    return opening.robot_entry(request, dataset, episodes, config)

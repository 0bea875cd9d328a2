"""From the entries' roots and Hub ids to their sources, each opened once and side by side."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from typing_extensions import Unpack

from robomix.base import progress
from robomix.base.conventions import CONVENTIONS
from robomix.base.errors import DataError, RobomixError, listing
from robomix.engine import Engine, LocalEngine
from robomix.mixture.config import EntryConfig, PythonCode, WrittenPath
from robomix.mixture.python_source import PythonSource
from robomix.mixture.user_code import CodeFinder, UserCode
from robomix.sources import EpisodeSource, open_cached, open_on_hub, open_root, with_conventions
from robomix.storage import Address, AnyPath, hub, locate

T = TypeVar("T")

Opened = EpisodeSource | RobomixError


def find_root(config: EntryConfig) -> AnyPath | None:
    """The entry's `root` as an absolute path, or None if it gives none."""
    if config.root is None:
        return None
    return _located(_found(config.root, config.revision))


def _found(root: WrittenPath, revision: str | None) -> Path | Address:
    if address := root.address:
        return address._replace(revision=address.revision or revision)
    if found := root.find():
        return found
    tried = dict.fromkeys(str(Path(path).absolute()) for path in root.candidates())
    raise DataError(f"root does not exist; tried {listing(tried)}. Correct the path.")


class _OnHub(NamedTuple):
    repo_id: str
    revision: str | None


class _AtRoot(NamedTuple):
    root: Path | Address
    # As JSON, so that equal options are one key.
    options: str


class _OfClass(NamedTuple):
    code: UserCode
    root: Path | Address | None
    options: str


_Place = _AtRoot | _OnHub | _OfClass
_NO_OPTIONS = "{}"


def _place(item: EntryConfig, find_code: CodeFinder) -> _Place:
    root = _found(item.root, item.revision) if item.root else None
    options = json.dumps(item.options)
    if item.source_class:
        return _OfClass(find_code(item.source_class), root, options)
    return _AtRoot(root, options) if root else _OnHub(item.repo_id or "", item.revision)


def open_sources(items: Mapping[str, EntryConfig], engine: Engine) -> dict[str, Opened]:
    """By entry name, its source or why that does not open."""
    results: dict[str, Opened] = {}
    users: dict[_Place, list[str]] = defaultdict(list)
    find_code = CodeFinder()
    for name, item in items.items():
        if item.source is not None and not isinstance(item.source, PythonCode):
            results[name] = item.source
            continue
        try:
            users[_place(item, find_code)].append(name)
        except RobomixError as error:
            results[name] = error
    local = [p for p in users if isinstance(p, _AtRoot) and isinstance(p.root, Path)]
    opened = _from_disk(local, engine)
    opened |= {p: attempt((_open_class, p)) for p in users if isinstance(p, _OfClass)}
    opened |= _from_afar(
        {
            place: _wanted([items[name] for name in users[place]])
            for place in users
            if place not in opened
        }
    )
    results |= {name: found for place, found in opened.items() for name in users[place]}
    return {name: _as_read_by(items[name], found) for name, found in results.items()}


def _as_read_by(item: EntryConfig, source: Opened) -> Opened:
    if item.conventions == CONVENTIONS or isinstance(source, RobomixError):
        return source
    return attempt((with_conventions, source, item.conventions))


def _from_disk(places: list[_AtRoot], engine: Engine) -> dict[_Place, Opened]:
    # An index from the cache loads faster here than on threads that share the interpreter.
    whole = ((p, p.root) for p in places if p.options == _NO_OPTIONS and isinstance(p.root, Path))
    opened: dict[_Place, Opened] = {p: found for p, root in whole if (found := open_cached(root))}
    missing = [place for place in places if place not in opened]
    tasks = [(_open_root, place) for place in missing]
    indexed = progress.track(engine.map(attempt, tasks), "Indexing datasets", len(missing))
    return opened | dict(zip(missing, indexed, strict=True))


def _from_afar(wanted: dict[_Place, set[int] | None]) -> dict[_Place, Opened]:
    tasks = [
        (open_on_hub, *place, own) if isinstance(place, _OnHub) else (_open_root, place)
        for place, own in wanted.items()
    ]
    opened = LocalEngine(threads=hub.PARALLEL_DOWNLOADS).map(attempt, tasks)
    return dict(zip(wanted, progress.track(opened, "Finding datasets", len(tasks)), strict=True))


def _open_root(place: _AtRoot) -> EpisodeSource:
    return open_root(_located(place.root), json.loads(place.options))


def _open_class(place: _OfClass) -> EpisodeSource:
    root = _located(place.root) if place.root else None
    return PythonSource(place.code, root, json.loads(place.options))


def _located(root: Path | Address) -> AnyPath:
    return root if isinstance(root, Path) else locate(root)


def _wanted(users: list[EntryConfig]) -> set[int] | None:
    """The episodes that any of these entries names, or None if one takes them all."""
    chosen = [user.episodes for user in users]
    listed = {episode for ids in chosen for episode in ids or () if isinstance(episode, int)}
    return None if None in chosen else listed


def attempt(task: tuple[Callable[..., T], Unpack[tuple[object, ...]]]) -> T | RobomixError:
    """The engine's task: a function and its arguments."""
    try:
        return task[0](*task[1:])
    except RobomixError as error:
        return error

"""Open the datasets that a mixture names: each once, however many entries share it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from robomix import progress
from robomix.engine import Engine, LocalEngine
from robomix.errors import RobomixError
from robomix.mixture.opening import Request, find_root
from robomix.sources.lerobot.dataset import Dataset

Opened = Dataset | RobomixError

# Downloads wait on the network, not on a core.
_DOWNLOADS_AT_ONCE = 16


@dataclass(frozen=True)
class _OnHub:
    repo_id: str
    revision: str | None


def open_datasets(requests: list[Request], engine: Engine) -> dict[str, Opened]:
    """By entry name, its dataset or why that does not open."""
    results: dict[str, Opened] = {}
    users: dict[Path | _OnHub, list[Request]] = defaultdict(list)
    for request in requests:
        config = request.config
        try:
            users[find_root(config) or _OnHub(config.repo_id or "", config.revision)].append(
                request
            )
        except RobomixError as error:
            results[request.name] = error
    roots = [place for place in users if isinstance(place, Path)]
    repos = {place: _wanted(users[place]) for place in users if isinstance(place, _OnHub)}
    for opened in (_from_disk(roots, engine), _from_hub(repos)):
        results |= {user.name: found for place, found in opened.items() for user in users[place]}
    return results


def _from_disk(roots: list[Path], engine: Engine) -> dict[Path, Opened]:
    # An index from the cache loads faster here than on threads that share the interpreter.
    opened: dict[Path, Opened] = {r: found for r in roots if (found := Dataset.from_cache(r))}
    missing = [root for root in roots if root not in opened]
    indexed = progress.track(engine.map(_index, missing), "Indexing datasets", len(missing))
    return opened | dict(zip(missing, indexed, strict=True))


def _from_hub(repos: dict[_OnHub, set[int] | None]) -> dict[_OnHub, Opened]:
    opened = LocalEngine(threads=_DOWNLOADS_AT_ONCE).map(_fetch, repos.items())
    return dict(zip(repos, progress.track(opened, "Finding datasets", len(repos)), strict=True))


def _wanted(users: list[Request]) -> set[int] | None:
    """The episodes that any of these entries names, or None if one takes them all."""
    chosen = [user.config.episodes for user in users]
    return None if None in chosen else {episode for ids in chosen for episode in ids or ()}


def _index(root: Path) -> Opened:
    try:
        return Dataset.open(root)
    except RobomixError as error:
        return error


def _fetch(task: tuple[_OnHub, set[int] | None]) -> Opened:
    from robomix.sources.lerobot.hub import locate

    repo, wanted = task
    try:
        return Dataset.from_hub(locate(repo.repo_id, repo.revision), wanted)
    except RobomixError as error:
        return error

"""Episodes in a mixture file: by number, or by a name where their numbers can move.

A source may name its episodes, as HDF5 does by file and demo. If it does not, an episode whose
number can move is named for its content.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from robomix.base.errors import ConfigError, DataError, listing, nearest
from robomix.engine import LocalEngine
from robomix.mixture.entries import RobotEntry
from robomix.mixture.signatures import find_signatures
from robomix.mixture.source_lookup import find_root
from robomix.sources import EpisodeSource, recorded_source
from robomix.storage import atomic, cache_dir, digest, read_json_object

# The fields that list episodes, or that have episodes as their keys.
EPISODE_FIELDS = ("episodes", "excluded_episodes", "val_episodes", "episode_trims", "episode_tasks")


def episode_names(source: EpisodeSource) -> Mapping[int, str]:
    """The name of each episode that has one. This may read the actions of all episodes."""
    info = recorded_source(source).info
    if info.episode_names or not info.movable:
        return info.episode_names
    episodes = sorted(info.lengths)
    (signatures,) = find_signatures([(source, episodes)], LocalEngine())
    names, seen = {}, Counter[int]()
    for episode, (key, span) in zip(episodes, signatures[["key", "span"]].tolist(), strict=True):
        if span:
            seen[key] += 1
            names[episode] = f"content-{key:016x}" + (f"-{seen[key]}" if seen[key] > 1 else "")
    return names


def episode_numbers(source: EpisodeSource, ids: Iterable[int | str], field: str) -> list[int]:
    """Convert the numbers and names that an entry's `field` lists into episode numbers.

    An exclusion that matches no episode is ignored here, and reported by `require_reliable_ids`.
    """
    ids = list(ids)
    numbers = [episode for episode in ids if isinstance(episode, int)]
    if len(numbers) == len(ids):
        return numbers
    by_name = {name: number for number, name in episode_names(source).items()}
    for name in (episode for episode in ids if isinstance(episode, str)):
        if name in by_name:
            numbers.append(by_name[name])
        elif not by_name:
            raise ConfigError(
                f"{field} has {name!r}, but this dataset's episodes have no names. Use numbers."
            )
        elif field != "excluded_episodes":
            raise ConfigError(
                f"{field} has {name!r}, which the dataset lacks. {nearest(name, list(by_name))}"
            )
    return numbers


def lasting_ids(source: EpisodeSource, ids: Iterable[int | str]) -> list[int | str]:
    """Return `ids` as a mixture file should list them, with names for numbers that can change."""
    ids = list(ids)
    movable = {episode for episode in ids if episode in source.info.movable}
    names = episode_names(source) if movable else {}
    numbers = sorted({episode for episode in ids if isinstance(episode, int)})
    written = [names.get(number, number) if number in movable else number for number in numbers]
    named = [episode for episode in ids if isinstance(episode, str)]
    return list(dict.fromkeys([*named, *written]))


def lasting_field(entry: RobotEntry, field: str) -> Any:
    """Return one of `EPISODE_FIELDS` as plain values, with names for numbers that can change."""
    value = getattr(entry.config, field)
    if isinstance(value, dict):
        return _renamed(entry, field, names_of_listed_numbers(entry))
    return lasting_ids(entry.source, value)


def _renamed(entry: RobotEntry, field: str, names: Mapping[int, str]) -> Any:
    """Return one of `EPISODE_FIELDS` as plain values, with these `names` in place of numbers."""
    value = entry.config.model_dump(include={field}, exclude_none=True)[field]
    if isinstance(value, dict):
        return {names.get(episode, episode): item for episode, item in value.items()}
    return [names.get(episode, episode) for episode in value]


def no_such_episode(absent: Sequence[int], known: Collection[int], field: str) -> ConfigError:
    """Build the error for episode numbers in `field` that the dataset does not have."""
    has = f"{len(known)} episodes, numbered from {min(known)} to {max(known)}" if known else "none"
    return ConfigError(
        f'there is no episode {listing(absent)}; the dataset has {has}. Correct "{field}".',
        episode=absent[0],
    )


def require_reliable_ids(entry: RobotEntry) -> None:
    """Refuse an exclusion that matches no episode, and numbers whose episodes have moved."""
    if entry.config.conventions < 2 or entry.accepts("episode_ids"):
        return
    excluded = {name for name in entry.config.excluded_episodes or () if isinstance(name, str)}
    known = list(episode_names(entry.source).values()) if excluded else []
    if absent := sorted(excluded.difference(known)):
        entry.refuse(
            f"excluded_episodes has {listing(absent)}, which the dataset lacks. If that episode "
            f"was renamed, correct it. If it was deleted, remove it. {nearest(absent[0], known)}",
            "episode_ids",
        )
    for field in EPISODE_FIELDS:
        _require_same_meaning(entry, field)


def _require_same_meaning(entry: RobotEntry, field: str) -> None:
    """Refuse episode numbers in `field` that now mean other episodes than they first did.

    The cache remembers which episodes a list of numbers meant when it was first read.
    """
    ids = getattr(entry.config, field) or []
    numbers = sorted({e for e in ids if isinstance(e, int) and e in entry.info.movable})
    if not numbers or entry.config.root is None:
        return
    names = episode_names(entry.source)
    key = digest(str(find_root(entry.config)), entry.config.options, field, numbers)
    path = cache_dir() / "episode-numbers" / f"{key}.json"
    first: dict[int, str] = {}
    with suppress(DataError, OSError):
        first = {int(number): name for number, name in read_json_object(path).items()}
    present = set(names.values())
    if moved := [n for n, name in first.items() if name in present and name != names.get(n)]:
        entry.refuse(
            f"the dataset's files have changed, so {moved[0]} in {field} was {first[moved[0]]}, "
            f"and is now {names.get(moved[0], 'another episode')}. To keep the earlier episodes, "
            f'write "{field}": {json.dumps(_renamed(entry, field, first))}.',
            "episode_ids",
        )
    current = {number: names[number] for number in numbers if number in names}
    if current != first:
        with suppress(OSError):  # A cache that others have filled may be read-only.
            atomic.write_json(path, {str(number): name for number, name in current.items()})


def warn_about_unreliable_ids(entry: RobotEntry) -> None:
    """Warn about numbers that can come to mean other episodes."""
    if entry.config.conventions < 2:
        return
    for field in EPISODE_FIELDS:
        ids = getattr(entry.config, field) or []
        if not ids or entry.accepts("episode_ids"):
            continue
        lasting = lasting_field(entry, field)
        if set(lasting) != set(ids):
            message = (
                f"the numbers in {field} will mean other episodes if the dataset's files change. "
                f'Write "{field}": {json.dumps(lasting):.400}, as `robomix check --write` does.'
            )
            entry.warn(message, "episode_ids")


def names_of_listed_numbers(entry: RobotEntry) -> dict[int, str]:
    """Return the current name of each episode that the entry lists by a number that can change."""
    listed = (episode for field in EPISODE_FIELDS for episode in getattr(entry.config, field) or ())
    numbers = sorted({e for e in listed if isinstance(e, int) and e in entry.info.movable})
    names = episode_names(entry.source) if numbers and entry.config.conventions >= 2 else {}
    return {number: names[number] for number in numbers if number in names}

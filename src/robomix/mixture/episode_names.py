"""Episodes in a mixture file: by number, or by a name where their numbers can move.

A source may name its episodes, as HDF5 does by file and demo. If it does not, an episode whose
number can move is named for its content.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping

from robomix.engine import LocalEngine
from robomix.errors import ConfigError, listing, nearest
from robomix.mixture.entries import RobotEntry
from robomix.mixture.signatures import find_signatures
from robomix.sources import EpisodeSource

EPISODE_FIELDS = ("episodes", "excluded_episodes", "val_episodes")


def episode_names(source: EpisodeSource) -> Mapping[int, str]:
    """The name of each episode that has one. This may read the actions of all episodes."""
    info = source.info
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
    """The numbers of the episodes that an entry's `field` lists.

    An exclusion may name an episode that has since been deleted, so it is then passed over.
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
    """`ids` as a mixture file should list them: each number that can move becomes a name."""
    ids = list(ids)
    movable = {episode for episode in ids if episode in source.info.movable}
    names = episode_names(source) if movable else {}
    numbers = sorted({episode for episode in ids if isinstance(episode, int)})
    written = [names.get(number, number) if number in movable else number for number in numbers]
    return list(
        dict.fromkeys([*(episode for episode in ids if isinstance(episode, str)), *written])
    )


def warn_about_unreliable_ids(entry: RobotEntry) -> None:
    """Warn about numbers that can come to mean other episodes, and exclusions that match none."""
    for field in EPISODE_FIELDS if entry.config.conventions >= 2 else ():
        ids = getattr(entry.config, field) or []
        if not ids or entry.accepts("episode_ids"):
            continue
        lasting = lasting_ids(entry.source, ids)
        if set(lasting) != set(ids):
            message = (
                f"the numbers in {field} will mean other episodes if the dataset's files change. "
                f'Write "{field}": {json.dumps(lasting):.400}, as `robomix check --write` does.'
            )
            entry.warn(message, "episode_ids")
        names = {episode for episode in ids if isinstance(episode, str)}
        if names and (absent := sorted(names.difference(episode_names(entry.source).values()))):
            message = (
                f"{field} has {listing(absent)}, which the dataset lacks. Correct or remove it."
            )
            entry.warn(message, "episode_ids")


def names_of_listed_numbers(entry: RobotEntry) -> dict[int, str]:
    """For each number in the entry's lists of episodes that can move: the name that it has now."""
    listed = (episode for field in EPISODE_FIELDS for episode in getattr(entry.config, field) or ())
    numbers = sorted({e for e in listed if isinstance(e, int) and e in entry.info.movable})
    names = episode_names(entry.source) if numbers and entry.config.conventions >= 2 else {}
    return {number: names[number] for number in numbers if number in names}

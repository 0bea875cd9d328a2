"""Apply the split to a mixture's entries, settling together those that read one dataset."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from robomix.config import MixtureConfig
from robomix.errors import listing, warn
from robomix.mixture.entries import Entry, VqaEntry
from robomix.mixture.names import source_name
from robomix.mixture.split import Claim, Ids, held_out


def split_entries(entries: list[Entry], config: MixtureConfig) -> list[Entry]:
    """The same entries, with their held-out episodes marked."""
    split: dict[str, Entry] = {}
    for identity, members in _by_dataset(entries):
        ratios = [_ratio(entry, config) for entry in members]
        units = [_units(entry) if any(ratios) else entry.whole.episodes for entry in members]
        distinct = [np.unique(u) if isinstance(members[0], VqaEntry) else u for u in units]
        masks = held_out(list(map(Claim, distinct, ratios)), identity, config.seed)
        for entry, own, ids, mask in zip(members, units, distinct, masks, strict=True):
            split[entry.name] = replace(
                entry, held_out=mask if own is ids else np.isin(own, ids[mask])
            )
    result = [split[entry.name] for entry in entries]
    _note_unusual_splits(result, config)
    return result


def _ratio(entry: Entry, config: MixtureConfig) -> float:
    own = entry.config.val_split_ratio
    return config.val_split_ratio if own is None else own


def _units(entry: Entry) -> Ids:
    """What is held out whole: an episode, or all the questions on one image."""
    groups = entry.source.groups if isinstance(entry, VqaEntry) else None
    return entry.whole.episodes if groups is None else groups[entry.whole.episodes]


def _by_dataset(entries: list[Entry]) -> list[tuple[str, list[Entry]]]:
    """Entries that share a folder or a repo_id, with an identity that survives a move."""
    groups: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        keys = _dataset_keys(entry)
        joined = {id(group): group for key in keys if (group := groups.get(key))}
        group, *others = [*joined.values(), [entry]]
        for member in (member for other in others for member in other):
            group.append(member)
            groups.update(dict.fromkeys(_dataset_keys(member), group))
        groups.update(dict.fromkeys(keys, group))
    distinct = {id(group): group for group in groups.values()}.values()
    return [(min(source_name(entry.config) for entry in group), group) for group in distinct]


def _dataset_keys(entry: Entry) -> list[Hashable]:
    if isinstance(entry, VqaEntry):
        return [("vqa", entry.source.identity)]
    return [entry.dataset.root, *([entry.config.repo_id] if entry.config.repo_id else [])]


def _note_unusual_splits(entries: list[Entry], config: MixtureConfig) -> None:
    notes = defaultdict(list)
    for entry in entries:
        wanted, held, count = _ratio(entry, config) > 0, entry.held_out.any(), len(entry.held_out)
        if count == 0:
            notes["No episode is selected, so the share is 0"].append(entry.name)
        elif wanted and not held:
            why = "A single episode trains" if count == 1 else "Other entries need these episodes"
            notes[f"{why}, so nothing is held out for validation"].append(entry.name)
        elif held and not wanted:
            notes[
                "Episodes that another entry of the same dataset holds out are held out here "
                "too, despite val_split_ratio 0"
            ].append(entry.name)
    for note, names in notes.items():
        warn(f"{note}: {listing(names)}.")

"""What entries are called. Stored files depend on every rule here."""

import os
from collections import Counter
from collections.abc import Sequence

from robomix.mixture.config.schema import EntryConfig


def entry_names(entries: Sequence[EntryConfig]) -> list[str]:
    """One unique name per entry. Each name that repeats gets a counter: A, B, A is A#0, B, A#1.

    A name that occurs once is kept, even `A#0`; the counters then step over it.
    """
    bases = [base_name(entry) for entry in entries]
    occurrences = Counter(bases)
    taken = {base for base, count in occurrences.items() if count == 1}
    counters: Counter[str] = Counter()
    names = []
    for base in bases:
        name = base
        while occurrences[base] > 1 and (name == base or name in taken):
            name = f"{base}#{counters[base]}"
            counters[base] += 1
        taken.add(name)
        names.append(name)
    return names


def base_name(entry: EntryConfig) -> str:
    """`name`, else `repo_id`, else `vqa`, else the root folder's name, else the object's class."""
    return entry.name or source_name(entry)


def source_name(entry: EntryConfig) -> str:
    """Return the name of an entry's dataset, as opposed to the name of the entry."""
    if given := entry.repo_id or entry.vqa:
        return given
    if entry.root is not None and (address := entry.root.address):
        return address.key.rpartition("/")[2] or address.name
    if entry.root is not None:
        # Do not resolve the path, so the name is the same if the folder is missing or is a link.
        path = os.path.abspath(entry.root.candidates()[0].strip().replace("\\", "/"))  # noqa: PTH100
        return os.path.basename(path) or path  # noqa: PTH119
    if entry.source_class:
        return entry.name or entry.source_class.name.partition(":")[2]
    if entry.source is not None:
        # Named like a folder would be, so that both get the same split.
        return entry.name or type(entry.source).__name__
    return type(entry.dataset).__name__

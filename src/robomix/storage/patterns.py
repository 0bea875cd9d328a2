"""Matching a pattern in a bucket or on the Hub, one level at a time."""

import glob
import re
from fnmatch import fnmatchcase
from itertools import takewhile

from robomix.base.threads import Pool, result_of
from robomix.storage import hub
from robomix.storage.objects import PARALLEL_REQUESTS
from robomix.storage.remote import Address, locate
from robomix.storage.stores import open_store


def remote_matches(pattern: Address, *, with_files: bool) -> list[str]:
    """The addresses of the folders, and perhaps the files, that match. They are sorted.

    Only names that start as the pattern does are listed, and nothing inside the matches.
    """
    top = locate(pattern._replace(key=""))
    store, parts = open_store(top.store), pattern.key.split("/")
    fixed = list(takewhile(lambda part: glob.escape(part) == part, parts[:-1]))

    def matches_in(folder: str, part: str) -> list[str]:
        keys = store.children(folder + re.split(r"[*?[]", part)[0])
        names = {key: key.removeprefix(folder).removesuffix("/") for key in keys}
        return [key for key, name in names.items() if name and fnmatchcase(name, part)]

    # The key of a folder ends in a slash.
    found = ["".join(f"{part}/" for part in fixed)]
    with Pool(PARALLEL_REQUESTS) as pool:
        for part in parts[len(fixed) :]:
            folders = [key for key in found if not key or key.endswith("/")]
            requests = [pool.submit(matches_in, folder, part) for folder in folders]
            found = [key for request in requests for key in result_of(request)]
    kept = {key.removesuffix("/") for key in found if with_files or key.endswith("/")}
    return [str(top / key) for key in sorted(kept) if hub.stays_inside(key)]

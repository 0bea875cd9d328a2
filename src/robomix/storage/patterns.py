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
    """The sorted addresses of the folders that match a glob, and of the files if `with_files`.

    Only names that start like the pattern are listed, and never the contents of a match.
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

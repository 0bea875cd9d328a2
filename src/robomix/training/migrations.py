"""Reading the older versions of `checkpoint.json`. Only the newest version is written.

| Version | What it changed |
|---|---|
| 2 to 4 | Only add fields and tensors, whose absence means what was done before |
| 5 | `features` replaces `history` |

To change the format, add a function from the newest version to the next to `MIGRATIONS`, and add a
checkpoint of the new version to `tests/released`.
"""

from robomix.mixture import Features
from robomix.storage import Json, Migrations


def _unchanged(record: Json) -> Json:
    return record


def _version_4_to_5(record: Json) -> Json:
    """A sample had a chunk of actions, and one history for its state and its images."""
    features = Features.usual(record["settings"]["chunk_size"], record["history"])
    return record | {"features": features}


MIGRATIONS = Migrations({1: _unchanged, 2: _unchanged, 3: _unchanged, 4: _version_4_to_5})

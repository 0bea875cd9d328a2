"""From an address to its store: S3, Google Cloud Storage or the Hub."""

import os
from collections.abc import Callable

from robomix.base.errors import ConfigError, DataError, RobomixError
from robomix.storage import hub, hub_client
from robomix.storage.gcs import Gcs
from robomix.storage.objects import Object, Store
from robomix.storage.s3 import S3

# By address and process, since a forked child must not share its parent's connections or locks.
_stores: dict[tuple[str, int], Store] = {}


def open_store(address: str) -> Store:
    """The store at `s3://BUCKET`, `gs://BUCKET` or `hf://datasets/OWNER/NAME@COMMIT`."""
    kinds: dict[str, Callable[[str], Store]] = {"s3": S3, "gs": Gcs, "hf": _Hub}
    key = address, os.getpid()
    return _stores.get(key) or _stores.setdefault(key, kinds[address[:2]](address))


class _Hub:
    """One commit of a Hub dataset as a `Store`. A commit never changes, so reads need no check."""

    def __init__(self, address: str) -> None:
        self._repo_id, _, self._commit = address.removeprefix("hf://datasets/").partition("@")
        self._files: dict[str, tuple[int, str]] = {}

    def objects(self, prefix: str, most: int | None = None) -> dict[str, Object]:
        self._files = self._files or hub.file_versions(self._repo_id, self._commit)
        keys = sorted(key for key in self._files if key.startswith(prefix))
        return {key: Object(*self._files[key]) for key in keys[:most]}

    def children(self, prefix: str) -> set[str]:
        rests = (key.removeprefix(prefix).partition("/") for key in self.objects(prefix))
        return {prefix + name + slash for name, slash, _ in rests}

    def read(self, key: str, version: str, start: int, stop: int) -> bytes:
        try:
            return hub_client.read_range(self._repo_id, self._commit, key, start, stop)
        except DataError as error:
            raise RobomixError(str(error)) from None

    def write(self, key: str, data: bytes) -> None:
        raise ConfigError(
            "Only s3:// and gs:// can be written to. To upload a tokenizer to the Hub, run "
            "`robomix export --to hub`."
        )

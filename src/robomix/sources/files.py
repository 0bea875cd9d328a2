"""What formats that live in files share: an index in the cache, and reading side by side."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from robomix.engine import in_order
from robomix.sources.source import cache_folder
from robomix.storage import PARALLEL_REQUESTS, AnyPath, atomic, is_remote, writing_cache

T = TypeVar("T")
R = TypeVar("R")


def recall_index(root: AnyPath) -> Any:
    """What `keep_index` was last given for `root`; None if that is gone or damaged."""
    try:
        with open(f"{cache_folder(str(root))}/index.json", "rb", buffering=0) as file:  # noqa: PTH123
            checksum, _, text = file.read().partition(b"\n")
        return json.loads(text) if checksum.decode() == xxhash.xxh3_64_hexdigest(text) else None
    except (OSError, ValueError):
        return None


def keep_index(root: AnyPath, index: object) -> None:
    """Store plain JSON values, with a checksum."""
    text = json.dumps(index, separators=(",", ":"))
    with writing_cache():
        path = Path(cache_folder(str(root)), "index.json")
        atomic.write_text(path, f"{xxhash.xxh3_64_hexdigest(text.encode())}\n{text}")


def across(root: AnyPath, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with many tasks at once where they would each wait for the network."""
    return in_order(task, items, PARALLEL_REQUESTS * is_remote(root), ahead=2 * PARALLEL_REQUESTS)


def naturally(name: str) -> list[str | int]:
    """A key that sorts demo_2 before demo_10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,18})", name))]

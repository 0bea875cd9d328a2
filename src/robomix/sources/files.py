"""What formats that live in files share: an index in the cache, and reading side by side."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from robomix.engine import in_order
from robomix.sources.source import cache_folder
from robomix.storage import PARALLEL_REQUESTS, AnyPath, CachedResult, is_remote

T = TypeVar("T")
R = TypeVar("R")


def index_cache(root: AnyPath, version: str) -> CachedResult:
    """The index of the dataset at `root`. `version` names the format and its rules of indexing."""
    return CachedResult(f"{cache_folder(str(root))}/index.json", version)


def across(root: AnyPath, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with many tasks at once where they would each wait for the network."""
    return in_order(task, items, PARALLEL_REQUESTS * is_remote(root), ahead=2 * PARALLEL_REQUESTS)


def naturally(name: str) -> list[str | int]:
    """A key that sorts demo_2 before demo_10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,18})", name))]

"""Code that the file-based formats share: cached indexes, parallel reads and natural sorting."""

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
    """Like `map`, but with many tasks in parallel if `root` is remote."""
    threads = PARALLEL_REQUESTS if is_remote(root) else 0
    return in_order(task, items, threads, ahead=2 * PARALLEL_REQUESTS)


def naturally(name: str) -> list[str | int]:
    """A key that sorts demo_2 before demo_10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,18})", name))]

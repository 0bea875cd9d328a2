"""Work ahead of the training loop on threads.

Decoding, resizing and tokenizing release the GIL, so threads scale as processes would, without
copying each batch between processes and without a `__main__` guard in the user's script.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetched(work: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R]:
    """Yield `work(item)` in order, while `workers` threads prepare the next results."""
    if not workers:
        yield from (work(item) for item in items)
        return
    process, thread = os.getpid(), threading.get_ident()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="robomix-stream")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # A forked child has none of these threads, and the garbage collector may run on one.
        if os.getpid() == process:
            pool.shutdown(wait=threading.get_ident() == thread, cancel_futures=True)

"""Run tasks on Ray. They are the same functions that the local engine runs."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Any, Self, TypeVar

from robomix.cachedir import cache_dir
from robomix.errors import ConfigError, RobomixError, require_extra

T = TypeVar("T")
R = TypeVar("R")

_RETRIES = 5


class RayEngine:
    """An `Engine` on a Ray cluster, as a context manager.

    It joins the cluster at `address`, uses this process's connection if it has one, or else
    starts Ray on this machine. Every node needs robomix, and must see the datasets and the cache
    at the same paths as this process. A task whose worker dies runs again elsewhere.
    """

    def __init__(self, address: str | None = None) -> None:
        require_extra("ray", "ray")
        self._address = address
        self._connected_here = False

    def __enter__(self) -> Self:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        if not ray.is_initialized():
            local = {} if self._address else {"include_dashboard": False}
            try:
                ray.init(
                    self._address or "local",
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    **local,
                )
            except (ConnectionError, ValueError) as error:
                raise ConfigError(
                    f"Cannot reach Ray at {self._address} ({error}). "
                    "Give the address that `ray start --head` printed."
                ) from None
            self._connected_here = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        import ray

        if self._connected_here:
            ray.shutdown()

    def map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        import ray

        remote = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(_run)
        shared, cache = ray.put(task), str(cache_dir())
        most = 4 * max(1, int(ray.cluster_resources().get("CPU", 1)))
        pending: deque[Any] = deque()
        for item in items:
            pending.append(remote.remote(shared, item, cache))
            if len(pending) > most:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())


def _run(task: Callable[[T], R], item: T, cache: str) -> tuple[R] | RobomixError:
    # Ray gives a task one core, and its node may have another home folder.
    os.environ.update(ROBOMIX_CACHE=cache, ROBOMIX_THREADS="1")
    try:
        return (task(item),)
    except RobomixError as error:
        # Returned, because Ray would bury its message in a remote traceback.
        return error


def _result(reference: Any) -> Any:
    import ray

    try:
        outcome = ray.get(reference)
    except ray.exceptions.RayTaskError:
        raise
    except ray.exceptions.RayError as error:
        raise RobomixError(
            f"Ray lost a task for good ({type(error).__name__}). Check the nodes' memory and logs, "
            "then run again; finished work is in the cache."
        ) from error
    if isinstance(outcome, RobomixError):
        raise outcome
    return outcome[0]

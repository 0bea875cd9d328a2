"""Run tasks on Ray. They are the same functions that the local engine runs."""

import logging
import os
import site
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from typing_extensions import Self

from robomix.base.errors import ConfigError, RobomixError, require_extra
from robomix.storage import cache_dir

T = TypeVar("T")
R = TypeVar("R")

_RETRIES = 5


class RayEngine:
    """Runs robomix's parallel work on a Ray cluster. Use it as a context manager.

    If this process is already connected to Ray, that connection is used. Otherwise the engine joins
    the cluster at `address`, or starts Ray on this machine if there is no address. Every node needs
    robomix, and must see the datasets and the cache at the same paths as this process. A task whose
    worker dies is run again on another worker. This needs the `ray` extra.

    >>> with RayEngine("auto") as engine:
    ...     mixture = robomix.Mixture.open("mixture.yaml", engine=engine)

    Args:
        address: the address that `ray start --head` printed. The default is `$RAY_ADDRESS`.
    """

    def __init__(self, address: str | None = None) -> None:
        require_extra("ray", "ray")
        self._address = address or os.environ.get("RAY_ADDRESS")
        self._cleanup = ExitStack()
        # Ray gives a task one core, and its node may have another cache by default.
        self._task_environment = {"ROBOMIX_CACHE": str(cache_dir()), "ROBOMIX_THREADS": "1"}

    def __enter__(self) -> Self:
        if self._address:
            self._connect(self._address)
        else:
            self._task_environment["HOME"] = str(Path.home())
            home = self._cleanup.enter_context(tempfile.TemporaryDirectory())
            with on_loopback_only(Path(home)):
                self._connect("local", include_dashboard=False)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        import ray

        remote: Any = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(_run)
        shared = ray.put(task)
        max_pending = 4 * max(1, int(ray.cluster_resources().get("CPU", 1)))
        pending: deque[Any] = deque()
        for item in items:
            pending.append(remote.remote(shared, item, self._task_environment))
            if len(pending) > max_pending:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())

    def _connect(self, address: str, **options: Any) -> None:
        import ray

        if ray.is_initialized():
            return
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise ConfigError(
                f"Cannot reach Ray at {address} ({error}). "
                "Give the address that `ray start --head` printed."
            ) from None
        self._cleanup.callback(ray.shutdown)


@contextmanager
def on_loopback_only(home: Path) -> Iterator[None]:
    """Keep Ray local and turn off its reporting. Import and start Ray inside the block.

    Even with usage reporting off, Ray asks the clouds' metadata services where it runs, unless its
    home folder holds a cluster config.

    Args:
        home: a scratch folder for an empty cluster config. It must exist for as long as Ray runs.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


def _run(task: Callable[[T], R], item: T, environment: dict[str, str]) -> tuple[R] | RobomixError:
    os.environ.update(environment)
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
            f"Ray lost a task and could not retry it ({type(error).__name__}). Check the nodes' "
            "memory and logs, then run again. The finished work is kept in the cache."
        ) from error
    if isinstance(outcome, RobomixError):
        raise outcome
    return outcome[0]

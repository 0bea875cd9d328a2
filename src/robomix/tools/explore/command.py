"""`robomix explore` as a function."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from robomix.base import limits
from robomix.base.errors import flush_warnings, require_extra
from robomix.base.threads import result_of
from robomix.mixture.config import MixtureSource
from robomix.tools.explore.workspace import Workspace


def _print_address(address: str) -> None:
    print(address, flush=True)


def explore(
    mixture: MixtureSource,
    run: str | os.PathLike[str] | None = None,
    *,
    port: int | None = None,
    on_ready: Callable[[str], None] = _print_address,
) -> None:
    """Serve a web app that shows a mixture's datasets and episodes, until SIGINT or SIGTERM.

    It needs the `explore` extra, and listens on the loopback interface only.

    >>> robomix.explore("mixture.yaml", run="run", port=8700)

    Args:
        mixture: a mixture file, a dict, or one dataset's folder or Hub id. The app follows the
            changes of a file, and can save edits into it.
        run: the folder of a training run on this mixture, to show its losses and predictions.
        port: the port to listen on. By default, or with 0, any free port is taken.
        on_ready: called with the app's address once it accepts connections.

    Raises:
        ConfigError: if the mixture file is invalid, `run` is not a run on its data, or the port
            is in use.
    """
    require_extra("explore", "starlette", "uvicorn")
    from robomix.tools.explore.server import listening, serving

    port = limits.whole_number("port", port or 0, 0, 65535)
    run = None if run is None else Path(run).expanduser()
    with (
        listening(port) as listener,
        closing(Workspace(mixture, run)) as workspace,
        suppress(KeyboardInterrupt),
        _interrupted_by_sigterm(),
        serving(workspace, listener) as server,
    ):
        flush_warnings()
        on_ready(server.address)
        result_of(server.stopped)


@contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C inside the block. Only the main thread can handle signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # A shell starts background jobs with SIGINT ignored, so that handler is set as well.
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)

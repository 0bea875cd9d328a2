"""Listening on loopback, and running the app on a thread of its own."""

import errno
import socket
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple

import uvicorn

from robomix.base.errors import ConfigError
from robomix.base.threads import Pool, result_of, start_daemon
from robomix.tools.explore.app import create_app
from robomix.tools.explore.workspace import Workspace

_LOOPBACK = "127.0.0.1"
# A browser keeps six connections to one server, so this leaves room for a second window.
_REQUEST_THREADS = 12
_SECONDS_TO_FINISH_REQUESTS = 1


class Server(NamedTuple):
    address: str
    # Done when the server has stopped, with its error if it had one.
    stopped: "Future[None]"


def listening(port: int) -> socket.socket:
    """Return a socket that listens on this port of the loopback interface. 0 takes a free port."""
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise
        problem = "is in use" if error.errno == errno.EADDRINUSE else "needs special permission"
        raise ConfigError(
            f"Port {port} {problem}. Choose another with --port, or leave that option out to "
            "take a free port."
        ) from None


@contextmanager
def serving(workspace: Workspace, listener: socket.socket) -> Iterator[Server]:
    """Answer the requests that arrive at `listener` for the duration of the block."""
    pool = Pool(_REQUEST_THREADS)
    config = uvicorn.Config(
        create_app(workspace, pool),
        loop="asyncio",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH_REQUESTS,
    )
    server = uvicorn.Server(config)
    address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
    # The socket is listening already, so a request that comes before the thread starts just waits.
    stopped = start_daemon(lambda: server.run([listener]))
    try:
        yield Server(address, stopped)
    finally:
        server.should_exit = True
        result_of(stopped)
        pool.close(wait=False)

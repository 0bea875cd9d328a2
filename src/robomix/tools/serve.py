"""`robomix serve` as a function."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from robomix.base import limits
from robomix.base.errors import ConfigError, flush_warnings, listing, require_extra
from robomix.serving import KeyMap, Policy

if TYPE_CHECKING:
    from robomix.serving.server import Server


def serve(
    run: str | os.PathLike[str],
    head: str | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    prompt: str | None = None,
    keys: Mapping[str, str | Sequence[str]] | None = None,
    api_key: str | None = None,
    max_message_mb: int = 32,
    on_ready: Callable[[str], None] = print,
    **load_options: Any,
) -> None:
    """Serve a trained policy over openpi's websocket protocol, until SIGINT or SIGTERM.

    It needs the `serve` extra.

    >>> robomix.serve("run", "so101::joint", port=8000, keys={"state": "observation/joints"})

    Args:
        run: a run's folder, or one of its checkpoints.
        head: a dataset's name or a normalization head's key, for observations without a `dataset`.
        host: the interface to listen on. "0.0.0.0" lets other machines connect.
        port: 0 takes any free port.
        prompt: the prompt for observations that have none.
        keys: for each role, such as "state" or "camera0", the key under which clients send it.
        api_key: refuse clients that do not send this key.
        max_message_mb: refuse messages that are larger than this many MiB.
        on_ready: called with the server's address once it accepts connections.
        load_options: passed to `Policy.load`, such as `device` and `which`.
    """
    require_extra("serve", "torch", "websockets", "msgpack")
    from robomix.serving.server import Server, log

    port = limits.whole_number("port", port, 0, 65535)
    max_message_mb = limits.whole_number("max_message_mb", max_message_mb, 1, 4096)
    if api_key is not None and not (api_key.isascii() and api_key.split() == [api_key]):
        raise ConfigError("The API key must be ASCII text without spaces, and not empty.")
    if not host.strip():
        raise ConfigError("--host is empty. To listen on every interface, give 0.0.0.0.")
    sources = {role: [key] if isinstance(key, str) else key for role, key in (keys or {}).items()}
    key_map = KeyMap(sources, prompt)
    policy = Policy.load(run, head, **load_options)
    key_map.require_roles(policy.metadata["features"])
    heads = policy.bundle.head_keys
    if head is None and len(heads) > 1:
        log.warning(f"No --head, so each observation needs a `dataset`. Heads: {listing(heads)}.")
    policy.warm_up()
    flush_warnings()
    server = Server(policy, key_map, api_key, max_message_mb * 2**20)
    _run_until_stopped(server, host, port, on_ready)


def _run_until_stopped(
    server: "Server", host: str, port: int, on_ready: Callable[[str], None]
) -> None:
    async def listen() -> None:
        stopped = asyncio.Event()
        # Only the main thread can handle signals, and not on Windows, where Ctrl-C still works.
        with suppress(NotImplementedError, RuntimeError):
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        async with server.listening(host, port) as address:
            on_ready(address)
            await stopped.wait()

    with suppress(KeyboardInterrupt):
        asyncio.run(listen())

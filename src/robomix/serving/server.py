"""A websocket server that openpi's robot clients can use unchanged."""

import asyncio
import hmac
import ipaddress
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from robomix.base.errors import ConfigError, RobomixError, warn
from robomix.serving.inference import Policy
from robomix.serving.keys import KeyMap
from robomix.serving.protocol import pack, unpack

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Server:
    """Answers one observation at a time, taking the clients in turn.

    The policy runs in the event loop itself. Its calls could not overlap anyway, and two hops
    between threads would cost a small policy a tenth of its latency.
    """

    policy: Policy
    keys: KeyMap = field(default_factory=KeyMap)
    api_key: str | None = field(default=None, repr=False)
    max_message_bytes: int = 32 * 2**20

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[str]:
        """Serve inside the block, and yield the address. Port 0 takes any free one."""
        try:
            listener = await serve(
                self._handle_client,
                host,
                port,
                process_request=self._check_request,
                compression=None,
                max_size=self.max_message_bytes,
                max_queue=1,
                # A pong waits behind the policy, so a late one does not mean a dead client.
                ping_timeout=None,
                close_timeout=2,
            )
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port."
            ) from None
        async with listener:
            addresses = [socket.getsockname()[:2] for socket in listener.sockets]
            if not self.api_key and not all(_is_loopback(bound) for bound, _ in addresses):
                warn(f"Anyone who can reach {host} can use this policy. Set ROBOMIX_API_KEY.")
            bound, port = addresses[0]
            yield f"ws://[{bound}]:{port}" if ":" in bound else f"ws://{bound}:{port}"

    def _check_request(self, connection: ServerConnection, request: Request) -> Response | None:
        """Answer health checks and refuse unauthorized clients. None accepts the client."""
        if request.path.partition("?")[0] == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        if self.api_key:
            given = "".join(request.headers.get_all("Authorization"))
            if not hmac.compare_digest(_bytes(given), _bytes(f"Api-Key {self.api_key}")):
                message = "Send the header 'Authorization: Api-Key KEY' with this server's key.\n"
                return connection.respond(HTTPStatus.UNAUTHORIZED, message)
        # Browsers let any page open a websocket to loopback, but they say which page it is.
        elif any(
            origin.partition("://")[2] not in request.headers.get_all("Host")
            for origin in request.headers.get_all("Origin")
        ):
            return connection.respond(HTTPStatus.FORBIDDEN, "Web pages need an API key.\n")
        return None

    async def _handle_client(self, connection: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            await connection.send(pack(self.policy.metadata))
            previous: dict[str, float] = {}
            async for message in connection:
                start = time.perf_counter()
                reply = self._answer(message, previous)
                await connection.send(reply)
                if isinstance(reply, str):
                    await connection.close(CloseCode.INTERNAL_ERROR, "See the previous frame.")
                    return
                previous = {"prev_total_ms": _ms_since(start)}
                # Without this, a client that always has a message waiting would starve the rest.
                await asyncio.sleep(0)

    def _answer(self, message: bytes | str, previous: dict[str, float]) -> bytes | str:
        """Return a packed reply, or an error message. The protocol sends errors as text."""
        try:
            observation = self.keys.apply(unpack(message))
            start = time.perf_counter()
            actions = self.policy.infer(observation)["actions"]
            timing = {"infer_ms": _ms_since(start)}
        except RobomixError as error:
            log.warning("Refused an observation: %s", error)
            return str(error).encode(errors="replace").decode()
        except Exception as error:
            # The traceback holds this machine's paths, so it stays in the log.
            log.exception("The policy failed.")
            return f"The policy failed with {type(error).__name__}; the server's log has the cause."
        # openpi's ActionChunkBroker slices every array in a reply, so actions are the only one.
        return pack(
            {"actions": actions, "policy_timing": timing, "server_timing": timing | previous}
        )


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _ms_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)

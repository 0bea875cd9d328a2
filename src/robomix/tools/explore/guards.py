"""Keeps other websites away from the app.

Any page that the user visits can send requests to a loopback port, and can point its own host name
at that port. The browser names that site in the `Origin` header or the `Host` header. For a request
without an `Origin`, such as that of an <img> element, it says so in `Sec-Fetch-Site`. Every port is
accepted in `Host`, because an SSH tunnel may end on another port than the server's.
"""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)

_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob:; media-src 'self' blob:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    # Without this, another site could show a camera's image in an <img> element.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guards:
    """ASGI middleware that refuses requests from other sites, and adds the security headers."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = _refusal(scope["method"], scope["path"], Headers(scope=scope))
        app = self._app if refusal is None else JSONResponse({"error": refusal}, 403)
        await app(scope, receive, send_with_headers)


def _refusal(method: str, path: str, headers: Headers) -> str | None:
    """Return the reason to refuse a request, or None if it is allowed."""
    host, origin = headers.get("host", ""), headers.get("origin")
    if not _HOST.fullmatch(host):
        return (
            "robomix explore answers only at localhost or 127.0.0.1. To reach it from another "
            "machine, use an SSH tunnel."
        )
    # Other sites may link to a screen, but must not make the server decode videos or run the model.
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if origin not in (None, f"http://{host}") or (is_foreign and path.startswith("/api/")):
        return "robomix explore does not answer requests from other sites."
    if method in ("GET", "HEAD"):
        return None
    if origin is None:
        return "Changes are accepted only from the app's own pages."
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return "Changes must be sent as application/json."
    return None

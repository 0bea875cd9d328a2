"""The app's routes: its pages, its static files and the endpoints of each screen."""

import asyncio
from functools import cache
from pathlib import Path

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from robomix.base.threads import Pool
from robomix.reports import html
from robomix.tools.explore import distributions, edits, overview, status
from robomix.tools.explore.guards import Guards
from robomix.tools.explore.workspace import Workspace

_STATIC = Path(__file__).with_name("static")
_REPORT_STYLES = Path(html.__file__).with_name("templates") / "style.css"
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

# The paths of the screens in static/screens.js. Each gets the same page, which draws the screen.
_SCREENS = ("/", "/episodes", "/player", "/loss", "/batch")

# What the first screen needs. The rest are in `_later_endpoints`.
_FIRST_ENDPOINTS = [*status.ROUTES, *overview.ROUTES, *distributions.ROUTES, *edits.ROUTES]


@cache
def _later_endpoints() -> Router:
    """The endpoints that load Numba and the decoders, which would delay the first screen."""
    from robomix.tools.explore import batch, episodes, findings, loss_curve, player

    modules = (findings, episodes, player, loss_curve, batch)
    return Router([route for module in modules for route in module.ROUTES])


def create_app(workspace: Workspace, pool: Pool) -> Starlette:
    """Build the app. Its endpoints run on the threads of `pool`."""
    # Every file has a route of its own, so no path is ever built from a request.
    paths = [path for path in _STATIC.rglob("*") if path.suffix in _MEDIA_TYPES]
    files = {f"/static/{path.relative_to(_STATIC).as_posix()}": path for path in paths}
    files["/static/report.css"] = _REPORT_STYLES
    files |= dict.fromkeys(_SCREENS, _STATIC / "index.html")

    async def later(scope: Scope, receive: Receive, send: Send) -> None:
        router = await asyncio.wrap_future(pool.submit(_later_endpoints))
        await router(scope, receive, send)

    file_routes = [_file_route(url, path) for url, path in files.items()]
    routes = [*_FIRST_ENDPOINTS, *file_routes]
    app = Starlette(routes=routes, middleware=[Middleware(Guards)])
    app.router.default = later
    app.state.workspace = workspace
    app.state.pool = pool
    return app


def _file_route(url: str, path: Path) -> Route:
    async def send_file(request: Request) -> Response:
        with request.app.state.workspace.inspector.giving_way():
            return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])

    return Route(url, send_file)

"""The app's routes: its pages, its static files and the endpoints of each screen."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.routing import Route

from robomix.base.threads import Pool
from robomix.reports import html
from robomix.tools.explore import (
    batch,
    distributions,
    edits,
    episodes,
    findings,
    loss_curve,
    overview,
    player,
    status,
)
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

_ENDPOINTS = [
    *edits.ROUTES,
    *status.ROUTES,
    *overview.ROUTES,
    *findings.ROUTES,
    *distributions.ROUTES,
    *episodes.ROUTES,
    *player.ROUTES,
    *loss_curve.ROUTES,
    *batch.ROUTES,
]


def create_app(workspace: Workspace, pool: Pool) -> Starlette:
    """Build the app. Its endpoints run on the threads of `pool`."""
    # Every file has a route of its own, so no path is ever built from a request.
    paths = [path for path in _STATIC.rglob("*") if path.suffix in _MEDIA_TYPES]
    files = {f"/static/{path.relative_to(_STATIC).as_posix()}": path for path in paths}
    files["/static/report.css"] = _REPORT_STYLES
    files |= dict.fromkeys(_SCREENS, _STATIC / "index.html")
    routes = [*_ENDPOINTS, *(_file_route(url, path) for url, path in files.items())]
    app = Starlette(routes=routes, middleware=[Middleware(Guards)])
    app.state.workspace = workspace
    app.state.pool = pool
    return app


def _file_route(url: str, path: Path) -> Route:
    async def send_file(_request: object) -> Response:
        return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])

    return Route(url, send_file)

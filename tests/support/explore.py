"""The server of `robomix explore` on a loopback port, and a real browser to visit it with."""

import json
import shutil
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import pytest

from robomix.tools.explore.workspace import Workspace

# Playwright sets most of these itself. They keep the browser from contacting any other server.
_FLAGS = [
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--disable-quic", "--disable-gpu", "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]  # fmt: skip
# Only a failing test waits this long.
PATIENCE_MS = 60_000


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class App(NamedTuple):
    """A running server."""

    address: str
    workspace: Workspace

    def url(self, path="/", **params):
        return self.address.rstrip("/") + path + (f"?{urlencode(params)}" if params else "")

    def request(self, method, path, headers=(), body=None):
        with closing(HTTPConnection(urlsplit(self.address).netloc)) as connection:
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get(self, path, **params):
        """The JSON of an endpoint that must succeed."""
        reply = self.request("GET", f"{path}?{urlencode(params)}")
        assert reply.status == 200, reply.body
        return reply.json()

    def post(self, path, **body):
        """Send JSON as the app's own page does, and return the `Reply`."""
        headers = {"Origin": self.address.rstrip("/"), "Content-Type": "application/json"}
        return self.request("POST", path, headers, json.dumps(body))

    def finish_check(self):
        """Start the background check of the current mixture file, and wait for its results."""
        self.workspace.inspector.inspect(self.workspace.current())
        self.workspace.inspector.wait()


@contextmanager
def exploring(mixture, run=None):
    """Serve a mixture from a thread of this process, and yield its `App`."""
    pytest.importorskip("starlette")
    from robomix.tools.explore.server import listening, serving

    with (
        listening(0) as listener,
        closing(Workspace(mixture, run)) as workspace,
        serving(workspace, listener) as server,
    ):
        yield App(server.address, workspace)


@contextmanager
def chromium():
    """Start the system's Chromium without a window, and yield Playwright's `Browser`."""
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium on PATH")
    playwright.expect.set_options(timeout=PATIENCE_MS)
    with (
        playwright.sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=program, args=_FLAGS)) as browser,
    ):
        yield browser

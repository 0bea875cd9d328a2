"""The server: whom it answers, what it serves, and how it follows the mixture file."""

import re
import signal
import socket
import subprocess
import sys
from subprocess import PIPE
from urllib.parse import urlsplit

import pytest

import robomix
from tests.support.datasets import make_dataset, write_mixture
from tests.support.explore import App, exploring


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with exploring(write_mixture(folder / "mixture.json", [make_dataset(folder / "arm")])) as app:
        yield app


@pytest.mark.parametrize("host", ["localhost", "localhost:9", "127.0.0.1:65000", "[::1]:8080"])
def test_loopback_names_are_accepted_on_any_port_as_a_tunnel_needs(app, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert app.request("GET", "/api/status", headers).status == 200


@pytest.mark.parametrize("path", ["/", "/api/status", "/static/main.js"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.invalid"},
        {"Host": "localhost.example.invalid:80"},
        {"Host": ""},
        {"Origin": "http://example.invalid"},
        {"Origin": "http://127.0.0.1.example.invalid"},
        {"Origin": "http://127.0.0.1:9"},
        {"Origin": "null"},
    ],
)
def test_requests_that_name_another_site_are_refused(app, path, headers):
    assert app.request("GET", path, headers).status == 403


def test_other_sites_may_link_to_a_screen_but_not_call_an_endpoint(app):
    headers = {"Sec-Fetch-Site": "cross-site"}
    assert app.request("GET", "/episodes", headers).status == 200
    assert app.request("GET", "/api/episodes", headers).status == 403


def test_a_request_without_a_host_is_refused(app):
    with socket.create_connection(("127.0.0.1", urlsplit(app.address).port)) as connection:
        connection.sendall(b"GET /api/status HTTP/1.0\r\n\r\n")
        assert connection.makefile().readline().split()[1] == "403"


def test_a_write_must_be_json_from_the_same_origin(app):
    origin, as_json = {"Origin": app.address.rstrip("/")}, {"Content-Type": "application/json"}
    for headers in (
        as_json,
        {"Origin": "http://127.0.0.1:9", **as_json},
        {**origin, "Content-Type": "text/plain"},
        origin,
    ):
        assert app.request("POST", "/api/status", headers, "{}").status == 403
    # This one passes the guards, and the endpoint then turns out to be read-only.
    assert app.post("/api/status").status == 405


def test_pages_may_load_only_the_apps_own_files(app):
    policy = app.request("GET", "/").headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self'; style-src 'self'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize("path", ["/static/../app.py", "/static/%2e%2e/app.py", "/static/"])
def test_no_other_file_is_served(app, path):
    assert app.request("GET", path).status == 404


def test_the_mixture_is_opened_again_when_its_file_changes(tmp_path):
    arm = make_dataset(tmp_path / "arm")
    path = write_mixture(tmp_path / "mixture.json", [arm])
    with exploring(path) as app:
        first = app.get("/api/status")["version"]
        assert app.get("/api/status")["version"] == first
        path.write_text("{")
        assert "mixture.json" in app.get("/api/status")["version"]
        write_mixture(path, [{"root": arm, "excluded_episodes": [1]}, tmp_path / "absent"])
        assert app.get("/api/status")["version"] != first
        snapshot = app.workspace.current()
        assert snapshot.entry("arm").whole.episodes.tolist() == [0, 2, 3, 4]
        assert list(snapshot.mixture.skipped) == ["absent"]


def test_a_busy_port_is_refused(app, cli):
    port = app.address.rstrip("/").rpartition(":")[2]
    outcome = cli("explore", app.workspace.path, "--port", port)
    assert (outcome.code, outcome.out) == (2, "")
    assert f"Port {port} is in use" in outcome.err


def test_the_command_prints_its_address_and_stops_cleanly_without_torch(app):
    code = "import sys; sys.modules['torch'] = None; from robomix.cli import main; main()"
    command = [sys.executable, "-c", code, "explore", app.workspace.path]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as process:
        try:
            address = process.stdout.readline()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\n", address)
            assert App(address.strip(), None).get("/api/episodes")["total"] == 5
        finally:
            process.send_signal(signal.SIGINT)
            out, err = process.communicate()
    assert (process.returncode, out) == (0, "")
    assert "Traceback" not in err


def test_sigterm_stops_the_server_and_its_handler_is_restored(app):
    handler = signal.getsignal(signal.SIGTERM)
    addresses = []

    def terminate(address):
        addresses.append(urlsplit(address))
        signal.raise_signal(signal.SIGTERM)

    robomix.explore(app.workspace.path, on_ready=terminate)
    assert signal.getsignal(signal.SIGTERM) == handler
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((addresses[0].hostname, addresses[0].port))

"""A Hugging Face Hub on loopback, for the real huggingface_hub client to talk to.

    with mock_hub(tmp_path) as hub:
        hub.add("lab/arm", dataset_folder, refs=["main", "v2.1"])
        hub.add("lab/tokenizer", {"tokenizer.json": b"..."}, kind="model")
        ...  # this process and its children now use the mock, with empty caches
        hub.requests, hub.downloads, hub.files("lab/pushed", kind="model")

Routes, headers and error codes are those that the client reads in hf_api.py, file_download.py,
_commit_api.py and utils/_http.py. Files are stored as plain git files: there is no LFS or Xet.
"""

import base64
import hashlib
import json
import re
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

TOKEN = "hf_mock"
_DROP, _STALL = -1, -2
_REPO = r"(?P<repo_id>[^/]+/[^/]+)"
_API = rf"/api/(?P<kind>model|dataset)s/{_REPO}"
_ROUTES = [
    ("create", r"/api/repos/create"),
    ("validate", r"/api/validate-yaml"),
    ("refs", rf"{_API}/refs"),
    ("tree", rf"{_API}/tree/(?P<revision>[^/]+)(/(?P<path>.+))?"),
    ("preupload", rf"{_API}/preupload/(?P<revision>[^/]+)"),
    ("commit", rf"{_API}/commit/(?P<revision>[^/]+)"),
    ("info", rf"{_API}(/revision/(?P<revision>[^/]+))?"),
    ("resolve", rf"/((?P<kind>dataset)s/)?{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)"),
]


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)

    def find(self, revision):
        short = (commit for commit in self.commits if commit.startswith(revision))
        return self.refs.get(revision) or next(short, None)


@dataclass
class Reply(Exception):
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


def _refusal(status, code, **headers):
    return Reply(status, {"error": code}, {"X-Error-Code": code, **headers})


def _blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _part(reply, span):
    if reply.status == 200 and span and (ends := re.fullmatch(r"bytes=(\d+)-(\d+)", span)):
        return Reply(206, reply.body[int(ends[1]) : int(ends[2]) + 1], reply.headers)
    return reply


class FileServer:
    """Gives files by signed addresses, until `expire` is called."""

    hang_up = False

    def __init__(self):
        self.url = ""
        self.tokens = []  # that of every request, or ""
        self._signed = {}

    def sign(self, content):
        target = f"/file?Signature={uuid.uuid4().hex}"
        self._signed[target] = content
        return self.url + target

    def expire(self):
        self._signed.clear()

    def answer(self, method, target, token, body, span=None, accept=None):
        self.tokens.append(token)
        return (
            _part(Reply(200, self._signed[target]), span) if target in self._signed else Reply(403)
        )


class MockHub:
    def __init__(self):
        self.url = ""
        self.repos = {}
        self.requests = []  # (method, path) of every request
        self.downloads = []  # the path in its repo of every file that was sent
        self.page_size = 1000
        self.hang_up = False  # close every connection without an answer
        self.is_stalled = threading.Event()  # set once a request gets no answer
        # With `redirects`, files come from a second server, as the Hub's large files do.
        self.redirects, self.file_server = False, FileServer()
        self._faults = []
        self._lock = threading.Lock()

    def add(self, repo_id, files, *, kind="dataset", refs=("main",), private=False, gated=False):
        """Commit a folder or a {path: bytes} dict, point `refs` at it, and return the commit."""
        if isinstance(files, Path):
            paths = sorted(path for path in files.rglob("*") if path.is_file())
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in paths}
        repo = self.repos.setdefault((kind, repo_id), Repo(private, gated))
        blobs = sorted((path, _blob_id(content)) for path, content in files.items())
        commit = hashlib.sha1(repr((repo_id, len(repo.commits), blobs)).encode()).hexdigest()
        repo.commits[commit] = dict(files)
        repo.refs.update(dict.fromkeys(refs, commit))
        return commit

    def files(self, repo_id, *, kind="dataset", revision="main"):
        repo = self.repos[kind, repo_id]
        return repo.commits[repo.find(revision)]

    def fail(self, times, *, status=429, matching="", headers=None):
        """Refuse the next `times` requests whose "METHOD /path" matches a regular expression."""
        self._faults += [(matching, Reply(status, {"error": "busy"}, headers or {}))] * times

    def drop(self, times, *, matching="", stall=False):
        """As `fail`, with no answer: the connection closes, or with `stall` stays silent."""
        self._faults += [(matching, Reply(_STALL if stall else _DROP))] * times

    def answer(self, method, target, token, body, span=None, accept=None):
        url = urlsplit(target)
        with self._lock:
            self.requests.append((method, unquote(url.path)))
            try:
                self._raise_planned_fault(f"{method} {target}")
                return _part(self._route(method, url, token, body, accept), span)
            except Reply as refusal:
                return refusal

    def _raise_planned_fault(self, request):
        for number, (matching, _) in enumerate(self._faults):
            if re.search(matching, request):
                raise self._faults.pop(number)[1]

    def _route(self, method, url, token, body, accept):
        for name, pattern in _ROUTES:
            if match := re.fullmatch(pattern, url.path):
                parts = {key: unquote(value) for key, value in match.groupdict().items() if value}
                call = _Call(method, url.path, parse_qs(url.query), token, body, accept, **parts)
                return getattr(self, f"_{name}")(call)
        return Reply(404, {"error": "no such route"})

    def _repo(self, call):
        repo = self.repos.get((call.kind, call.repo_id))
        if repo is None or (repo.private and call.token != TOKEN):
            # The Hub does not tell a stranger whether a private repo exists.
            raise _refusal(404 if call.token else 401, "RepoNotFound")
        return repo

    def _snapshot(self, call):
        repo = self._repo(call)
        if (commit := repo.find(call.revision)) is None:
            raise _refusal(404, "RevisionNotFound")
        return commit, repo.commits[commit]

    def _refs(self, call):
        found = {"branches": [], "tags": [], "converts": []}
        for name, commit in self._repo(call).refs.items():
            group, folder = ("tags", "tags") if re.match(r"v\d", name) else ("branches", "heads")
            found[group].append(
                {"name": name, "ref": f"refs/{folder}/{name}", "targetCommit": commit}
            )
        return Reply(body=found)

    def _info(self, call):
        commit, files = self._snapshot(call)
        siblings = [{"rfilename": path} for path in files]
        return Reply(body={"id": call.repo_id, "sha": commit, "siblings": siblings})

    def _tree(self, call):
        _, files = self._snapshot(call)
        paths = sorted(path for path in files if path.startswith(call.path))
        start = int(call.query.get("cursor", ["0"])[0])
        stop = start + self.page_size
        page = [
            {"type": "file", "path": path, "size": len(files[path]), "oid": _blob_id(files[path])}
            for path in paths[start:stop]
        ]
        link = {"Link": f'<{self.url}{call.route}?recursive=true&cursor={stop}>; rel="next"'}
        return Reply(body=page, headers=link if stop < len(paths) else {})

    def _resolve(self, call):
        commit, files = self._snapshot(call)
        if self._repo(call).gated and call.token != TOKEN:
            raise _refusal(401, "GatedRepo")
        if call.path not in files:
            raise _refusal(404, "EntryNotFound", **{"X-Repo-Commit": commit})
        if call.method == "GET":
            self.downloads.append(call.path)
        content = files[call.path]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_blob_id(content)}"'}
        if self.redirects and call.accept == "application/vnd.xet-fileinfo+json":
            return Reply(200, {"size": len(content)}, headers)
        if self.redirects:
            linked = {"X-Linked-Etag": headers["ETag"], "X-Linked-Size": len(content)}
            return Reply(302, b"", headers | linked | {"Location": self.file_server.sign(content)})
        return Reply(200, content, headers)

    def _create(self, call):
        call.require_token()
        asked = json.loads(call.body)
        kind = asked.get("type") or "model"
        repo_id = f"{asked.get('organization') or 'user'}/{asked['name']}"
        exists = (kind, repo_id) in self.repos
        if not exists:
            private = bool(asked.get("private")) or asked.get("visibility") == "private"
            self.add(repo_id, {}, kind=kind, private=private)
        return Reply(409 if exists else 200, {"url": self._page(kind, repo_id)})

    def _validate(self, call):
        return Reply(body={"errors": [], "warnings": []})

    def _preupload(self, call):
        call.require_token()
        self._snapshot(call)
        modes = [
            {"path": file["path"], "uploadMode": "regular", "shouldIgnore": False}
            for file in json.loads(call.body)["files"]
        ]
        return Reply(body={"files": modes})

    def _commit(self, call):
        call.require_token()
        files = dict(self._snapshot(call)[1])
        for line in map(json.loads, call.body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        commit = self.add(call.repo_id, files, kind=call.kind, refs=[call.revision])
        url = f"{self._page(call.kind, call.repo_id)}/commit/{commit}"
        return Reply(body={"commitUrl": url, "commitOid": commit})

    def _page(self, kind, repo_id):
        return f"{self.url}/{'datasets/' if kind == 'dataset' else ''}{repo_id}"


@dataclass
class _Call:
    method: str
    route: str
    query: dict
    token: str
    body: bytes
    accept: str | None
    kind: str = "model"
    repo_id: str = ""
    revision: str = "main"
    path: str = ""

    def require_token(self):
        if self.token != TOKEN:
            raise Reply(401, {"error": "Invalid username or password."})


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        if self.server.hub.hang_up:
            return
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        reply = self.server.hub.answer(
            self.command, self.path, token, sent, self.headers["Range"], self.headers["Accept"]
        )
        if reply.status == _STALL:
            self.server.hub.is_stalled.set()
            self.rfile.read()  # until the client gives up
        if reply.status in (_DROP, _STALL):
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = respond

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def _serving(service):
    server = _Server(("127.0.0.1", 0), _Handler)
    server.hub, service.url = service, f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def mock_hub(folder, *, logged_in=False):
    """Serve an empty `MockHub`, and point this process and its children at it.

    The Hugging Face, LeRobot and OpenTau caches move to `folder`/hf/{hub,lerobot,opentau}.
    Uploads and private or gated repos need `logged_in`, or HF_TOKEN set to `TOKEN`.
    """
    hub = MockHub()
    with _serving(hub), _serving(hub.file_server), pytest.MonkeyPatch.context() as patch:
        _redirect_client(patch, hub.url, Path(folder) / "hf")
        if logged_in:
            patch.setenv("HF_TOKEN", TOKEN)
        yield hub


def _redirect_client(patch, url, home):
    from huggingface_hub import HfApi, constants, file_download, hf_api, hf_hub_url

    # The client reads its variables once, at import, so they are set in both places.
    both = {
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in both.items():
        patch.setenv(name, str(value))
        # huggingface_hub 0.32 has no switch for Xet, which this server never offers.
        patch.setattr(constants, name, value, raising=name != "HF_HUB_DISABLE_XET")
    patch.setenv("HF_ENDPOINT", url)
    patch.setenv("HF_LEROBOT_HOME", str(home / "lerobot"))
    patch.setenv("HF_OPENTAU_HOME", str(home / "opentau"))
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "TRANSFORMERS_OFFLINE"):
        patch.setenv(name, "")
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    patch.setattr(constants, "ENDPOINT", url)
    patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    patch.setattr(hf_api.api, "endpoint", url)
    # Before 1.0, the client keeps a second copy of the template.
    patch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    targets = (HfApi().endpoint, hf_hub_url("lab/name", "file"))
    assert all(target.startswith(url) for target in targets), "the client would bypass the mock"

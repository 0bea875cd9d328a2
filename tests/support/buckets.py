"""Object stores on loopback, for the real clients: moto for S3, and an emulator for GCS."""

import io
import logging
import os
import re
import threading
import uuid
from contextlib import contextmanager
from urllib.parse import parse_qsl

import pytest

from robomix.storage import buckets, stores

KEY, SECRET = "AKIADUMMYKEY", "dummy-secret-value"


class S3:
    """moto, behind a layer that counts what is sent and can misbehave."""

    def __init__(self, app):
        self._app, self.client = app, None
        self._is_reset = threading.Event()
        self.reset()

    def bucket(self):
        self.client.create_bucket(Bucket=(name := f"b{uuid.uuid4().hex}"))
        return f"s3://{name}"

    def upload(self, path, bucket=None):
        """Put a file or a folder into a new bucket, under its name. Returns its address."""
        bucket = bucket or self.bucket()
        for file in filter(os.path.isfile, [path, *path.rglob("*")]):
            self.put(f"{bucket}/{file.relative_to(path.parent).as_posix()}", file.read_bytes())
        return f"{bucket}/{path.name}"

    def put(self, address, data):
        bucket, _, key = address.removeprefix("s3://").partition("/")
        self.client.put_object(Bucket=bucket, Key=key, Body=data)

    def fail(self, times, how, matching=""):
        """For the next reads of such keys: answer with a status or a (status, code), "stall", or
        "cut" or "shorten" the body."""
        self._faults += [(matching, how)] * times

    def reset(self):
        self._faults = []
        # (key, bytes) of every answer to a read.
        self.sent = []
        # The query of every listing.
        self.listings = []
        # Takes a request's WSGI environment, and gives a (status, code) to refuse it with, or None.
        self.refusal = lambda request: None
        self._is_reset.set()
        self._is_reset, self.is_stalled = threading.Event(), threading.Event()

    def __call__(self, request, respond):
        if refusal := self.refusal(request):
            return _refuse(respond, *refusal)
        if "list-type" in request["QUERY_STRING"]:
            self.listings.append(dict(parse_qsl(request["QUERY_STRING"])))
        if "HTTP_RANGE" not in request:
            return self._app(request, respond)
        fault = next((f for f in self._faults if re.search(f[0], request["PATH_INFO"])), None)
        if fault:
            self._faults.remove(fault)
        if isinstance(how := fault and fault[1], int):
            return _refuse(respond, how, "No")
        if isinstance(how, tuple):
            return _refuse(respond, *how)
        if how == "stall":
            self.is_stalled.set()
            self._is_reset.wait()
        start = []
        body = b"".join(
            self._app(request, lambda *given: start.extend(given) or io.BytesIO().write)
        )
        self.sent.append((request["PATH_INFO"], len(body)))
        status, headers = start[0], dict(start[1])
        body = body[: len(body) // 2] if how else body
        headers |= {"Content-Length": str(len(body))} if how == "shorten" else {}
        respond(status, list(headers.items()))
        return [body]


def _refuse(respond, status, code):
    respond(f"{status} No", [])
    return [f"<Error><Code>{code}</Code><Message>{KEY} {SECRET}</Message></Error>".encode()]


@contextmanager
def _pointing(variables):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(buckets, "_FIRST_WAIT_S", 0.0001)
        yield
    stores._stores.clear()


def aws_variables(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@contextmanager
def serving_s3():
    """Point this process and its children at an empty `S3`."""
    moto = pytest.importorskip("moto.server")
    import boto3
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = S3(moto.create_backend_app("s3"))
    server = make_server("127.0.0.1", 0, s3, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        with _pointing(aws_variables(server.port)):
            s3.client = boto3.Session().client("s3")
            yield s3
    finally:
        server.shutdown()


@contextmanager
def serving_gcs():
    """Yield an empty bucket of the real client. With an emulator, that looks for no credentials."""
    emulator = pytest.importorskip("gcp_storage_emulator.server")
    import socket

    from google.cloud.storage import Client

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket="lab")
    server.start()
    variables = {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}", "NO_GCE_CHECK": "true"}
    try:
        with _pointing(variables):
            yield Client(project=None).bucket("lab")
    finally:
        server.stop()

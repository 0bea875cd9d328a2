"""Requests to object stores: S3, Google Cloud Storage and the Hub, each through its own client.

A read names the version that it expects, so an object that was replaced is never mixed with its old
self. A client's errors may quote keys and signed addresses, so only their status or kind is shown.
"""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

from robomix.errors import ConfigError, DataError, RobomixError, require_extra
from robomix.storage import hub, hub_client
from robomix.storage.stamps import changed
from robomix.threads import interruptibly, require_needed

T = TypeVar("T")

PARALLEL_REQUESTS = 32
_BUSY = (408, 429, 500, 502, 503, 504)
_TRIES, _FIRST_WAIT_S, _LONGEST_WAIT_S = 10, 0.2, 30
_TIMEOUT_S = 30
# Errors without a status that no second try can mend, by a word in their class's name.
_ABOUT_CREDENTIALS = ("Credential", "Profile", "Token", "Refresh", "SSO", "Config")

_making = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_making.acquire, after_in_parent=_making.release, after_in_child=_making.release
    )


class Object(NamedTuple):
    size: int
    # An ETag, a generation or a hash: it changes when the bytes do.
    version: str


class Store(Protocol):
    """One bucket, or one commit of a repo. Keys have no leading slash."""

    def objects(self, prefix: str, most: int | None = None) -> dict[str, Object]:
        """The first `most` of those whose keys start with `prefix`, in the order of their keys."""
        ...

    def read(self, key: str, version: str, start: int, stop: int) -> bytes:
        """Exactly these bytes. An object that has changed or gone is a `DataError`.

        Trouble with the store is a plain `RobomixError`, so that it never passes for damaged data.
        """
        ...

    def write(self, key: str, data: bytes) -> None: ...


def open_store(address: str) -> Store:
    """For `s3://BUCKET`, `gs://BUCKET` or `hf://datasets/OWNER/NAME@COMMIT`."""
    with _making:
        return _store(address, os.getpid())


# By process, since a forked child must not share its parent's connections.
@cache
def _store(address: str, _process: int) -> Store:
    kinds: dict[str, Callable[[str], Store]] = {"s3": _S3, "gs": _Gcs, "hf": _Hub}
    return kinds[address[:2]](address)


class _Bucket:
    """What S3 and GCS share: trying again, and failing in plain words."""

    _LOG_IN: str

    def __init__(self, address: str) -> None:
        self._address, self._name = address, address.partition("://")[2]
        self._client = self._ask("", self._connect)

    def objects(self, prefix: str, most: int | None = None) -> dict[str, Object]:
        found, token = self._ask(prefix, lambda: self._page(prefix, most, None), DataError)
        while token and not most:
            more, token = self._ask(prefix, lambda: self._page(prefix, None, token))  # noqa: B023
            found |= more
        return found

    def read(self, key: str, version: str, start: int, stop: int) -> bytes:
        return self._ask(key, lambda: _whole(self._get(key, version, start, stop), stop - start))

    def write(self, key: str, data: bytes) -> None:
        self._ask(key, lambda: self._put(key, data), ConfigError)

    def _ask(
        self, key: str, request: Callable[[], T], refusal: type[RobomixError] | None = None
    ) -> T:
        """`refusal` is raised if access is denied or the bucket is absent; None for a read."""
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self._may_pass),
            stop=tenacity.stop_after_attempt(_TRIES),
            wait=tenacity.wait_random_exponential(_FIRST_WAIT_S, _LONGEST_WAIT_S),
            before=lambda _: require_needed(),
            reraise=True,
        )
        try:
            return interruptibly(lambda: retrying(request))
        except RobomixError:
            raise
        except Exception as error:  # Each client and its transport have classes of their own.
            status, kind = self._status(error), type(error).__name__
            may_pass = self._may_pass(error)
        # Outside the handler, so that no traceback shows the client's error.
        place, reason = f"{self._address}/{key}", f"HTTP {status}" if status else kind
        if may_pass:
            raise RobomixError(
                f"{place}: {_TRIES} requests failed ({reason}). Check the connection and run again."
            )
        if status in (404, 412, 416) and refusal is None:
            raise changed(place)
        fix = "Check the bucket's name." if status == 404 else f"Check the address. {self._LOG_IN}"
        raise (refusal or RobomixError)(f"{place}: the request was refused ({reason}). {fix}")

    def _may_pass(self, error: BaseException) -> bool:
        if status := self._status(error):
            return status in _BUSY
        is_lasting = any(word in type(error).__name__ for word in _ABOUT_CREDENTIALS)
        return isinstance(error, Exception) and not (
            is_lasting or isinstance(error, RobomixError | ValueError | TypeError)
        )

    def _connect(self) -> Any:
        raise NotImplementedError

    def _page(
        self, prefix: str, most: int | None, token: str | None
    ) -> tuple[dict[str, Object], str | None]:
        raise NotImplementedError

    def _get(self, key: str, version: str, start: int, stop: int) -> bytes:
        raise NotImplementedError

    def _put(self, key: str, data: bytes) -> None:
        raise NotImplementedError

    def _status(self, error: BaseException) -> int | None:
        raise NotImplementedError


class _S3(_Bucket):
    _LOG_IN = "Give credentials that may use it, as for the `aws` command."

    def _connect(self) -> Any:
        require_extra("remote", "boto3")
        import boto3
        import botocore.config

        session = boto3.Session()
        config = botocore.config.Config(
            max_pool_connections=4 * PARALLEL_REQUESTS,
            connect_timeout=_TIMEOUT_S,
            read_timeout=_TIMEOUT_S,
            retries={"total_max_attempts": 1},
            # A public bucket needs no credentials.
            **({} if session.get_credentials() else {"signature_version": botocore.UNSIGNED}),
        )
        return session.client("s3", config=config)

    def _page(
        self, prefix: str, most: int | None, token: str | None
    ) -> tuple[dict[str, Object], str | None]:
        asked = {
            "Bucket": self._name,
            "Prefix": prefix,
            "MaxKeys": most,
            "ContinuationToken": token,
        }
        page = self._client.list_objects_v2(**{name: v for name, v in asked.items() if v})
        found = {
            item["Key"]: Object(item["Size"], item["ETag"]) for item in page.get("Contents", ())
        }
        return found, page.get("NextContinuationToken")

    def _get(self, key: str, version: str, start: int, stop: int) -> bytes:
        span = f"bytes={start}-{stop - 1}"
        reply = self._client.get_object(Bucket=self._name, Key=key, IfMatch=version, Range=span)
        # Not every server honours the condition.
        if reply["ETag"].strip('"') != version.strip('"'):
            raise changed(f"{self._address}/{key}")
        return reply["Body"].read()

    def _put(self, key: str, data: bytes) -> None:
        self._client.put_object(Bucket=self._name, Key=key, Body=data)

    def _status(self, error: BaseException) -> int | None:
        reply = getattr(error, "response", None)
        return reply.get("ResponseMetadata", {}).get("HTTPStatusCode") if reply else None


class _Gcs(_Bucket):
    _LOG_IN = "To give credentials, run `gcloud auth application-default login`."

    def _connect(self) -> Any:
        require_extra("remote", "google.cloud.storage")
        from google.auth.exceptions import DefaultCredentialsError
        from google.cloud.storage import Client

        try:
            return Client(project=None).bucket(self._name)
        except DefaultCredentialsError:
            if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                raise
            return Client.create_anonymous_client().bucket(self._name)

    def _page(
        self, prefix: str, most: int | None, token: str | None
    ) -> tuple[dict[str, Object], str | None]:
        blobs = self._client.list_blobs(
            prefix=prefix, max_results=most, page_token=token, timeout=_TIMEOUT_S, retry=None
        )
        found = {blob.name: Object(blob.size, str(blob.generation)) for blob in next(blobs.pages)}
        return found, blobs.next_page_token

    def _get(self, key: str, version: str, start: int, stop: int) -> bytes:
        return self._client.blob(key).download_as_bytes(
            start=start,
            end=stop - 1,
            if_generation_match=int(version),
            raw_download=True,
            checksum=None,
            timeout=_TIMEOUT_S,
            retry=None,
        )

    def _put(self, key: str, data: bytes) -> None:
        self._client.blob(key).upload_from_string(data, timeout=_TIMEOUT_S, retry=None)

    def _status(self, error: BaseException) -> int | None:
        code = getattr(error, "code", None)
        return int(code) if isinstance(code, int) else None


class _Hub:
    """A commit never changes, so no read needs a condition."""

    def __init__(self, address: str) -> None:
        self._repo_id, _, self._commit = address.removeprefix("hf://datasets/").partition("@")
        self._files: dict[str, tuple[int, str]] = {}

    def objects(self, prefix: str, most: int | None = None) -> dict[str, Object]:
        self._files = self._files or hub.file_versions(self._repo_id, self._commit)
        keys = sorted(key for key in self._files if key.startswith(prefix))
        return {key: Object(*self._files[key]) for key in keys[:most]}

    def read(self, key: str, version: str, start: int, stop: int) -> bytes:
        try:
            return hub_client.read_range(self._repo_id, self._commit, key, start, stop)
        except DataError as error:
            raise RobomixError(str(error)) from None

    def write(self, key: str, data: bytes) -> None:
        raise ConfigError(
            "Only s3:// and gs:// can be written to. To upload a tokenizer to the Hub, run "
            "`robomix export --to hub`."
        )


def _whole(data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise EOFError
    return data

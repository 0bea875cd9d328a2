"""The code that S3 and Google Cloud Storage share: retries, anonymous access and plain errors.

A read names the version of the object that it expects, so old and new bytes are never mixed. The
clients' errors may quote keys and signed URLs, so only their status or type is shown.

The clients' own retries are turned off. They are silent and cannot be interrupted, and boto3's
cover neither a response that is cut off nor the renewal of credentials.
"""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from robomix.base.errors import ConfigError, DataError, RobomixError, warn
from robomix.base.threads import interruptibly, require_needed
from robomix.storage.file_stamps import changed
from robomix.storage.objects import Object

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

TIMEOUT_S = 30
BUSY = (408, 429, 500, 502, 503, 504)
_DENIED = (401, 403)
_TRIES, _FIRST_WAIT_S, _LONGEST_WAIT_S = 10, 0.2, 30


class Page(NamedTuple):
    """One page of a bucket listing."""

    objects: dict[str, Object]
    # With a delimiter: the folders that stand for their contents, each with a final slash.
    folders: list[str]
    next_token: str | None


class Bucket:
    """A `Store` in a cloud bucket. A subclass makes the requests and classifies their errors."""

    def __init__(self, address: str) -> None:
        self._address, self._name = address, address.partition("://")[2]
        # The key says whether the client is anonymous. Each is created when it is first needed.
        self._clients: dict[bool, Any] = {}
        self._connecting = threading.Lock()
        self._has_logged_in = self._is_public = False

    def objects(self, prefix: str, most: int | None = None) -> dict[str, Object]:
        pages = self._pages(prefix, None, most)
        return {key: stored for page in pages for key, stored in page.objects.items()}

    def children(self, prefix: str) -> set[str]:
        pages = self._pages(prefix, "/", None)
        return {key for page in pages for key in (*page.objects, *page.folders)}

    def read(self, key: str, version: str, start: int, stop: int) -> bytes:
        def request(client: Any) -> bytes:
            data = self._get(client, key, version, start, stop)
            if len(data) != stop - start:
                raise EOFError
            return data

        return self._request(key, request)

    def write(self, key: str, data: bytes) -> None:
        self._request(key, lambda client: self._put(client, key, data), ConfigError)

    def _pages(self, prefix: str, delimiter: str | None, most: int | None) -> Iterator[Page]:
        request = partial(self._page, prefix=prefix, delimiter=delimiter, most=most)
        page = self._request(prefix, partial(request, token=None), DataError)
        yield page
        while page.next_token and not most:
            page = self._request(prefix, partial(request, token=page.next_token))
            yield page

    def _request(
        self, key: str, request: Callable[[Any], T], refusal: type[RobomixError] | None = None
    ) -> T:
        """Call `request` with a client, and retry while the failure looks temporary.

        Args:
            key: the object or prefix, for error messages.
            refusal: the error type to raise if access is denied or the bucket does not exist. It is
                None when reading an object, where "not found" means that the object has changed.
        """
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self._is_retryable),
            stop=tenacity.stop_after_attempt(_TRIES),
            wait=tenacity.wait_random_exponential(_FIRST_WAIT_S, _LONGEST_WAIT_S),
            before=lambda _: require_needed(),
            before_sleep=self._warn_of_retry,
            reraise=True,
        )
        try:
            return interruptibly(lambda: retrying(self._try, request))
        except RobomixError:
            raise
        except Exception as error:  # Each client and its transport have classes of their own.
            failure = self._plain_error(f"{self._address}/{key}", error, refusal)
        # Outside the handler, so that no traceback shows the client's error.
        raise failure

    def _try(self, request: Callable[[Any], T]) -> T:
        """Make one request with the user's credentials, or anonymously if they do not work."""
        if self._is_public:
            try:
                return request(self._client(is_anonymous=True))
            except Exception as error:
                if self._status(error) not in _DENIED:
                    raise
                self._is_public = False
        try:
            result = request(self._client(is_anonymous=False))
        except Exception as error:
            if not self._is_about_credentials(error):
                raise
            # The next client reads the credentials again, which may have been renewed by then.
            self._clients.pop(False, None)
            return self._try_anonymously(request, error)
        self._has_logged_in = True
        return result

    def _try_anonymously(self, request: Callable[[Any], T], login_error: Exception) -> T:
        try:
            result = request(self._client(is_anonymous=True))
        except Exception as error:
            if self._status(error) not in _DENIED:
                raise
        else:
            self._is_public = True
            return result
        raise login_error

    def _client(self, *, is_anonymous: bool) -> Any:
        with self._connecting:
            client = self._clients.get(is_anonymous)
            if client is None:
                client = self._clients[is_anonymous] = self._connect(is_anonymous)
            return client

    def _is_retryable(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) or isinstance(error, RobomixError):
            return False
        if self._is_transient(error) or self._status(error) in BUSY:
            return True
        if self._is_about_credentials(error):
            # Credentials that have worked before are being renewed.
            return self._has_logged_in
        is_wrong_call = isinstance(error, ValueError | TypeError) or self._is_wrong_setting(error)
        return not (self._status(error) or is_wrong_call)

    def _warn_of_retry(self, state: "RetryCallState") -> None:
        require_needed()
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        message = f"A request to {self._address} failed ({self._reason(error)}). Trying again."
        warn(message, "bucket_wait", at_once=True)

    def _reason(self, error: BaseException) -> str:
        status = self._status(error)
        return f"HTTP {status}" if status else type(error).__name__

    def _plain_error(
        self, address: str, error: Exception, refusal: type[RobomixError] | None
    ) -> RobomixError:
        status, reason = self._status(error), self._reason(error)
        if self._is_about_credentials(error):
            return (refusal or RobomixError)(
                f"{address}: the credentials are missing, wrong or expired ({reason}), and the "
                f"bucket is not public. {self._LOG_IN}"
            )
        if self._is_retryable(error):
            return RobomixError(
                f"{address}: {_TRIES} requests failed ({reason}). Check the connection and run "
                "again."
            )
        if status in (404, 412, 416) and refusal is None:
            return changed(address)
        fix = f"Check the address. {self._LOG_IN} {self._requester_pays_advice()}"
        if status == 404:
            fix = "Check the bucket's name."
        return (refusal or RobomixError)(f"{address}: the request was refused ({reason}). {fix}")

    _LOG_IN: str

    def _requester_pays_advice(self) -> str:
        """The sentence that says how to use a requester-pays bucket."""
        raise NotImplementedError

    def _connect(self, is_anonymous: bool) -> Any:
        raise NotImplementedError

    def _page(
        self, client: Any, prefix: str, delimiter: str | None, most: int | None, token: str | None
    ) -> Page:
        raise NotImplementedError

    def _get(self, client: Any, key: str, version: str, start: int, stop: int) -> bytes:
        raise NotImplementedError

    def _put(self, client: Any, key: str, data: bytes) -> None:
        raise NotImplementedError

    def _status(self, error: BaseException) -> int | None:
        """The HTTP status of the answer, if there was one."""
        raise NotImplementedError

    def _is_about_credentials(self, error: Exception) -> bool:
        """Whether the credentials are missing or invalid, as opposed to lacking a permission."""
        raise NotImplementedError

    def _is_transient(self, error: Exception) -> bool:
        """Whether the error is temporary, even though its status or type suggests otherwise."""
        raise NotImplementedError

    def _is_wrong_setting(self, error: Exception) -> bool:
        """Whether the client's configuration is at fault."""
        return False

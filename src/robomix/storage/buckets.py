"""What S3 and Google Cloud Storage share: retries, anonymous access and plain errors.

A read names the version that it expects, so an object that was replaced is never mixed with its old
self. A client's errors may quote keys and signed addresses, so only their status or kind is shown.

The clients' own retries are turned off. They are silent and cannot be stopped, and boto3's cover
neither a body that breaks off nor the renewal of credentials.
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
    """One answer to a listing."""

    objects: dict[str, Object]
    # With a delimiter: the folders that stand for their contents, each with a final slash.
    folders: list[str]
    next_token: str | None


class Bucket:
    """A `Store`. A subclass makes the requests with its cloud's client, and judges its errors."""

    def __init__(self, address: str) -> None:
        self._address, self._name = address, address.partition("://")[2]
        # By whether they are anonymous. Each is made when it is first needed.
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

        return self._ask(key, request)

    def write(self, key: str, data: bytes) -> None:
        self._ask(key, lambda client: self._put(client, key, data), ConfigError)

    def _pages(self, prefix: str, delimiter: str | None, most: int | None) -> Iterator[Page]:
        request = partial(self._page, prefix=prefix, delimiter=delimiter, most=most)
        page = self._ask(prefix, partial(request, token=None), DataError)
        yield page
        while page.next_token and not most:
            page = self._ask(prefix, partial(request, token=page.next_token))
            yield page

    def _ask(
        self, key: str, request: Callable[[Any], T], refusal: type[RobomixError] | None = None
    ) -> T:
        """Call `request` with a client, and again while its failure may pass.

        `refusal` is raised if access is denied or the bucket is absent; None for a read.
        """
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self._may_pass),
            stop=tenacity.stop_after_attempt(_TRIES),
            wait=tenacity.wait_random_exponential(_FIRST_WAIT_S, _LONGEST_WAIT_S),
            before=lambda _: require_needed(),
            before_sleep=self._announce,
            reraise=True,
        )
        try:
            return interruptibly(lambda: retrying(self._try, request))
        except RobomixError:
            raise
        except Exception as error:  # Each client and its transport have classes of their own.
            failure = self._explained(f"{self._address}/{key}", error, refusal)
        # Outside the handler, so that no traceback shows the client's error.
        raise failure

    def _try(self, request: Callable[[Any], T]) -> T:
        """With the user's credentials, or anonymously if those are missing or stale."""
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

    def _may_pass(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) or isinstance(error, RobomixError):
            return False
        if self._is_brief(error) or self._status(error) in BUSY:
            return True
        if self._is_about_credentials(error):
            # Credentials that have worked before are being renewed.
            return self._has_logged_in
        is_wrong_call = isinstance(error, ValueError | TypeError) or self._is_wrong_setting(error)
        return not (self._status(error) or is_wrong_call)

    def _announce(self, state: "RetryCallState") -> None:
        require_needed()
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        message = f"A request to {self._address} failed ({self._reason(error)}). Trying again."
        warn(message, "bucket_wait", at_once=True)

    def _reason(self, error: BaseException) -> str:
        status = self._status(error)
        return f"HTTP {status}" if status else type(error).__name__

    def _explained(
        self, place: str, error: Exception, refusal: type[RobomixError] | None
    ) -> RobomixError:
        status, reason = self._status(error), self._reason(error)
        if self._is_about_credentials(error):
            return (refusal or RobomixError)(
                f"{place}: the credentials are missing, wrong or expired ({reason}), and the "
                f"bucket is not public. {self._LOG_IN}"
            )
        if self._may_pass(error):
            return RobomixError(
                f"{place}: {_TRIES} requests failed ({reason}). Check the connection and run again."
            )
        if status in (404, 412, 416) and refusal is None:
            return changed(place)
        fix = f"Check the address. {self._LOG_IN} {self._how_to_pay()}"
        if status == 404:
            fix = "Check the bucket's name."
        return (refusal or RobomixError)(f"{place}: the request was refused ({reason}). {fix}")

    _LOG_IN: str

    def _how_to_pay(self) -> str:
        """The advice for a bucket whose requester pays."""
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
        """Whether no valid credentials could be presented, as opposed to their lacking a right."""
        raise NotImplementedError

    def _is_brief(self, error: Exception) -> bool:
        """Whether it may pass, although its status or its being about credentials says not."""
        raise NotImplementedError

    def _is_wrong_setting(self, error: Exception) -> bool:
        """Whether the client's configuration is at fault."""
        return False

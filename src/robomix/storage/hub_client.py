"""Every request to the Hub: few at once, timed out, tried again, and failing in plain words.

Which calls huggingface_hub retries, and for which errors, differs by version. So tenacity stands
behind every call, and the client's own retries only make a try last longer.
"""

import errno
import functools
import os
import re
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlsplit

from robomix.errors import DataError, warn
from robomix.storage.caches import bounded_cache
from robomix.threads import AbandonedError, interruptibly, require_needed

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

PARALLEL_REQUESTS = 16
ROOM_ADVICE = "Make room there, or set HF_HUB_CACHE to a writable folder."
_BUSY = (408, 429, 500, 502, 503, 504)
# What a file server may answer to a signed address that is no longer valid.
_EXPIRED = (400, 401, 403, 404, 410)
_MOST_SIGNED_ADDRESSES = 20_000
# The Hub counts requests in windows of five minutes, and the waits between ten tries outlast one.
_TRIES_WHEN_BUSY = 10
_TRIES_WHEN_DROPPED = 4
_LAST_TRY_AFTER_S = 900
# The Hub may think longer about a page of a large listing than about a file.
_LISTING_PATIENCE = 3
_SLOWEST_BYTES_PER_S = 20_000
_NO_ROUTE = (errno.ECONNREFUSED, errno.ENETUNREACH, errno.EHOSTUNREACH)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

# By process, since a forked child has none of the threads that hold its parent's slots.
_slots: dict[int, threading.BoundedSemaphore] = {}


class OfflineError(DataError):
    """The Hub gave no answer, or HF_HUB_OFFLINE forbids asking it."""


class AbsentError(DataError):
    """The Hub answered that the repo has no such file."""


def list_refs(repo_id: str) -> dict[str, str]:
    """The commit of each branch and tag. A tag hides a branch of the same name, as in git."""

    def request() -> dict[str, str]:
        refs = _get(_api_url(repo_id, "refs")).json()
        return {ref["name"]: ref["targetCommit"] for ref in [*refs["branches"], *refs["tags"]]}

    return _ask(repo_id, request)


def find_commit(repo_id: str, revision: str) -> str | None:
    """The full commit that `revision` names, or None if the repo has no such revision."""
    from huggingface_hub.errors import RevisionNotFoundError

    def request() -> str | None:
        try:
            return _get(_api_url(repo_id, f"revision/{quote(revision, safe='')}")).json()["sha"]
        except RevisionNotFoundError:
            return None

    return _ask(repo_id, request)


def list_files(repo_id: str, commit: str) -> dict[str, tuple[int, str]]:
    """The size and hash of every file at `commit`. A page that fails is asked for again alone."""

    def page(url: str) -> tuple[dict[str, tuple[int, str]], str | None]:
        response = _get(url)
        items = (item for item in response.json() if item["type"] == "file")
        paths = {item["path"]: (item["size"], item["oid"]) for item in items}
        return paths, response.links.get("next", {}).get("url")

    files: dict[str, tuple[int, str]] = {}
    url: str | None = _api_url(repo_id, f"tree/{commit}?recursive=true")
    while url:
        paths, url = _ask(repo_id, functools.partial(page, url))
        files |= paths
    return files


def download(
    repo_id: str,
    revision: str,
    path: str,
    *,
    cache: Path | None = None,
    folder: Path | None = None,
    kind: str = "dataset",
) -> Path:
    """Put one file, whole or not at all, into a Hub `cache` or else into a plain `folder`."""
    from huggingface_hub import hf_hub_download

    _hide_bars_per_file()
    where: dict[str, Any] = {"cache_dir": cache} if folder is None else {"local_dir": folder}
    where |= {"repo_type": kind, "revision": revision, "library_name": "robomix"}
    return Path(_ask(f"{repo_id} ({path})", lambda: hf_hub_download(repo_id, path, **where)))


def read_range(repo_id: str, commit: str, path: str, start: int, stop: int) -> bytes:
    """Exactly these bytes of a dataset's file."""
    from huggingface_hub import hf_hub_url

    def request() -> bytes:
        url = hf_hub_url(repo_id, path, repo_type="dataset", revision=commit)
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        response = _signed_address(url).get(headers)
        # A mirror may know no ranges, and send the whole file.
        data = response.content if response.status_code == 206 else response.content[start:stop]
        if len(data) != stop - start:
            raise EOFError("The answer was cut short.")
        return data

    return _ask(f"{repo_id} ({path})", request)


@dataclass
class _SignedAddress:
    """Where the Hub sends the readers of a large file. Its rate limit does not apply there."""

    hub_url: str
    signed_url: str | None = None

    def get(self, headers: dict[str, str]) -> Any:
        from huggingface_hub import get_hf_file_metadata

        if self.signed_url is None:
            response = _get(self.hub_url, headers)
            if not _is_on_hub(str(response.url)):
                self.signed_url = str(response.url)
            return response
        try:
            return _get(self.signed_url, headers)
        except Exception as error:
            if _status(error) not in _EXPIRED:
                raise
        # Asked for without a range, so that the signature cannot be limited to one.
        self.signed_url = get_hf_file_metadata(self.hub_url, timeout=_patience()).location
        return _get(self.signed_url, headers)


@bounded_cache(_MOST_SIGNED_ADDRESSES, lambda _: 1)
def _signed_address(hub_url: str) -> _SignedAddress:
    return _SignedAddress(hub_url)


def send(request: Callable[[], T], size: int = 0) -> T:
    """A call of `HfApi` that sends about `size` bytes. It raises the last try's own error.

    Those calls take no timeout, so each try runs in a thread that can be left behind. A try that
    was given up may yet arrive: `request` must be safe to repeat.
    """
    from multiprocessing import TimeoutError as NoResultError
    from multiprocessing.pool import ThreadPool

    seconds = _patience() + size / _SLOWEST_BYTES_PER_S

    def attempt() -> T:
        # Unlike an executor's, this pool's thread does not keep the process from ending.
        with ThreadPool(1) as pool:
            try:
                return pool.apply_async(request).get(seconds)
            except NoResultError:
                raise TimeoutError(f"The Hub gave no answer in {seconds:.0f} seconds.") from None

    return _retried(attempt)


def first_line(error: BaseException) -> str:
    """What an error of the client says, without its lines of advice."""
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    # The address that a download is sent on to is signed.
    return re.sub(r"(https?://[^\s?]+)\?[^\s']+", r"\1", line)


def _api_url(repo_id: str, route: str) -> str:
    from huggingface_hub import constants

    return f"{constants.ENDPOINT}/api/datasets/{repo_id}/{route}"


def _patience() -> float:
    from huggingface_hub import constants

    return _LISTING_PATIENCE * constants.HF_HUB_DOWNLOAD_TIMEOUT


def _is_on_hub(url: str) -> bool:
    from huggingface_hub import constants

    def origin(address: str) -> tuple[str, str | None, int]:
        parts = urlsplit(address)
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)

    return origin(url) == origin(constants.ENDPOINT)


def _get(url: str, headers: dict[str, str] | None = None) -> Any:
    """`HfApi`'s methods for refs and listings take no timeout, and would hang on a dead link.

    The token goes to the Hub alone. The client drops it when it is redirected to another host.
    """
    from huggingface_hub import utils

    client: Any = utils
    is_on_hub = _is_on_hub(url)
    usual = client.build_hf_headers(token=None if is_on_hub else False, library_name="robomix")
    response = client.http_backoff(
        "GET",
        url,
        headers=usual | (headers or {}),
        timeout=_patience(),
        max_retries=1,
        retry_on_exceptions=(),
        # The client logs the address that it tries again, and a signed one gives access.
        retry_on_status_codes=_BUSY if is_on_hub else (),
    )
    client.hf_raise_for_status(response)
    return response


@functools.cache
def _hide_bars_per_file() -> None:
    from huggingface_hub import constants
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if constants.HF_HUB_DISABLE_PROGRESS_BARS is None:
        disable_progress_bars("huggingface_hub.http_get")
        disable_progress_bars("huggingface_hub.xet_get")


def _ask(subject: str, request: Callable[[], T]) -> T:
    try:
        return interruptibly(lambda: _retried(request))
    except AbandonedError:
        raise
    # The client's transport, and with it the base class of its errors, differs by version.
    except Exception as error:
        kind, message = _explain(error)
        raise kind(f"{subject}: {message}") from error


def _retried(request: Callable[[], T]) -> T:
    import tenacity

    backoff = tenacity.wait_exponential(max=128)
    retrying = tenacity.Retrying(
        stop=lambda state: (
            state.attempt_number >= _tries_for(_error_of(state))
            or (state.seconds_since_start or 0) > _LAST_TRY_AFTER_S
        ),
        wait=lambda state: max(backoff(state), _asked_wait(_error_of(state))),
        retry=tenacity.retry_if_exception_type(Exception),
        before=lambda _: require_needed(),
        before_sleep=_announce,
        reraise=True,
    )
    # The limit is per user. A request keeps its slot while it waits, so that all slow down.
    with _slots.setdefault(os.getpid(), threading.BoundedSemaphore(PARALLEL_REQUESTS)):
        return retrying(request)


def _error_of(state: "RetryCallState") -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None
    return error


def _tries_for(error: BaseException) -> int:
    """Xet reports its failures as plain RuntimeErrors, so whatever may pass is tried again."""
    from huggingface_hub import constants

    if (status := _status(error)) is not None:
        return _TRIES_WHEN_BUSY if status in _BUSY else 1
    is_hopeless = constants.HF_HUB_OFFLINE or _is_local(error) or _has_no_route(error)
    return 1 if is_hopeless else _TRIES_WHEN_DROPPED


def _announce(state: "RetryCallState") -> None:
    require_needed()
    status = _status(_error_of(state))
    trouble = f"The Hub is busy (HTTP {status})" if status else "A request to the Hub broke off"
    warn(f"{trouble}; waiting, then going on.", "hub_wait", at_once=True)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those behind it: the client and its transport each wrap what they meet."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _response(error: BaseException) -> Any:
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return next((response for response in responses if response is not None), None)


def _status(error: BaseException) -> int | None:
    return getattr(_response(error), "status_code", None)


def _asked_wait(error: BaseException) -> int:
    """The seconds until a rate limit ends. The client that transformers 4 needs ignores them."""
    header = _response(error).headers.get("RateLimit", "") if _status(error) == 429 else ""
    asked = re.search(r"\bt=(\d+)", header)
    return min(int(asked[1]), _LAST_TRY_AFTER_S) if asked else 0


def _is_local(error: BaseException) -> bool:
    """Whether it is about this machine's disk."""
    return isinstance(error, OSError) and bool(error.filename or error.errno in _NO_ROOM)


def _has_no_route(error: BaseException) -> bool:
    """Whether this machine has no way to the Hub, as opposed to a connection that broke."""
    return any(
        isinstance(cause, socket.gaierror) or getattr(cause, "errno", None) in _NO_ROUTE
        for cause in _causes(error)
    )


def _explain(error: Exception) -> tuple[type[DataError], str]:
    from huggingface_hub import constants, errors

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    use_disk = "or set `root` to a copy on this machine"
    status, reason = _status(error), first_line(error)
    if constants.HF_HUB_OFFLINE:
        return OfflineError, (
            f"files must be downloaded, but HF_HUB_OFFLINE is set. Unset it, {use_disk}."
        )
    if isinstance(error, errors.GatedRepoError):
        return DataError, f"this dataset is gated. Accept its terms on its Hub page, then {log_in}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return DataError, (
            "no such dataset was found on the Hub, or it is private. Check the `repo_id`; "
            f"for a private dataset, {log_in}; for a folder on this machine, set `root`."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return DataError, (
            "the Hub does not have the pinned commit. Correct `revision`, or remove the dataset "
            "from the Hugging Face cache to pin it afresh."
        )
    if status in (401, 403):
        return DataError, (
            f"the Hub refused access (HTTP {status}). Use a token that may read it: {log_in}."
        )
    if status in _BUSY:
        return DataError, (
            f"the Hub kept answering HTTP {status}. Run again later; finished downloads are kept. "
            f"For a higher limit, {log_in}."
        )
    if status is not None:
        return AbsentError if status == 404 else DataError, f"the download failed: {reason}"
    if _is_local(error):
        return DataError, f"the download failed: {reason}. {ROOM_ADVICE}"
    return OfflineError, (
        f"files must be downloaded, but the Hub could not be reached ({reason}). "
        f"If you are offline, connect and run again, {use_disk}."
    )

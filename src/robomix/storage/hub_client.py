"""Calls to huggingface_hub, with a concurrency limit, timeouts, retries and plain errors.

The library makes the requests and retries some of them. No version retries its call for refs or
gives a listing a timeout, and the versions that transformers 4 needs give up at a rate limit. So
every call goes through `_ask`, which covers those gaps.
"""

import errno
import functools
import os
import re
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from robomix.base.errors import DataError, warn
from robomix.base.threads import AbandonedError, interruptibly, require_needed, start_daemon
from robomix.storage.caches import bounded_cache

T = TypeVar("T")

PARALLEL_REQUESTS = 16
ROOM_ADVICE = "Make room there, or set HF_HUB_CACHE to a writable folder."
_BUSY = (408, 429, 500, 502, 503, 504)
# What a file server may answer to a signed address that is no longer valid.
_EXPIRED = (400, 401, 403, 404, 410)
_MAX_SIGNED_ADDRESSES = 20_000
# The Hub counts requests in windows of five minutes, and the waits between ten tries outlast one.
_RATE_WINDOW_S = 300
_TRIES_WHEN_BUSY = 10
_TRIES_WHEN_DROPPED = 4
_LAST_TRY_AFTER_S = 900
# The Hub can take longer to answer with a page of a large listing than with a file.
_LISTING_TIMEOUT_FACTOR = 3
_FILES_PER_PAGE = 1000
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
    request = functools.partial(_api().list_repo_refs, repo_id, repo_type="dataset")
    refs = _ask(repo_id, lambda: _with_timeout(request))
    return {ref.name: ref.target_commit for ref in [*refs.branches, *refs.tags]}


def find_commit(repo_id: str, revision: str) -> str | None:
    """The full commit that `revision` names, or None if the repo has no such revision."""
    from huggingface_hub.errors import RevisionNotFoundError

    def request() -> str | None:
        try:
            return _commit_of(repo_id, revision)
        except RevisionNotFoundError:
            return None

    return _ask(repo_id, request)


def list_files(repo_id: str, commit: str) -> dict[str, tuple[int, str]]:
    """The size and hash of every file at `commit`."""
    from huggingface_hub.hf_api import RepoFile

    def request() -> list[Any]:
        # The listing retries by itself, also without a network. This call fails at once instead.
        _commit_of(repo_id, commit)
        tree = _api().list_repo_tree(repo_id, recursive=True, revision=commit, repo_type="dataset")
        items = _with_timeout(lambda: list(islice(tree, 1)))
        # A new try would start at the first page, so the library may wait out a rate limit here.
        while page := _with_timeout(lambda: list(islice(tree, _FILES_PER_PAGE)), _RATE_WINDOW_S):
            items += page
        return items

    files = (item for item in _ask(repo_id, request) if isinstance(item, RepoFile))
    return {file.path: (file.size, file.blob_id) for file in files}


def download(
    repo_id: str,
    revision: str,
    path: str,
    *,
    cache: Path | None = None,
    folder: Path | None = None,
    kind: str = "dataset",
) -> Path:
    """Download one file atomically, into a Hub `cache` or a plain `folder`. Returns its path."""
    from huggingface_hub import hf_hub_download

    _hide_bars_per_file()
    where: dict[str, Any] = {"cache_dir": cache} if folder is None else {"local_dir": folder}
    where |= {"repo_type": kind, "revision": revision, "library_name": "robomix"}
    return Path(_ask(f"{repo_id} ({path})", lambda: hf_hub_download(repo_id, path, **where)))


def read_range(repo_id: str, commit: str, path: str, start: int, stop: int) -> bytes:
    """Download exactly the bytes from `start` to `stop` of a file in a dataset repo."""
    from huggingface_hub import hf_hub_url

    def request() -> bytes:
        url = hf_hub_url(repo_id, path, repo_type="dataset", revision=commit)
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        response = _signed_address(url).get(headers)
        # A mirror may not support ranges, and send the whole file.
        data = response.content if response.status_code == 206 else response.content[start:stop]
        if len(data) != stop - start:
            raise EOFError("The answer was cut short.")
        return data

    return _ask(f"{repo_id} ({path})", request)


@dataclass
class _SignedAddress:
    """Remembers the signed URL that the Hub redirects a large file to, which has no rate limit."""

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
        # Newer clients ask for a Xet file's description in place of its address, unless told.
        found = get_hf_file_metadata(
            self.hub_url, timeout=_timeout_seconds(), headers={"Accept": "*/*"}
        )
        self.signed_url = found.location
        return _get(self.signed_url, headers)


@bounded_cache(_MAX_SIGNED_ADDRESSES, lambda _: 1)
def _signed_address(hub_url: str) -> _SignedAddress:
    return _SignedAddress(hub_url)


def send(request: Callable[[], T], size: int = 0) -> T:
    """Make an `HfApi` call that uploads about `size` bytes, with a timeout and retries.

    If every try fails, the last error is raised unchanged. A try that timed out may still arrive,
    so `request` must be safe to repeat.
    """
    return _retried(lambda: _with_timeout(request, size / _SLOWEST_BYTES_PER_S))


def first_line(error: BaseException) -> str:
    """What an error of the client says, without its lines of advice."""
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    # Drop the query of any URL, because it may hold a signature that gives access.
    return re.sub(r"(https?://[^\s?]+)\?[^\s']+", r"\1", line)


def _api() -> Any:
    from huggingface_hub import HfApi

    return HfApi(library_name="robomix")


def _commit_of(repo_id: str, revision: str) -> str:
    return (
        _api()
        .dataset_info(repo_id, revision=revision, expand=["sha"], timeout=_timeout_seconds())
        .sha
    )


def _with_timeout(request: Callable[[], T], extra_seconds: float = 0) -> T:
    """Add a timeout to a call that has none. If it expires, the call's thread is left behind."""
    outcome = start_daemon(request)
    seconds = _timeout_seconds() + extra_seconds
    if not futures.wait([outcome], seconds).done:
        raise TimeoutError(f"The Hub gave no answer in {seconds:.0f} seconds.")
    return outcome.result()


def _timeout_seconds() -> float:
    from huggingface_hub import constants

    return _LISTING_TIMEOUT_FACTOR * constants.HF_HUB_DOWNLOAD_TIMEOUT


def _is_on_hub(url: str) -> bool:
    from huggingface_hub import constants

    def origin(address: str) -> tuple[str, str | None, int]:
        parts = urlsplit(address)
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)

    return origin(url) == origin(constants.ENDPOINT)


def _get(url: str, headers: dict[str, str]) -> Any:
    """Send a GET request. The user's token is sent only to the Hub, and dropped on a redirect."""
    from huggingface_hub import utils

    client: Any = utils
    token = None if _is_on_hub(url) else False
    headers = client.build_hf_headers(token=token, library_name="robomix") | headers
    # Not `http_backoff`, which logs the address that it retries. A signed one gives access.
    response = client.get_session().get(url, headers=headers, timeout=_timeout_seconds())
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
    """Call `request` with retries, and turn a failure into a `DataError` that names `subject`."""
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

    def wait(state: Any) -> float:
        return max(
            tenacity.wait_exponential(max=128)(state), _rate_limit_wait(state.outcome.exception())
        )

    def is_out_of_tries(state: Any) -> bool:
        is_late = state.seconds_since_start > _LAST_TRY_AFTER_S
        return is_late or state.attempt_number >= _tries_for(state.outcome.exception())

    retrying = tenacity.Retrying(
        stop=is_out_of_tries,
        wait=wait,
        before=lambda _: require_needed(),
        before_sleep=_warn_of_retry,
        reraise=True,
    )
    # The limit is per user. A request keeps its slot while it waits, so that all slow down.
    with _slots.setdefault(os.getpid(), threading.BoundedSemaphore(PARALLEL_REQUESTS)):
        return retrying(request)


def _tries_for(error: BaseException) -> int:
    """How many times to try a request that fails with `error`.

    Xet reports its failures as plain RuntimeErrors, so any error that may be temporary is retried.
    """
    from huggingface_hub import constants

    status = _status(error)
    if status is not None:
        return _TRIES_WHEN_BUSY if status in _BUSY else 1
    is_hopeless = constants.HF_HUB_OFFLINE or _is_disk_error(error) or _has_no_route(error)
    return 1 if is_hopeless else _TRIES_WHEN_DROPPED


def _warn_of_retry(state: Any) -> None:
    require_needed()
    status = _status(state.outcome.exception())
    trouble = (
        f"The Hub is busy (HTTP {status})" if status else ("A request to the Hub was interrupted")
    )
    warn(f"{trouble}. Waiting, then trying again.", "hub_wait", at_once=True)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its causes. The client and its transport each wrap the original error."""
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


def _rate_limit_wait(error: BaseException) -> int:
    """The seconds until a rate limit ends. The client that transformers 4 needs ignores them."""
    header = _response(error).headers.get("RateLimit", "") if _status(error) == 429 else ""
    asked = re.search(r"\bt=(\d+)", header)
    return min(int(asked[1]), _LAST_TRY_AFTER_S) if asked else 0


def _is_disk_error(error: BaseException) -> bool:
    """Whether the error comes from this machine's disk, and not from the network."""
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
            "no such dataset was found on the Hub, or it is private. Check the `repo_id`. For a "
            f"private dataset, {log_in}. For a folder on this machine, set `root`."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return DataError, (
            "the Hub does not have the pinned commit. Correct `revision`, or remove the dataset "
            "from the Hugging Face cache to pin a new commit."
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
    if _is_disk_error(error):
        return DataError, f"the download failed: {reason}. {ROOM_ADVICE}"
    return OfflineError, (
        f"files must be downloaded, but the Hub could not be reached ({reason}). "
        f"If you are offline, connect and run again, {use_disk}."
    )

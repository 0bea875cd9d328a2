"""Every request to the Hub: few at once, backing off together, and failing in plain words."""

import functools
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from robomix.errors import DataError, warn

T = TypeVar("T")

PARALLEL_REQUESTS = 16
_ATTEMPTS = 8
_BUSY = (429, 500, 502, 503, 504)
# The Hub counts requests in windows of five minutes.
_LONGEST_WAIT_S = 330.0

_slots = threading.BoundedSemaphore(PARALLEL_REQUESTS)


class _Pause:
    """The limit is per user, so when one thread is told to wait, all of them do."""

    def __init__(self) -> None:
        self._until = 0.0

    def extend(self, seconds: float) -> None:
        self._until = max(self._until, time.monotonic() + seconds)

    def wait(self) -> None:
        while (left := self._until - time.monotonic()) > 0:
            time.sleep(left)


_pause = _Pause()


def list_refs(repo_id: str) -> dict[str, str]:
    """The commit of each branch and tag. A tag hides a branch of the same name, as in git."""
    refs = _ask(repo_id, lambda: _api().list_repo_refs(repo_id, repo_type="dataset"))
    return {ref.name: ref.target_commit for ref in [*refs.branches, *refs.tags]}


def find_commit(repo_id: str, revision: str) -> str | None:
    """The full commit that `revision` names, or None if the repo has no such revision."""
    from huggingface_hub.errors import RevisionNotFoundError

    def request() -> str | None:
        try:
            return _api().dataset_info(repo_id, revision=revision).sha
        except RevisionNotFoundError:
            return None

    return _ask(repo_id, request)


def list_files(repo_id: str, commit: str) -> list[str]:
    return _ask(
        repo_id, lambda: _api().list_repo_files(repo_id, repo_type="dataset", revision=commit)
    )


def download(
    repo_id: str, commit: str, path: str, *, cache: Path | None, folder: Path | None
) -> None:
    """Put one file, whole or not at all, into a Hub `cache` or else into a plain `folder`."""
    where = {"cache_dir": cache} if folder is None else {"local_dir": folder}
    _ask(
        f"{repo_id} ({path})",
        lambda: _api().hf_hub_download(
            repo_id, path, repo_type="dataset", revision=commit, **where
        ),
    )


def _api() -> Any:
    from huggingface_hub import HfApi

    _hide_bars_per_file()
    return HfApi(library_name="robomix")


@functools.cache
def _hide_bars_per_file() -> None:
    from huggingface_hub import constants
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if constants.HF_HUB_DISABLE_PROGRESS_BARS is None:
        disable_progress_bars("huggingface_hub.http_get")
        disable_progress_bars("huggingface_hub.xet_get")


def _ask(subject: str, request: Callable[[], T]) -> T:
    attempt = 0
    while True:
        attempt += 1
        try:
            with _slots:
                _pause.wait()
                return request()
        # The client's transport, and with it the base class of its errors, differs by version.
        except Exception as error:
            response = _response(error)
            status = None if response is None else response.status_code
            if status not in _BUSY or attempt == _ATTEMPTS:
                raise DataError(f"{subject}: {_explain(error, status)}") from error
            warn(f"The Hub is busy (HTTP {status}); waiting, then going on.")
            _pause.extend(_seconds_to_wait(response.headers, attempt))


def _response(error: BaseException | None) -> Any:
    """The HTTP response behind an error, which the client may have wrapped in another."""
    while error is not None:
        if (response := getattr(error, "response", None)) is not None:
            return response
        error = error.__cause__
    return None


def _seconds_to_wait(headers: Any, attempt: int) -> float:
    spent = re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", ""))
    told = spent[1] if spent else headers.get("Retry-After", "")
    return min(float(told) if told.isdecimal() else 2.0 ** (attempt - 1), _LONGEST_WAIT_S)


def _explain(error: Exception, status: int | None) -> str:
    from huggingface_hub import constants, errors

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    use_disk = "or set `root` to a copy on this machine"
    if constants.HF_HUB_OFFLINE:
        return f"files must be downloaded, but HF_HUB_OFFLINE is set. Unset it, {use_disk}."
    if isinstance(error, errors.GatedRepoError):
        return f"this dataset is gated. Accept its terms on its Hub page, then {log_in}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            "no such dataset was found on the Hub, or it is private. Check the `repo_id`; "
            f"for a private dataset, {log_in}; for a folder on this machine, set `root`."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return (
            "the Hub does not have the pinned commit. Correct `revision`, or remove the dataset "
            "from the Hugging Face cache to pin it afresh."
        )
    if status in (401, 403):
        return f"the Hub refused access (HTTP {status}). Use a token that may read it: {log_in}."
    if status in _BUSY:
        return (
            f"the Hub still answered HTTP {status} after {_ATTEMPTS} tries. Run again later; "
            f"finished downloads are kept. For a higher limit, {log_in}."
        )
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    if status is not None or (isinstance(error, OSError) and error.errno and error.filename):
        return f"the download failed: {reason}"
    return (
        f"files must be downloaded, but the Hub could not be reached ({reason}). "
        f"If you are offline, connect and run again, {use_disk}."
    )

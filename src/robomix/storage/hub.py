"""Files of dataset repos on the Hub, downloading only what is asked for and not yet on disk.

A repo is pinned to one commit the first time it is seen. The pin and the commit's list of files
are kept beside the downloads, so a later run needs no request, even to learn that a file is absent.
Offline, a snapshot that huggingface_hub downloaded stands in for both.
"""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path

from robomix.base import progress
from robomix.base.errors import ConfigError, DataError, listing, nearest, warn
from robomix.base.threads import Pool, result_of
from robomix.storage import atomic, hub_client

# Downloads wait on the network, not on a core.
PARALLEL_DOWNLOADS = hub_client.PARALLEL_REQUESTS
send = hub_client.send
COMMIT = re.compile(r"[0-9a-f]{40}")
_REPO_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]{0,95}", re.ASCII)


@dataclass(frozen=True)
class Snapshot:
    """A dataset's local folder, and the Hub commit from which its missing files are downloaded."""

    root: Path
    # None for a folder that did not come from the Hub; nothing is ever added to one.
    commit: str | None
    repo_id: str
    # The Hub cache that holds `root` as a snapshot; None if `root` is a plain folder.
    cache: Path | None = None
    # Set by `listed` if the Hub was unreachable. The files on disk then count as the whole repo.
    offline: bool = False

    def fetch(self, relative_paths: Sequence[str]) -> None:
        """Download the paths that are not on disk. Those that the repo lacks stay absent."""
        absent = [path for path in dict.fromkeys(relative_paths) if not (self.root / path).exists()]
        if not absent or self.commit is None or self.offline:
            return
        in_repo = set(self.listing())
        wanted = [path for path in absent if path in in_repo]
        if not wanted:
            return
        with Pool(PARALLEL_DOWNLOADS) as pool:
            downloads = [pool.submit(self._download, path) for path in wanted]
            for download in progress.track(downloads, "Downloading from the Hub", len(wanted)):
                result_of(download)

    def listing(self) -> list[str]:
        """The sorted paths of the repo's files at `commit`. Fetched once, then cached."""
        if self.commit is None:
            return []
        if self.offline:
            return _files_under(self.root)
        record = _records_folder(self.repo_id) / f"files-{self.commit}.json"
        files = _read_record(record)
        if not isinstance(files, list):
            files = sorted(hub_client.list_files(self.repo_id, self.commit))
            _write_record(record, files)
        return [path for path in files if stays_inside(path)]

    def listed(self) -> "Snapshot":
        """Return a snapshot whose `listing` needs no further request.

        Offline, a snapshot that another program downloaded is used as it is, with a warning. Its
        file list is not cached, because it may be incomplete. The next run that reaches the Hub
        completes it.
        """
        try:
            self.listing()
        except hub_client.OfflineError:
            if not _files_under(self.root):
                raise
            warn(
                f"{self.repo_id}: the Hub cannot be reached, so the download in {self.root} is "
                "used as it is. If that download is incomplete, go online and run again.",
                "hub_offline",
                self.repo_id,
            )
            return replace(self, offline=True)
        return self

    def _download(self, path: str) -> None:
        assert self.commit is not None
        folder = self.root if self.cache is None else None
        hub_client.download(self.repo_id, self.commit, path, cache=self.cache, folder=folder)


def snapshot(repo_id: str, commit: str, cache: Path | None = None) -> Snapshot:
    """The snapshot of `commit` in `cache` (by default huggingface_hub's). It may not exist yet."""
    cache = cache or _hub_cache()
    return Snapshot(repo_folder(cache, repo_id) / "snapshots" / commit, commit, repo_id, cache)


def file_versions(repo_id: str, commit: str) -> dict[str, tuple[int, str]]:
    """The size in bytes and the hash of each file at `commit`. Fetched once, then cached."""
    record = _records_folder(repo_id) / f"sizes-{commit}.json"
    files = _read_record(record)
    if not isinstance(files, dict):
        files = hub_client.list_files(repo_id, commit)
        _write_record(record, files)
    return files


def download_files(repo_id: str, patterns: Sequence[str], revision: str | None = None) -> Path:
    """Download a dataset repo's files that match any glob in `patterns`. Returns the folder."""
    require_valid(repo_id)
    patterns = [patterns] if isinstance(patterns, str) else patterns
    location = snapshot(repo_id, pin(repo_id, revision or "main", ())).listed()
    files = location.listing()
    wanted = [path for path in files if any(fnmatchcase(path, pattern) for pattern in patterns)]
    if not wanted:
        raise DataError(
            f"{repo_id} has no file that matches {listing(patterns)}. "
            f"Its files are: {listing(files)}."
        )
    location.fetch(wanted)
    return location.root


def download_model(repo_id: str, required: str, one_of: Sequence[str]) -> Path:
    """Download files from a model repo's main branch, and return their folder.

    A failure is a `ConfigError`, because the id may really be a mistyped folder name.

    Args:
        required: a file that the repo must have.
        one_of: alternative files, of which the first that the repo has is downloaded.
    """
    try:
        root = hub_client.download(repo_id, "main", required, kind="model").parent
        for path in one_of:
            if not any((root / name).exists() for name in one_of):
                # A snapshot is named for its commit, which the second file must share.
                with suppress(hub_client.AbsentError):
                    hub_client.download(repo_id, root.name, path, kind="model")
    except DataError as error:
        raise ConfigError(
            f"{repo_id!r} is not a local folder, and downloading it from the Hub failed: "
            f"{hub_client.first_line(error.__cause__ or error)} Check the name and the "
            "connection. For a private repository, run `hf auth login`."
        ) from error
    return root


def pin(repo_id: str, revision: str | None, defaults: Sequence[str]) -> str:
    """Resolve a revision to a commit, and remember it so that later runs get the same commit.

    Args:
        revision: a tag, branch or commit, or None to use `defaults`.
        defaults: names of tags or branches, of which the first that the repo has is used.
    """
    if revision is not None and COMMIT.fullmatch(revision):
        return revision
    name = "default" if revision is None else sha256(revision.encode()).hexdigest()[:16]
    record = _records_folder(repo_id) / f"pin-{name}.json"
    commit = _read_record(record)
    if isinstance(commit, str) and COMMIT.fullmatch(commit):
        return commit
    try:
        commit = _resolve(repo_id, revision, defaults)
    except hub_client.OfflineError:
        commit = _downloaded_commit(repo_id, revision, defaults)
        if commit is None:
            raise
        # A cache that is shared among offline machines is often read-only.
        with suppress(DataError):
            _write_record(record, commit)
        return commit
    if not COMMIT.fullmatch(commit):
        raise DataError(
            f"{repo_id}: the Hub answered with {commit!r}, which is not a commit hash. Check "
            "HF_ENDPOINT."
        )
    _write_record(record, commit)
    return commit


def require_valid(repo_id: str) -> None:
    """Raise a `ConfigError` unless `repo_id` is a Hub id, before it is used in a path or a URL."""
    if not _REPO_ID.fullmatch(repo_id) or ".." in repo_id or "--" in repo_id:
        raise ConfigError(
            f"{repo_id!r} is not a Hub id, which looks like 'lerobot/pusht'. "
            "For a folder on this machine, set `root`."
        )


def repo_folder(cache: Path, repo_id: str) -> Path:
    """The folder of a repo's snapshots and refs, in a cache with huggingface_hub's layout."""
    return cache / f"datasets--{repo_id.replace('/', '--')}"


def cached_commits(cache: Path, repo_id: str) -> dict[str, list[str]]:
    """The commits that have a snapshot in `cache`, sorted, each with the refs that lead to it."""
    folder = repo_folder(cache, repo_id)
    commits: dict[str, list[str]] = {
        path.name: []
        for path in sorted(folder.glob("snapshots/*"))
        if COMMIT.fullmatch(path.name) and path.is_dir()
    }
    for ref in folder.glob("refs/**/*"):
        commit = commit_in(ref)
        if commit in commits:
            commits[commit].append(ref.relative_to(folder / "refs").as_posix())
    return commits


def commit_in(path: Path) -> str | None:
    """The commit on the first line of one of huggingface_hub's records, if it is readable."""
    try:
        first_line = path.read_text().partition("\n")[0].strip()
    except (OSError, ValueError):
        return None
    return first_line if COMMIT.fullmatch(first_line) else None


# huggingface_hub knows its folders, but importing it would slow every run from disk.
def hf_home() -> Path:
    """The folder under which Hugging Face's libraries keep their files."""
    caches = folder_in("XDG_CACHE_HOME") or Path.home() / ".cache"
    return folder_in("HF_HOME") or caches / "huggingface"


def folder_in(variable: str) -> Path | None:
    """The folder that an environment variable names, read as huggingface_hub reads it."""
    value = os.environ.get(variable)
    return Path(os.path.expandvars(value)).expanduser().absolute() if value else None


def _hub_cache() -> Path:
    return folder_in("HF_HUB_CACHE") or folder_in("HUGGINGFACE_HUB_CACHE") or hf_home() / "hub"


def _records_folder(repo_id: str) -> Path:
    """Where pins and listings are kept: removing a repo from the cache removes them too."""
    return repo_folder(_hub_cache(), repo_id) / ".robomix"


def stays_inside(path: str) -> bool:
    """Whether a repo's file name is a path within its folder, on every platform."""
    has_drive = path[1:2] == ":"
    odd_part = any(part in ("", ".", "..") for part in path.split("/"))
    return not (has_drive or odd_part or "\\" in path or "\0" in path)


def _resolve(repo_id: str, revision: str | None, defaults: Sequence[str]) -> str:
    refs = hub_client.list_refs(repo_id)
    for name in defaults if revision is None else [revision]:
        if name in refs:
            return refs[name]
    # A short commit or a pull request is a revision too, but is not among the refs.
    commit = None if revision is None else hub_client.find_commit(repo_id, revision)
    if commit:
        return commit
    wanted = listing(defaults) if revision is None else repr(revision)
    raise DataError(
        f"{repo_id} has no tag, branch or commit {wanted}. Set `revision` to one that it has. "
        + nearest(revision or "", sorted(refs))
    )


def _downloaded_commit(repo_id: str, revision: str | None, defaults: Sequence[str]) -> str | None:
    """Like `_resolve`, but offline: it looks only at the snapshots in huggingface_hub's cache."""
    commits = cached_commits(_hub_cache(), repo_id)
    refs = {name: commit for commit, names in commits.items() for name in names}
    if revision is None:
        return next((refs[name] for name in defaults if name in refs), None)
    return refs.get(revision)


def _files_under(root: Path) -> list[str]:
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


def _read_record(record: Path) -> object:
    try:
        saved = json.loads(record.read_bytes())
        return saved["value"] if saved["format"] == 1 else None
    except (OSError, ValueError, TypeError, KeyError):
        return None  # Asking the Hub again replaces a damaged record.


def _write_record(record: Path, value: object) -> None:
    try:
        atomic.write_json(record, {"format": 1, "value": value})
    except OSError as error:
        raise DataError(f"Cannot write {record} ({error}). {hub_client.ROOM_ADVICE}") from None

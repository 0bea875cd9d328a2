"""From a `repo_id` to a folder on disk, downloading only what is asked for and not yet there.

A repo is pinned to one commit the first time it is seen. The pin and the commit's list of files
are kept beside the downloads, so a later run needs no request, even to learn that a file is absent.
"""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from robomix import atomic, progress
from robomix.errors import DataError, listing, nearest
from robomix.sources import hub_caches, hub_client
from robomix.sources.hub_caches import COMMIT, Copy


@dataclass(frozen=True)
class Location:
    """A dataset's folder, and where the files that it lacks come from."""

    root: Path
    # None for a folder that did not come from the Hub; nothing is ever added to one.
    commit: str | None
    repo_id: str
    # The Hub cache that holds `root` as a snapshot; None if `root` is a plain folder.
    cache: Path | None = None

    def fetch(self, relative_paths: Sequence[str]) -> None:
        """Download the paths that are not on disk. Those that the repo lacks stay absent."""
        absent = [path for path in dict.fromkeys(relative_paths) if not (self.root / path).exists()]
        if not absent or self.commit is None:
            return
        in_repo = set(self.listing())
        wanted = [path for path in absent if path in in_repo]
        if not wanted:
            return
        pool = ThreadPoolExecutor(hub_client.PARALLEL_REQUESTS)
        try:
            downloads = pool.map(self._download, wanted)
            for _ in progress.track(downloads, "Downloading from the Hub", len(wanted)):
                pass
        finally:
            pool.shutdown(cancel_futures=True)

    def listing(self) -> list[str]:
        """The repo's files at `commit`, sorted. Only the first call ever made needs the Hub."""
        if self.commit is None:
            return []
        note = hub_caches.notes_folder(self.repo_id) / f"files-{self.commit}.json"
        files = _recall(note)
        if not isinstance(files, list):
            files = sorted(hub_client.list_files(self.repo_id, self.commit))
            _remember(note, files)
        return [path for path in files if hub_caches.stays_inside(path)]

    def _download(self, path: str) -> None:
        assert self.commit is not None
        folder = self.root if self.cache is None else None
        hub_client.download(self.repo_id, self.commit, path, cache=self.cache, folder=folder)


def locate(repo_id: str, revision: str | None) -> Location:
    """Find a LeRobot dataset, with its metadata on disk. Safe to call from many threads.

    A copy in LeRobot's or OpenTau's cache wins, unless it is known to be another revision.
    Without a `revision`, a download takes the newest version tag that robomix reads.
    """
    hub_caches.require_valid(repo_id)
    copies = hub_caches.copies(repo_id)
    copy = next((copy for copy in copies if revision is None or revision in copy.revisions), None)
    if copy is None:
        commit = _pin(repo_id, revision, hub_caches.VERSIONS)
        same = (copy for copy in copies if copy.commit == commit)
        copy = next(same, hub_caches.snapshot(repo_id, commit))
    location = _location(repo_id, copy)
    if copy.commit is not None and not (copy in copies and hub_caches.has_metadata(copy.root)):
        _fetch_metadata(location)
    return location


def download_files(repo_id: str, patterns: Sequence[str], revision: str | None = None) -> Path:
    """The folder of a plain dataset repo, with every file that matches a glob in `patterns`."""
    hub_caches.require_valid(repo_id)
    patterns = [patterns] if isinstance(patterns, str) else patterns
    commit = _pin(repo_id, revision or "main", ())
    location = _location(repo_id, hub_caches.snapshot(repo_id, commit))
    files = location.listing()
    wanted = [path for path in files if any(fnmatchcase(path, pattern) for pattern in patterns)]
    if not wanted:
        raise DataError(
            f"{repo_id} has no file that matches {listing(patterns)}. "
            f"Its files are: {listing(files)}."
        )
    location.fetch(wanted)
    return location.root


def _location(repo_id: str, copy: Copy) -> Location:
    return Location(copy.root, copy.commit, repo_id, copy.cache)


def _fetch_metadata(location: Location) -> None:
    files = location.listing()
    if "meta/info.json" not in files:
        nested = [path.removesuffix("/meta/info.json") for path in files if _is_nested_info(path)]
        advice = (
            f"It holds datasets in {listing(nested)}: download one and set `root` to its folder."
            if nested
            else "Check the `repo_id` and `revision`."
        )
        raise DataError(
            f"{location.repo_id} is not a LeRobot dataset: it has no meta/info.json. {advice}"
        )
    location.fetch([path for path in files if _is_needed_metadata(path)])


def _is_nested_info(path: str) -> bool:
    return path.endswith("/meta/info.json")


def _is_needed_metadata(path: str) -> bool:
    # Stored statistics are never used, and are often the largest files in meta/.
    is_table = path.endswith((".json", ".jsonl", ".parquet"))
    return path.startswith("meta/") and is_table and "stats" not in path


def _pin(repo_id: str, revision: str | None, defaults: Sequence[str]) -> str:
    """The commit that `revision`, or else the first of `defaults`, meant when first asked for."""
    if revision is not None and COMMIT.fullmatch(revision):
        return revision
    note = hub_caches.pin_file(repo_id, revision)
    commit = _recall(note)
    if isinstance(commit, str) and COMMIT.fullmatch(commit):
        return commit
    commit = _resolve(repo_id, revision, defaults)
    if not COMMIT.fullmatch(commit):
        raise DataError(f"{repo_id}: the Hub gave {commit!r} as a commit. Check HF_ENDPOINT.")
    _remember(note, commit)
    return commit


def _resolve(repo_id: str, revision: str | None, defaults: Sequence[str]) -> str:
    refs = hub_client.list_refs(repo_id)
    for name in defaults if revision is None else [revision]:
        if name in refs:
            return refs[name]
    # A short commit or a pull request is a revision too, but is not among the refs.
    if revision is not None and (commit := hub_client.find_commit(repo_id, revision)):
        return commit
    wanted = listing(defaults) if revision is None else repr(revision)
    raise DataError(
        f"{repo_id} has no tag, branch or commit {wanted}. Set `revision` to one that it has. "
        + nearest(revision or "", sorted(refs))
    )


def _recall(note: Path) -> object:
    try:
        saved = json.loads(note.read_bytes())
        return saved["value"] if saved["format"] == 1 else None
    except (OSError, ValueError, TypeError, KeyError):
        return None  # Asking the Hub again replaces a damaged note.


def _remember(note: Path, value: object) -> None:
    atomic.write_json(note, {"format": 1, "value": value})

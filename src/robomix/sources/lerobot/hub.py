"""Finding the folder of a `repo_id`: a copy in LeRobot's or OpenTau's cache, or a new download."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from robomix.base.errors import DataError, listing
from robomix.storage import hub

# Best first. A v3.0 dataset has far fewer files, and so costs far fewer requests.
_VERSIONS = ("v3.0", "v2.1", "v2.0", "main", "master")


class _Copy(NamedTuple):
    """A folder that holds some or all of a dataset."""

    snapshot: hub.Snapshot
    # The values of `revision` that it is known to satisfy.
    revisions: frozenset[str]


def locate(repo_id: str, revision: str | None) -> hub.Snapshot:
    """Find a LeRobot dataset, with its metadata on disk. Safe to call from many threads.

    A copy in LeRobot's or OpenTau's cache wins, unless it is known to be another revision.
    Without a `revision`, a download takes the newest version tag that robomix reads.
    """
    hub.require_valid(repo_id)
    copies = list(_copies(repo_id))
    local = [copy.snapshot for copy in copies]
    found = next((c.snapshot for c in copies if revision is None or revision in c.revisions), None)
    if found is None:
        commit = hub.pin(repo_id, revision, _VERSIONS)
        found = next((s for s in local if s.commit == commit), hub.snapshot(repo_id, commit))
    if found.commit is not None and not (found in local and _has_metadata(found.root)):
        found = found.listed()
        _fetch_metadata(found)
    return found


def _fetch_metadata(location: hub.Snapshot) -> None:
    files = location.listing()
    if location.offline and not _has_metadata(location.root):
        raise DataError(
            f"{location.repo_id}: the download in {location.root} lacks some files of meta/, and "
            "the Hub cannot be reached. Go online, unset HF_HUB_OFFLINE if it is set, and run "
            "again."
        )
    if "meta/info.json" not in files:
        nested = [path.removesuffix("/meta/info.json") for path in files if _is_nested_info(path)]
        advice = (
            f"It holds datasets in {listing(nested)}: set `root` to hf://datasets/"
            f"{location.repo_id}/{nested[0]}."
            if nested
            else f"Check the `repo_id` and `revision`. For another format, set `root` to hf://datasets/"
            f"{location.repo_id}."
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


def _copies(repo_id: str) -> Iterator[_Copy]:
    """The copies in LeRobot's and OpenTau's caches, best first."""
    for variable, name in (("HF_LEROBOT_HOME", "lerobot"), ("HF_OPENTAU_HOME", "opentau")):
        home = hub.folder_in(variable) or hub.hf_home() / name
        yield from _plain_copy(repo_id, home / repo_id)
        yield from _snapshots(repo_id, home / "hub")


def _has_metadata(root: Path) -> bool:
    """Whether `meta/` is complete. An interrupted download may have left only part of it."""
    patterns = ("info.json", "tasks.*")
    episodes = (root / "meta/episodes.jsonl").exists() or _has_match(
        root, "meta/episodes/*/*.parquet"
    )
    return episodes and all(_has_match(root / "meta", pattern) for pattern in patterns)


def _plain_copy(repo_id: str, root: Path) -> Iterator[_Copy]:
    if not (root / "meta/info.json").is_file():
        return
    # huggingface_hub records the commit of each file that it downloads into a plain folder.
    commit = hub.commit_in(root / ".cache/huggingface/download/meta/info.json.metadata")
    if commit is None and not _has_match(root, "data/**/*.parquet"):
        return  # It has only metadata of an unknown commit, which downloaded rows may not match.
    revisions = frozenset(name for name in (commit, _format_version(root)) if name)
    yield _Copy(hub.Snapshot(root, commit, repo_id), revisions)


def _snapshots(repo_id: str, cache: Path) -> Iterator[_Copy]:
    commits = hub.cached_commits(cache, repo_id)
    best_first = [commit for name in _VERSIONS for commit in commits if name in commits[commit]]
    for commit in dict.fromkeys([*best_first, *commits]):
        yield _Copy(hub.snapshot(repo_id, commit, cache), frozenset([commit, *commits[commit]]))


def _format_version(root: Path) -> str | None:
    try:
        return str(json.loads((root / "meta/info.json").read_bytes())["codebase_version"])
    except (OSError, ValueError, TypeError, KeyError):
        return None  # The reader says what is wrong with the file.


def _has_match(folder: Path, pattern: str) -> bool:
    return next(folder.glob(pattern), None) is not None

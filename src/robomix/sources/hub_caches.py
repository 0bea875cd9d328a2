"""Where copies of Hub datasets lie on this machine. Nothing here makes a request."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from robomix.errors import ConfigError

# Best first. A v3.0 dataset has far fewer files, and so costs far fewer requests.
VERSIONS = ("v3.0", "v2.1", "v2.0", "main", "master")
COMMIT = re.compile(r"[0-9a-f]{40}")
_REPO_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]{0,95}", re.ASCII)


@dataclass(frozen=True)
class Copy:
    """A folder that holds some or all of a dataset."""

    root: Path
    commit: str | None
    # The Hub cache that holds `root` as a snapshot; None for a plain folder.
    cache: Path | None
    # The values of `revision` that this copy is known to satisfy.
    revisions: frozenset[str] = frozenset()


def require_valid(repo_id: str) -> None:
    """Refuse what is not a Hub id, before it becomes part of a path or a URL."""
    if not _REPO_ID.fullmatch(repo_id) or ".." in repo_id or "--" in repo_id:
        raise ConfigError(
            f"{repo_id!r} is not a Hub id, which looks like 'lerobot/pusht'. "
            "For a folder on this machine, set `root`."
        )


def stays_inside(path: str) -> bool:
    """Whether a repo's file name is a path within its folder, on every platform."""
    has_drive = path[1:2] == ":"
    odd_part = any(part in ("", ".", "..") for part in path.split("/"))
    return not (has_drive or odd_part or "\\" in path or "\0" in path)


def copies(repo_id: str) -> list[Copy]:
    """The copies in LeRobot's and OpenTau's caches, best first."""
    found: list[Copy] = []
    for variable, name in (("HF_LEROBOT_HOME", "lerobot"), ("HF_OPENTAU_HOME", "opentau")):
        home = _folder(variable) or _hf_home() / name
        found.extend(_plain_copy(home / repo_id))
        found.extend(_snapshots(repo_id, home / "hub"))
    return found


def snapshot(repo_id: str, commit: str) -> Copy:
    """Where huggingface_hub's own cache keeps `commit`. The folder may not exist yet."""
    cache = _hub_cache()
    return Copy(_repo_folder(cache, repo_id) / "snapshots" / commit, commit, cache)


def notes_folder(repo_id: str) -> Path:
    """Where pins and listings are kept: removing a repo from the cache removes them too."""
    return _repo_folder(_hub_cache(), repo_id) / ".robomix"


def pin_file(repo_id: str, revision: str | None) -> Path:
    name = "default" if revision is None else sha256(revision.encode()).hexdigest()[:16]
    return notes_folder(repo_id) / f"pin-{name}.json"


def has_metadata(root: Path) -> bool:
    """False if a download stopped before the metadata was whole."""
    patterns = ("info.json", "tasks.*")
    episodes = (root / "meta/episodes.jsonl").exists() or _any(root, "meta/episodes/*/*.parquet")
    return episodes and all(_any(root / "meta", pattern) for pattern in patterns)


def _plain_copy(root: Path) -> Iterator[Copy]:
    if not (root / "meta/info.json").is_file():
        return
    # huggingface_hub records the commit of each file that it downloads into a plain folder.
    commit = _commit_in(root / ".cache/huggingface/download/meta/info.json.metadata")
    if commit is None and not _any(root, "data/**/*.parquet"):
        return  # Metadata alone, of an unknown commit: no download is sure to match it.
    revisions = frozenset(name for name in (commit, _format_version(root)) if name)
    yield Copy(root, commit, None, revisions)


def _snapshots(repo_id: str, cache: Path) -> Iterator[Copy]:
    folder = _repo_folder(cache, repo_id)
    refs = {ref.name: _commit_in(ref) for ref in folder.glob("refs/*")}
    best_first = [refs[name] for name in VERSIONS if name in refs]
    commits = [*best_first, *sorted(path.name for path in folder.glob("snapshots/*"))]
    for commit in dict.fromkeys(commits):
        if commit and COMMIT.fullmatch(commit) and (folder / "snapshots" / commit).is_dir():
            names = [name for name, target in refs.items() if target == commit]
            yield Copy(folder / "snapshots" / commit, commit, cache, frozenset([commit, *names]))


def _commit_in(path: Path) -> str | None:
    try:
        first_line = path.read_text().partition("\n")[0].strip()
    except (OSError, ValueError):
        return None
    return first_line if COMMIT.fullmatch(first_line) else None


def _format_version(root: Path) -> str | None:
    try:
        return str(json.loads((root / "meta/info.json").read_bytes())["codebase_version"])
    except (OSError, ValueError, TypeError, KeyError):
        return None  # The reader says what is wrong with the file.


def _any(folder: Path, pattern: str) -> bool:
    return next(folder.glob(pattern), None) is not None


def _repo_folder(cache: Path, repo_id: str) -> Path:
    return cache / f"datasets--{repo_id.replace('/', '--')}"


# huggingface_hub knows these two folders, but importing it would slow every run from disk.
def _hub_cache() -> Path:
    return _folder("HF_HUB_CACHE") or _folder("HUGGINGFACE_HUB_CACHE") or _hf_home() / "hub"


def _hf_home() -> Path:
    caches = _folder("XDG_CACHE_HOME") or Path.home() / ".cache"
    return _folder("HF_HOME") or caches / "huggingface"


def _folder(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(os.path.expandvars(value)).expanduser().absolute() if value else None

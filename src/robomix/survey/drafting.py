"""`init`: find the datasets, measure them as `check` does, group them, and write the file."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from typing_extensions import TypedDict

from robomix import limits
from robomix.config import EntryConfig, load_mixture
from robomix.engine import Engine, LocalEngine
from robomix.errors import ConfigError, DataError, listing, warn
from robomix.mixture import base_name
from robomix.records import SkippedDataset
from robomix.sources import is_dataset
from robomix.storage import AnyPath, atomic, locate, parse_address
from robomix.survey.cameras import assign_slots
from robomix.survey.draft import Draft
from robomix.survey.folders import Search
from robomix.survey.grouping import form_heads
from robomix.survey.measuring import Measurer, explain_exclusions
from robomix.survey.writing import mixture_text

_Place = str | os.PathLike[str]


class WrittenDataset(TypedDict):
    name: str
    head: str
    episodes: int
    frames: int
    excluded_episodes: list[int]
    # The kinds of fault that those episodes have, as `robomix check` names them.
    faults: list[str]
    # The cameras that are used, and those that are left out because they have no video.
    cameras: list[str]
    cameras_without_videos: list[str]
    # Its comments: what was chosen for it, and what is only guessed.
    choices: list[str]
    guesses: list[str]


class InitReport(TypedDict):
    """What `robomix init --json` prints."""

    # The file that was written.
    path: str
    datasets: list[WrittenDataset]
    # Datasets that cannot be used, and folders that held none.
    skipped: list[SkippedDataset]


def init(
    folder: _Place | Sequence[_Place],
    out: _Place = "mixture.yaml",
    *,
    force: bool = False,
    images: bool = True,
    engine: Engine | None = None,
) -> InitReport:
    """Write a commented mixture of every dataset under a folder, which fits unedited.

    >>> robomix.init("~/data", "mixture.yaml")
    >>> bundle = robomix.fit(robomix.Mixture.open("mixture.yaml"))

    Datasets share a head only if `check` finds no mismatch between them. Nothing is converted:
    what their numbers may mean is written as comments. Broken episodes are excluded, and so are
    those whose video is missing, too short or suspect. Cameras without any video are left out.
    Broken datasets are left out with a warning. Videos are judged by their index of frames.

    Args:
        folder: a folder to search, one dataset or a Hub id; or several of these.
        out: the YAML file to write. Roots are relative to it.
        force: replace `out` if it exists.
        images: whether to look at the videos. If not, none of them costs an episode or a camera.
        engine: where the datasets are read; this machine's cores by default.
    """
    path, engine = Path(out).expanduser(), engine or LocalEngine()
    _require_free(path, force)
    drafts, left_out = _find([folder] if isinstance(folder, str | os.PathLike) else folder)
    measurer = Measurer(engine, images)
    measurer.prepare(drafts)
    left_out = {d.name: d.error for d in drafts if d.error} | left_out
    if not (usable := [draft for draft in drafts if not draft.error]):
        name, reason = next(iter(left_out.items()), ("", ""))
        raise DataError(f"No usable dataset was found, so nothing was written. {name}: {reason}")
    for draft in usable:
        explain_exclusions(draft)
    heads = form_heads(usable, measurer.config(usable[:1]))
    assign_slots(usable)
    text = mixture_text(heads, left_out, path.parent.resolve())
    _require_free(path, force)
    atomic.write_text(path, text)
    if broken := [draft.name for draft in drafts if draft.error]:
        warn(f"Left out as unusable: {listing(broken)}. The end of {path} says why.")
    return {
        "path": str(path),
        "datasets": [_written(draft, head.key) for head in heads for draft in head.drafts],
        "skipped": [{"name": name, "reason": reason} for name, reason in left_out.items()],
    }


def _require_free(path: Path, force: bool) -> None:
    if path.is_dir():
        raise ConfigError(f"{path} is a folder. Name a file to write, such as mixture.yaml.")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ConfigError(f"{path} would hold YAML with comments. End its name in .yaml.")
    if os.path.lexists(path) and not force:
        raise ConfigError(f"{path} exists. Name another file, or replace it with --force.")


def _find(places: Sequence[_Place]) -> tuple[list[Draft], dict[str, str]]:
    """A uniquely named draft for each dataset; and why some folders gave none."""
    if not places:
        raise ConfigError("Give a folder of datasets, or Hub ids.")
    search, repos = Search(), {}
    for text in (os.fspath(place) for place in places):
        if address := parse_address(text):
            search.add(locate(address))
        elif text.strip() and (path := Path(os.path.expanduser(text))).exists():  # noqa: PTH111
            if not (path.is_dir() or is_dataset(path)):
                raise ConfigError(f"{text} is no dataset. Give a folder of datasets, or Hub ids.")
            search.add(path.resolve())
        elif repo_id := load_mixture(text).datasets[0].repo_id:
            repos[repo_id] = Draft(repo_id, {"repo_id": repo_id})
        else:
            raise ConfigError(f"{text} does not exist. Give a folder of datasets, or Hub ids.")
    roots = search.datasets
    if len(roots) + len(repos) > limits.ENTRIES:
        raise ConfigError(f"That is over {limits.ENTRIES:,} datasets. Name a smaller folder.")
    own = [base_name(EntryConfig.model_validate({"root": str(root)})) for root in roots]
    drafts = [
        Draft(name, {"root": root} | ({} if name == usual else {"name": name}))
        for root, usual, name in zip(roots, own, _unique(own, roots, set(repos)), strict=True)
    ]
    passed_over = {str(path): reason for path, reason in search.passed_over.items()}
    return [*drafts, *repos.values()], passed_over


def _unique(names: list[str], roots: list[AnyPath], taken: set[str]) -> list[str]:
    """Names that repeat gain their folders' parents. A counter would shift as datasets come."""
    names = [name.strip() or "dataset" for name in names]
    for depth in range(2, max((len(root.parts) for root in roots), default=0) + 1):
        counts = Counter([*names, *taken])
        names = [
            name if counts[name] == 1 else "/".join(root.parts[-depth:]).strip()
            for name, root in zip(names, roots, strict=True)
        ]
    # A name is text, which a folder's need not be.
    names = [name.encode(errors="replace").decode() for name in names]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}#{n}" for n, name in enumerate(names)]


def _written(draft: Draft, head: str) -> WrittenDataset:
    return {
        "name": draft.name,
        "head": head,
        "episodes": len(draft.entry.whole.episodes),
        "frames": draft.entry.whole.frames,
        "excluded_episodes": draft.fields.get("excluded_episodes", []),
        "faults": list(draft.faults),
        "cameras": [
            key for key in draft.entry.cameras.values() if key not in draft.cameras_without_videos
        ],
        "cameras_without_videos": draft.cameras_without_videos,
        "choices": draft.choices,
        "guesses": draft.guesses,
    }

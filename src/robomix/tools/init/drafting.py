"""`init`: find the datasets, measure them as `check` does, group them, and write the file."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from typing_extensions import TypedDict

from robomix.base import limits
from robomix.base.errors import ConfigError, DataError, listing, warn
from robomix.bundle.pooling import Member
from robomix.engine import Engine, LocalEngine
from robomix.mixture import RobotEntry, SkippedDataset, base_name
from robomix.mixture.config import EntryConfig, load_mixture
from robomix.sources import is_dataset
from robomix.storage import AnyPath, atomic, locate, parse_address
from robomix.tools.check import survey_entries
from robomix.tools.init.cameras import assign_slots
from robomix.tools.init.copies import whole_copies
from robomix.tools.init.discovery import Search
from robomix.tools.init.draft import Draft
from robomix.tools.init.existing import ExistingFile
from robomix.tools.init.existing_heads import join_heads
from robomix.tools.init.extending import extend
from robomix.tools.init.measuring import Measurer, explain_exclusions
from robomix.tools.init.new_heads import Head, form_heads
from robomix.tools.init.writing import mixture_text

_Place = str | os.PathLike[str]


class WrittenDataset(TypedDict):
    name: str
    head: str
    episodes: int
    frames: int
    excluded_episodes: list[int | str]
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

    path: str
    # Those that this run put into the file. If there are none, the file is untouched.
    datasets: list[WrittenDataset]
    # Datasets that cannot be used, and folders that held none.
    skipped: list[SkippedDataset]
    # How many entries the file had before; 0 if it is new or was replaced.
    listed_before: int
    # The roots and Hub ids that were not added, because the user has taken their entries out.
    removed: list[str]


def init(
    folder: _Place | Sequence[_Place],
    out: _Place = "mixture.yaml",
    *,
    force: bool = False,
    images: bool = True,
    engine: Engine | None = None,
) -> InitReport:
    """Write a commented mixture of every dataset under a folder, which trains unedited.

    >>> robomix.init("~/data", "mixture.yaml")
    >>> bundle = robomix.fit(robomix.Mixture.open("mixture.yaml"))

    Datasets share a head only if `check` finds no mismatch between them. Nothing is converted:
    what their numbers may mean is written as comments. Broken episodes are excluded, and so are
    those whose video is missing, too short or suspect. Cameras without any video are left out.
    Broken datasets are left out with a warning. A dataset that only repeats the episodes of others
    is left out too. Videos are judged by their index of frames.

    If `out` exists, the datasets that are new are added to it, and all of its text stays as it is.

    Args:
        folder: a folder to search, one dataset or a Hub id; or several of these.
        out: the YAML file to write. Roots are relative to it.
        force: replace `out` if it exists, in place of adding to it.
        images: whether to look at the videos. If not, none of them costs an episode or a camera.
        engine: where the datasets are read; this machine's cores by default.
    """
    path, engine = Path(out).expanduser(), engine or LocalEngine()
    _require_yaml_file(path)
    existing = ExistingFile(path) if os.path.lexists(path) and not force else None
    found, passed_over = _find([folder] if isinstance(folder, str | os.PathLike) else folder)
    removed = []
    if existing:
        unlisted = [place for place in found if place not in existing.listed]
        removed = [str(place) for place in unlisted if place in existing.mentioned]
        found = [place for place in unlisted if place not in existing.mentioned]
    drafts = _drafts(found, existing.names if existing else set())
    measurer = Measurer(engine, images, existing.settings if existing else {})
    measurer.prepare(drafts)
    broken = {draft.name: draft.error for draft in drafts if draft.error}
    usable, left_out = [draft for draft in drafts if not draft.error], broken | passed_over
    if existing:
        heads = _add(usable, left_out, existing, measurer) if usable else []
        # Those that the file does not explain yet come first.
        left_out = dict(sorted(left_out.items(), key=lambda item: existing.leaves_out(item[0])))
    else:
        heads = _create(usable, left_out, path, measurer, force)
    if untold := [name for name in broken if not (existing and existing.leaves_out(name))]:
        where = f"{untold[0]}: {broken[untold[0]]}" if existing else f"The end of {path} says why."
        warn(f"Left out as unusable: {listing(untold)}. {where}")
    return {
        "path": str(path),
        "datasets": [_written(draft, head.key) for head in heads for draft in head.drafts],
        "skipped": [{"name": name, "reason": reason} for name, reason in left_out.items()],
        "listed_before": len(existing.config.datasets) if existing else 0,
        "removed": removed,
    }


def _create(
    drafts: list[Draft], left_out: dict[str, str], path: Path, measurer: Measurer, force: bool
) -> list[Head]:
    if not drafts:
        name, reason = next(iter(left_out.items()), ("", ""))
        raise DataError(f"No usable dataset was found, so nothing was written. {name}: {reason}")
    drafts = _without_copies(drafts, [], left_out, measurer.engine)
    heads = form_heads(drafts, measurer.config(drafts[:1]))
    for draft in drafts:
        explain_exclusions(draft)
    assign_slots(drafts)
    text = mixture_text(heads, left_out, path.parent.resolve())
    if os.path.lexists(path) and not force:
        raise ConfigError(f"{path} was created while the datasets were read. Try again.")
    atomic.write_text(path, text)
    return heads


def _add(
    drafts: list[Draft], left_out: dict[str, str], file: ExistingFile, measurer: Measurer
) -> list[Head]:
    """Add the drafts to the file. Returns their heads, without the members that it had."""
    openings, surveys = survey_entries(file.config, measurer.engine, images=False)
    listed = [opening.entry for opening in openings if isinstance(opening.entry, RobotEntry)]
    members = [Member(e, surveys[e.name]) for e in listed if surveys[e.name].is_usable]
    drafts = _without_copies(
        drafts, [member.entry for member in members], left_out, measurer.engine
    )
    if not drafts:
        return []
    heads = join_heads(drafts, members, measurer, file.config)
    joined = {draft.name for head in heads for draft in head.drafts}
    heads += form_heads([d for d in drafts if d.name not in joined], file.config, listed)
    added = [draft for head in heads for draft in head.drafts]
    for draft in added:
        explain_exclusions(draft)
        if file.leaves_out(draft.name):
            draft.choices.append(
                "This dataset is usable now, so you can delete its outdated LEFT OUT comment."
            )
    assign_slots(added, listed)
    extend(file, heads, {o.name for o in openings if o.error}, measurer.engine)
    return heads


def _without_copies(
    drafts: list[Draft], listed: list[RobotEntry], left_out: dict[str, str], engine: Engine
) -> list[Draft]:
    """The drafts that have episodes of their own. The others are added to `left_out`."""
    copies = whole_copies(drafts, listed, engine)
    left_out.update(copies)
    return [draft for draft in drafts if draft.name not in copies]


def _require_yaml_file(path: Path) -> None:
    if path.is_dir():
        raise ConfigError(f"{path} is a folder. Name a file to write, such as mixture.yaml.")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ConfigError(
            f"{path} does not end in .yaml, and init writes YAML with comments. Choose a name "
            "such as mixture.yaml."
        )


def _find(places: Sequence[_Place]) -> tuple[list[AnyPath | str], dict[str, str]]:
    """Each dataset's root or Hub id; and why some folders gave none."""
    if not places:
        raise ConfigError("Give a folder of datasets, or Hub ids.")
    search, repo_ids = Search(), []
    for text in (os.fspath(place) for place in places):
        if address := parse_address(text):
            search.add(locate(address))
        elif text.strip() and (path := Path(os.path.expanduser(text))).exists():  # noqa: PTH111
            if not (path.is_dir() or is_dataset(path)):
                raise ConfigError(
                    f"{text} is not a dataset. Give a folder of datasets, or Hub ids."
                )
            search.add(path.resolve())
        elif repo_id := load_mixture(text).datasets[0].repo_id:
            repo_ids.append(repo_id)
        else:
            raise ConfigError(f"{text} does not exist. Give a folder of datasets, or Hub ids.")
    found: list[AnyPath | str] = [*search.datasets, *dict.fromkeys(repo_ids)]
    if len(found) > limits.ENTRIES:
        raise ConfigError(
            f"Found {len(found):,} datasets, and a mixture can hold at most {limits.ENTRIES:,}. "
            "Name a smaller folder."
        )
    return found, {str(path): reason for path, reason in search.passed_over.items()}


def _drafts(found: list[AnyPath | str], taken: set[str]) -> list[Draft]:
    """A draft for each root or Hub id, with a name that no other has."""
    roots = [place for place in found if not isinstance(place, str)]
    repo_ids = [place for place in found if isinstance(place, str)]
    usual_names = [base_name(EntryConfig.model_validate({"root": str(root)})) for root in roots]
    names = _unique(usual_names, roots, taken.union(repo_ids))
    drafts = [
        Draft(name, {"root": root} | ({} if name == usual else {"name": name}))
        for root, usual, name in zip(roots, usual_names, names, strict=True)
    ]
    return [*drafts, *(Draft(repo_id, {"repo_id": repo_id}) for repo_id in repo_ids)]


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
    counts = Counter([*names, *taken])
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

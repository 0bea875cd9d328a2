"""`init`: find the datasets, measure them as `check` does, group them, and write the file."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from typing_extensions import TypedDict

from robomix import limits
from robomix.checks import Member, Survey, survey_entries
from robomix.config import EntryConfig, MixtureConfig, load_mixture
from robomix.engine import Engine, LocalEngine
from robomix.errors import ConfigError, DataError, listing, numbered, warn
from robomix.mixture import Opening, RobotEntry, base_name
from robomix.records import SkippedDataset
from robomix.sources import is_dataset
from robomix.storage import AnyPath, atomic, locate, parse_address
from robomix.survey.columns import align_cameras, choose_columns, order_joints
from robomix.survey.draft import Draft
from robomix.survey.folders import Search
from robomix.survey.grouping import by_robot, form_heads
from robomix.survey.writing import mixture_text

_Place = str | os.PathLike[str]


class WrittenDataset(TypedDict):
    name: str
    head: str
    episodes: int
    frames: int
    excluded_episodes: list[int]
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
    engine: Engine | None = None,
) -> InitReport:
    """Write a commented mixture of every dataset under a folder, which fits unedited.

    >>> robomix.init("~/data", "mixture.yaml")
    >>> bundle = robomix.fit(robomix.Mixture.open("mixture.yaml"))

    Datasets share a head only if `check` finds no mismatch between them. Nothing is converted:
    what their numbers may mean is written as comments. Broken episodes are excluded, and broken
    datasets left out with a warning. No image is read.

    Args:
        folder: a folder to search, one dataset or a Hub id; or several of these.
        out: the YAML file to write. Roots are relative to it.
        force: replace `out` if it exists.
        engine: where the datasets are read; this machine's cores by default.
    """
    path, engine = Path(out).expanduser(), engine or LocalEngine()
    _require_free(path, force)
    drafts, left_out = _find([folder] if isinstance(folder, str | os.PathLike) else folder)
    _measure_all(drafts, engine)
    left_out = {d.name: d.error for d in drafts if d.error} | left_out
    if not (usable := [draft for draft in drafts if not draft.error]):
        name, reason = next(iter(left_out.items()), ("", ""))
        raise DataError(f"No usable dataset was found, so nothing was written. {name}: {reason}")
    for draft in usable:
        _exclude_faults(draft)
    heads = form_heads(usable, _config(usable[:1]))
    align_cameras(usable)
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


def _measure_all(drafts: list[Draft], engine: Engine) -> None:
    """Those whose columns had to be chosen, or put in order, are measured again."""
    openings = zip(drafts, _measure(drafts, engine), strict=True)
    _measure(
        [d for d, opening in openings if opening.info and choose_columns(d, opening.info)], engine
    )
    robots = by_robot([draft for draft in drafts if not draft.error])
    _measure([draft for robot in robots for draft in order_joints(robot)], engine)


def _measure(drafts: list[Draft], engine: Engine) -> list[Opening]:
    """Set each draft's measurements or its error. Values too large for statistics are excluded."""
    if not drafts:
        return []
    openings, surveys = survey_entries(_config(drafts), engine, images=False)
    again = []
    for draft, opening in zip(drafts, openings, strict=True):
        entry, survey = opening.entry, surveys[opening.name]
        draft.error = None
        if not (survey.is_usable and isinstance(entry, RobotEntry) and entry.whole.frames):
            draft.error = _reason(survey)
        elif spoiled := survey.excluded.intersection(entry.whole.episodes.tolist()):
            draft.measured = Member(entry, survey)
            _exclude_faults(draft)
            if len(spoiled) < len(entry.whole.episodes):
                again.append(draft)
            else:
                draft.error = _reason(survey)
        elif survey.motion is None:
            draft.error = "Its values are too large to have statistics."
        else:
            draft.measured = Member(replace(entry, control_mode=entry.info.control_mode), survey)
    _measure(again, engine)
    return openings


def _config(drafts: list[Draft]) -> MixtureConfig:
    # Without a control_mode each is a head of its own, so none is refused for another's widths.
    entries = [draft.fields | {"name": draft.name, "control_mode": ""} for draft in drafts]
    entries = [own | {"root": str(own["root"])} if "root" in own else own for own in entries]
    return MixtureConfig.model_validate({"datasets": entries})


def _reason(survey: Survey) -> str:
    errors = [finding for finding in survey.findings if finding.severity == "error"]
    whole = [finding for finding in errors if not finding.episodes]
    return (whole or errors)[0].message if errors else "It has no episode."


def _exclude_faults(draft: Draft) -> None:
    survey = draft.member.survey
    if survey.excluded:
        kinds = dict.fromkeys(finding.kind for finding in survey.findings if finding.excluded)
        before = draft.fields.get("excluded_episodes", ())
        draft.set({"excluded_episodes": sorted(survey.excluded.union(before))})
        draft.choices.append(f"without {numbered('episode', survey.excluded)}: {listing(kinds)}.")


def _written(draft: Draft, head: str) -> WrittenDataset:
    return {
        "name": draft.name,
        "head": head,
        "episodes": len(draft.entry.whole.episodes),
        "frames": draft.entry.whole.frames,
        "excluded_episodes": draft.fields.get("excluded_episodes", []),
        "choices": draft.choices,
        "guesses": draft.guesses,
    }

"""The outputs of a check: terminal lines, an HTML page and the cleaned mixture file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from robomix.base.errors import ConfigError, DataError, listing
from robomix.bundle.statistics import compute_statistics
from robomix.engine import Engine, LocalEngine
from robomix.mixture import (
    Entry,
    Mixture,
    RobotEntry,
)
from robomix.mixture.config import (
    MixtureConfig,
    WrittenPath,
    parse,
    read_values,
)
from robomix.reports.html import counted, write_report
from robomix.storage import Json
from robomix.tools.check.checking import Result, check_mixture
from robomix.tools.check.exclusions import Exclusions, find_exclusions
from robomix.tools.check.finding import NO_FIX, SEVERITIES
from robomix.tools.check.groups import FindingGroup, group_findings
from robomix.tools.check.head_mismatches import warn_if_refused
from robomix.tools.check.long_form import entry_fields
from robomix.tools.check.mixture_copy import write_mixture

_MOST_OF_A_KIND = 20
_MAPPING = "data_features_name_mapping"


def lines(result: Result) -> Iterator[str]:
    """Every error and the first warnings by kind, each distinct note once, and the totals."""
    by_note = defaultdict(list)
    for group in group_findings(result.findings):
        if group.severity != "note":
            yield from _group_lines(group)
            continue
        for finding in group.findings:
            by_note[finding.message, finding.fix].append(finding.dataset)
    for (message, fix), datasets in by_note.items():
        yield f"note: {listing(datasets)}: {message} {fix}".removesuffix(f" {NO_FIX}")
    totals = ", ".join(counted(result.counts[severity], severity) for severity in SEVERITIES)
    yield f"Checked {counted(len(result.config.datasets), 'dataset')}: {totals}."


def write_page(result: Result, path: Path, title: str, engine: Engine) -> None:
    """Write an HTML page with the findings, and the shares and ranges of the usable entries."""
    plan = stats = None
    if result.mixture is not None:
        plan = result.mixture.plan()
        # Values too large to have statistics are among the findings already.
        with suppress(DataError):
            stats = _ranges(result.mixture, engine)
    groups = [_page_group(group) for group in group_findings(result.findings)]
    write_report(path, title=title, plan=plan, stats=stats, findings=groups)


def write_cleaned(result: Result, path: Path, source: object) -> str:
    """Write the mixture without its faulty data, and return a phrase that says what was left out.

    Each entry keeps its name and its weight. `source` is what the user gave as the mixture.
    """
    given = len(result.config.datasets)
    entries = {entry.name: entry for entry in result.mixture.entries} if result.mixture else {}
    episodes = 0
    lacking_videos: set[str] = set()
    # What is left may have faults of its own, such as another majority in a head.
    while True:
        document, exclusions = _cleaned(result, path)
        episodes += sum(len(excluded.episodes) for excluded in exclusions.values())
        lacking_videos.update(name for name, excluded in exclusions.items() if excluded.cameras)
        is_changed = any(excluded.episodes or excluded.cameras for excluded in exclusions.values())
        if not is_changed and len(exclusions) == len(result.config.datasets):
            break
        config = parse(MixtureConfig, document, path)
        result = check_mixture(config, LocalEngine(), images=result.images, quick=True)
    write_mixture(path, document, [entries[name] for name in exclusions], source)
    warn_if_refused(result.findings, path)
    parts = [counted(episodes, "bad episode")] if episodes else []
    if removed := given - len(document["datasets"]):
        parts.append(counted(removed, "unusable dataset"))
    if lacking_videos:
        parts.append(f"the cameras that have no videos in {listing(sorted(lacking_videos))}")
    return " and ".join(parts)


def require_not_input(outputs: Sequence[Path], source: object, config: MixtureConfig) -> None:
    """Refuse to replace the mixture file, a file that it includes, or a file of a dataset."""
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise ConfigError("--write and --report name the same file. Give them different paths.")
    for output in outputs:
        if output.is_dir():
            raise ConfigError(f"{output} is a folder. Name a file to write.")
        if not output.exists():
            continue
        is_config = isinstance(source, str | Path) and _is_config(output, str(source))
        if is_config or _is_data(output, config):
            raise ConfigError(
                f"{output} is an input of this command, so it is never replaced. Name another file."
            )


def _group_lines(group: FindingGroup) -> Iterator[str]:
    yield f"{group.severity}: {group.kind} {_extent(group)}".rstrip()
    distinct, shared_fix = group.distinct(), group.fix
    shown = distinct if group.severity == "error" else distinct[:_MOST_OF_A_KIND]
    for finding, datasets in shown:
        # Many messages already start with the place, in more detail.
        has_place = finding.message.startswith((f"{finding.place},", f"{finding.place}:"))
        text = finding.message if has_place else f"{finding.place}: {finding.message}"
        yield f"  {listing(datasets)}: {text}"
        if shared_fix is None:
            yield f"    Fix: {finding.fix}"
    if hidden := sum(len(datasets) for _, datasets in distinct[len(shown) :]):
        more = counted(hidden, f"more {group.kind} warning")
        yield f"  {more}; --json and --report list them all."
    if shared_fix is not None:
        yield f"  Fix: {shared_fix}"
    yield ""


def _page_group(group: FindingGroup) -> Json:
    """A group as `write_report` takes it."""
    return {
        "severity": group.severity,
        "kind": group.kind,
        "meaning": group.meaning,
        "fix": group.fix,
        "extent": _extent(group),
        "count": len(group.findings),
        "rows": [
            {"datasets": datasets, "place": f.place, "message": f.message, "fix": f.fix}
            for f, datasets in group.distinct()
        ],
    }


def _extent(group: FindingGroup) -> str:
    """How much of the data a group affects, such as `in 5 episodes of 2 datasets`."""
    if not group.datasets:
        return ""
    # A finding without episodes is about its whole dataset, so a count would be too low.
    has_episodes = all(finding.episodes for finding in group.findings)
    episodes = f"{counted(group.episodes, 'episode')} of " if has_episodes else ""
    return f"in {episodes}{counted(len(group.datasets), 'dataset')}"


def _ranges(mixture: Mixture, engine: Engine) -> Json:
    measured = compute_statistics(mixture, engine)
    heads = {key: {"actions": head["actions"].to_json()} for key, head in measured.heads.items()}
    return {"heads": heads, "datasets": measured.of_members(mixture.heads)}


def _cleaned(result: Result, path: Path) -> tuple[Json, dict[str, Exclusions]]:
    """The mixture without what `result` found bad, and what each remaining entry loses."""
    findings = defaultdict(list)
    for finding in result.findings:
        findings[finding.dataset].append(finding)
    usable, exclusions = [], {}
    for entry in result.mixture.entries if result.mixture else []:
        excluded = find_exclusions(entry, findings[entry.name], images=result.images is not False)
        if not excluded.is_total:
            usable.append(entry)
            exclusions[entry.name] = excluded
    if not usable:
        raise DataError(f"No usable episode is left, so {path} was not written.")
    config = result.config.for_entries([entry.position for entry in usable])
    entries = [entry_fields(entry, exclusions[entry.name]) for entry in usable]
    _mask_lost_features(usable, exclusions, entries)
    document = {"datasets": entries, **config.model_dump(exclude_unset=True, exclude={"datasets"})}
    return document, exclusions


def _mask_lost_features(
    usable: Sequence[Entry], exclusions: dict[str, Exclusions], entries: list[Json]
) -> None:
    """Map a feature that no dataset has any longer to [] in all `entries`, so that they open."""
    robots = {
        e: fields for e, fields in zip(usable, entries, strict=True) if isinstance(e, RobotEntry)
    }
    kept = {n for e in robots for n in e.roles.features if n not in exclusions[e.name].features}
    for entry, fields in robots.items():
        if lost := [f.name for f in entry.features.named if f.source and f.name not in kept]:
            fields[_MAPPING] = (fields.get(_MAPPING) or {}) | {name: [] for name in lost}


def _is_config(output: Path, source: str) -> bool:
    """Whether `output` is the mixture file `source`, or a file that it includes."""
    first = WrittenPath(source).find()
    pending, seen = [first] if first and first.is_file() else [], set()
    while pending:
        if (file := pending.pop()) not in seen:
            seen.add(file)
            targets = (WrittenPath(text, file.parent).find() for text in _refs(read_values(file)))
            pending += [target for target in targets if target]
    return any(output.samefile(file) for file in seen)


def _refs(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _refs(item)


def _is_data(output: Path, config: MixtureConfig) -> bool:
    path = output.parent.resolve() / output.name
    roots = {entry.root.find() for entry in config.datasets if entry.root}
    # A dataset's own files lie in its subfolders; a VQA entry's root may be one file.
    return not roots.isdisjoint([path, *path.parent.parents])

"""The endpoint of the Episodes screen, which searches, filters, sorts and pages the table."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import RobomixError
from robomix.runs import episode_losses_version, read_episode_losses
from robomix.storage import Json
from robomix.tools.check import Finding, group_findings
from robomix.tools.explore.endpoints import NoArguments, get
from robomix.tools.explore.episode_table import EXCLUDED, SPLITS, EpisodeTable
from robomix.tools.explore.inspector import Checked, IdleShares
from robomix.tools.explore.paging import PageQuery, page_of
from robomix.tools.explore.snapshot import Snapshot
from robomix.tools.explore.workspace import Workspace
from robomix.transforms import Floats, Ints

_PAGE_SIZE = 50
# For sorting: one error outweighs any number of warnings, and one warning any number of notes.
_WEIGHTS = {"error": 1e6, "warning": 1e3, "note": 1.0}

_Mask = NDArray[np.bool_]


class EpisodesQuery(PageQuery):
    dataset: str | None = None
    # An episode matches if this is exactly one of its tasks. `no_task` asks for the empty one.
    task: str | None = None
    no_task: bool = False
    split: Literal["train", "val", "used", "unused", "excluded", "filtered", "broken"] | None = None
    # "any", "none", or a kind of finding.
    finding: str | None = None
    min_frames: float | None = None
    max_frames: float | None = None
    # In percent.
    min_idle: float | None = None
    min_loss: float | None = None
    sort: (
        Literal[
            "dataset",
            "episode",
            "task",
            "frames",
            "seconds",
            "split",
            "idle",
            "findings",
            "loss",
            "max_loss",
        ]
        | None
    ) = None
    order: Literal["asc", "desc"] = "asc"


class _Findings(NamedTuple):
    """The findings that name episodes, arranged by the table's rows."""

    weights: Floats
    # The rows of each finding, the worst kind first.
    rows: list[tuple[Finding, Ints]]


class _Losses(NamedTuple):
    """The run's losses, as columns of the table. `step` is None if there are none."""

    step: int | None
    columns: dict[str, Floats]
    error: str = ""


class _Columns(NamedTuple):
    """The table, and the columns that come later or change while the mixture stays the same."""

    table: EpisodeTable
    idle: Floats
    findings: _Findings
    losses: _Losses


def episodes(workspace: Workspace, query: EpisodesQuery) -> Json:
    snapshot, inspector, run = workspace.current(), workspace.inspector, workspace.run
    inspector.inspect(snapshot)
    idle, checked = inspector.idle, inspector.checked
    columns = _Columns(
        snapshot.cached(EpisodeTable),
        snapshot.cached(_idle_column, idle),
        snapshot.cached(_findings_by_row, checked),
        snapshot.cached(_losses, run, run and episode_losses_version(run)),
    )
    rows = np.flatnonzero(_matches(snapshot, columns, query))
    if query.sort:
        keys = _sort_keys(snapshot, columns, query.sort)[rows]
        # NumPy puts NaN last, so the episodes without a value come last in both directions.
        rows = rows[np.argsort(keys if query.order == "asc" else -keys, kind="stable")]
    shown, description = page_of(len(rows), query.page, _PAGE_SIZE)
    return {
        **description,
        "rows": _rows(columns, rows[shown]),
        "all": len(columns.table),
        "kinds": list(dict.fromkeys(finding.kind for finding, _ in columns.findings.rows)),
        "has_idle": idle is not None,
        "has_findings": checked is not None,
        "loss_step": columns.losses.step,
        "loss_error": columns.losses.error,
    }


def dataset_names(workspace: Workspace, _: NoArguments) -> list[str]:
    return workspace.current().cached(EpisodeTable).names


def _idle_column(snapshot: Snapshot, idle: IdleShares | None) -> Floats:
    return snapshot.cached(EpisodeTable).column(idle.by_dataset if idle else {})


def _findings_by_row(snapshot: Snapshot, checked: Checked | None) -> _Findings:
    table = snapshot.cached(EpisodeTable)
    found = _Findings(np.zeros(len(table)), [])
    for group in group_findings(checked.findings if checked else []):
        for finding in group.findings:
            rows, _ = table.rows_of(finding.dataset, finding.episodes)
            if len(rows):
                found.weights[rows] += _WEIGHTS[finding.severity]
                found.rows.append((finding, rows))
    return found


def _losses(snapshot: Snapshot, run: Path | None, _version: object) -> _Losses:
    try:
        losses, error = read_episode_losses(run) if run else None, ""
    except RobomixError as raised:
        losses, error = None, str(raised)
    columns = {}
    for key in ("loss", "max_loss", "max_frame"):
        values: dict[str, dict[int, Any]] = defaultdict(dict)
        for episode in losses.episodes if losses else ():
            values[episode["dataset"]][episode["episode"]] = episode[key]
        columns[key] = snapshot.cached(EpisodeTable).column(values)
    return _Losses(losses.step if losses else None, columns, error)


def _matches(snapshot: Snapshot, columns: _Columns, query: EpisodesQuery) -> _Mask:
    table = columns.table
    masks = [_has_word(snapshot, table, word) for word in query.words]
    if query.dataset is not None:
        masks.append(_where([name == query.dataset for name in table.names], table.dataset))
    if query.task is not None or query.no_task:
        task = query.task or ""
        masks.append(_where([task in tasks for tasks in table.task_lists], table.tasks))
    if query.split:
        wanted = {"used": SPLITS[:2], "unused": SPLITS[2:]}.get(query.split, (query.split,))
        masks.append(_where([split in wanted for split in SPLITS], table.split))
    if query.finding:
        masks.append(_has_finding(columns.findings, query.finding))
    lower_limits = (
        (table.frames, query.min_frames),
        (columns.idle * 100, query.min_idle),
        (columns.losses.columns["loss"], query.min_loss),
    )
    masks += [values >= least for values, least in lower_limits if least is not None]
    if query.max_frames is not None:
        masks.append(table.frames <= query.max_frames)
    return np.logical_and.reduce([np.ones(len(table), bool), *masks])


def _where(is_wanted: Sequence[bool], codes: Ints) -> _Mask:
    return np.array(is_wanted, bool)[codes]


def _has_word(snapshot: Snapshot, table: EpisodeTable, word: str) -> _Mask:
    """Whether an episode has this number, or this word in its dataset, its tasks or its reason."""
    mask = table.episode == (int(word) if word.isdecimal() and len(word) < 18 else -1)
    for texts, codes in snapshot.cached(_searched_texts).values():
        mask |= _where([word in text for text in texts], codes)
    return mask


def _searched_texts(snapshot: Snapshot) -> dict[str, tuple[list[str], Ints]]:
    """For each column of text, its distinct values in lower case, and each row's index in them."""
    table = snapshot.cached(EpisodeTable)
    return {
        "dataset": ([name.casefold() for name in table.names], table.dataset),
        "task": (["\n".join(tasks).casefold() for tasks in table.task_lists], table.tasks),
        "reason": ([reason.casefold() for reason in table.reasons], table.reason),
    }


def _has_finding(findings: _Findings, kind: str) -> _Mask:
    if kind in ("any", "none"):
        return (findings.weights > 0) == (kind == "any")
    mask = np.zeros(len(findings.weights), bool)
    for finding, rows in findings.rows:
        mask[rows] |= finding.kind == kind
    return mask


def _sort_keys(snapshot: Snapshot, columns: _Columns, name: str) -> NDArray[Any]:
    if name in ("dataset", "task"):
        texts, codes = snapshot.cached(_searched_texts)[name]
        return np.argsort(sorted(range(len(texts)), key=texts.__getitem__))[codes]
    later = {"idle": columns.idle, "findings": columns.findings.weights, **columns.losses.columns}
    return later[name] if name in later else getattr(columns.table, name)


def _rows(columns: _Columns, rows: Ints) -> list[Json]:
    table = columns.table
    is_shown = np.zeros(len(table), bool)
    is_shown[rows] = True
    badges: dict[int, dict[str, Json]] = defaultdict(dict)
    for finding, found in columns.findings.rows:
        for row in found[is_shown[found]].tolist():
            frames = (f.first for f in finding.frames if f.episode == table.episode[row])
            badge = {
                "kind": finding.kind,
                "severity": finding.severity,
                "frame": next(frames, None),
            }
            badges[row].setdefault(finding.kind, badge)
    return [
        {
            "dataset": table.names[table.dataset[row]],
            "episode": table.episode[row],
            "tasks": table.task_lists[table.tasks[row]],
            "frames": table.frames[row],
            "used_frames": table.used_frames[row],
            "seconds": table.seconds[row],
            "split": SPLITS[table.split[row]],
            "reason": table.reasons[table.reason[row]],
            "is_excluded": table.reasons[table.reason[row]] == EXCLUDED,
            "idle": columns.idle[row],
            "findings": list(badges[row].values()),
            **{key: values[row] for key, values in columns.losses.columns.items()},
        }
        for row in rows.tolist()
    ]


ROUTES = [
    get("/api/episodes", episodes, EpisodesQuery),
    get("/api/episodes/datasets", dataset_names, NoArguments),
]

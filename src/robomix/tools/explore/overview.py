"""The endpoints of the Overview screen: the totals, the heads, the datasets and the tasks."""

from collections.abc import Sequence

from robomix.mixture import Opening, RobotEntry, members_by_head
from robomix.storage import Json
from robomix.tools.explore.endpoints import NoArguments, get
from robomix.tools.explore.paging import PageQuery, searched_page
from robomix.tools.explore.snapshot import Snapshot
from robomix.tools.explore.workspace import Workspace

_PAGE_SIZE = 10


def overview(workspace: Workspace, _: NoArguments) -> Json:
    snapshot = workspace.current()
    mixture, rows = snapshot.mixture, snapshot.cached(_dataset_rows)
    robots = mixture.robots if mixture else []
    by_name = {row["name"]: row for row in rows}
    heads = [
        {"head": head, **_totals([by_name[member.name] for member in members])}
        for head, members in members_by_head(robots).items()
    ]
    return {
        **_totals([by_name[entry.name] for entry in robots]),
        "datasets": len(rows),
        "unusable": sum("error" in row for row in rows),
        # The heads with several members come first, since only those can disagree.
        "heads": sorted(heads, key=lambda head: (-head["datasets"], -head["share"])),
        "stages": len(mixture.stages) if mixture else 1,
        "problem": snapshot.problem,
    }


def datasets(workspace: Workspace, query: PageQuery) -> Json:
    rows = workspace.current().cached(_dataset_rows)
    return searched_page(
        rows, lambda row: f"{row['name']} {row.get('head', '')}", query, _PAGE_SIZE
    )


def tasks(workspace: Workspace, query: PageQuery) -> Json:
    rows, unread = workspace.current().cached(_task_rows)
    page = searched_page(rows, lambda row: row["task"], query, _PAGE_SIZE)
    return {**page, "unread": unread}


def _dataset_rows(snapshot: Snapshot) -> list[Json]:
    """A row for each item of `datasets`: the unusable ones first, and then the largest shares."""
    rows = [_dataset_row(snapshot, opening) for opening in snapshot.openings.values()]
    return sorted(rows, key=lambda row: ("error" not in row, -row.get("share", 0)))


def _dataset_row(snapshot: Snapshot, opening: Opening) -> Json:
    name = opening.name
    if opening.error:
        return {"name": name, "error": str(opening.error).removeprefix(f"{name}: ")}
    entry = snapshot.entries[name]
    row = {
        "name": name,
        "share": snapshot.mixture.shares[name] if snapshot.mixture else 0,
        "frames": entry.kept.frames,
        "episodes": len(entry.whole.episodes),
        "val_episodes": int(entry.held_out.sum()),
    }
    if not isinstance(entry, RobotEntry):
        return {**row, "is_vqa": True}
    return {
        **row,
        "head": entry.head,
        "fps": entry.fps,
        "seconds": entry.kept.frames / entry.fps if entry.fps else None,
        "cameras": len(entry.used_cameras),
        "faulty_episodes": len({fault.episode for fault in opening.faults}),
    }


def _totals(rows: Sequence[Json]) -> Json:
    """Add up the rows of datasets with actions. `seconds` lacks those without a frame rate."""
    totals = {key: sum(row[key] for row in rows) for key in ("share", "episodes", "frames")}
    seconds = [row["seconds"] for row in rows if row["seconds"] is not None]
    return {
        **totals,
        "datasets": len(rows),
        "val_episodes": sum(row["val_episodes"] for row in rows),
        "seconds": sum(seconds) if seconds else None,
        "without_fps": len(rows) - len(seconds),
    }


def _task_rows(snapshot: Snapshot) -> tuple[list[Json], list[str]]:
    """The tasks of `robomix plan`, and the names of the entries whose tasks cannot be read."""
    if snapshot.mixture is None:
        return [], []
    plan = snapshot.mixture.plan()
    rows = [{**task, "datasets": len(task["datasets"])} for task in plan["tasks"]]
    return rows, [dataset["name"] for dataset in plan["datasets"] if "tasks_error" in dataset]


ROUTES = [
    get("/api/overview", overview, NoArguments),
    get("/api/datasets", datasets, PageQuery),
    get("/api/tasks", tasks, PageQuery),
]

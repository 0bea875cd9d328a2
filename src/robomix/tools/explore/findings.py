"""The findings of the background check, by kind and by episode."""

import re

from pydantic import BaseModel

from robomix.storage import Json
from robomix.tools.check import Finding, FindingGroup, group_findings
from robomix.tools.explore.endpoints import EpisodeId, NoArguments, get, post
from robomix.tools.explore.snapshot import Snapshot
from robomix.tools.explore.workspace import Workspace

_MOST_ROWS = 30
_MOST_LINKS = 4
# The fixes are worded for `robomix check`, and name its options without the command.
_CHECK_OPTION = re.compile(r"(?<!check )--(write|images)\b")


class Thoroughness(BaseModel):
    is_on: bool = True


def episode_findings(workspace: Workspace, query: EpisodeId) -> Json:
    """The findings that name an episode. There are none while the first check is running."""
    workspace.inspector.inspect(workspace.current())
    checked = workspace.inspector.checked
    found = checked.by_dataset.get(query.dataset, []) if checked else []
    named = [finding for finding in found if query.episode in finding.episodes]
    return {"findings": [f.to_json() | {"fix": _with_command(f.fix)} for f in named]}


def grouped_findings(workspace: Workspace, _: NoArguments) -> Json:
    snapshot, inspector = workspace.current(), workspace.inspector
    inspector.inspect(snapshot)
    checked = inspector.checked
    groups = checked and [_group(snapshot, group) for group in group_findings(checked.findings)]
    return {"groups": groups, "error": inspector.error}


def check_thoroughly(workspace: Workspace, request: Thoroughness) -> Json:
    workspace.inspector.inspect(workspace.current(), thoroughly=request.is_on)
    return {}


def _with_command(fix: str) -> str:
    return _CHECK_OPTION.sub(r"`robomix check --\1`", fix)


def _group(snapshot: Snapshot, group: FindingGroup) -> Json:
    # A finding with episodes needs links of its own. The others share a row if their text is equal.
    rows = [(finding, [finding.dataset]) for finding in group.findings if finding.episodes]
    others = [finding for finding in group.findings if not finding.episodes]
    rows += FindingGroup(group.severity, group.kind, others).distinct()
    return {
        "severity": group.severity,
        "kind": group.kind,
        "meaning": group.meaning,
        "fix": group.fix and _with_command(group.fix),
        "count": len(group.findings),
        "datasets": len(group.datasets),
        "episodes": group.episodes,
        "rows": [_row(snapshot, *row) for row in rows[:_MOST_ROWS]],
        "more_rows": max(0, len(rows) - _MOST_ROWS),
    }


def _row(snapshot: Snapshot, finding: Finding, datasets: list[str]) -> Json:
    opening, entry = snapshot.openings.get(finding.dataset), snapshot.entries.get(finding.dataset)
    # The "episodes" of a VQA entry are rows, which have no page.
    is_robot = opening is not None and not opening.config.is_vqa
    episodes = finding.episodes if is_robot else ()
    first_frames = {frames.episode: frames.first for frames in reversed(finding.frames)}
    is_about_values = finding.place.startswith(("actions", "state"))
    return {
        "datasets": datasets,
        "is_robot": is_robot,
        # Findings about values lead to the distributions of this head and role.
        "head": entry.head if entry and is_about_values else None,
        "role": "state" if finding.place.startswith("state") else "actions",
        "place": finding.place,
        "message": finding.message,
        "fix": _with_command(finding.fix),
        "episodes": len(episodes),
        "links": [{"episode": e, "frame": first_frames.get(e)} for e in episodes[:_MOST_LINKS]],
    }


ROUTES = [
    get("/api/findings", grouped_findings, NoArguments),
    get("/api/findings/episode", episode_findings, EpisodeId),
    post("/api/findings/thorough", check_thoroughly, Thoroughness),
]

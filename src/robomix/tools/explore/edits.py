"""The endpoints that show, preview, save and undo edits of episodes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from robomix.base.errors import ConfigError, naming, without_any_warning
from robomix.engine import LocalEngine
from robomix.mixture import RobotEntry, episode_tasks, open_entries
from robomix.mixture.editing import EpisodeEdit, MixtureFile, edits_of, propose
from robomix.sources import recorded_source
from robomix.storage import Json
from robomix.tools.explore.diffs import diff_hunks
from robomix.tools.explore.edit_history import Change, ConflictError, why_read_only
from robomix.tools.explore.endpoints import EpisodeId, NoArguments, get, json_response, post
from robomix.tools.explore.snapshot import Snapshot
from robomix.tools.explore.workspace import Workspace

_MOST_EDITS = 100_000


class Edits(BaseModel):
    edits: list[EpisodeEdit] = Field(min_length=1, max_length=_MOST_EDITS)


class ChangeId(BaseModel):
    id: str


def all_edits(workspace: Workspace, _: NoArguments) -> Json:
    """Every exclusion, trim and task of a single episode that the mixture has."""
    return {"edits": workspace.current().cached(_all_edits)}


def last_change(workspace: Workspace, _: NoArguments) -> Json:
    last = workspace.edit_history.last
    return {"description": last and last.description}


def episode(workspace: Workspace, query: EpisodeId) -> Json:
    """What the dialogs start from: an episode's stored length, its prompts and its edits."""
    entry = workspace.current().entry(query.dataset)
    if not isinstance(entry, RobotEntry):
        raise ConfigError(f"{entry.name} is VQA data, whose rows can only be excluded.")
    frames = recorded_source(entry.source).info.lengths.get(query.episode)
    if frames is None:
        raise ConfigError(f"{entry.name} has no episode {query.episode} that can be read.")
    tasks = episode_tasks(entry) if entry.whole.frames else {}
    prompts = tasks.get(query.episode, [])
    others = [e for e, found in tasks.items() if found == prompts and e != query.episode]
    edits = {edit.kind: edit for edit in edits_of(entry) if edit.episode == query.episode}
    return {
        "frames": frames,
        "fps": entry.fps,
        "prompts": prompts,
        "same_task": others if len(prompts) == 1 else [],
        "trim": edits["trim"].model_dump(include={"first", "last"}) if "trim" in edits else None,
        "task": edits["task"].task if "task" in edits else None,
    }


def preview(workspace: Workspace, request: Edits) -> Json:
    """Work out the file after some edits. Nothing is written until `save`."""
    path, snapshot = _file_of(workspace), workspace.current()
    with without_any_warning():
        file = MixtureFile(path, path.read_bytes())
        # A run may have had another seed and chunk size than the file's, and so another split.
        options = {"seed": snapshot.config.seed, "action_chunk": snapshot.config.action_chunk}
        config = file.config.model_copy(update=options)
        openings = list(snapshot.openings.values())
        # The snapshot differs if it follows an older bundle, or if the file has just changed.
        if dict(snapshot.config) != dict(config):
            openings = open_entries(config, LocalEngine(), drop_faulty=True)
        proposal = propose(file, openings, request.edits, LocalEngine(), options)
    change = Change(_description(request.edits), file.content, proposal.file.content)
    return _offered(workspace, change, proposal.notes)


def preview_undo(workspace: Workspace, _: NoArguments) -> Json:
    """Like `preview`, for taking back the last saved change."""
    path, last = _file_of(workspace), workspace.edit_history.last
    if last is None:
        raise ConfigError("There is nothing to undo.")
    if path.read_bytes() != last.after:
        raise ConfigError(
            f"{path.name} has been changed elsewhere since this edit ({last.description}), and "
            "undoing it would overwrite that. Take the edit back under Edits instead."
        )
    return _offered(workspace, Change(f"Undo: {last.description}", last.after, last.before, last))


def save(workspace: Workspace, request: ChangeId) -> object:
    try:
        workspace.edit_history.save(request.id, _file_of(workspace))
    except ConflictError as error:
        return json_response({"error": str(error)}, 409)
    return {"saved": True}


def _offered(workspace: Workspace, change: Change, notes: Sequence[str] = ()) -> Json:
    path = _file_of(workspace)
    return {
        "id": workspace.edit_history.offer(change),
        "description": change.description,
        "file": str(path),
        "hunks": diff_hunks(change.before, change.after),
        "notes": notes,
        "refusal": why_read_only(path),
    }


def _file_of(workspace: Workspace) -> Path:
    if workspace.path is None:
        raise ConfigError(
            "Edits are saved in a mixture file, but the app was not started on one. Write one with "
            "`robomix init`, and explore that."
        )
    return workspace.path


def _all_edits(snapshot: Snapshot) -> list[Json]:
    def edits() -> Iterator[EpisodeEdit]:
        for name, entry in snapshot.entries.items():
            with naming(name):
                yield from edits_of(entry)

    return [edit.model_dump() for edit in edits()]


def _description(edits: Sequence[EpisodeEdit]) -> str:
    """Say in a few words what the edits do, such as "Exclude episode 3 of pour"."""
    edit = edits[0]
    what = f"episode {edit.episode} of {edit.dataset}"
    if len(edits) > 1:
        what = f"{len({(each.dataset, each.episode) for each in edits}):,} episodes"
    if any(other.kind != edit.kind for other in edits):
        return f"Edit {what}"
    has_range = edit.first is not None or edit.last is not None
    verbs = {
        "exclude": "Exclude",
        "include": "Include",
        "trim": "Trim" if has_range else "Remove the trim of",
        "task": "Restore the task of" if edit.task is None else "Correct the task of",
    }
    return f"{verbs[edit.kind]} {what}"


ROUTES = [
    get("/api/edits", all_edits, NoArguments),
    get("/api/edits/last", last_change, NoArguments),
    get("/api/edits/episode", episode, EpisodeId),
    post("/api/edits/preview", preview, Edits),
    post("/api/edits/preview-undo", preview_undo, NoArguments),
    post("/api/edits/save", save, ChangeId),
]

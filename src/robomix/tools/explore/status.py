"""The endpoint that every page polls, to notice a changed mixture file and new results."""

from contextlib import suppress

from robomix.base.errors import RobomixError
from robomix.storage import Json
from robomix.tools.explore.endpoints import NoArguments, get, post
from robomix.tools.explore.workspace import Workspace


def status(workspace: Workspace, _: NoArguments) -> Json:
    about = {
        "title": workspace.title,
        "file": workspace.path and str(workspace.path),
        "run": workspace.run and str(workspace.run),
        **workspace.inspector.status(),
    }
    if workspace.run:
        # If the run has been deleted, the screens that need it say so.
        with suppress(RobomixError, OSError):
            about |= workspace.require_run().versions()
    try:
        snapshot = workspace.current()
    except (RobomixError, OSError) as error:
        # The page draws itself again when the version changes, and then shows this error.
        return {**about, "version": str(error)}
    return {**about, "version": snapshot.version}


def reload(workspace: Workspace, _: NoArguments) -> Json:
    workspace.reload()
    return {}


ROUTES = [
    get("/api/status", status, NoArguments, is_polled=True),
    post("/api/reload", reload, NoArguments),
]

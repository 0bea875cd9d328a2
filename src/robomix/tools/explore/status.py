"""The endpoint that every page polls, to notice when the mixture file has changed."""

from robomix.base.errors import ConfigError
from robomix.storage import Json
from robomix.tools.explore.endpoints import NoArguments, get
from robomix.tools.explore.workspace import Workspace


def status(workspace: Workspace, _: NoArguments) -> Json:
    about = {
        "title": workspace.title,
        "file": workspace.path and str(workspace.path),
        "run": workspace.run and str(workspace.run),
    }
    try:
        snapshot = workspace.current()
    except ConfigError as error:
        # The page draws itself again when the version changes, and then shows this error.
        return {**about, "version": str(error)}
    return {**about, "version": snapshot.version}


ROUTES = [get("/api/status", status, NoArguments)]

"""What all launchers share: stepping into a trainer's script, and the data that it then gets."""

from robomix.integrations.launching.feed import FOLDER, Feed, Needs, Request, read_checkpoint
from robomix.integrations.launching.hooks import (
    Hooks,
    has_option,
    require_installed,
    warn_unless_known,
)

__all__ = [
    "FOLDER",
    "Feed",
    "Hooks",
    "Needs",
    "Request",
    "has_option",
    "read_checkpoint",
    "require_installed",
    "warn_unless_known",
]

"""The `robomix` command. Each command imports its libraries when it runs, so help is instant."""

from robomix.cli.app import main

__all__ = ["main"]

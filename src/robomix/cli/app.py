"""The list of commands, and how their errors become exit codes."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

from robomix import __version__
from robomix.cli import terminal
from robomix.cli.fit_fast_tokenizer import routed
from robomix.errors import RobomixError

COMMANDS = [
    "demo", "plan", "check", "fit", "cache", "train", "validate", "export", "serve", "rollout",
    "fit_fast_tokenizer",
]  # fmt: skip

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _name in COMMANDS:
    if find_spec(f"robomix.cli.{_name}"):
        app.command()(getattr(import_module(f"robomix.cli.{_name}"), _name))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"robomix {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """One mixture file in; exact statistics, action tokens, a stream and a training run out."""


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command, then exit: 0 on success, 1 for faults in the data, 2 for a wrong call."""
    try:
        with terminal.reporting():
            app(args=routed(sys.argv[1:] if argv is None else argv), prog_name="robomix")
    except RobomixError as error:
        terminal.print_error(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        # A full disk or a folder without permission is the user's to mend too.
        terminal.print_error(str(error))
        sys.exit(1)

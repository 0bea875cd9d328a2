"""The list of commands, and how their errors become exit codes."""

import atexit
import errno
import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from robomix import __version__
from robomix.base.errors import RobomixError
from robomix.cli import terminal
from robomix.cli.cache import cache
from robomix.cli.compare import compare
from robomix.cli.data import check, plan
from robomix.cli.export import export
from robomix.cli.fit import demo, fit
from robomix.cli.fit_fast_tokenizer import fit_fast_tokenizer, routed
from robomix.cli.init import init
from robomix.cli.launch import launch
from robomix.cli.merge import merge
from robomix.cli.serve import rollout, serve
from robomix.cli.train import train
from robomix.cli.validate import validate
from robomix.cli.weigh import view, weigh

_FIXES = {
    **dict.fromkeys(
        (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Make room there, or choose another place."
    ),
    **dict.fromkeys(
        (errno.EROFS, errno.EACCES, errno.EPERM),
        "Get the right to use it, or choose another place.",
    ),
    **dict.fromkeys((errno.ENOTDIR, errno.EEXIST), "A file is in the way. Choose another place."),
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_COMMANDS: list[Callable[..., None]] = [demo, init, plan, check, view, weigh, fit, cache, train]
_COMMANDS += [validate, compare, launch, merge, export, serve, rollout, fit_fast_tokenizer]
for _command in _COMMANDS:
    app.command()(_command)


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
    # Python's last search for garbage takes a tenth of a fit, and the process is ending anyway.
    atexit.register(gc.freeze)
    try:
        with terminal.reporting():
            app(args=routed(sys.argv[1:] if argv is None else argv), prog_name="robomix")
    except RobomixError as error:
        terminal.print_error(str(error))
        sys.exit(error.exit_code)
    except MemoryError:
        terminal.print_error(
            "The command ran out of memory. Use fewer workers, shorter episodes or a smaller "
            "batch, or a machine with more memory."
        )
        sys.exit(1)
    except OSError as error:
        # A full disk or a folder without permission is the user's to mend too.
        terminal.print_error(_explained(error))
        sys.exit(1)


def _explained(error: OSError) -> str:
    if error.errno is None or error.errno not in _FIXES:
        return str(error)
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{os.strerror(error.errno)}. {_FIXES[error.errno]}"

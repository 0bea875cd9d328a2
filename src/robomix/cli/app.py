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
from robomix.cli import help, terminal
from robomix.cli.cache import cache
from robomix.cli.check import check
from robomix.cli.compare import compare
from robomix.cli.demo import demo
from robomix.cli.explore import explore
from robomix.cli.export import export
from robomix.cli.fit import fit
from robomix.cli.fit_fast_tokenizer import fit_fast_tokenizer, routed
from robomix.cli.init import init
from robomix.cli.launch import launch
from robomix.cli.merge import merge
from robomix.cli.plan import plan
from robomix.cli.recipes import recipes
from robomix.cli.rollout import rollout
from robomix.cli.serve import serve
from robomix.cli.train import train
from robomix.cli.validate import validate
from robomix.cli.view import view
from robomix.cli.weigh import weigh

_SECTIONS: dict[str, list[Callable[..., None]]] = {
    "Get started": [demo, init, recipes],
    "Inspect a mixture": [plan, check, explore, view, weigh],
    "Prepare for training": [fit, cache],
    "Train": [launch, train],
    "Evaluate and deploy": [validate, compare, rollout, serve],
    "Write files for other tools": [merge, export, fit_fast_tokenizer],
}

_DISK_FULL = "Make room there, or choose another location."
_NO_PERMISSION = "Change its permissions, or choose another location."
_FILE_IN_THE_WAY = "A file is in the way. Choose another location."
_FIXES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _DISK_FULL),
    **dict.fromkeys((errno.EROFS, errno.EACCES, errno.EPERM), _NO_PERMISSION),
    **dict.fromkeys((errno.ENOTDIR, errno.EEXIST), _FILE_IN_THE_WAY),
}

app = typer.Typer(
    cls=help.Group,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 100},
)
for _section, _commands in _SECTIONS.items():
    for _command in _commands:
        app.command(cls=help.Command, rich_help_panel=_section)(_command)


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
    """Train robot policies on a mixture of datasets.

    From one mixture file, robomix computes normalization statistics, fits a FAST action tokenizer,
    and streams batches to your trainer. Run `robomix COMMAND --help` for a command's options.

    Examples:
        robomix demo
        robomix init data --out mixture.yaml
        robomix check mixture.yaml
        robomix fit mixture.yaml --out bundle
    """


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command, then exit with 0 on success, 1 for bad data, or 2 for a wrong call."""
    # Skip the garbage collection at exit, which would add a tenth to the time of a fit.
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
        # A full disk or a folder without permission is something the user can fix, not a bug.
        terminal.print_error(_explained(error))
        sys.exit(1)


def _explained(error: OSError) -> str:
    if error.errno is None or error.errno not in _FIXES:
        return str(error)
    path = f"{error.filename}: " if error.filename else ""
    return f"{path}{os.strerror(error.errno)}. {_FIXES[error.errno]}"

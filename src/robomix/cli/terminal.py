"""Printing. Results go to stdout, and progress, warnings and errors go to stderr.

Dataset names and other text from users are never interpreted as markup.
"""

import json
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from robomix.base import progress
from robomix.base.errors import RobomixWarning, grouped_warnings

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNLIMITED_WIDTH = 10_000


def say(message: str) -> None:
    """Print a line of the result."""
    print(_printable(message), flush=True)


def print_json(result: object, indent: int | None = None) -> None:
    print(json.dumps(result, indent=indent))


def note(message: str) -> None:
    """Print a line that is not part of the result, such as progress, to stderr."""
    print(_printable(message), file=sys.stderr, flush=True)


def print_error(message: str) -> None:
    _print_labelled("error", "bold red", message)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print a result table; the first `left` columns align left. No cell is ever cut short."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, column in enumerate(columns):
        table.add_column(Text(_printable(column)), justify="left" if number < left else "right")
    for row in rows:
        table.add_row(*(Text(_printable(str(cell))) for cell in row))
    Console(width=_UNLIMITED_WIDTH).print(table)


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's progress inside the block, and one warning of each kind.

    Warnings are held until the block ends, so a command calls `flush_warnings` before long work.
    """
    # Other libraries' warnings come through here too, and each distinct one is shown once.
    seen: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            _print_labelled("warning", "yellow", str(message))

    with warnings.catch_warnings(), progress.shown_on(_Bars().task):
        warnings.simplefilter("always", RobomixWarning)
        warnings.showwarning = show
        with grouped_warnings():
            yield


class _Bars:
    """Progress display: a bar per task on a terminal, or a line per kind of task in a log."""

    def __init__(self) -> None:
        self._bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._logged: set[str] = set()

    @contextmanager
    def task(self, label: str, total: int) -> Iterator[progress.Advance]:
        if not self._bars.console.is_terminal:
            if label not in self._logged:
                self._logged.add(label)
                note(f"{label} ...")
            yield lambda done: None
            return
        self._bars.start()
        bar = self._bars.add_task(Text(_printable(label)).markup, total=total)
        try:
            yield lambda done: self._bars.advance(bar, done)
        finally:
            self._bars.remove_task(bar)
            if not self._bars.tasks:
                self._bars.stop()


def _print_labelled(label: str, style: str, message: str) -> None:
    line = Text.assemble((f"{label}: ", style), _printable(message))
    Console(stderr=True).print(line, soft_wrap=True)


def _printable(text: str) -> str:
    # A dataset's name or task could otherwise drive the terminal with escape codes.
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)

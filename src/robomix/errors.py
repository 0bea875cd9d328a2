"""What robomix raises and warns. Every message names the place and the fix."""

import difflib
import importlib.util
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby


class RobomixError(Exception):
    """A problem that the user can mend. The command prints it without a traceback."""

    exit_code = 1


class ConfigError(RobomixError, ValueError):
    """A wrong call, option or mixture file."""

    exit_code = 2


class DataError(RobomixError):
    """A fault in a dataset, or in a file that robomix saved."""


class TokenError(RobomixError, ValueError):
    """A chunk that cannot be encoded, or ids that are not one whole chunk."""


class RobomixWarning(UserWarning):
    """Something odd that robomix worked around, and how."""


def warn(message: str) -> None:
    """Issue a `RobomixWarning`. The command prints these to stderr."""
    warnings.warn(message, RobomixWarning, stacklevel=3)


def named(name: str, error: RobomixError) -> RobomixError:
    """`error` with an entry's name in front, unless it starts with that already."""
    is_named = str(error).startswith((f"{name}:", f"{name},"))
    return error if is_named else type(error)(f"{name}: {error}")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put an entry's name in front of any of our errors raised in the block."""
    try:
        yield
    except RobomixError as error:
        if (renamed := named(name, error)) is error:
            raise
        raise renamed from None


def require_extra(extra: str, *modules: str) -> None:
    """Raise a `ConfigError` with the install command unless all `modules` are installed."""
    if missing := [module for module in modules if not _is_installed(module)]:
        raise ConfigError(
            f"This needs {listing(missing)}. In the robomix checkout, run: pip install '.[{extra}]'"
        )


def _is_installed(module: str) -> bool:
    package = module.rpartition(".")[0]
    return (not package or _is_installed(package)) and importlib.util.find_spec(module) is not None


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, cut to stay readable: `1, 2, 3 and 97 more`."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most} more"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """`episode 17`, or `episodes 1, 2, 5-9`, cut to stay readable."""
    ids = sorted(set(numbers))
    parts: list[object] = []
    for _, pairs in groupby(enumerate(ids), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else run
    return f"{noun}{'s' if len(ids) > 1 else ''} {listing(parts if len(parts) <= 12 else ids, 12)}"


def nearest(word: str, choices: Sequence[str]) -> str:
    """A sentence that offers the choice closest to a mistyped `word`, or else lists them."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if close:
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"Choose from: {listing(choices, most=20)}."


def readable(size: float) -> str:
    """A number of bytes for people: `1.2 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"

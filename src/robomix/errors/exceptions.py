"""The errors that robomix raises."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

from robomix.errors.wording import listing


class RobomixError(Exception):
    """A problem that the user can fix. The command prints it without a traceback.

    Attributes:
        kind: the word that `robomix check` has for this fault, where that is known.
        dataset: the name of the entry, where that is known.
    """

    exit_code = 1

    def __init__(self, *args: object, kind: str | None = None, dataset: str | None = None) -> None:
        super().__init__(*args)
        self.kind = kind
        self.dataset = dataset


class ConfigError(RobomixError, ValueError):
    """A wrong call, option or mixture file."""

    exit_code = 2


class DataError(RobomixError):
    """A fault in a dataset, or in a file that robomix saved."""


class TokenError(RobomixError, ValueError):
    """A chunk that cannot be encoded, or ids that are not one whole chunk."""


def named(name: str, error: RobomixError) -> RobomixError:
    """`error` with an entry's name in front, unless it starts with that already."""
    is_named = str(error).startswith((f"{name}:", f"{name},"))
    if is_named:
        return error
    renamed = type(error)(f"{name}: {error}")
    renamed.kind, renamed.dataset = error.kind, error.dataset
    return renamed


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

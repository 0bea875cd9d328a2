"""The errors that robomix raises."""

import copy
import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from robomix.base.errors.wording import listing


class RobomixError(Exception):
    """The base class of the errors that robomix raises for a problem that the user can fix.

    Commands print it without a traceback. In a program, test the attributes and not the message,
    whose wording may change. The attributes survive pickling, so they also arrive from worker
    processes. An error that reports several problems has the attributes of the first.

    >>> try:
    ...     bundle = robomix.fit(mixture)
    ... except robomix.RobomixError as error:
    ...     print(error.kind, error.dataset, error.episode)

    Attributes:
        kind: a word for the problem, such as "not_finite", or None.
            docs/reference/findings.md lists the kinds.
        dataset: the name of the mixture entry, or None if the error is not about a dataset.
        episode: the number of the episode, or None if the error is not about an episode.
    """

    exit_code = 1

    def __init__(
        self,
        *args: object,
        kind: str | None = None,
        dataset: str | None = None,
        episode: int | None = None,
    ) -> None:
        super().__init__(*args)
        self.kind = kind
        self.dataset = dataset
        self.episode = None if episode is None else int(episode)

    @property
    def attributes(self) -> dict[str, Any]:
        """`kind`, `dataset` and `episode` as a dict, to pass on to an error that wraps this one."""
        return {"kind": self.kind, "dataset": self.dataset, "episode": self.episode}


class ConfigError(RobomixError, ValueError):
    """A mistake in a call, an option or a mixture file. Commands exit with status 2."""

    exit_code = 2


class DataError(RobomixError):
    """A problem in a dataset, or in a file that robomix saved. Commands exit with status 1."""


class TokenError(RobomixError, ValueError):
    """An action chunk that cannot be encoded, or token ids that do not decode to one chunk."""


def named(
    dataset: str | None,
    error: RobomixError,
    *,
    episode: int | None = None,
    place: str | None = None,
) -> RobomixError:
    """Return `error` with its `dataset` set, and with a message that starts with that name.

    Args:
        dataset: the name of the entry, or None if the error is not about a dataset.
        error: the error, which is copied if its message has to change.
        episode: the episode that was being read, unless the error gives one itself.
        place: what the message starts with instead, such as "lab/arm, episode 3, wrist".
    """
    prefix = place or dataset
    if not str(error).startswith((f"{prefix}:", f"{prefix},")):
        message = f"{prefix}: {error}"
        error = copy.copy(error)
        error.args = (message,)
    error.dataset = dataset or error.dataset
    if error.episode is None and episode is not None:
        error.episode = int(episode)
    return error


@contextmanager
def naming(
    dataset: str | None, *, episode: int | None = None, place: str | None = None
) -> Iterator[None]:
    """Add the dataset's name to any `RobomixError` that the block raises. See `named`."""
    try:
        yield
    except RobomixError as error:
        renamed = named(dataset, error, episode=episode, place=place)
        if renamed is error:
            raise
        raise renamed from None


def require_extra(extra: str, *modules: str) -> None:
    """Raise a `ConfigError` with the install command unless all `modules` are installed."""
    if missing := [module for module in modules if not _is_installed(module)]:
        verb = "is" if len(missing) == 1 else "are"
        raise ConfigError(
            f"This needs {listing(missing)}, which {verb} not installed. {install_advice(extra)}"
        )


def install_advice(*extras: str) -> str:
    """The sentence that tells the user how to install these extras."""
    return f"In the robomix checkout, run: pip install '.[{','.join(extras)}]'"


def advised_extra(message: str) -> str | None:
    """The extra that a message from `require_extra` asks for, or None for any other message."""
    found = re.search(r"\[(\w+)\]'$", message)
    return found[1] if found and message.endswith(install_advice(found[1])) else None


def _is_installed(module: str) -> bool:
    package = module.rpartition(".")[0]
    return (not package or _is_installed(package)) and importlib.util.find_spec(module) is not None

"""Replacing names in a trainer's modules for one run, with no edit to its files.

A replacement that the trainer never calls would leave it on its own data, unnoticed. So each name
is checked as it is replaced, and `require_called` checks that the trainer did come through it.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from robomix.base.errors import ConfigError, listing, warn


class Hooks(ExitStack):
    """The replacements of one run. They are undone when the `with` block ends.

    `known` names the versions of `trainer` that the launcher was tested with, for messages.
    """

    def __init__(self, trainer: str, known: Sequence[str]) -> None:
        super().__init__()
        self._trainer, self._known = trainer, known
        self._called: set[str] = set()

    def find(self, owner: object, name: str, parameters: Iterable[str] = ()) -> Any:
        """Return the attribute `name` of `owner`. It must exist and take `parameters`."""
        full_name = f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
        if not hasattr(owner, name):
            raise self.moved(f"it has no {full_name}")
        found = getattr(owner, name)
        lacking = [p for p in parameters if p not in inspect.signature(found).parameters]
        if lacking:
            raise self.moved(f"its {full_name} takes no {listing(lacking)}")
        return found

    def set(self, owner: object, name: str, value: object) -> None:
        """Replace an existing attribute with `value` until the block ends."""
        original = self.find(owner, name)
        if name in vars(owner):
            self.callback(setattr, owner, name, original)
        else:  # A method, which the object has from its class.
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def wrap(self, owner: object, name: str, hook: Callable[..., Any]) -> None:
        """Send calls of the function `name` to `hook(call, **arguments)`.

        `hook` names the arguments that it needs, as the trainer's function does, and gets them
        however they were passed. `call()` makes the trainer's call, and `call(x=1)` changes `x`.
        """
        wanted = list(inspect.signature(hook).parameters)[1:]
        original = self.find(owner, name, wanted)
        signature = inspect.signature(original)

        @functools.wraps(original, updated=())
        def replacement(*args: Any, **kwargs: Any) -> Any:
            self._called.add(name)
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()

            def call(**changes: Any) -> Any:
                bound.arguments.update(changes)
                return original(*bound.args, **bound.kwargs)

            return hook(call, **{key: bound.arguments[key] for key in wanted})

        self.set(owner, name, replacement)

    def command_line(self, program: str, args: Sequence[str]) -> None:
        """Replace `sys.argv`, from which all three trainers read their arguments."""
        self.set(sys, "argv", [program, *args])

    def require_called(self, *names: str) -> None:
        if not_called := [name for name in names if name not in self._called]:
            raise self.moved(f"its script no longer calls {listing(not_called)}")

    def moved(self, what: str) -> ConfigError:
        """Build the error for a trainer whose code differs from what the launcher expects."""
        return ConfigError(
            f"robomix does not work with this version of {self._trainer}: {what}. Install "
            f"{self._trainer} {' or '.join(self._known)}, or upgrade robomix."
        )


def require_installed(trainer: str, advice: str) -> None:
    if find_spec(trainer) is None:
        raise ConfigError(
            f"{trainer} is not installed in the same environment as robomix. {advice}."
        )


def warn_unless_known(trainer: str, version: str, known: Sequence[str]) -> None:
    if version not in known:
        warn(
            f"robomix was tested with {trainer} {' and '.join(known)}, and this is {version}. The "
            "run will stop with an error if a function that robomix replaces has moved."
        )


def has_option(args: Sequence[str], *names: str) -> bool:
    """Whether a command line has `--name value` or `--name=value` for one of `names`."""
    return any(arg.partition("=")[0] in names for arg in args)

"""Collecting every reason why a launch cannot start, so that they are reported together."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from robomix.base.errors import ConfigError, DataError, RobomixError

_MOST_SHOWN = 20


class Problems:
    def __init__(self) -> None:
        self._errors: dict[str, RobomixError] = {}

    def add(self, problems: Iterable[str | RobomixError]) -> None:
        """Record errors. A string becomes a `ConfigError`, and repeats are dropped."""
        for problem in problems:
            error = ConfigError(problem) if isinstance(problem, str) else problem
            self._errors.setdefault(str(error), error)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Record an error that the block raises, and continue after the block."""
        try:
            yield
        except (ConfigError, DataError) as error:
            self.add([error])

    @contextmanager
    def stopping(self) -> Iterator[None]:
        """If the block fails, raise its error with those so far, as later checks depend on it."""
        try:
            yield
        except (ConfigError, DataError) as error:
            self.add([error])
            self.require_none()

    def require_none(self) -> None:
        errors = list(self._errors.values())
        if len(errors) == 1:
            raise errors[0] from None
        if errors:
            lines = [f"- {error}" for error in errors[:_MOST_SHOWN]]
            if len(errors) > _MOST_SHOWN:
                lines.append(f"- and {len(errors) - _MOST_SHOWN:,} more. Run `robomix check`.")
            is_call_wrong = any(isinstance(error, ConfigError) for error in errors)
            error_class = ConfigError if is_call_wrong else DataError
            raise error_class(
                "\n".join([f"The run cannot start, for {len(errors):,} reasons:", *lines]),
                **errors[0].attributes,
            ) from None

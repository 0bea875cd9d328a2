"""`PythonSource`: a source whose class a mixture file names, as `{"python": "module:Class"}`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from robomix.base.errors import ConfigError, DataError, RobomixError
from robomix.mixture.config import is_source
from robomix.mixture.user_code import UserCode
from robomix.sources import (
    EpisodeSource,
    Fault,
    MissingClip,
    Rows,
    SourceInfo,
    StoredStatistics,
    WrappedSource,
    require_options,
    stored_statistics,
    with_closing_steps,
)
from robomix.storage import AnyPath, digest

if TYPE_CHECKING:
    from robomix.media import Clip


class PythonSource(WrappedSource):
    """Wraps an instance of a user's class, built from the entry's root (if any) and its options.

    The object itself is never pickled. Another process imports the code and makes its own.
    """

    def __init__(self, code: UserCode, root: AnyPath | None, options: Mapping[str, Any]) -> None:
        self._code, self._options = code, options
        self._arguments = [] if root is None else [root]
        self._source: EpisodeSource | None = self._made()
        with self._located():
            self.info: SourceInfo = self._source.info
            self.identity = self._identity_of(self._source)

    @property
    def inner(self) -> EpisodeSource:
        if self._source is None:
            source = self._made()
            if self._identity_of(source) != self.identity:
                raise DataError(
                    f"the identity of {self._code.name} has changed since the mixture was opened. "
                    "Open the mixture again, and make sure that the source's identity depends "
                    "only on its data."
                )
            self._source = source
        return self._source

    def read(self, episodes: Sequence[int], columns: Sequence[str]) -> Iterator[Rows | Fault]:
        with self._located():
            yield from self.inner.read(episodes, columns)

    def clip(self, episode: int, camera: str) -> "Clip | MissingClip":
        with self._located():
            return self.inner.clip(episode, camera)

    def stored_statistics(self) -> StoredStatistics | None:
        return stored_statistics(self.inner)

    def with_closing_steps(self) -> EpisodeSource:
        complete = with_closing_steps(self.inner)
        if complete is self.inner:
            return self
        return _WithClosingSteps(self._code, next(iter(self._arguments), None), self._options)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None}

    def _made(self) -> EpisodeSource:
        kind = self._code.load()
        require_options(kind, self._code.name, self._options, positional=len(self._arguments))
        with self._located():
            source = kind(*self._arguments, **deepcopy(self._options))
        if not is_source(source):
            raise ConfigError(
                f"{self._code.name} returned a {type(source).__name__}, which is not a source. A "
                "source needs `info`, `identity` and `read`. See docs/guides/write-a-source.md."
            )
        return source

    def _identity_of(self, source: EpisodeSource) -> str:
        """Hash the code and the options too, because editing them may change the values."""
        root = list(map(str, self._arguments))
        return digest(source.identity, self._code.digest, root, self._options)

    @contextmanager
    def _located(self) -> Iterator[None]:
        """Turn an exception in the user's code into a `DataError` that shows the failing line."""
        try:
            yield
        except RobomixError:
            raise
        except Exception as error:
            raise DataError(
                f"the source {self._code.name} raised {self._code.describe(error)}\n"
                "Correct the class or its data."
            ) from error


class _WithClosingSteps(PythonSource):
    def _made(self) -> EpisodeSource:
        return with_closing_steps(super()._made())

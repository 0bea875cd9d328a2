"""`WrappedSource`: the base of a source that stands for another, and changes a part of it."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from robomix.sources import optional_methods
from robomix.sources.source import EpisodeSource, MissingClip, StoredSplit, Suspicion

if TYPE_CHECKING:
    from robomix.media import Clip


class WrappedSource:
    """Passes on to `inner` all that concerns whole episodes and their images."""

    @property
    def inner(self) -> EpisodeSource:
        raise NotImplementedError

    def clip(self, episode: int, camera: str) -> "Clip | MissingClip":
        return self.inner.clip(episode, camera)

    def episode_metadata(self) -> Mapping[int, Mapping[str, Any]]:
        return optional_methods.episode_metadata(self.inner)

    def stored_split(self) -> StoredSplit:
        return optional_methods.stored_split(self.inner)

    def suspicions(self, camera: str) -> Iterable[Suspicion]:
        return optional_methods.suspicions(self.inner, camera)

    def require_unchanged(self, episode: int) -> None:
        optional_methods.require_unchanged(self.inner, episode)


def innermost(source: EpisodeSource) -> EpisodeSource:
    """The source that reads the files. What is cached about it is outdated once it changes."""
    while isinstance(source, WrappedSource):
        source = source.inner
    return source

"""What the check reports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, NamedTuple

from robomix.base.errors import numbered
from robomix.bundle.pooling import Measurements
from robomix.mixture.config import EntryConfig
from robomix.storage import Json

Severity = Literal["error", "warning", "note"]
"""An error stops or spoils training; a warning deserves a look; a note needs no action."""

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

EXCLUDE = "Restore the data, or list the episodes under excluded_episodes, as --write does."
NO_FIX = "None is needed."


class FrameRange(NamedTuple):
    """The frames `first` to `last` of an episode, both included, as the dataset numbers them."""

    episode: int
    first: int
    last: int


@dataclass(frozen=True)
class Finding:
    """One kind of fault in one dataset, with all the episodes that show it."""

    severity: Severity
    # A stable word for programs; docs/reference/findings.md lists them.
    kind: str
    place: str
    message: str
    fix: str
    episodes: tuple[int, ...] = ()
    # The entry's name, or "" for the mixture as a whole.
    dataset: str = ""
    # Whether the cleaned mixture leaves its episodes out, though it is no error.
    excludes: bool = False
    # The entry's fields that `fix` says to set, if that alone pools it with its head.
    lines: Json | None = None
    # Whether it is an error only in that commands refuse to pool the entry. The user may accept
    # such an error, and leaving out episodes does not fix it.
    is_refusal: bool = False
    # Where to look in each episode, if the fault is known to lie at certain frames.
    frames: tuple[FrameRange, ...] = ()

    @classmethod
    def at(
        cls, episodes: Iterable[int], severity: Severity, kind: str, message: str, fix: str
    ) -> "Finding":
        """A finding whose place is the list of these episodes."""
        ids = tuple(sorted(set(episodes)))
        return cls(severity, kind, episodes_text(ids), message, fix, ids)

    def in_frames(self, frames: Iterable[FrameRange]) -> "Finding":
        """This finding, with those of `frames` that lie in its episodes."""
        episodes = set(self.episodes)
        return replace(self, frames=tuple(sorted(f for f in frames if f.episode in episodes)))

    def of(self, dataset: str) -> "Finding":
        """This finding, assigned to the entry named `dataset`."""
        return replace(self, dataset=dataset)

    def is_accepted_by(self, entry: EntryConfig) -> bool:
        """Whether the entry's `accept` silences this. Of errors, it silences only refusals."""
        is_acceptable = self.severity != "error" or self.is_refusal
        return is_acceptable and self.kind in (entry.accept or ())

    def excluding(self) -> "Finding":
        """This finding, marked so that the cleaned mixture leaves out its episodes."""
        return replace(self, excludes=True)

    def to_json(self) -> Json:
        fields = {"dataset": self.dataset, **asdict(self), "episodes": list(self.episodes)}
        del fields["excludes"], fields["lines"], fields["is_refusal"]
        return fields | {"frames": [frames._asdict() for frames in self.frames]}

    @property
    def excluded(self) -> tuple[int, ...]:
        """The episodes that the cleaned mixture leaves out because of this."""
        is_fault = self.severity == "error" and not self.is_refusal
        return self.episodes if is_fault or self.excludes else ()


@dataclass
class Survey(Measurements):
    """The findings and measurements of one entry, kept for comparing it with the others."""

    name: str
    findings: list[Finding] = field(default_factory=list)
    is_usable: bool = True
    # Whether any camera has images; and whether cameras are declared but none has images.
    has_images: bool = False
    lacks_videos: bool = False
    # A hash of the actions of each episode that moves.
    digests: dict[int, int] = field(default_factory=dict)

    @property
    def excluded(self) -> set[int]:
        """The episodes that the cleaned mixture leaves out because of the findings so far."""
        return {episode for finding in self.findings for episode in finding.excluded}


def episodes_text(episodes: Iterable[int]) -> str:
    return numbered("episode", episodes)


def by_message(kind: str, messages: dict[int, str]) -> Iterator[Finding]:
    """Group episodes by their error message, and yield one finding for each message.

    With more than four messages, all but the first three are combined into one finding.
    """
    groups = defaultdict(list)
    for episode, message in sorted(messages.items()):
        groups[message].append(episode)
    items = list(groups.items())
    for message, episodes in items if len(items) <= 4 else items[:3]:
        yield Finding.at(episodes, "error", kind, message, EXCLUDE)
    if len(items) > 4:
        rest = [episode for _, episodes in items[3:] for episode in episodes]
        message = f"{len(items) - 3:,} more files have a problem like this one: {items[3][0]}"
        yield Finding.at(rest, "error", kind, message, EXCLUDE)

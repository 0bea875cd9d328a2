"""What the check reports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import cast

from robomix.errors import listing
from robomix.records import FindingRecord, Severity

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

EXCLUDE = "Restore the data, or list the episodes under excluded_episodes, as --write does."


@dataclass(frozen=True)
class Finding:
    """One kind of fault in one dataset, with all the episodes that show it."""

    # `FindingRecord` says what each is.
    severity: Severity
    kind: str
    place: str
    message: str
    fix: str
    episodes: tuple[int, ...] = ()
    dataset: str = ""

    @classmethod
    def at(
        cls, episodes: Iterable[int], severity: Severity, kind: str, message: str, fix: str
    ) -> "Finding":
        ids = tuple(sorted(set(episodes)))
        return cls(severity, kind, episodes_text(ids), message, fix, ids)

    def of(self, dataset: str) -> "Finding":
        return replace(self, dataset=dataset)

    def to_json(self) -> FindingRecord:
        fields = {"dataset": self.dataset, **asdict(self), "episodes": list(self.episodes)}
        return cast(FindingRecord, fields)

    @property
    def excluded(self) -> tuple[int, ...]:
        """The episodes that a mended mixture leaves out because of this."""
        return self.episodes if self.severity == "error" or self.kind == "duplicate" else ()


def episodes_text(episodes: Iterable[int]) -> str:
    return numbered("episode", episodes)


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """`episode 17`, or `episodes 1, 2, 5-9`, cut to stay readable."""
    ids = sorted(set(numbers))
    parts: list[object] = []
    for _, pairs in groupby(enumerate(ids), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else run
    return f"{noun}{'s' if len(ids) > 1 else ''} {listing(parts if len(parts) <= 12 else ids, 12)}"


def examples(details: Iterable[str]) -> str:
    """The first few details of a finding that covers many episodes."""
    texts = list(details)
    return "; ".join(texts[:3]) + (f"; and {len(texts) - 3:,} more" if len(texts) > 3 else "")


def by_message(kind: str, messages: dict[int, str]) -> Iterator[Finding]:
    """An error for each distinct message, such as each bad file. Past a few, one for the rest."""
    groups = defaultdict(list)
    for episode, message in sorted(messages.items()):
        groups[message].append(episode)
    items = list(groups.items())
    for message, episodes in items if len(items) <= 4 else items[:3]:
        yield Finding.at(episodes, "error", kind, message, EXCLUDE)
    if len(items) > 4:
        rest = [episode for _, episodes in items[3:] for episode in episodes]
        message = f"{len(items) - 3:,} more files are like this one: {items[3][0]}"
        yield Finding.at(rest, "error", kind, message, EXCLUDE)

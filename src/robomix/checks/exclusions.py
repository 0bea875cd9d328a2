"""What a mixture leaves out of an entry so that it trains with images.

`check --write` and `init` both follow this rule.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from robomix.checks.finding import Finding
from robomix.errors import DataError
from robomix.mixture import Entry, RobotEntry
from robomix.sources import MissingClip


@dataclass(frozen=True)
class Exclusions:
    """The parts of one entry that cannot be trained on."""

    # By the kind of finding that rules them out.
    episodes_by_kind: dict[str, set[int]]
    # The source's names for the cameras that have no video in any episode.
    cameras: list[str]
    # Whether nothing is left of the entry.
    is_total: bool

    @property
    def episodes(self) -> set[int]:
        return set().union(*self.episodes_by_kind.values())


def find_exclusions(entry: Entry, findings: Iterable[Finding], *, images: bool) -> Exclusions:
    """Decide what to leave out, given the entry's findings.

    Args:
        images: whether the videos were checked. If they were not, every camera stays.
    """
    by_kind: dict[str, set[int]] = {}
    is_broken = False
    for finding in findings:
        if finding.excluded:
            by_kind.setdefault(finding.kind, set()).update(finding.excluded)
        elif finding.severity == "error" and finding.kind != "no_videos":
            # The error concerns the whole entry, so no exclusion fixes it.
            is_broken = True
    remaining = sorted(set(entry.whole.episodes.tolist()).difference(*by_kind.values()))
    if is_broken or not remaining:
        return Exclusions(by_kind, [], is_total=True)
    cameras = []
    if images and isinstance(entry, RobotEntry):
        keys = dict.fromkeys(entry.cameras.values())
        cameras = [key for key in keys if not _has_video(entry, key, remaining)]
    return Exclusions(by_kind, cameras, is_total=False)


def _has_video(entry: RobotEntry, camera: str, episodes: list[int]) -> bool:
    clips = (entry.source.clip(episode, camera) for episode in episodes)
    try:
        return any(not isinstance(clip, MissingClip) or clip.can_fetch() for clip in clips)
    except DataError:
        # The Hub cannot be reached, which a finding reports. That is no reason to drop a camera.
        return True

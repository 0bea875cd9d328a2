"""What a mixture leaves out of an entry so that it trains with images.

`check --write` and `init` both follow this rule.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from robomix.base.errors import DataError
from robomix.mixture import Entry, RobotEntry
from robomix.sources import MissingClip
from robomix.tools.check.finding import Finding


@dataclass(frozen=True)
class Exclusions:
    """The parts of one entry that cannot be trained on."""

    # By the kind of finding that rules them out.
    episodes_by_kind: dict[str, set[int]]
    # The source's names for the cameras that have no video in any episode.
    cameras: list[str]
    # Whether nothing is left of the entry.
    is_total: bool
    # The names of the features that read one of `cameras`.
    features: list[str]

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
        elif finding.severity == "error" and finding.kind != "no_videos" and not finding.is_refusal:
            # The error concerns the whole entry, so no exclusion fixes it.
            is_broken = True
    episodes = set(entry.whole.episodes.tolist())
    cameras, features = [], []
    if images and not is_broken and isinstance(entry, RobotEntry):
        # Not taken from the findings: `accept` may hide one, and training still needs the video.
        for camera in entry.read_cameras:
            lacking = _without_video(entry, camera)
            if lacking == episodes:
                cameras.append(camera)
            elif lacking:
                by_kind.setdefault("missing_video", set()).update(lacking)
        features = [name for name, key in entry.roles.feature_cameras.items() if key in cameras]
    is_total = is_broken or not episodes.difference(*by_kind.values())
    return Exclusions(by_kind, cameras, is_total, features)


def _without_video(entry: RobotEntry, camera: str) -> set[int]:
    """The episodes whose video is neither there nor on the Hub."""
    lacking = set()
    # If the Hub cannot be reached, a finding says so. That is no reason to leave anything out.
    with suppress(DataError):
        for episode in entry.whole.episodes.tolist():
            clip = entry.source.clip(episode, camera)
            if isinstance(clip, MissingClip) and not clip.can_fetch():
                lacking.add(episode)
    return lacking

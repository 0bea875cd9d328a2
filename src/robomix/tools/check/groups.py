"""Findings grouped by their kind, for the terminal, the report and the web app."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from robomix.base.errors import KINDS
from robomix.storage import Json
from robomix.tools.check.finding import SEVERITIES, Finding, Severity


@dataclass(frozen=True)
class FindingGroup:
    """All findings of one kind and one severity. Each keeps its dataset, episodes and frames."""

    severity: Severity
    kind: str
    findings: list[Finding]

    @property
    def meaning(self) -> str:
        """What this kind means. It is empty for a kind that a user's source has made up."""
        return KINDS[self.kind].meaning if self.kind in KINDS else ""

    @property
    def datasets(self) -> list[str]:
        """The names of the entries that have it."""
        return list(dict.fromkeys(f.dataset for f in self.findings if f.dataset))

    @property
    def episodes(self) -> int:
        """The number of episodes that its findings name."""
        return len({(f.dataset, episode) for f in self.findings for episode in f.episodes})

    @property
    def fix(self) -> str | None:
        """The fix, if all of its findings have the same one."""
        fixes = {finding.fix for finding in self.findings}
        return fixes.pop() if len(fixes) == 1 else None

    def distinct(self) -> list[tuple[Finding, list[str]]]:
        """One finding for each distinct text, with the names of all entries that have that text."""
        by_text: dict[tuple[str, str, str], tuple[Finding, list[str]]] = {}
        for finding in self.findings:
            text = finding.place, finding.message, finding.fix
            by_text.setdefault(text, (finding, []))[1].append(finding.dataset or "The mixture")
        return list(by_text.values())

    def to_json(self) -> Json:
        return {
            "severity": self.severity,
            "kind": self.kind,
            "meaning": self.meaning,
            "fix": self.fix,
            "datasets": self.datasets,
            "episodes": self.episodes,
            "findings": [finding.to_json() for finding in self.findings],
        }


def group_findings(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Group findings by their kind, worst first.

    Errors come before warnings, and warnings before notes. Within a severity, the kind that affects
    the most datasets comes first, and then the one with the most episodes. A kind that occurs with
    two severities gives two groups.
    """
    by_kind: dict[tuple[Severity, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        by_kind[finding.severity, finding.kind].append(finding)
    groups = [FindingGroup(*key, members) for key, members in by_kind.items()]
    return sorted(
        groups, key=lambda g: (SEVERITIES.index(g.severity), -len(g.datasets), -g.episodes)
    )

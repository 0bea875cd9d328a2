"""The findings for a terminal: grouped by dataset, and still short for thousands of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from robomix.checks.finding import SEVERITIES, Finding
from robomix.checks.run import Result
from robomix.errors import listing
from robomix.report.numbers import counted

_MOST_OF_A_KIND = 20


def lines(result: Result) -> Iterator[str]:
    """Every error, the first warnings of each kind, each distinct note once, and the totals."""
    seen: Counter[str] = Counter()
    by_dataset, by_note = defaultdict(list), defaultdict(list)
    for finding in result.findings:
        if finding.severity == "note":
            by_note[finding.message, finding.fix].append(finding.dataset)
            continue
        seen[finding.kind] += finding.severity == "warning"
        if finding.severity == "error" or seen[finding.kind] <= _MOST_OF_A_KIND:
            by_dataset[finding.dataset].append(finding)
    for dataset, findings in by_dataset.items():
        yield dataset or "The mixture"
        for finding in findings:
            yield from _finding(finding)
        yield ""
    for kind, count in seen.items():
        if count > _MOST_OF_A_KIND:
            hidden = counted(count - _MOST_OF_A_KIND, f"more {kind} warning")
            yield f"{hidden}; --json and --report list them all."
    for (message, fix), datasets in by_note.items():
        yield f"note: {listing(datasets)}: {message} {fix}"
    totals = ", ".join(counted(result.counts[severity], severity) for severity in SEVERITIES)
    yield f"Checked {counted(len(result.config.datasets), 'dataset')}: {totals}."


def _finding(finding: Finding) -> Iterator[str]:
    # Many messages open with their own, more exact, place.
    has_place = finding.message.startswith((f"{finding.place},", f"{finding.place}:"))
    text = finding.message if has_place else f"{finding.place}: {finding.message}"
    yield f"  {finding.severity:<8} {text}"
    yield f"  {'':<8} Fix: {finding.fix}"

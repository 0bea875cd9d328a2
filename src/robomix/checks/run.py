"""Check a whole mixture."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from robomix import progress
from robomix.checks import across
from robomix.checks.finding import SEVERITIES, Finding
from robomix.checks.survey import Survey, survey, unusable
from robomix.config import MixtureConfig
from robomix.engine import Engine
from robomix.errors import RobomixError
from robomix.mixture import Entry, Mixture, RobotEntry, heads, opening
from robomix.mixture.assembly import requests_of
from robomix.mixture.datasets import open_datasets
from robomix.mixture.holdout import split_entries

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Result:
    config: MixtureConfig
    # Errors first; then in the order of the entries.
    findings: list[Finding]
    # The usable entries over their episodes with sound rows; None if nothing is left to train on.
    mixture: Mixture | None

    @property
    def counts(self) -> Counter[str]:
        return Counter(finding.severity for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        """What `robomix check --json` prints."""
        return {
            "format_version": FORMAT_VERSION,
            "datasets": len(self.config.datasets),
            **{f"{severity}s": self.counts[severity] for severity in SEVERITIES},
            "findings": [
                {"dataset": finding.dataset, **asdict(finding), "episodes": list(finding.episodes)}
                for finding in self.findings
            ],
        }


def check_mixture(config: MixtureConfig, engine: Engine) -> Result:
    """Find every fault in the data. Only a mixture file that is itself wrong raises."""
    requests = requests_of(config)
    surveys = _survey_robots(config, engine)
    findings = [finding.of(name) for name, own in surveys.items() for finding in own.findings]
    entries: dict[str, Entry] = {name: own.entry for name, own in surveys.items() if own.entry}
    for request in requests:
        if request.config.is_vqa:
            try:
                entries[request.name] = opening.vqa_entry(request)
            except RobomixError as error:
                findings.append(unusable(request.name, error))
    for name, misfit in heads.misfits(_robots(entries)).items():
        findings.append(unusable(name, misfit, kind="head_widths"))
        del entries[name]
    findings += _between_entries(_robots(entries), surveys)
    heads.warn_about_separate_heads(_robots(entries))

    mixture = None
    try:
        usable = [entries[request.name] for request in requests if request.name in entries]
        mixture = Mixture(config, split_entries(usable, config), {}) if usable else None
    except RobomixError as error:
        findings.append(Finding("error", "unusable_mixture", "mixture", str(error), "Mend that."))
    positions = {request.name: request.position for request in requests}
    findings.sort(key=lambda f: (SEVERITIES.index(f.severity), positions.get(f.dataset, -1)))
    return Result(config, findings, mixture)


def _survey_robots(config: MixtureConfig, engine: Engine) -> dict[str, Survey]:
    requests = [request for request in requests_of(config) if not request.config.is_vqa]
    datasets = open_datasets(requests, engine)
    # A task needs the mixture's settings, and not its thousands of other entries.
    settings = config.model_copy(update={"datasets": [], "weights": None})
    done = engine.map(partial(survey, settings), ((r, datasets[r.name]) for r in requests))
    return {own.name: own for own in progress.track(done, "Checking datasets", len(requests))}


def _robots(entries: dict[str, Entry]) -> list[RobotEntry]:
    return [entry for entry in entries.values() if isinstance(entry, RobotEntry)]


def _between_entries(robots: list[RobotEntry], surveys: dict[str, Survey]) -> Iterator[Finding]:
    yield from across.duplicates([surveys[entry.name] for entry in robots])
    for members in heads.members_by_head(robots).values():
        yield from across.disagreements(members, surveys)

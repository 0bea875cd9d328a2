"""The check as a report.html."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from robomix.checks.run import Result
from robomix.engine import Engine
from robomix.errors import DataError
from robomix.mixture import Mixture
from robomix.report import write_report
from robomix.stats.compute import compute_statistics


def write_page(result: Result, path: Path, title: str, engine: Engine) -> None:
    """The findings, with the shares and ranges of whatever is usable."""
    plan = stats = None
    if result.mixture is not None:
        plan = result.mixture.plan()
        # Values too large to have statistics are among the findings already.
        with suppress(DataError):
            stats = _ranges(result.mixture, engine)
    write_report(path, title=title, plan=plan, stats=stats, findings=result.to_json())


def _ranges(mixture: Mixture, engine: Engine) -> dict[str, Any]:
    measured = compute_statistics(mixture, engine)
    return {
        "heads": {k: {"actions": head["actions"].to_json()} for k, head in measured.heads.items()},
        "datasets": {
            name: {"head": mixture.heads[name], "actions": member["actions"].to_json()}
            for name, member in measured.members.items()
        },
    }

"""`robomix compare`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from robomix.cli import options, terminal

if TYPE_CHECKING:
    from robomix.tools.compare import ComparedRun, Difference, RunComparison

_MOST_ROWS = 40


def compare(
    runs: Annotated[
        list[Path],
        Argument(metavar="RUN...", help="Runs or checkpoints. The first is the one to beat."),
    ],
    out: Annotated[Path, Option(help="The page to write.")] = Path("compare.html"),
    last: Annotated[
        bool, Option("--last", help="Take the last checkpoints, not the best.")
    ] = False,
    trust_factory: Annotated[
        bool, Option("--trust-factory", help="Run the code of a pi0_fast run's tokenizer.")
    ] = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Compare training runs: differences per dataset with their errors, curves and settings."""
    import robomix

    comparison = robomix.compare(
        runs, out, which="last" if last else "best", trust_factory=trust_factory
    )
    if as_json:
        print(json.dumps(comparison, indent=2))
        return
    first, *others = comparison["runs"]
    for run in others:
        _print_run(first, run)
    _print_differing(comparison)
    terminal.say(f"\nCurves, and every metric and joint, are in {out}")


def _print_run(first: "ComparedRun", run: "ComparedRun") -> None:
    from robomix.reports.html import difference, short

    rows = [*run["rollouts"], *_headline(run["validation"], run["joints"])]
    terminal.say(
        f"{run['name']} (step {run['step']}) against {first['name']} (step {first['step']})"
    )
    if not rows:
        return terminal.say("Nothing can be compared.\n")
    terminal.print_table(
        ["on", "figure", first["name"], run["name"], "difference", "episodes"],
        [
            [
                row["name"] or "all",
                f"{row['joint']}, robot units" if "joint" in row else row["metric"],
                short(row["first"], 4),
                short(row["other"], 4),
                difference(row).replace("±", "+/-"),
                row["episodes"],
            ]
            for row in rows[:_MOST_ROWS]
        ],
        left=2,
    )
    more = f" {len(rows) - _MOST_ROWS:,} more rows are on the page." * (len(rows) > _MOST_ROWS)
    return terminal.say(f"+/- is the paired standard error over episodes.{more}\n")


def _headline(
    validation: "Sequence[Difference]", joints: "Sequence[Difference]"
) -> "list[Difference]":
    """The first metric, and the joints of those datasets that lack it."""
    rows = [row for row in validation if row["metric"] == validation[0]["metric"]]
    names = {row["name"] for row in rows}
    return rows + [row for row in joints if row["name"] not in names]


def _print_differing(comparison: "RunComparison") -> None:
    from robomix.reports.html import setting

    rows = comparison["differing"]
    if not rows:
        return terminal.say("Their settings, mixtures and bundles are the same.")
    terminal.print_table(
        ["differs in", "", *(run["name"] for run in comparison["runs"])],
        [[r["part"], r["key"], *(setting(v, 30) for v in r["values"])] for r in rows[:_MOST_ROWS]],
        left=2 + len(comparison["runs"]),
    )
    if len(rows) > _MOST_ROWS:
        terminal.say(f"and {len(rows) - _MOST_ROWS:,} more")
    return None

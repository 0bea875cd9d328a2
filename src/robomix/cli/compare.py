"""`robomix compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from robomix.cli import options, terminal
from robomix.cli.options import argument, option

if TYPE_CHECKING:
    from robomix.tools.compare import ComparedRun, Difference, RunComparison

_MOST_ROWS = 40


def compare(
    runs: Annotated[
        list[Path],
        argument("RUN...", "Runs or checkpoints. The others are compared with the first one."),
    ],
    out: Annotated[Path, option("FILE", "The HTML page to write.")] = Path("compare.html"),
    last: options.Last = False,
    trust_factory: options.TrustFactory = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Compare training runs, dataset by dataset.

    It shows each difference with its standard error, and the settings in which the runs differ.

    Examples:
        robomix compare runs/baseline runs/more-data
    """
    import robomix

    comparison = robomix.compare(
        runs, out, which="last" if last else "best", trust_factory=trust_factory
    )
    if as_json:
        terminal.print_json(comparison, indent=2)
        return
    first, *others = comparison["runs"]
    for run in others:
        _print_run(first, run)
    _print_differing(comparison)
    terminal.say(f"\nThe curves and all metrics and joints are in {out}")


def _print_run(first: "ComparedRun", run: "ComparedRun") -> None:
    from robomix.reports.html import difference, short

    rows = [*run["rollouts"], *_headline(run["validation"], run["joints"])]
    terminal.say(
        f"{run['name']} (step {run['step']}) against {first['name']} (step {first['step']})"
    )
    if not rows:
        terminal.say("These runs have no results that can be compared.\n")
        return
    terminal.print_table(
        ["dataset or task", "metric", first["name"], run["name"], "difference", "episodes"],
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
    more = ""
    if len(rows) > _MOST_ROWS:
        more = f" {len(rows) - _MOST_ROWS:,} more rows are on the page."
    terminal.say(f"+/- is the paired standard error over episodes.{more}\n")


def _headline(
    validation: "Sequence[Difference]", joints: "Sequence[Difference]"
) -> "list[Difference]":
    """The rows to print: the first metric, or errors by joint for datasets that lack it."""
    rows = [row for row in validation if row["metric"] == validation[0]["metric"]]
    names = {row["name"] for row in rows}
    return rows + [row for row in joints if row["name"] not in names]


def _print_differing(comparison: "RunComparison") -> None:
    from robomix.reports.html import setting

    rows = comparison["differing"]
    if not rows:
        terminal.say("Their settings, mixtures and bundles are the same.")
        return
    terminal.print_table(
        ["differs in", "", *(run["name"] for run in comparison["runs"])],
        [[r["part"], r["key"], *(setting(v, 30) for v in r["values"])] for r in rows[:_MOST_ROWS]],
        left=2 + len(comparison["runs"]),
    )
    if len(rows) > _MOST_ROWS:
        terminal.say(f"and {len(rows) - _MOST_ROWS:,} more")

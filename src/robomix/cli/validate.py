"""`robomix validate`"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from robomix.cli import options, terminal


def validate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run, or one of its checkpoints.")],
    last: Annotated[
        bool, typer.Option("--last", help="Measure the last checkpoint, not the best.")
    ] = False,
    mixture: Annotated[
        str | None, typer.Option(help="The run's mixture, if it has moved or has other weights.")
    ] = None,
    max_per_dataset: Annotated[
        int | None, typer.Option(help="Evenly spaced samples per dataset.", show_default="all")
    ] = None,
    trust_factory: Annotated[
        bool, typer.Option("--trust-factory", help="Import the policy code that the run names.")
    ] = False,
    policy: Annotated[
        str | None, typer.Option(help="package.module:factory, for a policy that came from Python.")
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Measure a trained policy on the held-out episodes, per dataset and for the mixture."""
    from robomix.training import is_main_process, load_checkpoint, validate, validation_row

    checkpoint = load_checkpoint(
        run, "last" if last else "best", policy=policy, trust_factory=trust_factory
    )
    validation = validate(checkpoint, mixture=mixture, max_per_dataset=max_per_dataset)
    if not is_main_process():
        return
    row = {"step": checkpoint.step} | validation_row(validation)
    if as_json:
        print(json.dumps(row, indent=2))
    else:
        terminal.say(f"{checkpoint.folder}, step {checkpoint.step}")
        print_validation(row)


def print_validation(row: Mapping[str, float]) -> None:
    """Print the validation in a row of metrics.jsonl: datasets, shared heads, then the mixture."""
    from robomix.validation import BY_HEAD, METRICS, error_key, metric_key

    # A dataset's name may hold slashes, so the metric is taken from the end.
    paths = [key.removeprefix("Validation/") for key in row if key.startswith("Validation/")]
    found = [path.rpartition("/")[::2] for path in paths]
    metrics = dict.fromkeys(metric for _, metric in found)
    columns = [m for m in METRICS if m in metrics] + [m for m in metrics if m not in METRICS]
    scopes = dict.fromkeys(scope for scope, _ in found if scope)
    # A head that is named after its only dataset would repeat that line.
    shown = [s for s in scopes if not (s.startswith(BY_HEAD) and s.removeprefix(BY_HEAD) in scopes)]

    def cell(key: str) -> str:
        error = f" +/- {row[error_key(key)]:.4f}" if error_key(key) in row else ""
        return f"{row[key]:.4f}{error}" if key in row else "-"

    lines = [[scope, *(cell(metric_key(m, scope)) for m in columns)] for scope in shown]
    lines.append(["Mixture (weighted)", *(cell(metric_key(m)) for m in columns)])
    if columns:
        terminal.print_table(["Validation", *columns], lines, left=1 + len(columns))

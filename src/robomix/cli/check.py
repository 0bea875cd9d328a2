"""`robomix check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from robomix.cli import options, terminal


def check(
    mixture: options.MixtureArgument,
    as_json: options.JsonFlag = False,
    write: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the mixture again, without the bad episodes."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the findings as an HTML page.")
    ] = None,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Find every fault in the data, before training. Exits with 1 if any is an error."""
    from robomix.checks import check_mixture, lines, require_not_input, write_mended, write_page
    from robomix.config import load_mixture

    config = load_mixture(mixture)
    require_not_input([path for path in (write, report) if path], mixture, config)
    with options.open_engine(engine, ray_address) as runner:
        result = check_mixture(config, runner)
        if as_json:
            print(json.dumps(result.to_json()))
        else:
            terminal.say("\n".join(lines(result)))
        if report is not None:
            write_page(result, report, f"Check of {Path(mixture).name or mixture}", runner)
            terminal.note(f"Wrote {report}.")
    if write is not None:
        terminal.note(f"Wrote {write}, without {write_mended(result, write)}.")
    raise typer.Exit(1 if result.counts["error"] else 0)

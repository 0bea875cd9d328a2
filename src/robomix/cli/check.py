"""`robomix check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robomix.cli import options, terminal
from robomix.cli.options import flag, option

if TYPE_CHECKING:
    from robomix.tools.check import Result


def check(
    mixture: options.MixtureArgument,
    write: Annotated[
        Path | None, option("FILE", "Write a copy of the mixture that excludes the bad episodes.")
    ] = None,
    report: Annotated[Path | None, option("FILE", "Write the findings as an HTML page.")] = None,
    images: Annotated[
        bool | None,
        flag(
            "--images/--no-images",
            "Say whether you will train with images. With --images, missing videos are errors. "
            "With --no-images, no camera is checked.",
            default="check the videos that are present",
        ),
    ] = None,
    quick: Annotated[
        bool,
        flag("--quick", "Check each video's index of frames, instead of decoding every frame."),
    ] = False,
    as_json: options.JsonFlag = False,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Find problems in the data before you train.

    It reports every problem with a fix, and exits with 1 if any of them is an error.

    Examples:
        robomix check mixture.yaml --images
        robomix check mixture.yaml --write clean.yaml --report check.html
    """
    from robomix.tools.check import check_and_write, lines

    def show(result: "Result") -> None:
        if as_json:
            terminal.print_json(result.to_json())
        else:
            terminal.say("\n".join(lines(result)))

    with options.open_engine(engine, ray_address) as runner:
        result, left_out = check_and_write(
            mixture, runner, images=images, quick=quick, write=write, report=report, on_result=show
        )
    if report is not None:
        terminal.note(f"Wrote {report}.")
    if left_out:
        terminal.note(f"Wrote {write}, without {left_out}.")
    elif write is not None:
        terminal.note(f"Wrote {write}. Nothing had to be left out.")
    raise typer.Exit(1 if result.counts["error"] else 0)

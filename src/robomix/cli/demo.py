"""`robomix demo`."""

import shlex
from pathlib import Path
from typing import Annotated

from robomix.cli import options, terminal
from robomix.cli.fit import print_fit
from robomix.cli.options import option
from robomix.cli.plan import print_plan


def demo(
    out: Annotated[
        Path, option("DIR", "The folder for the datasets, the mixture file and the bundle.")
    ] = Path("robomix-demo"),
    as_json: options.JsonFlag = False,
) -> None:
    """Generate small datasets of simulated arms, and fit them.

    It needs no network and no GPU.

    Examples:
        robomix demo --out robomix-demo
    """
    import robomix

    out = out.expanduser()
    report = robomix.demo(out).report
    if as_json:
        terminal.print_json(report)
        return
    mixture = out / "mixture.json"
    terminal.say(f"Wrote datasets of three simulated arms, and the mixture {mixture}\n")
    print_plan(report["plan"])
    terminal.say("")
    print_fit(report, out / "bundle")
    terminal.say(f"\nTo train on it: {_train_command(mixture, out)}")


def _train_command(mixture: Path, out: Path) -> str:
    words = ["robomix", "train", mixture, "--bundle", out / "bundle", "--out", out / "run"]
    return shlex.join(map(str, [*words, "--no-images", "--steps", 300]))

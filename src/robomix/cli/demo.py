"""`robomix demo`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from robomix.cli import terminal
from robomix.cli.fit import print_fit
from robomix.cli.plan import print_plan


def demo(
    out: Annotated[Path, Option(help="The folder for its datasets and bundle.")] = Path(
        "robomix-demo"
    ),
) -> None:
    """Generate small datasets of simulated arms and fit them. Needs no network."""
    import robomix
    from robomix.demo.mixture import write_demo

    out = out.expanduser()
    path = write_demo(out)
    terminal.say(f"Wrote datasets of three simulated arms, and the mixture {path}\n")
    mixture = robomix.Mixture.open(path)
    print_plan(mixture.plan())
    terminal.say("")
    bundle = robomix.fit(mixture, total_chunks=20_000, vocab_size=1024)
    bundle.save(out / "bundle")
    print_fit(bundle.report, out / "bundle")
    train = ["train", path, "--bundle", out / "bundle", "--out", out / "run", "--no-images"]
    terminal.say(f"\nTo train on it: robomix {shlex.join(map(str, train))} --steps 300")

"""`robomix explore`."""

import gc
from pathlib import Path
from typing import Annotated

from robomix.cli import options, terminal
from robomix.cli.options import option


def explore(
    mixture: options.MixtureArgument,
    run: Annotated[
        Path | None, option("DIR", "A training run, to show its losses and predictions.")
    ] = None,
    port: Annotated[
        int | None, option("N", "The port to listen on.", default="a free port", min=0, max=65535)
    ] = None,
) -> None:
    """Browse a mixture's datasets and episodes in a local web app.

    It prints the app's address, and runs until you stop it. It needs the `explore` extra.

    Examples:
        robomix explore mixture.yaml
        robomix explore mixture.yaml --run run --port 8700
    """
    import robomix

    # Starting makes millions of objects that stay, and collecting them would only take time.
    usual = gc.get_threshold()
    gc.set_threshold(500_000)

    def announce(address: str) -> None:
        gc.freeze()
        gc.set_threshold(*usual)
        terminal.say(address)
        terminal.note("Open this address in a browser. Press Ctrl-C to stop.")

    try:
        robomix.explore(mixture, run, port=port, on_ready=announce)
    finally:
        gc.set_threshold(*usual)

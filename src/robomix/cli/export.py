"""`robomix export`."""

from pathlib import Path
from typing import Annotated

from robomix.cli import options, terminal
from robomix.cli.options import argument, flag, option


def export(
    bundle: Annotated[Path, argument("BUNDLE", "A bundle's folder, or a run of a LeRobot policy.")],
    to: Annotated[str, option("TARGET", "The target: openpi, lerobot, opentau or hub.")],
    out: Annotated[
        Path | None, option("DIR", "The folder to write.", default="BUNDLE/export/TARGET")
    ] = None,
    head: Annotated[
        str | None,
        option(
            "NAME",
            "For openpi and lerobot: export only this normalization head, or this dataset's.",
        ),
    ] = None,
    hold_out: Annotated[
        bool, flag("--hold-out", "For opentau: list only the training episodes.")
    ] = False,
    partial: Annotated[
        bool,
        flag("--partial", "For opentau: leave out what its format cannot express."),
    ] = False,
    repo_id: Annotated[str | None, option("OWNER/NAME", "For hub: the repository.")] = None,
    public: Annotated[bool, flag("--public", "For hub: make a new repository public.")] = False,
    trust_factory: options.TrustFactory = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Write a bundle in another trainer's format, or push it to the Hub.

    Examples:
        robomix export bundle --to openpi
        robomix export bundle --to hub --repo-id my-lab/arms-tokenizer
    """
    import robomix

    report = robomix.export(
        bundle,
        to,
        out,
        head=head,
        hold_out=hold_out,
        partial=partial,
        repo_id=repo_id,
        public=public,
        trust_factory=trust_factory,
    )
    if as_json:
        terminal.print_json(report)
        return
    if report["target"] == "hub":
        terminal.say(f"Pushed {report['out']} to {report['address']}")
    elif report["target"] == "opentau":
        terminal.say(f"Wrote {Path(report['out']) / 'mixture.json'}")
    else:
        terminal.print_table(["head", "written"], report["heads"].items(), left=2)
    for setting, value in report["settings"].items():
        terminal.say(f"Set {setting} to {value}")

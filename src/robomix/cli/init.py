"""`robomix init`."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from robomix.cli import options, terminal
from robomix.errors import listing


def init(
    folders: Annotated[
        list[str],
        typer.Argument(
            metavar="FOLDER...",
            help="Folders to search for datasets, or Hub ids.",
            show_default=False,
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The YAML file to write.")] = Path(
        "mixture.yaml"
    ),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: options.JsonFlag = False,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Write a mixture of every dataset under a folder, with its guesses as comments."""
    from robomix import survey

    with options.open_engine(engine, ray_address) as runner:
        report = survey.init(folders, out, force=force, engine=runner)
    if as_json:
        print(json.dumps(report))
        return
    heads = defaultdict(list)
    for dataset in report["datasets"]:
        heads[dataset["head"]].append(dataset)
    terminal.print_table(
        ["head", "datasets", "episodes", "excluded", "frames"],
        [
            [
                head,
                listing((member["name"] for member in members), most=3),
                f"{sum(member['episodes'] for member in members):,}",
                f"{sum(len(member['excluded_episodes']) for member in members):,}",
                f"{sum(member['frames'] for member in members):,}",
            ]
            for head, members in heads.items()
        ],
        left=2,
    )
    if report["skipped"]:
        terminal.say(f"\nLeft out: {listing(skipped['name'] for skipped in report['skipped'])}.")
    terminal.say(f"\nWrote {report['path']}. Read its comments, then run `robomix check` on it.")

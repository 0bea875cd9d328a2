"""`robomix merge`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from robomix.base.errors import flush_warnings, readable
from robomix.cli import options, terminal

if TYPE_CHECKING:
    from robomix.tools.merge import MergeRecord


def merge(
    mixture: options.MixtureArgument,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or that of a merge to resume.")],
    version: Annotated[
        str, Option("--format", help="v3.0; or v2.1 with modality.json, for openpi and GR00T.")
    ] = "v3.0",
    head: Annotated[str | None, Option(help="Only this head, or this dataset's head.")] = None,
    images: Annotated[bool, Option("--images/--no-images", help="Write the cameras.")] = True,
    image_size: Annotated[
        str | None,
        Option(help="SIDE or HEIGHTxWIDTH.", show_default="that of most of a camera's pictures"),
    ] = None,
    codec: Annotated[
        str | None,
        Option(
            help="h264, av1, h264-444 or lossless.", show_default="the one that copies most frames"
        ),
    ] = None,
    missing_cameras: Annotated[
        str, Option(help="For a camera that some entries lack: refuse, drop or black.")
    ] = "refuse",
    train_only: Annotated[
        bool, Option("--train-only", help="Leave out the held-out episodes.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say the disk cost, and write nothing.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Replace a dataset in --out that was merged from other data.")
    ] = False,
    as_json: options.JsonFlag = False,
    seed: options.Seed = None,
    skip_broken: options.SkipBroken = False,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Write a mixture as one LeRobot dataset, for a trainer that takes only one."""
    from robomix.mixture import Mixture
    from robomix.reports.html import counted
    from robomix.tools.merge import Merge

    size = None if image_size is None else options.parse_size(image_size)
    say = terminal.note if as_json else terminal.say
    with options.open_engine(engine, ray_address) as runner:
        opened = Mixture.open(mixture, seed=seed, skip_broken=skip_broken, engine=runner)
        planned = Merge(
            opened,
            out,
            runner,
            version,
            head,
            images,
            size,
            codec,
            missing_cameras,
            train_only,
            force or dry_run,
        )
        flush_warnings()
        record = planned.record
        if not as_json:
            _print_plan(record)
        cost, free = readable(record["bytes"]), readable(planned.free_bytes)
        done = f" ({readable(planned.written_bytes)} written)" if planned.written_bytes else ""
        say(f"Disk cost: about {cost}{done} in {planned.out}; {free} is free.")
        if not dry_run:
            planned.run()
            say(
                f"Wrote {counted(record['episodes'], 'episode')} and "
                f"{counted(record['frames'], 'frame')} at "
                f"{record['fps']:g} a second, as LeRobot {record['format']}."
            )
    if as_json:
        print(json.dumps(record))


def _print_plan(record: "MergeRecord") -> None:

    rows = []
    for own in record["datasets"]:
        counts = len(own["source_episodes"]), own["frames"], own["copied"], own["encoded"]
        rows.append([own["name"], *(f"{count:,}" for count in counts), readable(own["bytes"])])
    columns = ["dataset", "episodes", "frames", "pictures copied", "encoded", "disk"]
    terminal.print_table(columns, rows)
    terminal.say("")
    for camera in record["cameras"]:
        name = camera["name"]
        keys = dict.fromkeys(d["cameras"][name] or "black" for d in record["datasets"])
        origin = f", from {', '.join(keys)}" * (list(keys) != [name])
        kind = f"{camera['codec']} {camera['pixel_format']}"
        terminal.say(f"{name}: {camera['height']}x{camera['width']}, {kind}{origin}")

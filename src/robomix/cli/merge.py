"""`robomix merge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from robomix.base.errors import flush_warnings, readable
from robomix.cli import options, terminal
from robomix.cli.options import flag, option

if TYPE_CHECKING:
    from robomix.tools.merge import MergeRecord


def merge(
    mixture: options.MixtureArgument,
    out: Annotated[Path, option("DIR", "A new folder, or the folder of a merge to resume.")],
    version: Annotated[
        str,
        option(
            "VERSION",
            "The LeRobot format: v3.0, or v2.1 with modality.json, for openpi and GR00T.",
            "--format",
        ),
    ] = "v3.0",
    head: Annotated[
        str | None, option("NAME", "Merge only this normalization head, or this dataset's.")
    ] = None,
    images: Annotated[bool, flag("--images/--no-images", "Whether to write the cameras.")] = True,
    image_size: Annotated[
        str | None, options.image_size("The size of all videos.", "each camera's most common size")
    ] = None,
    codec: Annotated[
        str | None,
        option(
            "NAME",
            "The video codec: h264, av1, h264-444 or lossless.",
            default="the one that lets most frames be copied",
        ),
    ] = None,
    missing_cameras: Annotated[
        str,
        option("MODE", "What to do with a camera that some datasets lack: refuse, drop or black."),
    ] = "refuse",
    train_only: Annotated[bool, flag("--train-only", "Leave out the held-out episodes.")] = False,
    dry_run: options.DryRun = False,
    force: Annotated[
        bool, flag("--force", "Replace a dataset in --out that was merged from other data.")
    ] = False,
    seed: options.Seed = None,
    skip_broken: options.SkipBroken = False,
    as_json: options.JsonFlag = False,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Write a mixture as one LeRobot dataset.

    Use it for a trainer that reads only one dataset. If it is interrupted, run it again to resume.

    Examples:
        robomix merge mixture.yaml --out data/merged --dry-run
        robomix merge mixture.yaml --out data/merged --format v2.1
    """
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
                f"{record['fps']:g} fps, as LeRobot {record['format']}."
            )
    if as_json:
        terminal.print_json(record)


def _print_plan(record: "MergeRecord") -> None:
    terminal.print_table(
        ["dataset", "episodes", "frames", "images copied", "encoded", "disk"],
        [
            [
                dataset["name"],
                f"{len(dataset['source_episodes']):,}",
                f"{dataset['frames']:,}",
                f"{dataset['copied']:,}",
                f"{dataset['encoded']:,}",
                readable(dataset["bytes"]),
            ]
            for dataset in record["datasets"]
        ],
    )
    terminal.say("")
    for camera in record["cameras"]:
        name = camera["name"]
        sources = dict.fromkeys(d["cameras"][name] or "black" for d in record["datasets"])
        origin = "" if list(sources) == [name] else f", from {', '.join(sources)}"
        encoding = f"{camera['codec']} {camera['pixel_format']}"
        terminal.say(f"{name}: {camera['height']}x{camera['width']}, {encoding}{origin}")

"""`robomix cache`"""

import re
from typing import Annotated

import typer

from robomix.cli import options, terminal
from robomix.errors import ConfigError, DataError

_SHOWN_FAULTS = 10


def cache(
    mixture: options.MixtureArgument,
    image_size: Annotated[
        str, typer.Option(help="The size that training asks for: SIDE or HEIGHTxWIDTH.")
    ] = "224",
    storage: Annotated[
        str, typer.Option(help="exact: the decoder's own pixels. jpeg: far smaller, but lossy.")
    ] = "exact",
    max_cameras: Annotated[
        int | None, typer.Option(help="Cache only the first camera slots.", show_default="all")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say the disk cost, and write no frames.")
    ] = False,
    skip_broken: options.SkipBroken = False,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Decode each video once to the training size, so that streams need not decode it again."""
    from robomix.mixture import Mixture
    from robomix.stream import CacheBuild, checked_storage, readable

    size, kind = _parse_size(image_size), checked_storage(storage)
    with options.open_engine(engine, ray_address) as runner:
        opened = Mixture.open(mixture, skip_broken=skip_broken, engine=runner)
        build = CacheBuild(opened, size, kind, max_cameras)
        terminal.print_table(
            ["dataset", "cameras", "frames", "disk"],
            [(c.name, c.cameras, f"{c.frames:,}", readable(c.size)) for c in build.costs],
        )
        total, free = readable(sum(c.size for c in build.costs)), readable(build.free_bytes())
        terminal.say(f"\nDisk cost: about {total} ({kind}) in {build.folder}; {free} is free.")
        faults = build.faults
        if not dry_run:
            done = build.run(runner)
            faults = done.faults
            terminal.say(
                f"Clips written: {done.written:,} ({readable(done.written_bytes)}). "
                f"Already cached: {done.already_cached:,}."
            )
    if faults:
        shown = "".join(f"\n  {fault}" for fault in faults[:_SHOWN_FAULTS])
        more = f"\n  and {len(faults) - _SHOWN_FAULTS:,} more" * (len(faults) > _SHOWN_FAULTS)
        raise DataError(f"Some images cannot be cached:{shown}{more}")


def _parse_size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"(\d{1,9})(?:\s*[x, ]\s*(\d{1,9}))?", text.strip().lower())
    if sides is None:
        raise ConfigError(f"--image-size must look like 224 or 180x320, not {text!r}.")
    return int(sides[1]), int(sides[2] or sides[1])

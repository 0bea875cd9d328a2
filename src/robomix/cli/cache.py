"""`robomix cache`."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from robomix.base.errors import ConfigError, DataError, flush_warnings, readable
from robomix.cli import options, terminal

if TYPE_CHECKING:
    from robomix.engine import Engine
    from robomix.stream import CacheBuild, CacheStatus

_SHOWN_FAULTS = 10


def cache(
    mixture: Annotated[
        str | None,
        Argument(help="The mixture or dataset whose videos to decode.", show_default=False),
    ] = None,
    image_size: Annotated[
        str, Option(help="The size that training asks for: SIDE or HEIGHTxWIDTH.")
    ] = "224",
    storage: Annotated[
        str, Option(help="exact: the decoder's own pixels. jpeg: far smaller, but lossy.")
    ] = "exact",
    max_cameras: Annotated[
        int | None, Option(help="Cache only the first camera slots.", show_default="all")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say the disk cost, and write no frames.")
    ] = False,
    limit: Annotated[
        str | None,
        Option(metavar="SIZE", help="From now on, keep the cache within this: 200GB, or none."),
    ] = None,
    download_limit: Annotated[
        str | None,
        Option(metavar="SIZE", help="From now on, keep at most this much of remote files."),
    ] = None,
    prune: Annotated[
        bool, Option("--prune", help="Remove what is out of date, or over the limit.")
    ] = False,
    status: Annotated[
        bool, Option("--status", help="Show what the cache holds, and write no frames.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print --status as JSON.")] = False,
    skip_broken: options.SkipBroken = False,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Decode each video once to the training size, so that streams need not decode it again."""
    from robomix.mixture import Mixture
    from robomix.reports.html import counted
    from robomix.stream import (
        CacheBuild,
        cache_status,
        checked_storage,
        prune_cache,
        set_download_limit,
        set_limit,
    )

    size, kind = options.parse_size(image_size), checked_storage(storage)
    removes = prune or limit is not None or download_limit is not None
    _require_sense(mixture, removes, status, dry_run, as_json)
    if download_limit is not None:
        set_download_limit(download_limit)
    if limit is not None:
        set_limit(limit)
    if prune or limit is not None:
        clips, freed = prune_cache(out_of_date=prune)
        terminal.note(f"Removed {counted(clips, 'clip')} ({readable(freed)}).")
    build = None
    if mixture is not None:
        with options.open_engine(engine, ray_address) as runner:
            opened = Mixture.open(mixture, skip_broken=skip_broken, engine=runner)
            build = CacheBuild(opened, size, kind, max_cameras)
            flush_warnings()
            if not status:
                return _build(build, kind, None if dry_run else runner)
    found = cache_status(build)
    return print(json.dumps(found, indent=2)) if as_json else _print_status(found)


def _require_sense(
    mixture: str | None, removes: bool, status: bool, dry_run: bool, as_json: bool
) -> None:
    if mixture is None and not (removes or status):
        raise ConfigError("Give a MIXTURE to cache, or --status, --prune or --limit.")
    if dry_run and removes:
        raise ConfigError("--dry-run goes with neither --prune nor --limit. See --status first.")
    if as_json and not status:
        raise ConfigError("--json goes with --status.")


def _build(build: "CacheBuild", storage: str, engine: "Engine | None") -> None:
    terminal.print_table(
        ["dataset", "cameras", "frames", "disk"],
        [(c.name, c.cameras, f"{c.frames:,}", readable(c.size)) for c in build.costs],
    )
    total, free = readable(sum(c.size for c in build.costs)), readable(build.space.free_bytes())
    terminal.say(f"\nDisk cost: about {total} ({storage}) in {build.folder}; {free} is free.")
    faults = build.faults
    if engine:
        done = build.run(engine)
        faults = done.faults
        terminal.say(
            f"Clips written: {done.written:,} ({readable(done.written_bytes)}). "
            f"Already cached: {done.already_cached:,}."
        )
    if faults:
        shown = "".join(f"\n  {fault}" for fault in faults[:_SHOWN_FAULTS])
        more = f"\n  and {len(faults) - _SHOWN_FAULTS:,} more" * (len(faults) > _SHOWN_FAULTS)
        raise DataError(f"Some images cannot be cached:{shown}{more}")


def _print_status(status: "CacheStatus") -> None:
    rows = [
        (
            part["image_size"],
            part["storage"],
            f"{part['clips']:,}",
            readable(part["bytes"]),
            f"{datetime.fromtimestamp(part['last_used']):%Y-%m-%d %H:%M}",
        )
        for part in status["parts"]
    ]
    if rows:
        terminal.print_table(["size", "storage", "clips", "disk", "last used"], rows, left=2)
    if datasets := [(d["name"], d["clips"], d["cached"]) for d in status["datasets"]]:
        terminal.print_table(["dataset", "clips", "cached"], datasets)
    limit = "no limit" if status["limit"] is None else f"a limit of {readable(status['limit'])}"
    terminal.say(
        f"{status['folder']} holds {readable(status['bytes'])}, with {limit}; "
        f"{readable(status['free_bytes'])} is free."
    )
    held, most = readable(status["download_bytes"]), readable(status["download_limit"])
    terminal.say(f"Parts of remote files take {held}, with a limit of {most}.")

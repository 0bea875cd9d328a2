"""`robomix init`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from robomix.base.errors import advised_extra, install_advice, listing
from robomix.cli import options, terminal
from robomix.cli.options import argument, flag, option
from robomix.reports.html import counted

if TYPE_CHECKING:
    from robomix.tools.init import InitReport


def init(
    folders: Annotated[
        list[str], argument("FOLDER...", "Folders to search for datasets, or Hub ids.")
    ],
    out: Annotated[Path, option("FILE", "The YAML file to write, or to add to.")] = Path(
        "mixture.yaml"
    ),
    force: Annotated[bool, flag("--force", "Replace the file instead of adding to it.")] = False,
    images: Annotated[
        bool,
        flag(
            "--images/--no-images",
            "With --images, episodes and cameras that lack videos are left out. With --no-images, "
            "videos are not checked.",
        ),
    ] = True,
    as_json: options.JsonFlag = False,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Write a mixture file for the datasets in a folder.

    Comments in the file explain each choice and guess. If you run it again, it adds the new
    datasets, and keeps your edits and comments.

    Examples:
        robomix init data --out mixture.yaml
        robomix init lerobot/pusht data/my-recordings
    """
    from robomix.tools import init

    with options.open_engine(engine, ray_address) as runner:
        report = init.init(folders, out, force=force, images=images, engine=runner)
    if as_json:
        terminal.print_json(report)
        return
    if report["datasets"]:
        _print_heads(report)
    terminal.say("\n".join([*_left_out(report), *_next_steps(report)]))


def _print_heads(report: "InitReport") -> None:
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
    terminal.say("")


def _left_out(report: "InitReport") -> Iterator[str]:
    """One line for each kind of thing that the file leaves out."""
    datasets = report["datasets"]
    lacking = [dataset for dataset in datasets if dataset["cameras_without_videos"]]
    without_videos = [dataset["name"] for dataset in lacking if not dataset["cameras"]]
    if without_videos:
        yield f"No videos were found, so these train without images: {listing(without_videos)}."
    with_some_videos = [dataset["name"] for dataset in lacking if dataset["cameras"]]
    if with_some_videos:
        yield f"Cameras that have no video are left out of: {listing(with_some_videos)}."
    excluded = []
    for dataset in datasets:
        if episodes := dataset["excluded_episodes"]:
            excluded.append(
                f"{len(episodes):,} of {dataset['name']} ({listing(dataset['faults'])})"
            )
    if excluded:
        yield f"Excluded episodes: {listing(excluded, most=5)}."
    if removed := report["removed"]:
        shown = listing(removed, most=3)
        yield f"Not added again until you delete the comments that name them: {shown}."
    unusable, extras = [], {}
    for skipped in report["skipped"]:
        if extra := advised_extra(skipped["reason"]):
            extras[skipped["name"]] = extra
        else:
            unusable.append(skipped)
    if unusable:
        total, first = counted(len(unusable), "folder"), unusable[0]
        yield f"Left out {total} without a usable dataset. {first['name']}: {first['reason']}"
    if extras:
        yield (
            f"Left out until you install an extra and run this again: {listing(extras, most=3)}. "
            f"{install_advice(*sorted(set(extras.values())))}"
        )


def _next_steps(report: "InitReport") -> Iterator[str]:
    path, datasets = shlex.quote(report["path"]), report["datasets"]
    if not datasets:
        yield f"There is no new dataset, so {path} is unchanged. To rewrite it, use --force."
        return
    has_images = any(dataset["cameras"] for dataset in datasets)
    if report["listed_before"]:
        yield f"Added {counted(len(datasets), 'dataset')} to the end of {path}. Next:"
    else:
        if not has_images and any(dataset["cameras_without_videos"] for dataset in datasets):
            yield "No dataset has videos. After downloading them, run this again with --force."
        yield f"Wrote {path}. Its comments give each choice and how to change it. Next:"
    yield f"  robomix check {path}"
    # ACT cannot train without images.
    if has_images:
        yield f"  robomix launch lerobot {path} -- --policy.type=act --output_dir=out"
    yield f"  robomix train {path} --out run"

"""The commands that look at a mixture's data: `plan` and `check`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robomix.cli import options, terminal

if TYPE_CHECKING:
    from robomix.mixture import Plan, PlannedDataset
    from robomix.sources import Correction


def plan(
    mixture: options.MixtureArgument,
    as_json: options.JsonFlag = False,
    chunk_size: options.ChunkSize = None,
    seed: options.Seed = None,
    skip_broken: options.SkipBroken = False,
    samples: Annotated[
        int | None,
        typer.Option(
            help="Show the passes over each dataset in this many samples.",
            show_default="the mixture's size",
        ),
    ] = None,
) -> None:
    """Show what a mixture resolves to: names, heads, shares, stages and the split."""
    from robomix.mixture import Mixture

    opened = Mixture.open(mixture, chunk_size, seed, skip_broken=skip_broken)
    if as_json:
        print(json.dumps(opened.plan(samples)))
    else:
        size = sum(entry.train.frames for entry in opened.entries)
        print_plan(opened.plan(size if samples is None else samples))


def print_plan(planned: "Plan") -> None:
    datasets = planned["datasets"]
    frames = sum(dataset["train_frames"] for dataset in datasets)
    samples = planned.get("samples", frames)
    # With stages, each has a column of shares.
    shares = {f"from {s['start']:,}": s["shares"] for s in planned.get("stages", ())}
    shares = shares or {"share": {dataset["name"]: dataset["share"] for dataset in datasets}}

    def passes(dataset: "PlannedDataset") -> float:
        return dataset.get("passes", dataset["share"] * frames / max(1, dataset["train_frames"]))

    terminal.print_table(
        ["dataset", "head", *shares, "passes", "episodes", "held out", "frames", "held out"],
        [
            [
                dataset["name"],
                dataset["head"] if dataset["kind"] == "robot" else "(VQA)",
                *(_percent(stage[dataset["name"]]) for stage in shares.values()),
                f"{passes(dataset):.2f}",
                f"{len(dataset['train_episodes']):,}",
                f"{len(dataset['val_episodes']):,}",
                f"{dataset['train_frames']:,}",
                f"{dataset['val_frames']:,}",
            ]
            for dataset in datasets
        ],
        left=2,
    )
    size = ", the size of the whole mixture" if samples == frames else ""
    basis = ", by the first stage" if "stages" in planned and "samples" not in planned else ""
    terminal.say(
        f"\nA share is the chance that a sample comes from that dataset. Passes are over its "
        f"training frames\nin {samples:,} samples{size}{basis}."
    )
    if removed := [(d["name"], own) for d in datasets for own in d.get("filters", ())]:
        forms = {None: "", True: " (actions are steps)", False: " (actions are positions)"}
        terminal.say("\nRemoved by filters:")
        terminal.print_table(
            ["dataset", "filter", "episodes", "frames"],
            [
                [
                    name,
                    f["filter"] + forms[f.get("steps")],
                    f"{f['episodes']:,}",
                    f"{f['frames']:,}",
                ]
                for name, f in removed
            ],
            left=2,
        )
    _print_aligned(datasets)
    _print_corrections(datasets)
    for skipped in planned["skipped"]:
        terminal.say(f"Skipped as broken: {skipped['name']}")


def _print_aligned(datasets: "list[PlannedDataset]") -> None:
    rows = [
        [dataset["name"], field, json.dumps(value, ensure_ascii=False)]
        for dataset in datasets
        for field, value in dataset.get("aligned", {}).items()
    ]
    if rows:
        terminal.say("\nAligned by name with the other datasets:")
        terminal.print_table(["dataset", "what", "now"], rows, left=3)


def _print_corrections(datasets: "list[PlannedDataset]") -> None:
    corrected = [
        [dataset["name"], camera, _described(correction)]
        for dataset in datasets
        for camera, correction in dataset.get("camera_options", {}).items()
    ]
    if corrected:
        terminal.say("\nCorrected images:")
        terminal.print_table(["dataset", "camera", "correction"], corrected, left=3)


def _described(correction: "Correction") -> str:
    changes = []
    if degrees := correction.get("rotate"):
        changes.append(f"turned {degrees} degrees clockwise")
    if correction.get("channels") == "bgr":
        changes.append("red and blue exchanged")
    if scale := correction.get("depth_scale"):
        changes.append(f"{scale:g} m per unit")
    if (camera := correction.get("aligned_with", "none")) != "none":
        changes.append(f"aligned with {camera}")
    return ", ".join(changes) or "none, as camera_options asks"


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or not share else f"{share:.3%}"


def check(
    mixture: options.MixtureArgument,
    as_json: options.JsonFlag = False,
    write: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the mixture again, without the bad episodes."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the findings as an HTML page.")
    ] = None,
    images: Annotated[
        bool | None,
        typer.Option(
            "--images/--no-images",
            help="Whether training will read images: absent videos are errors, or none is checked.",
            show_default="check those that are there",
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Judge videos by their index, and decode no others.")
    ] = False,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Find every fault in the data, before training. Exits with 1 if any is an error."""
    from robomix.mixture.config import load_mixture
    from robomix.reports.html import require_replaceable
    from robomix.tools.check import (
        check_mixture,
        lines,
        require_not_input,
        write_cleaned,
        write_page,
    )

    config = load_mixture(mixture)
    require_not_input([path for path in (write, report) if path], mixture, config)
    if report is not None:
        require_replaceable(report)
    with options.open_engine(engine, ray_address) as runner:
        result = check_mixture(config, runner, images=images, quick=quick)
        if as_json:
            print(json.dumps(result.to_json()))
        else:
            terminal.say("\n".join(lines(result)))
        if report is not None:
            write_page(result, report, f"Check of {Path(mixture).name or mixture}", runner)
            terminal.note(f"Wrote {report}.")
    if write is not None:
        if left_out := write_cleaned(result, write):
            terminal.note(f"Wrote {write}, without {left_out}.")
        else:
            terminal.note(f"Wrote {write}. Nothing had to be left out.")
    raise typer.Exit(1 if result.counts["error"] else 0)

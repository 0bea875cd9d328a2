"""`robomix plan`."""

import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from robomix.base import limits
from robomix.base.errors import listing
from robomix.cli import options, terminal
from robomix.cli.options import option

if TYPE_CHECKING:
    from robomix.mixture import Plan, PlannedDataset, PlannedTask
    from robomix.sources import Correction


_ACTION_FORMS = {None: "", True: " (actions are deltas)", False: " (actions are positions)"}
_TASKS_SHOWN = 10
_TASK_WIDTH = 60


def plan(
    mixture: options.MixtureArgument,
    samples: Annotated[
        int | None,
        option(
            "N",
            "Show how many epochs of each dataset this many samples amount to.",
            default="the mixture's training frames",
        ),
    ] = None,
    tasks: Annotated[
        int,
        option(
            "N",
            "Show this many tasks, those with the largest shares. --json has all of them. With 0, "
            "no prompts are read.",
        ),
    ] = _TASKS_SHOWN,
    chunk_size: options.ChunkSize = None,
    seed: options.Seed = None,
    skip_broken: options.SkipBroken = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Show each dataset's normalization head, share and split, and list the tasks.

    It also shows what recipes expand to, what the filters remove, and which joints, cameras and
    images were corrected.

    Examples:
        robomix plan mixture.yaml
        robomix plan mixture.yaml --samples 2000000 --json
    """
    from robomix.mixture import Mixture

    limits.whole_number("--tasks", tasks, 0, limits.POSITION)
    opened = Mixture.open(mixture, chunk_size, seed, skip_broken=skip_broken)
    if as_json:
        terminal.print_json(opened.plan(samples, tasks=tasks > 0))
    else:
        size = sum(entry.train.frames for entry in opened.entries)
        print_plan(opened.plan(size if samples is None else samples, tasks=tasks > 0), tasks)


def print_plan(planned: "Plan", most_tasks: int = _TASKS_SHOWN) -> None:
    datasets = planned["datasets"]
    frames = sum(dataset["train_frames"] for dataset in datasets)
    samples = planned.get("samples", frames)
    # Each stage gets a column of shares.
    shares = {f"from {s['start']:,}": s["shares"] for s in planned.get("stages", ())}
    shares = shares or {"share": {dataset["name"]: dataset["share"] for dataset in datasets}}

    def epochs(dataset: "PlannedDataset") -> float:
        return dataset.get("passes", dataset["share"] * frames / max(1, dataset["train_frames"]))

    terminal.print_table(
        ["dataset", "head", *shares, "epochs", "episodes", "held out", "frames", "held out"],
        [
            [
                dataset["name"],
                dataset["head"] if dataset["kind"] == "robot" else "(VQA)",
                *(_percent(stage[dataset["name"]]) for stage in shares.values()),
                f"{epochs(dataset):.2f}",
                f"{len(dataset['train_episodes']):,}",
                f"{len(dataset['val_episodes']):,}",
                f"{dataset['train_frames']:,}",
                f"{dataset['val_frames']:,}",
            ]
            for dataset in datasets
        ],
        left=2,
    )
    size = " (the size of the whole mixture)" if samples == frames else ""
    basis = (
        ", at the first stage's shares" if "stages" in planned and "samples" not in planned else ""
    )
    terminal.say(
        "\nA share is the chance that a sample comes from that dataset.\n"
        f"Epochs are counted over {samples:,} samples{size}{basis}."
    )
    _print_balanced(datasets)
    if "tasks" in planned:
        _print_tasks(planned, most_tasks, list(shares))
    _print_recipes(datasets)
    _print_filtered(datasets)
    _print_signals(datasets)
    _print_template(planned)
    _print_aligned(datasets)
    _print_corrections(datasets)
    for skipped in planned["skipped"]:
        terminal.say(f"Skipped as broken: {skipped['name']}")


def _print_balanced(datasets: "list[PlannedDataset]") -> None:
    rows = [
        [dataset["name"], *(f"{passes:.2f}" for passes in dataset["task_passes"])]
        for dataset in datasets
        if "task_passes" in dataset
    ]
    if rows:
        terminal.say("\nThese datasets draw their tasks equally often, so their epochs are means:")
        terminal.print_table(["dataset", "epochs of the largest task", "of the smallest"], rows)


def _print_tasks(planned: "Plan", most: int, share_columns: list[str]) -> None:
    tasks, datasets = planned["tasks"], planned["datasets"]
    if tasks:
        terminal.say("\nTasks, with their training episodes and frames:")
        terminal.print_table(
            ["task", "datasets", *share_columns, "epochs", "episodes", "frames", "hours"],
            map(_task_row, tasks[:most]),
            left=2,
        )
    if rest := tasks[most:]:
        terminal.say(
            f"The other tasks have {_percent(sum(task['share'] for task in rest))} of the "
            f"samples. To see them, pass --tasks {len(tasks)} or --json."
        )
    if share := sum(dataset["share"] for dataset in datasets if dataset["kind"] == "vqa"):
        terminal.say(f"VQA rows, which have no task, are {_percent(share)} of the samples.")
    if unread := [dataset for dataset in datasets if "tasks_error" in dataset]:
        terminal.say(
            f"The tasks of {listing(dataset['name'] for dataset in unread)} cannot be read, so "
            f"they are not listed. {unread[0]['tasks_error']}"
        )


def _task_row(task: "PlannedTask") -> list[str]:
    text = _quoted(task["task"])
    wordings = {wording for listed in task.get("wordings", {}).values() for wording in listed}
    if len(wordings) > 1:
        text += f" in {len(wordings):,} wordings"
    elif wordings - {task["task"]}:
        text += f" as {_quoted(wordings.pop())}"
    names = task["datasets"]
    return [
        text,
        names[0] if len(names) == 1 else f"{len(names):,} datasets",
        *map(_percent, task.get("stage_shares", [task["share"]])),
        f"{task['passes']:.2f}" if "passes" in task else "",
        f"{task['episodes']:,}",
        f"{task['frames']:,}",
        "?" if task["hours"] is None else f"{task['hours']:,.{3 if task['hours'] < 1 else 1}f}",
    ]


def _quoted(text: str) -> str:
    """The text on one short line, in quotes that make blanks and control characters visible."""
    return repr(text) if len(text) <= _TASK_WIDTH else f"{text[:_TASK_WIDTH]!r}..."


def _print_recipes(datasets: "list[PlannedDataset]") -> None:
    """Print each distinct expansion once, with the entries that have it."""
    from robomix.mixture.config import document_text

    expansions: dict[tuple[str, str, str, str], list[str]] = {}
    for dataset in datasets:
        if recipe := dataset.get("recipe"):
            fields = document_text(recipe["fields"], Path("recipe.yaml"))
            key = recipe["name"], listing(recipe["overridden"]), listing(recipe["extended"]), fields
            expansions.setdefault(key, []).append(dataset["name"])
    for (name, overridden, extended, fields), entries in expansions.items():
        changes = f" (with the entry's {overridden})" if overridden else ""
        terminal.say(f"\nThe recipe {name} gives {listing(entries)} these fields{changes}:")
        terminal.say(textwrap.indent(fields.rstrip(), "  "))
        if extended:
            terminal.say(f"In {extended}, the recipe's items come first, and then the entry's.")


def _print_filtered(datasets: "list[PlannedDataset]") -> None:
    rows = [
        [
            dataset["name"],
            removed["filter"] + _ACTION_FORMS[removed.get("steps")],
            f"{removed['episodes']:,}",
            f"{removed['frames']:,}",
        ]
        for dataset in datasets
        for removed in dataset.get("filters", ())
    ]
    if rows:
        terminal.say("\nRemoved by filters:")
        terminal.print_table(["dataset", "filter", "episodes", "frames"], rows, left=2)


def _print_signals(datasets: "list[PlannedDataset]") -> None:
    joined = [
        [
            dataset["name"],
            table["path"],
            listing(table["columns"]),
            f"{table['defaulted_frames']:,}",
        ]
        for dataset in datasets
        for table in dataset.get("join", ())
    ]
    if joined:
        terminal.say("\nJoined side tables:")
        terminal.print_table(["dataset", "table", "columns", "defaulted frames"], joined, left=3)
    weighted = [[d["name"], d["loss_weight"]] for d in datasets if "loss_weight" in d]
    if weighted:
        terminal.say("\nLoss weights:")
        terminal.print_table(["dataset", "column"], weighted, left=2)


def _print_template(planned: "Plan") -> None:
    template = planned.get("prompt_template")
    if not template:
        return
    terminal.say(
        f"\nPrompts are worded as {template['text']!r}, "
        f"except in {template['dropout'] * 100:g}% of the training samples:"
    )
    rows = []
    for name, column in template["columns"].items():
        lacking = [
            dataset["name"]
            for dataset in planned["datasets"]
            if name in dataset.get("missing_template_columns", ())
        ]
        constant = f"{column['missing']!r} in {listing(lacking)}" if lacking else ""
        rows.append([name, repr(column["at_inference"]), constant])
    terminal.print_table(["column", "at inference", "where it is missing"], rows, left=3)


def _print_aligned(datasets: "list[PlannedDataset]") -> None:
    rows = [
        [dataset["name"], field, json.dumps(value, ensure_ascii=False)]
        for dataset in datasets
        for field, value in dataset.get("aligned", {}).items()
    ]
    if rows:
        terminal.say("\nAligned by name with the other datasets:")
        terminal.print_table(["dataset", "field", "new value"], rows, left=3)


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
    camera = correction.get("aligned_with", "none")
    if camera != "none":
        changes.append(f"aligned with {camera}")
    return ", ".join(changes) or "none, as camera_options asks"


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or not share else f"{share:.3%}"

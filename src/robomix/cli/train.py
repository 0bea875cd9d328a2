"""`robomix train`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from robomix.base.errors import require_extra
from robomix.cli import options, terminal
from robomix.cli.validate import print_unbeaten, print_validation

_SHOWN = ("Loss", "MSE Loss", "CE Loss", "Accuracy")


def _option(help: str, default: str) -> Any:
    return typer.Option(help=help, show_default=default)


def train(
    mixture: options.MixtureArgument,
    out: Annotated[Path, typer.Option(help="The folder for metrics and checkpoints.")],
    config: Annotated[
        Path | None, typer.Option(help="Settings as JSON or YAML. Options override them.")
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(help="A fitted bundle of this mixture.", show_default="fit one")
    ] = None,
    init: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN", help="Fine-tune: start from a run's best weights, or a checkpoint's."
        ),
    ] = None,
    freeze: Annotated[
        list[str] | None,
        typer.Option(metavar="PART", help="Keep this part of the policy fixed. May be repeated."),
    ] = None,
    allow_partial: Annotated[
        bool,
        typer.Option(
            "--allow-partial", help="With --init: go on if some weights cannot carry over."
        ),
    ] = False,
    policy: Annotated[
        str | None,
        _option("precise, small, pretrained, lerobot:TYPE or package.module:factory.", "precise"),
    ] = None,
    steps: Annotated[int | None, _option("The optimizer step to stop at.", "2000")] = None,
    max_minutes: Annotated[float | None, typer.Option(help="Stop after this long.")] = None,
    val_every: Annotated[int | None, _option("Steps between validations.", "500")] = None,
    rollouts: Annotated[
        Path | None,
        typer.Option(
            metavar="TASKS", help="Play this file's tasks at each validation, to pick best."
        ),
    ] = None,
    batch_size: Annotated[
        int | None, _option("Samples per step, over all processes.", "32")
    ] = None,
    chunk_size: options.ChunkSize = None,
    seed: options.Seed = None,
    no_images: Annotated[
        bool, typer.Option("--no-images", help="Learn from state and prompt; read no video.")
    ] = False,
    shuffle: options.Shuffle = None,
    cache: options.CacheStorage = None,
    tracker: Annotated[
        list[str] | None, typer.Option(help="Also log to wandb or tensorboard. May be repeated.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint, with its settings.")
    ] = False,
    skip_broken: options.SkipBroken = False,
) -> None:
    """Co-train a policy on a mixture, with validation per dataset and weighted by the mixture."""
    from robomix import training

    given: dict[str, Any] = {
        "steps": steps,
        "max_minutes": max_minutes,
        "val_every": val_every,
        "batch_size": batch_size,
        "chunk_size": chunk_size,
        "seed": seed,
        "images": False if no_images else None,
        "shuffle": shuffle,
        "cache": cache,
        "trackers": tracker or None,
        "freeze": freeze or None,
        "allow_partial": allow_partial or None,
        "skip_broken": skip_broken or None,
    }
    if rollouts:
        require_extra("sim", "gymnasium")
        from robomix.serving.rollouts import read_tasks

        tasks = read_tasks(rollouts)
        given["rollouts"] = {"tasks": [task.model_dump(exclude_unset=True) for task in tasks]}
    settings = {key: value for key, value in given.items() if value is not None}
    result = training.train(
        mixture,
        out,
        config=config,
        bundle=bundle,
        policy=policy,
        init=init,
        resume=resume,
        on_log=print_progress,
        **settings,
    )
    if training.is_main_process():
        print_validation(result.metrics[-1] if result.metrics else {})
        print_unbeaten(result.errors)
        best = f"; the best checkpoint is from step {result.best_step}" if result.best_step else ""
        terminal.say(f"{out} is at step {result.step}{best}.")


def print_progress(row: dict[str, Any]) -> None:
    """Show a row of metrics.jsonl as one line, and more for a validation and for rollouts."""
    progress = "before fine-tuning"
    if row["step"]:
        progress = (
            f"{_figures(row, 'Training', _SHOWN)}  {row['Training/Step Seconds']:.2f} s/step, "
            f"{row['Training/Data Wait Share']:.1%} waiting for data"
        )
    terminal.note(f"step {row['step']:>6}  {progress}")
    if held_out := _figures(row, "Validation", (*_SHOWN, "L1 Loss", "Hold L1")):
        terminal.note(f" validation  {held_out}")
    if played := _figures(row, "Rollout", ("Success", "Score")):
        terminal.note(f"   rollouts  {played}")


def _figures(row: dict[str, Any], kind: str, metrics: tuple[str, ...]) -> str:
    return "  ".join(f"{m} {row[f'{kind}/{m}']:.4f}" for m in metrics if f"{kind}/{m}" in row)

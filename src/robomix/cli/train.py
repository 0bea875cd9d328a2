"""`robomix train`."""

from pathlib import Path
from typing import Annotated, Any

from robomix.base.errors import require_extra
from robomix.cli import options, terminal
from robomix.cli.options import flag, option
from robomix.cli.validate import print_unbeaten, print_validation

_SHOWN = ("Loss", "MSE Loss", "CE Loss", "Accuracy")


def train(
    mixture: options.MixtureArgument,
    out: Annotated[Path, option("DIR", "The run's folder, for metrics and checkpoints.")],
    config: Annotated[
        Path | None, option("FILE", "Training settings, as YAML or JSON. Options override them.")
    ] = None,
    bundle: Annotated[
        Path | None, option("DIR", "A fitted bundle of this mixture.", default="fit one")
    ] = None,
    init: Annotated[
        Path | None, option("RUN", "Fine-tune from this run's best weights, or from a checkpoint.")
    ] = None,
    freeze: Annotated[
        list[str] | None, option("PART", "Keep this part of the policy fixed. Can be repeated.")
    ] = None,
    allow_partial: Annotated[
        bool,
        flag("--allow-partial", "With --init: continue even if some weights cannot be reused."),
    ] = False,
    policy: Annotated[
        str | None,
        option(
            "TYPE",
            "The policy: baseline, pretrained, lerobot:TYPE or package.module:factory.",
            default="baseline",
        ),
    ] = None,
    steps: Annotated[
        int | None, option("N", "The optimizer step to stop at.", default="2000")
    ] = None,
    max_minutes: Annotated[float | None, option("X", "Stop after this many minutes.")] = None,
    val_every: Annotated[
        int | None, option("N", "Steps between validations.", default="500")
    ] = None,
    val_samples: Annotated[int | None, options.val_samples("256")] = None,
    rollouts: Annotated[
        Path | None,
        option("FILE", "Play this file's tasks at each validation, to choose the best checkpoint."),
    ] = None,
    batch_size: Annotated[
        int | None, option("N", "Samples per step, over all processes.", default="32")
    ] = None,
    chunk_size: options.ChunkSize = None,
    seed: options.Seed = None,
    images: Annotated[
        bool | None,
        flag(
            "--images/--no-images",
            "With --no-images, no video is read: the policy gets the state and the prompt.",
            default="--images",
        ),
    ] = None,
    image_size: Annotated[
        str | None, options.image_size("The size that images are resized to.", "the policy type's")
    ] = None,
    shuffle: options.Shuffle = None,
    cache: options.CacheStorage = None,
    tracker: Annotated[
        list[str] | None, option("NAME", "Also log to wandb or tensorboard. Can be repeated.")
    ] = None,
    resume: Annotated[
        bool, flag("--resume", "Continue from the last checkpoint in --out, with its settings.")
    ] = False,
    skip_broken: options.SkipBroken = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Train the built-in baseline policy, or your own, on a mixture.

    It validates on each dataset's held-out episodes, and needs the `train` extra.

    Examples:
        robomix train mixture.yaml --out run --steps 5000 --image-size 128
        robomix train new-task.yaml --init run --out fine-tuned
        robomix train mixture.yaml --out run --resume --steps 10000
    """
    from robomix import training

    given: dict[str, Any] = {
        "steps": steps,
        "max_minutes": max_minutes,
        "val_every": val_every,
        "batch_size": batch_size,
        "chunk_size": chunk_size,
        "seed": seed,
        "images": images,
        "image_size": None if image_size is None else options.parse_size(image_size),
        "val_samples": val_samples,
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
    if not training.is_main_process():
        return
    last_row = result.metrics[-1] if result.metrics else {}
    if as_json:
        summary = {"out": str(out), "step": result.step, "best_step": result.best_step}
        terminal.print_json(summary | {"metrics": last_row}, indent=2)
        return
    print_validation(last_row)
    print_unbeaten(result.errors)
    best = f"; the best checkpoint is from step {result.best_step}" if result.best_step else ""
    terminal.say(f"{out} is at step {result.step}{best}.")


def print_progress(row: dict[str, Any]) -> None:
    """Print a row of metrics.jsonl, with extra lines for its validation and its rollouts."""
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

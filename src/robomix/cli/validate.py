"""`robomix validate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated, Any

from robomix.cli import options, terminal
from robomix.cli.options import flag, option

if TYPE_CHECKING:
    from robomix.reports.validation import DatasetErrors
    from robomix.runs import EpisodeLoss, EpisodeLosses

_MOST_DATASETS = 12
_MOST_STEPS = 8
_MOST_EPISODES = 10
_MOST_PEAKS = 5


def validate(
    run: options.RunArgument,
    mixture: Annotated[
        str | None,
        option("FILE", "The run's mixture, if its datasets have moved or you want other weights."),
    ] = None,
    val_samples: Annotated[int | None, options.val_samples("all", "--max-per-dataset")] = None,
    details: Annotated[
        bool,
        flag(
            "--details",
            "Print the errors by joint and by step for every dataset, also with --json. With "
            "--episodes, list every episode.",
        ),
    ] = False,
    episodes: Annotated[
        bool,
        flag(
            "--episodes",
            "Measure the loss along every episode instead, also the training episodes. The results "
            "are kept in the run's folder, with a side table for each dataset.",
        ),
    ] = False,
    dataset: Annotated[
        list[str] | None,
        option("NAME", "With --episodes: measure only this dataset. Repeat it for several."),
    ] = None,
    stride: Annotated[
        int, option("N", "With --episodes: measure only every Nth sample of each episode.")
    ] = 1,
    out: Annotated[
        Path | None, option("FOLDER", "With --episodes: copy the side tables to this folder.")
    ] = None,
    last: options.Last = False,
    trust_factory: options.TrustFactory = False,
    policy: options.Factory = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Measure a trained policy on the held-out episodes.

    It reports each dataset, and the average weighted by the mixture's shares. With --episodes, it
    finds the episodes and the frames on which the policy's loss is highest.

    Examples:
        robomix validate run
        robomix validate run --last --val-samples 1000 --json
        robomix validate run --episodes --stride 5 --out losses
    """
    from robomix.reports.validation import validation_row
    from robomix.training import is_main_process, load_checkpoint, validate

    checkpoint = load_checkpoint(
        run, "last" if last else "best", policy=policy, trust_factory=trust_factory
    )
    # Options of the wrong mode are passed on too, so that they are refused.
    given: dict[str, Any] = {"datasets": dataset or None, "stride": stride, "out": out}
    given |= {"mixture": mixture, "max_per_dataset": val_samples}
    if episodes:
        losses = validate(checkpoint, episodes=True, **given)
        if is_main_process() and as_json:
            terminal.print_json(losses.to_json(), indent=2)
        elif is_main_process():
            terminal.say(f"{checkpoint.folder}, step {checkpoint.step}")
            _print_episodes(losses, None if details else _MOST_EPISODES)
        return
    validation = validate(checkpoint, episodes=False, **given)
    if not is_main_process():
        return
    row = {"step": checkpoint.step} | validation_row(validation)
    errors = validation.errors()
    if as_json:
        terminal.print_json({**row, "errors": errors} if details else row, indent=2)
        return
    terminal.say(f"{checkpoint.folder}, step {checkpoint.step}")
    for of_dataset in errors if details else errors[:_MOST_DATASETS]:
        _print_errors(of_dataset)
    if len(errors) > _MOST_DATASETS and not details:
        terminal.say(f"\n--details shows all {len(errors):,} datasets.")
    terminal.say("")
    print_validation(row)
    print_unbeaten(errors)


def print_unbeaten(errors: "Sequence[DatasetErrors]") -> None:
    """Say where the policy does no better than a simple baseline."""
    from robomix.reports.html import verdicts

    for sentence in verdicts(errors):
        terminal.say(sentence)


def _print_episodes(losses: "EpisodeLosses", most: int | None) -> None:
    """Print the worst episodes of each side of the split, since the two sides do not compare."""
    for split, title in (("train", "Training episodes"), ("val", "Held-out episodes")):
        episodes = [episode for episode in losses.episodes if episode["split"] == split]
        if not episodes:
            continue
        shown, usual = episodes[:most], median(episode["loss"] for episode in episodes)
        terminal.say(
            f"\n{title}, highest loss first: {len(shown):,} of {len(episodes):,}. "
            f"Their median loss is {usual:.4f}."
        )
        _print_episode_table(shown)
    # A few bad frames hardly move the mean of their episode.
    peaks = sorted(losses.episodes, key=lambda episode: -episode["max_loss"])[:_MOST_PEAKS]
    terminal.say("\nThe episodes with the highest loss at a single frame:")
    _print_episode_table(peaks)
    folder = next(iter(losses.tables.values())).parent
    terminal.say(f"\nThe loss at each frame is in {folder}, as side tables for `join`.")


def _print_episode_table(episodes: "Sequence[EpisodeLoss]") -> None:
    rows = [
        [e["dataset"], e["episode"], f"{e['loss']:.4f}", f"{e['max_loss']:.4f}", e["max_frame"]]
        for e in episodes
    ]
    terminal.print_table(["dataset", "episode", "loss", "highest loss", "at frame"], rows)


def _print_errors(dataset: "DatasetErrors") -> None:
    by_joint, by_step = dataset["by_joint"], dataset["by_step"]
    predictors = [name for name in dataset["l1"] if name in by_joint]
    terminal.say(f"\n{dataset['name']}: mean absolute error")
    terminal.print_table(
        ["joint, in robot units", *predictors],
        [
            [joint, *(f"{by_joint[name][number]:.4g}" for name in predictors)]
            for number, joint in enumerate(dataset["joints"])
        ],
    )
    count = len(by_step["hold"])
    steps = sorted({n * (count - 1) // (_MOST_STEPS - 1) for n in range(_MOST_STEPS)})
    terminal.print_table(
        ["step, normalized", *map(str, steps)],
        [[name, *(f"{by_step[name][step]:.3f}" for step in steps)] for name in predictors],
    )


def print_validation(row: Mapping[str, float]) -> None:
    """Print the validation in a row of metrics.jsonl: datasets, shared heads, then the mixture."""
    from robomix.reports.validation import BY_HEAD, METRICS, error_key, metric_key

    paths = [key.removeprefix("Validation/") for key in row if key.startswith("Validation/")]
    # A dataset's name may contain slashes, so the metric is split off at the last one.
    parts = [path.rpartition("/") for path in paths]
    metrics = dict.fromkeys(metric for _, _, metric in parts)
    columns = [m for m in METRICS if m in metrics] + [m for m in metrics if m not in METRICS]
    scopes = dict.fromkeys(scope for scope, _, _ in parts if scope)
    # A head that is named after its only dataset would repeat that line.
    shown = [s for s in scopes if not (s.startswith(BY_HEAD) and s.removeprefix(BY_HEAD) in scopes)]

    def cell(key: str) -> str:
        error = f" +/- {row[error_key(key)]:.4f}" if error_key(key) in row else ""
        return f"{row[key]:.4f}{error}" if key in row else "-"

    lines = [[scope, *(cell(metric_key(m, scope)) for m in columns)] for scope in shown]
    lines.append(["Mixture (weighted)", *(cell(metric_key(m)) for m in columns)])
    if columns:
        terminal.print_table(["Validation", *columns], lines, left=1 + len(columns))

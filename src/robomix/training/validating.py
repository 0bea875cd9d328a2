"""`validate`: measure a saved checkpoint on its held-out samples, or along all of its episodes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, overload

from robomix.base.errors import ConfigError
from robomix.mixture import Mixture
from robomix.mixture.config import MixtureSource
from robomix.runs import EpisodeLosses
from robomix.training.checkpoints import Checkpoint, load_checkpoint
from robomix.training.episodes import measure_episodes
from robomix.training.evaluation import Evaluation, measure_held_out
from robomix.training.run_folder import Which


@overload
def validate(
    run: str | Path | Checkpoint,
    which: Which = ...,
    *,
    mixture: MixtureSource | Mixture | None = ...,
    max_per_dataset: int | None = ...,
    episodes: Literal[False] = ...,
) -> Evaluation: ...


@overload
def validate(
    run: str | Path | Checkpoint,
    which: Which = ...,
    *,
    mixture: MixtureSource | Mixture | None = ...,
    episodes: Literal[True],
    datasets: str | Sequence[str] | None = ...,
    stride: int = ...,
    out: str | Path | None = ...,
) -> EpisodeLosses: ...


def validate(
    run: str | Path | Checkpoint,
    which: Which = "best",
    *,
    mixture: MixtureSource | Mixture | None = None,
    max_per_dataset: int | None = None,
    episodes: bool = False,
    datasets: str | Sequence[str] | None = None,
    stride: int = 1,
    out: str | Path | None = None,
) -> Evaluation | EpisodeLosses:
    """Measure a run's checkpoint on the held-out samples of its mixture, or along each episode.

    The averages over datasets are weighted by the shares in force at the checkpoint's last sample.

    >>> validate("run", "last", max_per_dataset=1000).result()["Validation/L1 Loss"]
    >>> validate("run").errors()[0]["by_joint"]["policy"]  # in robot units
    >>> validate("run", episodes=True).episodes[0]  # the episode with the highest loss

    Args:
        run: the folder of a run or of one checkpoint. For a custom policy, pass the result of
            `load_checkpoint`.
        which: whether to measure the run's "best" or "last" checkpoint.
        mixture: the mixture to validate on, instead of the run's copy of its own. It is needed if
            the datasets have moved, or if the mixture imports Python code or holds Python objects.
        max_per_dataset: the most samples to measure from each dataset. None measures all.
        episodes: measure the loss along every episode instead, also the training episodes. The
            results are kept in the run's folder, with a side table for each dataset.
        datasets: with `episodes`, the names of the only datasets to measure.
        stride: with `episodes`, measure only every `stride`-th sample of each episode.
        out: with `episodes`, a folder to copy the side tables to.

    Returns:
        A `Validation` whose `result()` has the metrics, and whose `errors()` has each dataset's
            errors by joint and by step. With `episodes`, an `EpisodeLosses`.
    """
    _require_one_mode(episodes, max_per_dataset, datasets, stride, out)
    checkpoint = run if isinstance(run, Checkpoint) else load_checkpoint(run, which)
    if not episodes:
        return measure_held_out(checkpoint, mixture, max_per_dataset)
    names = [datasets] if isinstance(datasets, str) else datasets
    folder = None if out is None else Path(out).expanduser()
    return measure_episodes(checkpoint, mixture, names, stride, folder)


def _require_one_mode(
    episodes: bool, max_per_dataset: int | None, datasets: object, stride: int, out: object
) -> None:
    """Refuse the options of `validate` that would have no effect."""
    if episodes and max_per_dataset is not None:
        raise ConfigError(
            "--val-samples (max_per_dataset) cannot be combined with --episodes. To measure fewer "
            "samples, use --stride or --dataset."
        )
    if not episodes and (datasets is not None or stride != 1 or out is not None):
        raise ConfigError("--dataset, --stride and --out need --episodes. Add it, or remove them.")

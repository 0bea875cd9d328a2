"""Following the losses of training samples: their means by dataset, and the spikes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, product
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.reports.validation import MetricsRow, dataset_loss_key, read_metrics, rewind_metrics
from robomix.runs.folders import log_folder
from robomix.runs.loss_state import LossState, Worst
from robomix.runs.spikes import SPIKES_FILE, WINDOW, Spike, SpikeSample, append_spike, spike_ratio
from robomix.transforms import Ints

# The training rows of a launched run, whose metrics.jsonl has only its validations.
TRAINING_FILE = "training.jsonl"

# With more datasets than this, their losses are logged only in the rows of validations, and spikes
# are looked for only among all samples together.
MOST_SEPARATE_DATASETS = 32
_WORST_SAMPLES = 8
_MOST_UNRANKED_SAMPLES = 64
_MOST_LISTED_LOSSES = 256
# JSON has no NaN or infinity, so a spike gives such a loss as the largest float32.
_LARGEST = float(np.finfo(np.float32).max)


class BatchLosses(NamedTuple):
    """Which samples one training batch had, and their losses.

    Attributes:
        loss: the mean loss of the batch.
        terms: by name, the `(batch,)` values of `Loss` and of any parts of it. It lacks those of
            which the policy gives only one value for a whole batch.
    """

    dataset: list[str]
    episode: Ints
    frame: Ints
    position: Ints
    loss: float = 0.0
    terms: Mapping[str, NDArray[np.float32]] = {}

    @classmethod
    def of(cls, batch: Mapping[str, Any]) -> "BatchLosses":
        """The samples of a stream's batch, still without their losses."""
        return cls(batch["dataset"], batch["episode"], batch["frame"], batch["position"])


class LossLog:
    """Takes the losses of each training step. It sums them by dataset, and records the spikes.

    Args:
        state: the state in the checkpoint that the run continues from. It is changed in place.
        datasets: the number of datasets in the mixture.
    """

    def __init__(self, state: LossState, datasets: int) -> None:
        self.state = state
        self._datasets = datasets
        self._folder: Path | None = None
        self._spikes = 0

    def open(self, folder: Path, step: int) -> None:
        """Drop the spikes after `step`, and write later ones to `folder`. One rank calls this."""
        self._folder = folder
        self._spikes = len(rewind_metrics(folder, step, SPIKES_FILE))

    def add(self, step: int, batches: Sequence[BatchLosses]) -> None:
        """Take the equally large batches of one step, from all ranks and in any order."""
        batches = sorted(batches, key=lambda batch: batch.position[0])
        spike = self._spike(step, _joined(batches))
        if spike and self._folder:
            self._spikes = append_spike(self._folder, spike, self._spikes)
        sums = self.state.sums
        for name, loss in chain.from_iterable(map(_by_dataset, batches)):
            if math.isfinite(loss):
                total, count = sums.get(name, (0.0, 0))
                sums[name] = (total + loss, count + 1)

    def row(self, *, is_validation: bool) -> dict[str, float]:
        """Each dataset's mean loss since it was last reported, under the keys of metrics.jsonl."""
        if self._datasets > MOST_SEPARATE_DATASETS and not is_validation:
            return {}
        sums, self.state.sums = sorted(self.state.sums.items()), {}
        return {dataset_loss_key(name): total / count for name, (total, count) in sums}

    def _spike(self, step: int, samples: BatchLosses) -> Spike | None:
        means, names = self.state.means, np.array(samples.dataset)
        groups = {"": np.arange(len(names))}
        if 1 < self._datasets <= MOST_SEPARATE_DATASETS:
            groups |= {
                name: np.flatnonzero(names == name) for name in dict.fromkeys(samples.dataset)
            }
        found = [(spike_ratio(samples.loss, means), "Loss", "")]
        self.state.means = [*means, samples.loss][-WINDOW:]
        for (metric, values), (name, rows) in product(samples.terms.items(), groups.items()):
            # A term is 0 for samples that lack it, as VQA rows lack those of the actions.
            if values[rows].any():
                worst = self.state.worst.setdefault(metric, {}).setdefault(name, Worst())
                found.append((spike_ratio(float(values[rows].max()), worst.earlier), metric, name))
                _extend(worst, values[rows], len(names))
        ratio, metric, name = max(found, key=lambda figure: figure[0] or 0)
        if ratio is None:
            return None
        return {
            "step": step,
            "loss": samples.loss,
            "usual_loss": median(means),
            "metric": metric,
            "ratio": ratio,
            "samples": _worst_samples(samples, groups[name], samples.terms.get(metric)),
            "losses": _listed(samples.terms.get(metric)),
        }


def read_run_metrics(run: str | Path) -> list[MetricsRow]:
    """The training and validation metrics of a run of `train` or `launch`, one row per step."""
    folder = log_folder(run)
    rows: dict[int, MetricsRow] = defaultdict(dict)
    for row in [*read_metrics(folder, TRAINING_FILE), *read_metrics(folder)]:
        rows[row["step"]] |= row
    return [rows[step] for step in sorted(rows)]


def _extend(worst: Worst, values: NDArray[np.float32], group_size: int) -> None:
    """Add one step's `values` to the current group, and complete that once it is large enough.

    The worst of a small dataset's one or two samples in a step would vary too much to compare with.
    """
    highest = float(values.max())
    worst.highest = max(worst.highest, highest) if worst.samples else highest
    worst.samples += len(values)
    if worst.samples >= group_size:
        worst.earlier, worst.samples = [*worst.earlier, worst.highest][-WINDOW:], 0


def _by_dataset(batch: BatchLosses) -> Iterable[tuple[str, float]]:
    """Each sample's dataset and loss. One loss for a batch of several datasets tells of none."""
    if "Loss" in batch.terms:
        return zip(batch.dataset, batch.terms["Loss"].tolist(), strict=True)
    return [(name, batch.loss) for name in batch.dataset] if len(set(batch.dataset)) == 1 else []


def _joined(batches: Sequence[BatchLosses]) -> BatchLosses:
    """The batches as one, with `_LARGEST` in place of any loss that is not finite."""
    metrics = [name for name in batches[0].terms if all(name in batch.terms for batch in batches)]
    return BatchLosses(
        dataset=[name for batch in batches for name in batch.dataset],
        episode=np.concatenate([batch.episode for batch in batches]),
        frame=np.concatenate([batch.frame for batch in batches]),
        position=np.concatenate([batch.position for batch in batches]),
        loss=float(_finite(np.mean([batch.loss for batch in batches]))),
        terms={name: _finite(np.concatenate([b.terms[name] for b in batches])) for name in metrics},
    )


def _finite(losses: Any) -> Any:
    return np.nan_to_num(losses, nan=_LARGEST, posinf=_LARGEST, neginf=_LARGEST)


def _listed(losses: NDArray[np.float32] | None) -> list[float] | None:
    if losses is None or len(losses) > _MOST_LISTED_LOSSES:
        return None
    return [float(f"{loss:.4g}") for loss in losses.tolist()]


def _worst_samples(
    samples: BatchLosses, rows: Ints, losses: NDArray[np.float32] | None
) -> list[SpikeSample]:
    if losses is None:
        rows = rows[:_MOST_UNRANKED_SAMPLES]
    else:
        rows = rows[np.argsort(-losses[rows], kind="stable")[:_WORST_SAMPLES]]
    return [
        {
            "dataset": samples.dataset[row],
            "episode": int(samples.episode[row]),
            "frame": int(samples.frame[row]),
            "position": int(samples.position[row]),
            "loss": None if losses is None else float(losses[row]),
        }
        for row in rows.tolist()
    ]

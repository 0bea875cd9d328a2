"""The rule that calls a step's loss a spike, and the run's spikes.jsonl, for every trainer.

A mean over many samples hides one bad sample. So a step has two figures, its mean loss and the loss
of its worst sample, and it is a spike if either lies far above its values in the steps before.
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import cast

from typing_extensions import TypedDict

from robomix.reports.validation import append_metrics, read_metrics, write_metrics
from robomix.runs.folders import log_folder

SPIKES_FILE = "spikes.jsonl"

# A step is compared with this many steps before it, once there are at least `_FEWEST_STEPS`.
WINDOW = 100
_FEWEST_STEPS = 20
# A spike lies this many robust standard deviations above the median, and is at least `_LEAST_RATIO`
# times as large. The ratio keeps a loss that hardly varies from spiking at every small change.
_DEVIATIONS = 8.0
_LEAST_RATIO = 2.0
# For a normal distribution, this turns the median absolute deviation into the standard deviation.
_MAD_TO_DEVIATION = 1.4826
_TINY = 1e-12

MOST_SPIKES = 1000


class SpikeSample(TypedDict):
    """One sample of a step whose loss spiked. Its chunk of actions starts at `frame`."""

    dataset: str
    episode: int
    frame: int
    position: int
    # None if the policy gives only one loss for a whole batch.
    loss: float | None


class Spike(TypedDict):
    """One line of spikes.jsonl."""

    step: int
    # The step's mean loss, and the median of that over the steps before.
    loss: float
    usual_loss: float
    # How many times its usual value the step's mean loss is, or the loss of its worst sample.
    ratio: float
    # The worst samples first.
    samples: list[SpikeSample]
    # The loss of each sample in the order of their positions. None if the policy gives only one
    # loss for a batch, or if the step has more than 256 samples.
    losses: list[float] | None


def spike_ratio(value: float, earlier: Sequence[float]) -> float | None:
    """How many times the median of the `earlier` steps' values `value` is, or None if no spike."""
    if len(earlier) < _FEWEST_STEPS:
        return None
    usual = median(earlier)
    deviation = _MAD_TO_DEVIATION * median(abs(other - usual) for other in earlier)
    # Some losses, such as a negative log-likelihood, can be zero or negative.
    ratio = 1 + (value - usual) / max(abs(usual), _TINY)
    return ratio if ratio >= _LEAST_RATIO and value - usual > _DEVIATIONS * deviation else None


def read_spikes(run: str | Path) -> list[Spike]:
    """The spikes of a run's training loss, in the order of their steps.

    If there were more than 1,000, these are the largest.

    >>> worst = max(read_spikes("run"), key=lambda spike: spike["ratio"])["samples"][0]
    """
    return _largest(read_metrics(log_folder(run), SPIKES_FILE))


def append_spike(folder: Path, spike: Spike, count: int) -> int:
    """Add a spike to the file in `folder`, which holds `count`. Returns how many it holds then."""
    append_metrics(folder, spike, SPIKES_FILE)
    if count < 2 * MOST_SPIKES:
        return count + 1
    write_metrics(folder, _largest(read_metrics(folder, SPIKES_FILE)), SPIKES_FILE)
    return MOST_SPIKES


def _largest(rows: Sequence[object]) -> list[Spike]:
    spikes = cast(Sequence[Spike], rows)
    largest = sorted(spikes, key=lambda spike: -spike["ratio"])[:MOST_SPIKES]
    return sorted(largest, key=lambda spike: spike["step"])

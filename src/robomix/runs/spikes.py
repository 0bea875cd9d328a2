"""The rule that calls a step's loss a spike, and the run's spikes.jsonl, for every trainer.

A mean over many samples hides one bad sample, a sum of terms hides a jump in a small term, and a
noisy dataset hides a quiet one. So a step has several figures: its mean loss, and for each term of
the loss the value of its worst sample, both among all samples and among those of each dataset. The
step is a spike if any figure lies far above its own earlier values.
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import quantiles
from typing import cast

from typing_extensions import TypedDict

from robomix.reports.validation import append_metrics, read_metrics, write_metrics
from robomix.runs.folders import log_folder

SPIKES_FILE = "spikes.jsonl"

# A step is compared with this many steps before it, once there are at least `_FEWEST_STEPS`.
WINDOW = 100
_FEWEST_STEPS = 20
# A spike lies this many robust standard deviations above `_LEAST_RATIO` times the median. The ratio
# keeps a loss that hardly varies from spiking at every small change.
_DEVIATIONS = 3.0
_LEAST_RATIO = 2.0
# A normal distribution's standard deviation, per distance from its lower quartile to its median.
_DEVIATION_PER_QUARTILE = 1.4826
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
    # The term of the loss that spiked most, such as "MSE Loss". The samples' losses are that term.
    metric: str
    # How many times its usual value the worst sample's term is, or the step's mean loss.
    ratio: float
    # The worst first. If one dataset has spiked against its own usual values, they are its samples.
    samples: list[SpikeSample]
    # The loss of each sample in the order of their positions. None if the policy gives only one
    # loss for a batch, or if the step has more than 256 samples.
    losses: list[float] | None


def spike_ratio(value: float, earlier: Sequence[float]) -> float | None:
    """How many times the median of the `earlier` steps' values `value` is, or None if no spike."""
    if len(earlier) < _FEWEST_STEPS:
        return None
    # The spread is measured below the median, where spikes cannot widen it. One bad frame is in the
    # chunks of many samples, and so in a third of the steps on a small dataset.
    lower, usual, _ = quantiles(earlier, n=4)
    deviation = _DEVIATION_PER_QUARTILE * (usual - lower)
    # Some losses, such as a negative log-likelihood, can be zero or negative.
    size = max(abs(usual), _TINY)
    is_spike = value - usual > (_LEAST_RATIO - 1) * size + _DEVIATIONS * deviation
    return 1 + (value - usual) / size if is_spike else None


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

"""Leaving out the entries that lack an input which an openpi or OpenTau policy cannot mask."""

from collections.abc import Callable, Collection
from pathlib import Path

from robomix.mixture import Mixture, RobotEntry
from robomix.runs import read_launched, trained_data

_HAS_INPUT: dict[str, Callable[[RobotEntry], bool]] = {
    "cameras": lambda entry: bool(entry.cameras),
    "state": lambda entry: entry.state_dim > 0,
}


def lacking_inputs(
    policy: str, unmaskable: Collection[str], checkpoint: Path | None, mixture: Mixture
) -> dict[str, str]:
    """Find the entries that lack an input which the policy cannot mask, with the reason for each.

    An input that no entry has is blank in every sample. Like a masked input, it tells the policy
    nothing, so it excludes no entry.

    Args:
        policy: the policy's name, for messages.
        unmaskable: the inputs that it cannot mask, out of "cameras" and "state".
        checkpoint: the checkpoint that the run resumes from, if any.
        mixture: the open mixture.
    """
    if checkpoint and _trained_on_all(checkpoint, mixture):
        return {}
    required = [kind for kind in unmaskable if any(map(_HAS_INPUT[kind], mixture.robots))]
    reasons = {}
    for entry in mixture.robots:
        lacking = [kind for kind in required if not _HAS_INPUT[kind](entry)]
        if lacking:
            reasons[entry.name] = f"{policy} cannot mask the missing {' and '.join(lacking)}"
    return reasons


def _trained_on_all(checkpoint: Path, mixture: Mixture) -> bool:
    """Whether the resumed run left out no entry. It must keep the entries that it began with."""
    record, bundle = read_launched(checkpoint)
    if record.trained_on is None:
        return True
    drawn = trained_data(mixture, record.stream["position"])
    is_fitted = all(entry.name in bundle.manifest.datasets for entry in mixture.robots)
    return is_fitted and len(drawn) == len(record.trained_on)

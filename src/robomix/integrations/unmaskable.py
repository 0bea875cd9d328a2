"""Leaving out the entries that lack an input which an openpi or OpenTau policy cannot mask."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from robomix.config import MixtureConfig
from robomix.integrations.launching import Needs
from robomix.mixture import Mixture, RobotEntry
from robomix.runs import read_launched, trained_data

_HAS_INPUT: dict[str, Callable[[RobotEntry], bool]] = {
    "cameras": lambda entry: bool(entry.cameras),
    "state": lambda entry: entry.state_dim > 0,
}


def leaving_out(
    needs: Needs, policy: str, unmaskable: Collection[str], checkpoint: Path | None
) -> Needs:
    """`needs`, which then leave out each entry that lacks "cameras" or "state" in `unmaskable`.

    An input that no entry has is blank in every sample. It tells the policy nothing, as a masked
    one would, so it leaves out no entry. `checkpoint` is the one that the run resumes from.
    """
    required: list[str] = []

    def note_inputs(mixture: Mixture) -> MixtureConfig | None:
        if not (checkpoint and _trained_on_all(checkpoint, mixture)):
            required[:] = [
                kind for kind in unmaskable if any(map(_HAS_INPUT[kind], mixture.robots))
            ]
        return needs.rewritten(mixture)

    def cannot_train(entry: RobotEntry) -> str | None:
        lacking = [kind for kind in required if not _HAS_INPUT[kind](entry)]
        return f"{policy} cannot mask the missing {' and '.join(lacking)}" if lacking else None

    return replace(needs, rewritten=note_inputs, cannot_train=cannot_train)


def _trained_on_all(checkpoint: Path, mixture: Mixture) -> bool:
    """Whether the run left nothing out. It must go on with the entries that it began with."""
    record, bundle = read_launched(checkpoint)
    if record.trained_on is None:
        return True
    drawn = trained_data(mixture, record.stream["position"])
    is_fitted = all(entry.name in bundle.manifest.datasets for entry in mixture.robots)
    return is_fitted and len(drawn) == len(record.trained_on)

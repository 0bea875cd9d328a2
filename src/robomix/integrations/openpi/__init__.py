"""openpi as a trainer: its launcher, its checkpoints as policies, and the files that it reads.

Importing this package needs neither openpi nor JAX.
"""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robomix.integrations.launching import Request, require_installed
from robomix.integrations.openpi.statistics import export_bundle

if TYPE_CHECKING:
    from robomix.integrations.openpi.loading import RobotPolicy

__all__ = ["export_bundle", "launch", "load_policy"]

_INSTALL = "Install robomix into the environment of openpi's checkout"


def launch(request: Request) -> Path:
    require_installed("openpi", _INSTALL)
    from robomix.integrations.openpi.launcher import run

    return run(request)


def load_policy(
    config: Any,
    checkpoint: str | PathLike[str],
    head: str | None = None,
    *,
    sample_kwargs: dict[str, Any] | None = None,
    pytorch_device: str | None = None,
) -> "RobotPolicy":
    """Load a checkpoint of `robomix launch openpi` as a policy that works in a robot's own units.

    >>> policy = load_policy("pi05_libero", "checkpoints/pi05_libero/mixed/20000", "lab/arm")
    >>> observation = {"images": {"top": frame}, "state": joints, "prompt": "lift the cube"}
    >>> policy.infer(observation)["actions"]  # (chunk, dims), absolute

    Args:
        config: the run's `TrainConfig`, or its name. The checkpoint supplies the model's settings
            that were changed on the command line.
        checkpoint: the folder of one step of the run.
        head: the robot to serve when an observation has no `dataset`. Give a dataset's name or the
            key of a normalization head. A run with one robot needs neither.
        sample_kwargs: passed to openpi's `create_trained_policy`.
        pytorch_device: passed to openpi's `create_trained_policy`.

    Returns:
        An openpi `BasePolicy`. Its `infer` takes the same observations as `robomix.Policy.infer`,
            and raises `TokenError` if pi0-FAST generates tokens that are not one whole chunk.
    """
    require_installed("openpi", _INSTALL)
    from robomix.integrations.openpi.loading import RobotPolicy

    options = {"sample_kwargs": sample_kwargs, "pytorch_device": pytorch_device}
    return RobotPolicy(config, checkpoint, head, options)

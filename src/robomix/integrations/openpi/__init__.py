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
    """An openpi policy that takes and gives a robot's numbers as its dataset stores them.

    >>> policy = load_policy("pi05_libero", "checkpoints/pi05_libero/mixed/20000", "lab/arm")
    >>> observation = {"images": {"top": frame}, "state": joints, "prompt": "lift the cube"}
    >>> policy.infer(observation)["actions"]  # (chunk, dims), absolute

    `infer` raises `TokenError` if pi0-FAST generates tokens that are not one whole chunk.

    Args:
        config: the run's `TrainConfig`, or its name. The checkpoint supplies the model's settings
            that were changed on the command line.
        checkpoint: the folder of one step of a run of `robomix launch openpi`.
        head: a dataset's name or a normalization head's key, for observations without a `dataset`.
            A run with one robot needs none.
        sample_kwargs, pytorch_device: as for openpi's `create_trained_policy`.
    """
    require_installed("openpi", _INSTALL)
    from robomix.integrations.openpi.loading import RobotPolicy

    options = {"sample_kwargs": sample_kwargs, "pytorch_device": pytorch_device}
    return RobotPolicy(config, checkpoint, head, options)

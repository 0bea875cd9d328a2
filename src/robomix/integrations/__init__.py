"""All that knows one trainer: its launcher, its export, its commands and its policies."""

import pkgutil
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from robomix.base import limits
from robomix.base.errors import ConfigError, nearest

if TYPE_CHECKING:
    from robomix.bundle import Bundle
    from robomix.mixture import Mixture
    from robomix.mixture.config import MixtureSource

_TRAINERS = ("lerobot", "openpi", "opentau")


def launch(
    trainer: str,
    mixture: "MixtureSource | Mixture",
    args: Sequence[str] = (),
    *,
    bundle: "str | PathLike[str] | Bundle | None" = None,
    image_size: int | tuple[int, int] | None = None,
    val_samples: int | None = None,
    shuffle: str | None = None,
    cache: str | None = None,
) -> Path:
    """Run a trainer's own training script on a mixture, and return its output folder.

    The script runs in this process, so under torchrun every rank makes this call.

    >>> launch("lerobot", "mixture.yaml", ["--policy.type=act", "--output_dir=out"])

    Args:
        trainer: "lerobot", "openpi" or "opentau".
        args: the script's command line, without any argument about datasets.
        bundle: by default, one is fitted with the trainer's profile and exact statistics.
        image_size: height and width of the images, for LeRobot. The others set their own.
        val_samples: validate on at most so many evenly spaced samples of each dataset (256).
        shuffle, cache: as for `Stream`. A resumed run keeps its shuffle.
    """
    from robomix.integrations.launching import Request, launching

    name = str(trainer).strip().lower()
    if name not in _TRAINERS:
        raise ConfigError(f"There is no trainer {trainer!r}. {nearest(name, _TRAINERS)}")
    if isinstance(args, str):
        raise ConfigError(
            f"args must be a list with one item per argument, such as {args.split()}."
        )
    if image_size is not None and name != "lerobot":
        raise ConfigError(f"{name} sets the size of the images itself. Leave out the image size.")
    if val_samples is not None:
        val_samples = limits.whole_number("val_samples", val_samples, 1, 2**62)
    request = Request(
        mixture, [str(arg) for arg in args], bundle, image_size, val_samples, shuffle, cache
    )
    with launching(request):
        return pkgutil.resolve_name(f"robomix.integrations.{name}:launch")(request)

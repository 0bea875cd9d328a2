"""Support for other trainers (LeRobot, openpi and OpenTau): launchers, exports and policies."""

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

__all__ = ["exporting", "launch"]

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
    """Run another trainer's own training script on a mixture.

    The script runs in this process, so under torchrun every rank makes this call.

    >>> launch("lerobot", "mixture.yaml", ["--policy.type=act", "--output_dir=out"])

    Args:
        trainer: "lerobot", "openpi" or "opentau".
        mixture: an open `Mixture`, or anything that `Mixture.open` takes.
        args: the script's command line, one item per argument, without its dataset options.
        bundle: a bundle of this mixture, or its folder. By default, one is fitted with the
            trainer's profile and exact statistics.
        image_size: the (height, width) of the images, or one number for a square. Only LeRobot
            takes it; the other trainers set their own.
        val_samples: the most held-out samples to validate on from each dataset, evenly spaced. The
            default is 256.
        shuffle: as for `Stream`. A resumed run keeps the shuffle that it started with.
        cache: as for `Stream`.

    Returns:
        The trainer's output folder.

    Raises:
        ConfigError: if the trainer is not installed, or its settings do not suit the mixture.
        DataError: if a dataset cannot be read.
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

"""`robomix launch`."""

from pathlib import Path
from typing import Annotated

from robomix.cli import options
from robomix.cli.options import argument, option


def launch(
    trainer: Annotated[str, argument("TRAINER", "The trainer: lerobot, openpi or opentau.")],
    mixture: options.MixtureArgument,
    args: Annotated[
        list[str] | None, argument("-- ARGS", "The arguments to pass on to the trainer's script.")
    ] = None,
    bundle: Annotated[
        Path | None, option("DIR", "A fitted bundle.", default="fit one for the trainer")
    ] = None,
    image_size: Annotated[
        str | None,
        options.image_size("For lerobot: the image size.", "the policy's, else the recorded size"),
    ] = None,
    val_samples: Annotated[int | None, options.val_samples("256")] = None,
    shuffle: options.Shuffle = None,
    cache: options.CacheStorage = None,
) -> None:
    """Run LeRobot's, openpi's or OpenTau's training script on a mixture.

    The trainer must be installed in the same environment. Its arguments go after `--`.

    Examples:
        robomix launch lerobot mixture.yaml -- --policy.type=act --output_dir=out
    """
    from robomix import integrations

    size = None if image_size is None else options.parse_size(image_size)
    integrations.launch(
        trainer,
        mixture,
        args or [],
        bundle=bundle,
        image_size=size,
        val_samples=val_samples,
        shuffle=shuffle,
        cache=cache,
    )

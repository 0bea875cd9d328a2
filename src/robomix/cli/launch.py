"""`robomix launch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robomix.cli import options


def launch(
    trainer: Annotated[str, Argument(help="lerobot, openpi or opentau.", show_default=False)],
    mixture: options.MixtureArgument,
    args: Annotated[
        list[str] | None,
        Argument(metavar="-- ARGS", help="The trainer's own arguments.", show_default=False),
    ] = None,
    bundle: Annotated[
        Path | None, Option(help="A fitted bundle.", show_default="fitted for the trainer")
    ] = None,
    image_size: Annotated[
        str | None,
        Option(help="lerobot: 224, or height x width.", show_default="the policy's or recorded"),
    ] = None,
    val_samples: Annotated[
        int | None, Option(help="Validate on at most so many per dataset.", show_default="256")
    ] = None,
    shuffle: options.Shuffle = None,
    cache: options.CacheStorage = None,
) -> None:
    """Run another trainer's own training script on a mixture."""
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

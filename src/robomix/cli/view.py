"""`robomix view`."""

from pathlib import Path
from typing import Annotated

from robomix.cli import options, terminal
from robomix.cli.options import flag, option


def view(
    mixture: options.MixtureArgument,
    out: Annotated[Path, option("FILE", "The HTML page to write.")] = Path("view.html"),
    bundle: Annotated[
        Path | None, option("DIR", "The bundle that training uses.", default="a quick fit")
    ] = None,
    dataset: Annotated[
        list[str] | None, option("NAME", "Show only this dataset. Can be repeated.")
    ] = None,
    episode: Annotated[int | None, option("N", "Show only this episode of the dataset.")] = None,
    position: Annotated[
        int | None,
        option(
            "N",
            "Show the stream's samples from this position on. A training step starts at "
            "(step - 1) * batch size.",
        ),
    ] = None,
    samples: Annotated[
        int | None,
        option("N", "How many samples to show.", default="3 per dataset, or 64 with --position"),
    ] = None,
    image_size: Annotated[str, options.image_size("The image size that training uses.")] = "224",
    images: Annotated[bool, flag("--images/--no-images", "Whether to show the cameras.")] = True,
    shuffle: options.Shuffle = None,
    chunk_size: options.ChunkSize = None,
    seed: options.Seed = None,
    skip_broken: options.SkipBroken = False,
) -> None:
    """Write a page that shows samples as the model gets them.

    Each sample is shown with its images, its prompt, its action chunk and the chunk's tokens.

    Examples:
        robomix view mixture.yaml
        robomix view mixture.yaml --bundle bundle --dataset pour --episode 3
    """
    import robomix
    from robomix.tools.check import require_not_input

    fitted = None if bundle is None else robomix.Bundle.load(bundle)
    if fitted:
        chunk_size = fitted.chunk_size if chunk_size is None else chunk_size
        seed = fitted.manifest.settings.seed if seed is None else seed
    opened = robomix.Mixture.open(mixture, chunk_size, seed, skip_broken=skip_broken)
    out = out.expanduser()
    require_not_input([out], mixture, opened.config)
    robomix.view(
        opened,
        out,
        bundle=fitted,
        datasets=dataset or (),
        episode=episode,
        position=position,
        samples=samples,
        image_size=options.parse_size(image_size) if images else None,
        shuffle=shuffle or "frames",
    )
    terminal.say(f"Wrote {out}")

"""The arguments that several commands share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from robomix.base.errors import ConfigError, nearest

if TYPE_CHECKING:
    from robomix.engine import Engine

MixtureArgument = Annotated[
    str,
    typer.Argument(
        metavar="MIXTURE",
        help="A mixture file (JSON or YAML), a train config, or one dataset's folder or Hub id.",
        show_default=False,
    ),
]
ChunkSize = Annotated[
    int | None,
    typer.Option(help="Steps per action chunk.", show_default="the file's action_chunk, else 50"),
]
Seed = Annotated[
    int | None,
    typer.Option(help="Decides the split and all sampling.", show_default="the file's, else 0"),
]
SkipBroken = Annotated[
    bool, typer.Option("--skip-broken", help="Leave out entries with faults, and list them.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Shuffle = Annotated[
    str | None,
    typer.Option(help="blocks: for videos too large to cache.", show_default="frames"),
]
CacheStorage = Annotated[
    str | None, typer.Option(help="Fill the frame cache while training: jpeg or exact.")
]
EngineName = Annotated[str, typer.Option("--engine", help="Where the work runs: local or ray.")]
RayAddress = Annotated[
    str | None,
    typer.Option(help="Join this Ray cluster (HOST:PORT or auto); implies --engine ray."),
]


@contextmanager
def open_engine(name: str, ray_address: str | None) -> Iterator["Engine"]:
    """The engine that `--engine` and `--ray-address` ask for."""
    if name.lower() not in ("local", "ray"):
        raise ConfigError(f"There is no engine {name!r}. {nearest(name, ['local', 'ray'])}")
    if name.lower() == "ray" or ray_address:
        from robomix.engine import RayEngine

        with RayEngine(ray_address) as engine:
            yield engine
    else:
        from robomix.engine import LocalEngine

        yield LocalEngine()


def parse_size(text: str) -> tuple[int, int]:
    """The height and width that `--image-size` gives."""
    sides = re.fullmatch(r"(\d{1,9})(?:\s*[x, ]\s*(\d{1,9}))?", text.strip().lower())
    if sides is None:
        raise ConfigError(f"--image-size must look like 224 or 180x320, not {text!r}.")
    return int(sides[1]), int(sides[2] or sides[1])

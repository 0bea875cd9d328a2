"""`robomix weigh` and `robomix view`, which help to choose a mixture."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from robomix.base.errors import ConfigError, flush_warnings
from robomix.cli import options, terminal

if TYPE_CHECKING:
    from robomix.tools.weigh import WeighReport

_MOST_ROWS = 40


def weigh(
    mixture: options.MixtureArgument,
    out: Annotated[
        Path,
        Option(
            metavar="FILE",
            help="The mixture to write. Its page goes beside it.",
            show_default=False,
        ),
    ],
    target: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A dataset to serve. Repeat it for several.",
            show_default="the worst-off",
        ),
    ] = None,
    episodes: Annotated[
        bool, Option("--episodes", help="Also list the episodes that agree least with the rest.")
    ] = False,
    chunk_size: options.ChunkSize = None,
    seed: options.Seed = None,
    skip_broken: options.SkipBroken = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Learn the weights that serve a dataset, with tiny proxies on states and actions."""
    from robomix.mixture import Mixture
    from robomix.tools import weigh
    from robomix.tools.check import require_not_input

    opened = Mixture.open(mixture, chunk_size, seed, skip_broken=skip_broken)
    out = out.expanduser()
    page = out.parent / f"{out.stem}.html"
    if page == out:
        raise ConfigError("--out names the mixture to write, such as weighed.yaml.")
    require_not_input([out, page], mixture, opened.config)
    weigh.require_free_page(page)
    flush_warnings()
    report = weigh.weigh(opened, target or (), episodes=episodes)
    weigh.write_weights(opened, report, out, page)
    print(json.dumps(report)) if as_json else _print_weights(report)
    terminal.note(f"Wrote {out}, and the reasons in {page}")


def _print_weights(report: "WeighReport") -> None:
    from robomix.reports.html import change, percent

    datasets = sorted(report["datasets"], key=lambda d: -abs(d["share"] - d["own_share"]))
    terminal.print_table(
        ["dataset", "verdict", "conflict" if report["targets"] else "excess", "share", "learned"],
        [
            [
                d["name"],
                d["verdict"],
                change(d.get("conflict", d) if report["targets"] else d),
                percent(d["own_share"]),
                percent(d["share"]),
            ]
            for d in datasets[:_MOST_ROWS]
        ],
        left=2,
    )
    terminal.say("")
    rows = [(own["weights"], change(own)) for own in report["comparisons"][1:]]
    terminal.print_table(["weights", "error, against its own"], rows)
    terminal.say(f"\n{report['conclusion']} The proxies see no images.")
    ranked = {d["name"]: d["episodes"] for d in report["datasets"] if "episodes" in d}
    worst = {
        name: sorted(e["episode"] for e in own if e["is_outlier"]) for name, own in ranked.items()
    }
    if ranked and not any(worst.values()):
        terminal.say("No episode stands out from its dataset. The page has the ranking.")
    for name, listed in worst.items():
        if listed:
            terminal.say(f"{name}: look at these, and add the bad to excluded_episodes: {listed}")


def view(
    mixture: options.MixtureArgument,
    out: Annotated[Path, Option(metavar="FILE", help="The page to write.")] = Path("view.html"),
    bundle: Annotated[
        Path | None, Option(help="The bundle that training uses.", show_default="a quick fit")
    ] = None,
    dataset: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this dataset. Repeat it for several.")
    ] = None,
    episode: Annotated[int | None, Option(help="Only this episode of it.")] = None,
    position: Annotated[
        int | None, Option(help="The stream's samples from here on: (step - 1) * batch size.")
    ] = None,
    samples: Annotated[
        int | None,
        Option(help="How many: of each dataset, or from --position.", show_default="3, or 64"),
    ] = None,
    image_size: Annotated[str, Option(help="As in training: SIDE or HEIGHTxWIDTH.")] = "224",
    images: Annotated[bool, Option("--images/--no-images", help="Show the cameras.")] = True,
    shuffle: options.Shuffle = None,
    chunk_size: options.ChunkSize = None,
    seed: options.Seed = None,
    skip_broken: options.SkipBroken = False,
) -> None:
    """Write a page of what the model gets: pictures, prompts, chunks and their tokens."""
    import robomix
    from robomix.tools.check import require_not_input

    fitted = None if bundle is None else robomix.Bundle.load(bundle)
    if fitted:
        chunk_size = fitted.chunk_size if chunk_size is None else chunk_size
        seed = fitted.manifest.settings.seed if seed is None else seed
    opened = robomix.Mixture.open(mixture, chunk_size, seed, skip_broken=skip_broken)
    require_not_input([out := out.expanduser()], mixture, opened.config)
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

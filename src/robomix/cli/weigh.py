"""`robomix weigh`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from robomix.base.errors import ConfigError, flush_warnings
from robomix.cli import options, terminal
from robomix.cli.options import flag, option

if TYPE_CHECKING:
    from robomix.tools.weigh import WeighReport

_MOST_ROWS = 40


def weigh(
    mixture: options.MixtureArgument,
    out: Annotated[
        Path, option("FILE", "The mixture file to write. An HTML report is written beside it.")
    ],
    target: Annotated[
        list[str] | None,
        option(
            "NAME",
            "A dataset that the weights should help. Can be repeated.",
            default="the dataset that does worst",
        ),
    ] = None,
    episodes: Annotated[
        bool, flag("--episodes", "Also list the episodes that agree least with the rest.")
    ] = False,
    chunk_size: options.ChunkSize = None,
    seed: options.Seed = None,
    skip_broken: options.SkipBroken = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Suggest dataset weights (experimental).

    It trains tiny proxy networks on states and actions, to find which datasets help or hurt the
    target. It needs the `train` extra.

    Examples:
        robomix weigh mixture.yaml --target my-task --out weighed.yaml
    """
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
    weigh.write_weights(opened, report, out, page, mixture)
    if as_json:
        terminal.print_json(report)
    else:
        _print_weights(report)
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
    rows = [(comparison["weights"], change(comparison)) for comparison in report["comparisons"][1:]]
    terminal.print_table(["weights", "error, against the current weights"], rows)
    terminal.say(f"\n{report['conclusion']} The proxies see no images.")
    ranked = {d["name"]: d["episodes"] for d in report["datasets"] if "episodes" in d}
    outliers = {
        name: sorted(episode["episode"] for episode in episodes if episode["is_outlier"])
        for name, episodes in ranked.items()
    }
    if ranked and not any(outliers.values()):
        terminal.say("No episode stands out from its dataset. The page has the ranking.")
    for name, numbers in outliers.items():
        if numbers:
            terminal.say(
                f"{name}: look at these, and add the bad ones to excluded_episodes: {numbers}"
            )

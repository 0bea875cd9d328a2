"""`robomix fit`, and `robomix demo`, which fits generated data."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from robomix.base.errors import ConfigError, flush_warnings, listing
from robomix.cli import options, terminal
from robomix.cli.data import print_plan

if TYPE_CHECKING:
    from robomix.bundle import ExtensionReport, FitReport, Precision

_MOST_ROWS = 30
_SCALE_REASONS = {
    None: "On training episodes, the error is small beside the movement within a chunk.",
    "tokens": "The finest motions would need a higher one, at more tokens: see --max-error.",
    "vocab_size": "The finest motions would need a higher one, and so a larger --vocab-size.",
    "max_tokens": "The finest motions would need a higher one, and so a larger --max-tokens.",
}


def fit(
    mixture: options.MixtureArgument,
    out: Annotated[
        Path, Option(help="The folder for the bundle, or s3:// or gs://.", show_default=False)
    ],
    chunk_size: options.ChunkSize = None,
    total_chunks: Annotated[
        int | None, Option(help="Chunks to fit the tokenizer on.", show_default="100000")
    ] = None,
    vocab_size: Annotated[
        int | None, Option(help="Number of token ids.", show_default="2048")
    ] = None,
    scale: Annotated[
        float | None,
        Option(help="More gives less error and more tokens.", show_default="10 to 40, by the data"),
    ] = None,
    max_error: Annotated[
        list[str] | None,
        Option(
            metavar="F",
            help="Choose the scale: the most RMS error as a share of each dimension's range, or "
            "NAME=F in robot units for a group or a dimension. May be repeated.",
        ),
    ] = None,
    seed: options.Seed = None,
    normalization: Annotated[
        str | None, Option(help="quantile, min-max or mean-std.", show_default="quantile")
    ] = None,
    action_dim: Annotated[int | None, Option(help="Pad chunks to this width for tokens.")] = None,
    encoding: Annotated[
        str | None, Option(help="nearest, or short for fewer tokens.", show_default="nearest")
    ] = None,
    max_tokens: Annotated[int | None, Option(help="Report chunks over this limit.")] = None,
    profile: Annotated[
        str | None, Option("--for", help="Normalize and pad as opentau, lerobot or openpi does.")
    ] = None,
    config_version: Annotated[
        int | None, Option(help="With --for opentau: the policy's, 0 or 1.", show_default="1")
    ] = None,
    exact_stats: Annotated[
        bool, Option("--exact-stats", help="With --for: use exact statistics, not stored ones.")
    ] = False,
    tokenizer: Annotated[
        str | None, Option(help="Use this one: a FAST folder, a bundle or a Hub id.")
    ] = None,
    extend: Annotated[
        Path | None, Option(help="Add to this bundle, keeping its tokens and statistics.")
    ] = None,
    refit_head: Annotated[
        list[str] | None, Option(help="With --extend: renew this head's statistics.")
    ] = None,
    skip_broken: options.SkipBroken = False,
    as_json: options.JsonFlag = False,
    engine: options.EngineName = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Compute exact statistics per robot and fit a FAST action tokenizer."""
    import robomix
    from robomix.bundle import find_profile, require_free

    require_free(out.expanduser())
    bounds = [_bound(text) for text in max_error] if max_error else None
    parent = None if extend is None else robomix.Bundle.load(extend)
    if parent is None:
        find_profile(profile, config_version).normalization(normalization)
    else:
        chunk_size = parent.chunk_size if chunk_size is None else chunk_size
        seed = parent.manifest.settings.seed if seed is None else seed
    with options.open_engine(engine, ray_address) as runner:
        opened = robomix.Mixture.open(
            mixture, chunk_size, seed, skip_broken=skip_broken, engine=runner
        )
        flush_warnings()
        bundle = robomix.fit(
            opened,
            total_chunks,
            vocab_size,
            scale,
            max_error=bounds,
            normalization=normalization,
            action_dim=action_dim,
            encoding=encoding,
            max_tokens=max_tokens,
            profile=profile,
            config_version=config_version,
            exact_stats=exact_stats,
            tokenizer=tokenizer,
            extend=parent,
            refit_heads=refit_head or (),
            engine=runner,
        )
    bundle.save(out)
    if as_json:
        print(json.dumps(bundle.report))
    else:
        print_fit(bundle.report, out)


def _bound(text: str) -> float | dict[str, float]:
    name, is_named, number = text.rpartition("=")
    try:
        if is_named:
            return {name.strip(): float(number)}
        return float(number.strip().removesuffix("%")) / (100 if "%" in number else 1)
    except ValueError:
        raise ConfigError(
            f"--max-error takes a share of the range, as in 0.003 or 0.3%, or robot units with a "
            f"name, as in gripper=0.01; not {text!r}."
        ) from None


def demo(
    out: Annotated[Path, Option(help="The folder for its datasets and bundle.")] = Path(
        "robomix-demo"
    ),
) -> None:
    """Generate small datasets of simulated arms and fit them. Needs no network."""
    import robomix
    from robomix.bundle import require_free
    from robomix.tools.demo import write_demo

    out = out.expanduser()
    require_free(out / "bundle")
    path = write_demo(out)
    terminal.say(f"Wrote datasets of three simulated arms, and the mixture {path}\n")
    mixture = robomix.Mixture.open(path)
    print_plan(mixture.plan())
    terminal.say("")
    bundle = robomix.fit(mixture, total_chunks=20_000, vocab_size=1024, max_error=0.005)
    bundle.save(out / "bundle")
    print_fit(bundle.report, out / "bundle")
    train = ["train", path, "--bundle", out / "bundle", "--out", out / "run", "--no-images"]
    terminal.say(f"\nTo train on it: robomix {shlex.join(map(str, train))} --steps 300")


def print_fit(report: "FitReport", out: Path) -> None:
    from robomix.storage import parse_address

    datasets = report["datasets"]
    if len(datasets) > _MOST_ROWS:
        terminal.say(f"The {_MOST_ROWS} of {len(datasets):,} datasets that need the most tokens:")
        datasets = sorted(datasets, key=lambda dataset: -dataset["tokens"]["max"])[:_MOST_ROWS]
    terminal.print_table(
        ["dataset", "head", "tokens", "p99", "max", "clipped", "error"],
        [
            [
                dataset["name"] + ("" if dataset["held_out"] else " *"),
                dataset["head"],
                f"{dataset['tokens']['mean']:.1f}",
                f"{dataset['tokens']['p99']:.0f}",
                dataset["tokens"]["max"],
                f"{dataset['clipped_coefficients']:,}",
                f"{max(dataset['round_trip_error']['rms']):.3g}",
            ]
            for dataset in datasets
        ],
        left=2,
    )
    terminal.say(
        "\nOn held-out episodes: tokens per chunk, and the worst dimension's RMS round-trip error "
        "in robot units."
    )
    if not all(dataset["held_out"] for dataset in datasets):
        terminal.say("* Nothing is held out, so these figures are from training episodes.")
    for skipped in report["plan"]["skipped"]:
        terminal.say(f"Skipped as broken: {skipped['name']}")
    if "precision" in report:
        terminal.say(_chosen_scale(report["precision"]))
    if "scale_limited_by" in report:
        reason = _SCALE_REASONS[report["scale_limited_by"]]
        terminal.say(f"Scale {report['settings']['scale']:g} was chosen from the data. {reason}")
    terminal.say(_token_advice(report))
    if "extension" in report:
        _print_extension(report["extension"])
    # Parsed as a path, a bucket's address has lost one of its slashes.
    place = out.as_posix().replace(":/", "://", 1) if parse_address(out) else out
    terminal.say(f"Saved the bundle in {place}. Its report is {place}/report.html")


def _print_extension(report: "ExtensionReport") -> None:
    terminal.say(f"\nNew heads: {listing(report['new_heads']) or 'none'}.")
    if report["refitted_heads"]:
        terminal.say(
            f"Refitted, so with other ids than before: {listing(report['refitted_heads'])}."
        )
    if not report["datasets"]:
        return terminal.say("No dataset is new or has changed.")
    rows = sorted(report["datasets"], key=lambda row: -row["most_outside"])
    terminal.print_table(
        ["new data", "episodes", "outside", "clipped", "tokens", "fresh fit"],
        [
            [
                row["name"],
                row["episodes"],
                f"{row['most_outside']:.1%}",
                f"{row['clipped_share']:.1%}",
                f"{row['tokens']:.1f}",
                "-" if row["fresh_tokens"] is None else f"{row['fresh_tokens']:.1f}",
            ]
            for row in rows[:_MOST_ROWS]
        ],
    )
    terminal.say(
        "\nThe worst dimension's share outside q01 to q99 (2% when fitted), the share of chunks "
        "with clipped coefficients, and tokens per chunk beside those of a fit from nothing."
    )
    if heads := report["heads_due"]:
        flags = shlex.join(word for key in heads for word in ("--refit-head", key))
        terminal.say(f"A refit of statistics is due. This renews them, and changes ids: {flags}")
    if report["tokenizer_due"]:
        terminal.say(
            f"A refit of the tokenizer is due for {listing(report['tokenizer_due'])}. That takes a "
            "fit without --extend, whose tokens a policy must learn anew."
        )
    if not heads and not report["tokenizer_due"]:
        terminal.say("No refit is due.")
    return None


def _chosen_scale(chosen: "Precision") -> str:
    before = chosen["default_tokens"]
    return (
        f"Scale {chosen['scale']:g} is the smallest within --max-error. Nearest its "
        f"bound is dimension {chosen['dimension']} of {chosen['head']}, at {chosen['error']:.3g} "
        f"({chosen['error_share']:.2%} of its range). A chunk takes {chosen['tokens']:.1f} tokens"
        + (f", against {before:.1f} at scale {chosen['default_scale']:g}." if before else ".")
    )


def _token_advice(report: "FitReport") -> str:
    # Merges learn a small dataset by heart, until each of its chunks is one token.
    advice = []
    if any(dataset["held_out"] for dataset in report["datasets"]):
        advice.append(f"A policy needs room for {report['token_limit']} or more action tokens.")
    if fitted := [dataset["name"] for dataset in report["datasets"] if not dataset["held_out"]]:
        advice.append(
            f"New chunks of {listing(fitted, most=3)} may need far more tokens than the fitted "
            "ones. To measure that, hold out some episodes."
        )
    return " ".join(advice)

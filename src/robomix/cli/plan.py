"""`robomix plan`."""

import json
from typing import Any

from robomix.cli import options, terminal


def plan(
    mixture: options.MixtureArgument,
    as_json: options.JsonFlag = False,
    chunk_size: options.ChunkSize = None,
    seed: options.Seed = None,
    skip_broken: options.SkipBroken = False,
) -> None:
    """Show what a mixture resolves to: names, heads, shares and the split."""
    from robomix.mixture import Mixture

    planned = Mixture.open(mixture, chunk_size, seed, skip_broken=skip_broken).plan()
    if as_json:
        print(json.dumps(planned))
    else:
        print_plan(planned)


def print_plan(planned: dict[str, Any]) -> None:
    datasets = planned["datasets"]
    frames = sum(dataset["train_frames"] for dataset in datasets)
    terminal.print_table(
        ["dataset", "head", "share", "passes", "episodes", "held out", "frames", "held out"],
        [
            [
                dataset["name"],
                dataset["head"] if dataset["kind"] == "robot" else "(VQA)",
                f"{dataset['share']:.1%}"
                if dataset["share"] >= 0.001
                else f"{dataset['share']:.3%}",
                f"{dataset['share'] * frames / max(1, dataset['train_frames']):.2f}",
                f"{len(dataset['train_episodes']):,}",
                f"{len(dataset['val_episodes']):,}",
                f"{dataset['train_frames']:,}",
                f"{dataset['val_frames']:,}",
            ]
            for dataset in datasets
        ],
        left=2,
    )
    terminal.say(
        f"\nA share is the chance that a sample comes from that dataset. Passes are over its "
        f"training frames\nin {frames:,} samples, the size of the whole mixture."
    )
    for skipped in planned["skipped"]:
        terminal.say(f"Skipped as broken: {skipped['name']}")

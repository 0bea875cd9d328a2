"""Does a policy learn as well from blocks as from frames? python -m benchmarks.shuffles

The Meta-World example's small policy trains on real.json for 1,500 steps of 64 samples, which is
about one and a half times its frames. It gets no images, since most of those datasets have none
here; the order is the same with them. A seed decides the split, the first weights and the order,
and runs once under each shuffle. Losses are those of the last step, over up to 1,000 held-out
frames of each dataset, weighted by the shares.
"""

import tempfile
import warnings

import numpy as np

import robomix
from benchmarks.closed_loop import EXAMPLE
from benchmarks.measure import SHARED, Row, publish
from tests.support.datasets import ranked

SEEDS = [0, 1, 2]
METRICS = ["Loss", "L1 Loss"]
SETTINGS = {"steps": 1500, "val_every": 1500, "batch_size": 64, "val_samples": 1000}


def losses(seed: int, shuffle: str) -> list[float]:
    mixture = robomix.Mixture.open(ranked(SHARED / "mixtures/real.json"), 16, seed)
    bundle = robomix.fit(mixture, total_chunks=20_000, vocab_size=512, scale=10)
    with tempfile.TemporaryDirectory() as out:
        config = EXAMPLE / "train.json"
        run = robomix.train(mixture, out, config=config, bundle=bundle, shuffle=shuffle, **SETTINGS)
    return [run.metrics[-1][f"Validation/{metric}"] for metric in METRICS]


def run() -> list[Row]:
    blocks, frames = (
        np.array([losses(seed, shuffle) for seed in SEEDS]).T for shuffle in ("blocks", "frames")
    )
    return [
        Row(
            f"Held-out {metric}, by seed",
            "blocks: " + ", ".join(f"{loss:.3f}" for loss in own),
            "frames: " + ", ".join(f"{loss:.3f}" for loss in other),
            f"{np.mean(own / other) - 1:+.1%}",
        )
        for metric, own, other in zip(METRICS, blocks, frames, strict=True)
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", robomix.RobomixWarning)
    publish("shuffles", run())

"""Does the default policy learn real robots on a CPU, and does the stream keep up?

`robomix.train` runs with its default settings on real.json, without images, for nine minutes
(`--minutes`). The last checkpoint, so one that was not picked on held-out data, then samples one
chunk for every held-out frame, as serving would. L1 is the mean absolute error over real steps
and dimensions, in normalized units, with its standard error over episodes.

Two baselines are scored on the same frames. "Mean" always predicts that dataset's own mean
training action. "Hold" repeats the previous frame's true action, which the policy is not given;
on an episode's first frame it is given the first action. "Clearly below" means at most 0.8 times
the mean baseline. Waiting is the time spent getting batches over the time of whole steps.
"""

import argparse
import tempfile
import time

import numpy as np

import robomix
from benchmarks.measure import SHARED, Row, publish
from robomix.training import train, validate
from robomix.validation import metric_key

CLEARLY = 0.8


def baselines(mixture, bundle):
    """The held-out L1 of both baselines, under the metrics "mean" and "hold"."""
    validation = robomix.Validation(mixture.shares)
    for dataset in mixture.plan()["datasets"]:
        name = dataset["name"]
        mean = bundle.normalize(bundle.stats["datasets"][name]["actions"]["mean"], name)
        for episode in dataset["val_episodes"]:
            actions, is_pad = mixture.chunks(name, episode)
            chunks = bundle.normalize(actions, name)
            previous = np.concatenate([chunks[:1, :1], chunks[:-1, :1]])
            errors = {
                key: np.abs(chunks - guess).mean(axis=2).mean(axis=1, where=~is_pad)
                for key, guess in {"mean": mean, "hold": previous}.items()
            }
            validation.add([name] * len(chunks), errors)
    return validation.result()


def l1_row(name, validation, plain):
    key = metric_key("L1 Loss", name)
    ours, error = validation.result()[key], validation.standard_errors().get(key)
    mean, hold = plain[metric_key("mean", name)], plain[metric_key("hold", name)]
    return Row(
        f"Held-out L1, {name or 'whole mixture'}",
        f"{ours:.3f}" + (f" ± {error:.3f}" if error else ""),
        f"mean {mean:.3f}, hold {hold:.3f}",
        f"{ours / mean:.2f}x mean, {ours / hold:.2f}x hold",
        f"at most {CLEARLY}x mean",
        ours <= CLEARLY * mean,
    )


def waiting_row(metrics):
    steps = np.diff([0, *(row["step"] for row in metrics)])
    seconds = steps * [row["Training/Step Seconds"] for row in metrics]
    share = np.average([row["Training/Data Wait Share"] for row in metrics], weights=seconds)
    pace = f"{seconds.sum() / steps.sum():.3f} s per step"
    return Row("Waiting for data", f"{share:.2%}", "", pace, "under 5%", share < 0.05)


def run(minutes=9.0, max_per_dataset=None) -> list[Row]:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        mixture = robomix.Mixture.open(SHARED / "mixtures" / "real.json")
        result = train(mixture, out, images=False, steps=10**6, max_minutes=minutes)
        took = (time.perf_counter() - start) / 60
        validation = validate(out, "last", mixture=mixture, max_per_dataset=max_per_dataset)
        plain = baselines(mixture, result.bundle)
    steps = f"{result.step:,} steps"
    return [
        Row("Fit and train on real.json", f"{took:.1f} min", "", steps, "10 min", took <= 10),
        *(l1_row(name, validation, plain) for name in [*mixture.names, None]),
        waiting_row(result.metrics),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.0)
    parser.add_argument("--max-per-dataset", type=int, help="score fewer frames, for a quick look")
    publish("training", run(**vars(parser.parse_args())))

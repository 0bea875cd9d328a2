"""Trains and plays policies on Push-T, for the studies in pusht.py and pusht_tokenizers.py.

Everything runs through the commands of examples/pusht, on Diffusion Policy's 206 demonstrations
and gym-pusht. A run has one thread, and two run side by side. Each has three seeds, and each seed's
last checkpoint plays 200 episodes of its own. Settings are tuned on other episodes.

Overlap is an episode's highest reward: the coverage of the goal over 0.95, at most 1. Success is an
overlap of 1. Intervals are 95% intervals over the 600 episodes, and each seed's success stands
beside them.

Each stage keeps its result under benchmarks/results, so a stopped study resumes. Pass --fresh to
measure everything again, as is needed after a change to robomix.
"""

import argparse
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from benchmarks.closed_loop import ONE_THREAD, command, kept
from benchmarks.measure import CHECKOUT, RESULTS, SHARED, publish
from robomix.serving.rollouts.rollout import score
from robomix.storage import atomic

EXAMPLE = CHECKOUT / "examples" / "pusht"
DATA = SHARED / "other-formats" / "pusht.zarr"
SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Run:
    """What is trained once for each seed."""

    name: str
    mixture: str  # "keypoints" or "images"
    bundle: str
    config: dict


class Lab:
    """A folder with the example's files, in which each stage is done once."""

    def __init__(self, folder, first_episode, steps=None, episodes=200):
        self.folder, self.first_episode = folder, first_episode
        self.steps, self.episodes = steps, episodes
        folder.mkdir(parents=True, exist_ok=True)
        for path in EXAMPLE.glob("*.yaml"):
            shutil.copy(path, folder)
        if not (folder / DATA.name).exists():
            (folder / DATA.name).symlink_to(DATA)

    def bundle_folder(self, name):
        return self.folder / "bundles" / name

    def run_folder(self, run, seed):
        return self.folder / "runs" / f"{run.name}-{seed}" / "run"

    def fit(self, name, mixture, *options):
        out = self.bundle_folder(name)
        if not out.exists():
            command("robomix", "fit", self.folder / f"{mixture}.yaml", "--out", out, *options)

    def run_command(self, run, name, *options):
        """Run a command on a run's mixture."""
        # Training reads whatever a frame cache holds, so runs with other storages cannot share one.
        cache = str(self.folder / "caches" / run.name)
        mixture = self.folder / f"{run.mixture}.yaml"
        return command("robomix", name, mixture, *options, ROBOMIX_CACHE=cache)

    def play(self, jobs):
        """Train and play each job, which is a run and then options of `robomix rollout`.

        Returns a list for each job, with each seed's report and training time.
        """
        by_run = {}
        for run, *options in jobs:
            by_run.setdefault(run.name, (run, []))[1].append(options)
        tasks = [(run, seed, ways) for run, ways in by_run.values() for seed in SEEDS]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda t: [self._played(t[0], t[1], way) for way in t[2]], tasks))
        return [[self._played(run, seed, options) for seed in SEEDS] for run, *options in jobs]

    def _played(self, run, seed, way):
        out = self.run_folder(run, seed)
        training = kept(out.with_name("training.json"), partial(self._train, run, seed, out))
        options = ["--tasks", self.folder / f"{run.mixture}-tasks.yaml", "--last", "--json"]
        options += ["--episodes", self.episodes, "--parallel", 100]
        options += ["--seed", self.first_episode + seed * self.episodes, *way]
        report = kept(
            out.with_name(
                "-".join(["rollout", *(str(word).lstrip("-") for word in way)]) + ".json"
            ),
            lambda: json.loads(command("robomix", "rollout", out, *options).stdout),
        )
        return report["tasks"][0] | training

    def _train(self, run, seed, out):
        # Resuming would leave the time of the first part uncounted.
        shutil.rmtree(out, ignore_errors=True)
        config = run.config | ({"steps": self.steps} if self.steps else {})
        atomic.write_json(out.with_name("train.json"), config)
        options = ["--config", out.with_name("train.json"), "--seed", seed, "--out", out]
        options += ["--bundle", self.bundle_folder(run.bundle)]
        return {"minutes": self.run_command(run, "train", *options).seconds / 60}


def pooled(reports):
    return score([outcome for report in reports for outcome in report["outcomes"]])


def success(reports):
    total = pooled(reports)
    seeds = ", ".join(f"{100 * report['success_rate']:.1f}" for report in reports)
    return "{:.1%} ({:.0%} to {:.0%}); seeds {}".format(
        total["success_rate"], *total["interval"], seeds
    )


def overlap(reports):
    total = pooled(reports)
    return "{:.3f} ({:.3f} to {:.3f})".format(total["score"], *total["score_interval"])


def main(name, description, studies, first_episode):
    """Run the studies that the command line names. A study takes a `Lab` and yields rows.

    `first_episode` is the seed of the first episode that is played.
    """
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("studies", nargs="*", help=f"some of {', '.join(studies)}; by default all")
    parser.add_argument("--fresh", action="store_true", help="discard the stages kept earlier")
    parser.add_argument("--quick", action="store_true", help="only try the stages, at toy sizes")
    arguments = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"This needs the demonstrations in {DATA}; see docs/guides/pusht.md.")
    os.environ.update(ONE_THREAD)
    name += "_quick" if arguments.quick else ""
    if arguments.fresh:
        shutil.rmtree(RESULTS / name, ignore_errors=True)
    sizes = {"steps": 5, "episodes": 2} if arguments.quick else {}
    lab = Lab(RESULTS / name, first_episode, **sizes)
    for study in arguments.studies or studies:
        print(f"\n{study}\n")
        publish(f"{name}_{study}", list(studies[study](lab)))

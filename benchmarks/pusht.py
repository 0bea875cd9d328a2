"""Human demonstrations: does a policy do Push-T, and what does it take for tokens to act as well?

Everything runs through the commands of examples/pusht, on Diffusion Policy's 206 demonstrations
and gym-pusht. A run has one thread, and two run side by side. Each has three seeds, and each seed's
last checkpoint plays 200 episodes of its own. The example was tuned on others, but for one earlier
setting from images on seed 0's, and one from keypoints on those of seeds 0 and 1. Overlap is an
episode's highest reward: the coverage of the goal over 0.95, at most 1. Success is an overlap of 1.
Intervals are 95% intervals over the 600 episodes, and each seed's success stands beside them.

- `keypoints` and `images` train the example as it is, and `video` repeats `images` from the video
  cache.
- `replay` has no model. It plays each demonstration's own actions from its first state, four steps
  of a chunk at a time, after their round trip. Nothing corrects a drift, so it is a harsh test.
- `causes` changes one thing at a time. Its runs are short, and have next to no expert.
- `tokenizers` trains the same short run on four vocabularies of equal error. Its type is `small`,
  which reads ids as a language model does. FAST+ has scale 10, so it is given ours. An inference
  is one observation on one thread, with the runs taking turns.

Each stage keeps its result under benchmarks/results/pusht, so a stopped run resumes. Pass --fresh
to measure everything again, as is needed after a change to robomix.
"""

import argparse
import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean, median

import numpy as np

import robomix
from benchmarks.closed_loop import ONE_THREAD, command, kept, with_reference_tokenizer
from benchmarks.measure import CHECKOUT, RESULTS, SHARED, Row, publish
from robomix.mixture.config import read_document
from robomix.serving.rollouts.rollout import score
from robomix.storage import atomic

EXAMPLE = CHECKOUT / "examples" / "pusht"
DATA = SHARED / "other-formats" / "pusht.zarr"
SEEDS = (0, 1, 2)
MAX_ERROR = 0.004
VOCAB_SIZE = 768
TEMPERATURE = 0.3
# The block ends this many pixels from its recorded place, at most, in a replay that counts as true.
TRUE_TO = 3

_FINE = ["--max-error", MAX_ERROR, "--vocab-size", VOCAB_SIZE]
# The options of `robomix fit` for each bundle. Two more are made from "fine-2048".
BUNDLES = {
    "default": ["--scale", 10],
    "coarse": ["--scale", 10, "--vocab-size", VOCAB_SIZE],
    "fine": _FINE,
    "fine-2048": ["--max-error", MAX_ERROR],
    "short": ["--max-error", MAX_ERROR, "--encoding", "short"],
    "keypoints": ["--max-error", 0.008, "--vocab-size", VOCAB_SIZE],
    "images": _FINE,
}
TOKENIZERS = {
    "fine-2048": "robomix",
    "short": "`short`",
    "reference": "The reference's fit",
    "plus": "FAST+",
}
SHORT_RUN = {
    "steps": 3000,
    "batch_size": 128,
    "val_every": 3000,
    "optimizer": {"learning_rate": 0.002, "warmup_steps": 100},
}


@dataclass(frozen=True)
class Run:
    """What is trained once for each seed."""

    bundle: str
    # Of the policy. None is the example's own configuration, and any other a short run.
    type: str | None = None
    options: dict = field(default_factory=dict)
    # The frame cache's storage, in place of the example's.
    cache: str | None = None

    @property
    def mixture(self):
        return "images" if self.bundle == "images" else "keypoints"

    @property
    def name(self):
        kind = self.type or self.cache or "example"
        return "-".join(map(str, [self.bundle, kind, *self.options.values()]))

    def config(self):
        config = read_document(EXAMPLE / f"{self.mixture}-train.yaml")
        if self.type is None:
            return config | ({"cache": self.cache} if self.cache else {})
        own = config["policy"]["options"] if self.type == "precise" else {}
        options = own | {"expert_width": 32, "expert_depth": 1} | self.options
        policy = {"type": self.type, "options": options}
        return config | SHORT_RUN | {"policy": policy}


# Each row differs from an earlier one in what it names. The numbers are the temperature, and the
# steps that are executed of each chunk.
CAUSES = [
    ("`small`, scale 10, 2,048 ids, the likeliest token", Run("default", "small"), 0, 4),
    ("Temperature 1", Run("default", "small"), 1, 4),
    ("All 8 steps of a chunk executed", Run("default", "small"), 0, 8),
    (f"Precision: `--max-error {MAX_ERROR}`", Run("fine-2048", "small"), 0, 4),
    (f"Then {VOCAB_SIZE} ids", Run("fine", "small"), 0, 4),
    ("Then a backbone of 128 x 3", Run("fine", "small", {"width": 128, "depth": 3}), 0, 4),
    ("Then the type `precise`", Run("fine", "precise"), 0, 4),
    (f"Then temperature {TEMPERATURE}", Run("fine", "precise"), TEMPERATURE, 4),
    ("Then scale 10 again", Run("coarse", "precise"), TEMPERATURE, 4),
]


class Lab:
    """A folder with the example's files, in which each stage is done once."""

    def __init__(self, folder, steps=None, episodes=200):
        self.folder, self.steps, self.episodes = folder, steps, episodes
        folder.mkdir(parents=True, exist_ok=True)
        for path in EXAMPLE.glob("*.yaml"):
            shutil.copy(path, folder)
        if not (folder / DATA.name).exists():
            (folder / DATA.name).symlink_to(DATA)
        self.mixture = robomix.Mixture.open(folder / "keypoints.yaml")
        self.fits = kept(folder / "fits.json", self._fit)

    def play(self, jobs):
        """For each run with a way to play it: the reports of its seeds, with their training."""
        by_run = {}
        for run, *way in jobs:
            by_run.setdefault(run.name, (run, []))[1].append(way)
        tasks = [(run, seed, ways) for run, ways in by_run.values() for seed in SEEDS]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda t: [self._played(t[0], t[1], *way) for way in t[2]], tasks))
        return [[self._played(run, seed, *way) for seed in SEEDS] for run, *way in jobs]

    def run_folder(self, run, seed):
        return self.folder / "runs" / f"{run.name}-{seed}" / "run"

    def _fit(self):
        folders = {name: self.folder / "bundles" / name for name in [*BUNDLES, "reference", "plus"]}
        for name, options in BUNDLES.items():
            mixture = self.folder / f"{Run(name).mixture}.yaml"
            command("robomix", "fit", mixture, "--out", folders[name], *options)
        fine = robomix.Bundle.load(folders["fine-2048"])
        reference = with_reference_tokenizer(self.mixture, fine, self.folder / "reference")
        reference.save(folders["reference"])
        config = json.loads((SHARED / "fast-plus/processor_config.json").read_text())
        plus = self.folder / "plus"
        atomic.write_json(plus / "processor_config.json", config | {"scale": fine.tokenizer.scale})
        shutil.copyfile(SHARED / "fast-plus/tokenizer.json", plus / "tokenizer.json")
        robomix.fit(self.mixture, tokenizer=plus).save(folders["plus"])
        return {name: fitted(robomix.Bundle.load(folder)) for name, folder in folders.items()}

    def _played(self, run, seed, method, temperature, execute=4):
        out = self.run_folder(run, seed)
        training = kept(out.with_name("training.json"), partial(self._train, run, seed, out))
        options = ["--tasks", self.folder / f"{run.mixture}-tasks.yaml", "--last", "--json"]
        options += ["--episodes", self.episodes, "--seed", 1_000_000 + seed * self.episodes]
        options += ["--method", method, "--temperature", temperature, "--parallel", 100]
        options += ["--execute", execute]
        report = kept(
            out.with_name(f"{method}-{temperature}-{execute}.json"),
            lambda: json.loads(command("robomix", "rollout", out, *options).stdout),
        )
        return report["tasks"][0] | training

    def _train(self, run, seed, out):
        # Resuming would leave the time of the first part uncounted.
        shutil.rmtree(out, ignore_errors=True)
        config = run.config() | ({"steps": self.steps} if self.steps else {})
        atomic.write_json(out.with_name("train.json"), config)
        options = ["--config", out.with_name("train.json"), "--seed", seed, "--out", out]
        options += ["--bundle", self.folder / "bundles" / run.bundle]
        done = command("robomix", "train", self.folder / f"{run.mixture}.yaml", *options)
        return {"minutes": done.seconds / 60}


def fitted(bundle):
    """Tokens per held-out chunk, and the larger RMS error of the two dimensions, in pixels."""
    [dataset] = bundle.report["datasets"]
    error = max(dataset["round_trip_error"]["rms"])
    return {"scale": bundle.tokenizer.scale, "tokens": dataset["tokens"]["mean"], "error": error}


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


def longest(reports):
    minutes = max(report["minutes"] for report in reports)
    took = f"{minutes:.0f} min of one core"
    return Row("The longest run", took)


def by_flow_and_tokens(run, lab):
    flow, tokens = lab.play([(run, "flow", 0), (run, "tokens", TEMPERATURE)])
    total = pooled(flow)
    gap = 100 * (pooled(tokens)["success_rate"] - total["success_rate"])
    yield longest(flow)
    yield Row("Flow: overlap", overlap(flow))
    yield Row("Flow: success", success(flow))
    yield Row("Tokens: overlap", overlap(tokens))
    yield Row("Tokens: success", success(tokens), "", f"{gap:+.1f} points")


def from_video_cache(lab):
    exact, video = lab.play([(Run("images", cache=cache), "flow", 0) for cache in (None, "video")])
    gap = 100 * (pooled(video)["success_rate"] - pooled(exact)["success_rate"])
    yield Row("Flow: overlap", overlap(video), overlap(exact))
    yield Row("Flow: success", success(video), success(exact), f"{gap:+.1f} points")


def causes(lab):
    played = lab.play([(run, "tokens", *way) for _, run, *way in CAUSES])
    for (label, *_), reports in zip(CAUSES, played, strict=True):
        yield Row(label, success(reports), result=f"overlap {overlap(reports)}")


def tokenizers(lab):
    runs = [Run(name, "small") for name in TOKENIZERS]
    played = lab.play([(run, "tokens", 0) for run in runs])
    times = kept(lab.folder / "inference.json", partial(milliseconds, lab, runs))
    for run, reports, taken in zip(runs, played, times, strict=True):
        fit = lab.fits[run.bundle]
        cost = f"{fit['tokens']:.2f} tokens, {taken:.1f} ms; "
        cost += f"{fit['error']:.2f} px at scale {fit['scale']}"
        yield Row(TOKENIZERS[run.bundle], success(reports), cost, f"overlap {overlap(reports)}")


def milliseconds(lab, runs):
    """For each run, the median over blocks of the mean time of an inference."""
    options = {"method": "tokens", "which": "last"}
    loaded = [robomix.Policy.load(lab.run_folder(run, SEEDS[0]), **options) for run in runs]
    states = demonstrations()[5]["state"]
    blocks = [[] for _ in runs]
    for _ in range(9):
        for policy, times in zip(loaded, blocks, strict=True):
            start = time.perf_counter()
            for frame in range(2, len(states)):
                policy.infer({"state": states[frame - 2 : frame], "prompt": "push"})
            times.append(1000 * (time.perf_counter() - start) / (len(states) - 2))
    return [median(times) for times in blocks]


def demonstrations():
    """Each episode's actions, and its states as the mixture's columns store them."""
    import zarr

    stored = zarr.open(DATA, mode="r")
    actions, state, points = (stored[f"data/{key}"][:] for key in ("action", "state", "keypoint"))
    state, ends = np.c_[state, points.reshape(len(points), -1)], stored["meta/episode_ends"][:-1]
    parts = zip(np.split(actions, ends), np.split(state, ends), strict=True)
    return [{"actions": actions, "state": state} for actions, state in parts]


def replay(lab):
    episodes = demonstrations()
    for scale in (None, 10, 20, lab.fits["fine"]["scale"], 80):
        own = kept(lab.folder / f"replay-{scale}.json", partial(replayed, lab, episodes, scale))
        summary = score([{"success": d <= TRUE_TO, "score": o, "steps": 0} for d, o in own["ends"]])
        yield Row(
            "As recorded" if scale is None else f"Scale {scale}",
            "{:.0%} ({:.0%} to {:.0%}) true".format(summary["success_rate"], *summary["interval"]),
            "" if scale is None else f"{own['tokens']:.1f} tokens; {own['error']:.2f} px",
            "overlap {:.3f} ({:.3f} to {:.3f})".format(
                summary["score"], *summary["score_interval"]
            ),
        )


def replayed(lab, episodes, scale):
    """`ends` has each episode's distance of the block from its recorded end, and its overlap."""
    from examples.pusht.keypoints import PushTEnv, keypoints

    bundle, env, ends = scale and robomix.fit(lab.mixture, scale=scale), PushTEnv(), []
    for number, episode in enumerate(episodes[: 2 * lab.episodes]):
        actions, states = episode["actions"], episode["state"].astype(float)
        if bundle:
            chunks = lab.mixture.chunks("pusht", number)[0][::4]
            decoded = bundle.round_trip(chunks, "pusht")[1]
            actions = bundle.restore(decoded, states[::4], "pusht")[:, :4].reshape(-1, 2)
        env.reset(seed=0)
        # The angle first: gym-pusht's own `reset_to_state` turns the block off its place.
        env.agent.position, env.block.angle = states[0, :2].tolist(), states[0, 4]
        env.block.position = states[0, 2:4].tolist()
        env.space.step(env.dt)
        steps = [env.step(action) for action in actions[: len(states) - 1]]
        missed = keypoints(*steps[-1][0][2:]) - keypoints(*states[-1, 2:5])
        ends.append([fmean(np.hypot(*missed.T)), max(float(step[1]) for step in steps)])
    return {"ends": ends, **(fitted(bundle) if bundle else {})}


STUDIES = {
    "keypoints": partial(by_flow_and_tokens, Run("keypoints")),
    "replay": replay,
    "tokenizers": tokenizers,
    "causes": causes,
    "images": partial(by_flow_and_tokens, Run("images")),
    "video": from_video_cache,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", help=f"some of {', '.join(STUDIES)}; by default all")
    parser.add_argument("--fresh", action="store_true", help="discard the stages kept earlier")
    parser.add_argument("--quick", action="store_true", help="only try the stages, at toy sizes")
    arguments = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"This needs the demonstrations in {DATA}; see docs/guides/pusht.md.")
    os.environ.update(ONE_THREAD)
    name = "pusht_quick" if arguments.quick else "pusht"
    if arguments.fresh:
        shutil.rmtree(RESULTS / name, ignore_errors=True)
    lab = Lab(RESULTS / name, **({"steps": 5, "episodes": 2} if arguments.quick else {}))
    for study in arguments.studies or STUDIES:
        print(f"\n{study}\n")
        publish(f"{name}_{study}", list(STUDIES[study](lab)))

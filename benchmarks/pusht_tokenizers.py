"""What does a tokenizer cost a policy that acts by tokens? Three studies on Push-T's keypoints.

- `replay` has no model. It plays each demonstration's own actions from its first state, four steps
  of a chunk at a time, after their round trip. Nothing corrects a drift, so it is a harsh test.
- `tokenizers` trains the same short run on four vocabularies of equal error, and on a coarser one.
  Its policy type is `small`, which reads ids as a language model does. FAST+ has scale 10, so it
  is given ours. An inference is one observation on one thread, with the runs taking turns.
- `playing` plays the coarser run at another temperature, and with whole chunks executed.

pusht_lab.py describes the method.
"""

import json
import shutil
import time
from functools import partial
from statistics import fmean, median

import numpy as np

import robomix
from benchmarks.closed_loop import kept, with_reference_tokenizer
from benchmarks.measure import SHARED, Row
from benchmarks.pusht_lab import DATA, SEEDS, Run, main, overlap, success
from robomix.serving.rollouts.rollout import score
from robomix.storage import atomic

MAX_ERROR = 0.004
# The block ends this many pixels from its recorded place, at most, in a replay that counts as true.
TRUE_TO = 3

TOKENIZERS = {
    "fine": "robomix",
    "short": "`short`",
    "reference": "The reference's fit",
    "plus": "FAST+",
    "coarse": "robomix at scale 10",
}
BY_TOKENS = ("--method", "tokens")
SHORT_RUN = {
    "steps": 3000,
    "batch_size": 128,
    "workers": 0,
    "val_every": 3000,
    # It acts by tokens, so it has next to no expert.
    "policy": {"type": "small", "options": {"expert_width": 32, "expert_depth": 1}},
    "optimizer": {"learning_rate": 0.002, "warmup_steps": 100},
}


def mixture_of(lab):
    return robomix.Mixture.open(lab.folder / "keypoints.yaml")


def fits_of(lab):
    return kept(lab.folder / "fits.json", partial(fit_bundles, lab))


def fit_bundles(lab):
    lab.fit("coarse", "keypoints", "--scale", 10)
    lab.fit("fine", "keypoints", "--max-error", MAX_ERROR)
    lab.fit("short", "keypoints", "--max-error", MAX_ERROR, "--encoding", "short")
    mixture, fine = mixture_of(lab), robomix.Bundle.load(lab.bundle_folder("fine"))
    reference = with_reference_tokenizer(mixture, fine, lab.folder / "reference")
    reference.save(lab.bundle_folder("reference"))
    config = json.loads((SHARED / "fast-plus/processor_config.json").read_text())
    plus = lab.folder / "plus"
    atomic.write_json(plus / "processor_config.json", config | {"scale": fine.tokenizer.scale})
    shutil.copyfile(SHARED / "fast-plus/tokenizer.json", plus / "tokenizer.json")
    robomix.fit(mixture, tokenizer=plus).save(lab.bundle_folder("plus"))
    return {name: fitted(robomix.Bundle.load(lab.bundle_folder(name))) for name in TOKENIZERS}


def fitted(bundle):
    """Tokens per held-out chunk, and the larger RMS error of the two dimensions, in pixels."""
    [dataset] = bundle.report["datasets"]
    error = max(dataset["round_trip_error"]["rms"])
    return {"scale": bundle.tokenizer.scale, "tokens": dataset["tokens"]["mean"], "error": error}


def short_run(bundle):
    return Run(bundle, "keypoints", bundle, SHORT_RUN)


def playing(lab):
    fits_of(lab)
    changes = {"Temperature 1": ("--temperature", 1), "All 8 steps executed": ("--execute", 8)}
    played = lab.play([(short_run("coarse"), *BY_TOKENS, *change) for change in changes.values()])
    for label, reports in zip(changes, played, strict=True):
        yield Row(label, success(reports), result=f"overlap {overlap(reports)}")


def tokenizers(lab):
    fits = fits_of(lab)
    runs = [short_run(name) for name in TOKENIZERS]
    played = lab.play([(run, *BY_TOKENS) for run in runs])
    times = kept(lab.folder / "inference.json", partial(milliseconds, lab, runs))
    for run, reports, taken in zip(runs, played, times, strict=True):
        fit = fits[run.bundle]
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
    for scale in (None, 10, 20, fits_of(lab)["fine"]["scale"], 80):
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

    mixture = mixture_of(lab)
    bundle, env, ends = scale and robomix.fit(mixture, scale=scale), PushTEnv(), []
    for number, episode in enumerate(episodes[: 2 * lab.episodes]):
        actions, states = episode["actions"], episode["state"].astype(float)
        if bundle:
            chunks = mixture.chunks("pusht", number)[0][::4]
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


if __name__ == "__main__":
    main(
        "pusht_tokenizers",
        __doc__,
        {"replay": replay, "tokenizers": tokenizers, "playing": playing},
        first_episode=1_000_000,
    )

"""Does a policy trained through robomix do its task? The Meta-World example, start to finish.

It records the scripted experts of examples/metaworld, checks the mixture, and fits three bundles
with the same statistics: robomix's tokenizer, the reference recipe's on the same chunks, and the
short encoding at its usual scale of 12. The same policy is trained on each, with the same seed and
steps, on one thread; the three share the machine. Each best checkpoint, chosen by held-out L1 loss,
then plays 50 episodes per task with flow sampling and with token generation, on seeds (and so
goals) that neither the demonstrations nor the tuning of the example used. Intervals are 95% Wilson
intervals over episodes; there is one training seed, so they leave out the spread between trainings.

Each stage keeps its result under benchmarks/results/closed-loop, so a stopped run resumes. Pass
--fresh to measure everything again, as is needed after a change to robomix.
"""

import argparse
import json
import os
import resource
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from hashlib import sha256
from multiprocessing import get_context

import numpy as np

import robomix
from benchmarks import inference
from benchmarks.measure import CHECKOUT, RESULTS, Row, publish, run_process
from benchmarks.reference import Reference
from robomix.bundle.chunk_sampling import draws, quotas
from robomix.bundle.evaluate import fit_report
from robomix.storage import atomic

EXAMPLE = CHECKOUT / "examples" / "metaworld"
WORK = RESULTS / "closed-loop"
CHUNK_SIZE = 8
VOCAB_SIZE = 512
TOKENIZERS = ["ours", "reference", "short"]
METHODS = {"flow": "flow sampling", "tokens": "token generation"}
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def run(work=WORK, share=1.0, steps=None, episodes=50) -> list[Row]:
    files = sorted(path for path in EXAMPLE.iterdir() if path.suffix in (".py", ".json"))
    inputs = [share, steps, episodes, CHUNK_SIZE, VOCAB_SIZE, *(p.read_bytes() for p in files)]
    folder = work / sha256(repr(inputs).encode()).hexdigest()[:12]
    kept(folder / "data.json", partial(record, folder / "data", share))
    fits = kept(folder / "fits.json", partial(fit_bundles, folder))
    with ProcessPoolExecutor(len(TOKENIZERS), get_context("spawn")) as pool:
        played = pool.map(partial(train_and_play, folder, steps, episodes), TOKENIZERS)
        results = dict(zip(TOKENIZERS, played, strict=True))
    return [
        *success_rows(results["ours"]),
        *tokenizer_rows(fits, results),
        *inference.rows(folder / "ours" / "run"),
    ]


def kept(path, stage):
    """The result of `stage()`, from `path` if an earlier run got that far."""
    if not path.exists():
        atomic.write_json(path, stage())
    print(f"Done: {path}", file=sys.stderr, flush=True)
    return json.loads(path.read_text())


def command(*arguments, **environment):
    return run_process([sys.executable, "-m", *arguments], ONE_THREAD | environment)


def record(data, share):
    recording = command("examples.metaworld.record", data, "--share", share)
    return {
        "recorded": recording.stdout,
        "check": command("robomix", "check", data / "mixture.json").stdout,
    }


def fit_bundles(folder):
    mixture = robomix.Mixture.open(folder / "data" / "mixture.json", CHUNK_SIZE)
    ours = robomix.fit(mixture, vocab_size=VOCAB_SIZE, scale=10)
    bundles = {
        "ours": ours,
        "reference": with_reference_tokenizer(mixture, ours, folder / "reference" / "fast"),
        "short": robomix.fit(mixture, vocab_size=VOCAB_SIZE, scale=12, encoding="short"),
    }
    for name, bundle in bundles.items():
        bundle.save(folder / name / "bundle")
    return {name: mean_tokens(mixture, bundle) for name, bundle in bundles.items()}


def with_reference_tokenizer(mixture, bundle, folder):
    """`bundle`, with a tokenizer that the reference fitted on the very same chunks."""
    settings, chunks = bundle.manifest.settings, []
    counts = quotas(mixture, settings.total_chunks)
    for entry in mixture.robots:
        for draw in draws(entry, entry.train, counts[entry.name], settings.seed):
            rows, repeats = draw.rows_and_counts()
            chunks.extend(bundle.normalize(entry.chunks(np.repeat(rows, repeats))[0], entry.name))
    reference = Reference.fit(chunks, settings.vocab_size, settings.scale)
    config = {"scale": settings.scale, "min_token": reference.min_token}
    config["vocab_size"] = settings.vocab_size
    atomic.write_json(folder / "processor_config.json", config)
    reference.bpe.save(str(folder / "tokenizer.json"))
    swapped = replace(bundle, tokenizer=robomix.Tokenizer.load(folder))
    return replace(swapped, report=fit_report(mixture, swapped, counts, "max_tokens"))


def mean_tokens(mixture, bundle):
    """Tokens per held-out chunk, weighted by the mixture."""
    datasets = bundle.report["datasets"]
    return sum(mixture.shares[each["name"]] * each["tokens"]["mean"] for each in datasets)


def train_and_play(folder, steps, episodes, name):
    own = folder / name
    result = {"training": kept(own / "training.json", partial(train, folder, own, steps))}
    for method in METHODS:
        result[method] = kept(own / f"{method}.json", partial(play, own / "run", method, episodes))
    return result


def train(folder, own, steps):
    # Resuming would leave the time of the first part uncounted.
    shutil.rmtree(own / "run", ignore_errors=True)
    config = EXAMPLE / "train.json"
    steps = steps or json.loads(config.read_text())["steps"]
    options = ["--bundle", own / "bundle", "--config", config, "--steps", steps]
    before = children_cpu_seconds()
    done = command("robomix", "train", folder / "data/mixture.json", "--out", own / "run", *options)
    return {"steps": steps, "seconds": done.seconds, "cpu_seconds": children_cpu_seconds() - before}


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def play(run_folder, method, episodes):
    options = ["--tasks", EXAMPLE / "tasks.json", "--method", method, "--episodes", episodes]
    return json.loads(command("robomix", "rollout", run_folder, *options, "--json").stdout)


def success_rows(result):
    training = result["training"]
    yield Row(
        f"Training, {training['steps']:,} steps on one thread",
        f"{training['cpu_seconds'] / 60:.1f} CPU min",
        result=f"{training['seconds'] / 60:.1f} min beside the other two",
    )
    for method, label in METHODS.items():
        mean = result[method]["mean"]
        for task in result[method]["tasks"]:
            yield Row(f"Success, {label}: {task['name']}", rate(task))
        yield Row(f"Success, {label}: mean", rate(mean))


def tokenizer_rows(tokens, results):
    """Ours and the short encoding, each beside the reference's tokenizer."""
    for name, label in (("ours", "Tokenizer"), ("short", "Short encoding")):
        ratio = f"{tokens[name] / tokens['reference']:.2f} of the reference's"
        counts = f"{tokens[name]:.2f}", f"{tokens['reference']:.2f}"
        yield Row(f"{label}: tokens per held-out chunk", *counts, ratio)
        for method, words in METHODS.items():
            ours, theirs = (results[each][method]["mean"] for each in (name, "reference"))
            points = f"{100 * (ours['success_rate'] - theirs['success_rate']):+.1f} points"
            yield Row(f"{label}: mean success, {words}", rate(ours), rate(theirs), points)


def rate(summary):
    low, high = summary["interval"]
    return f"{summary['success_rate']:.1%} of {summary['episodes']} ({low:.0%} to {high:.0%})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fresh", action="store_true", help="discard the stages kept earlier")
    parser.add_argument("--quick", action="store_true", help="only try the stages, at toy sizes")
    arguments = parser.parse_args()
    os.environ.update(ONE_THREAD)
    if arguments.fresh:
        shutil.rmtree(WORK, ignore_errors=True)
    if arguments.quick:
        publish("closed_loop_quick", run(share=0.01, steps=10, episodes=1))
    else:
        publish("closed_loop", run())

"""What does a robot or a task with few demonstrations gain from other data? Two Meta-World studies.

`one-head`: a robot with 5 demonstrations of pick-place, in millimetres and with a reversed gripper,
beside one with 400. They share a head through groups (examples/metaworld/one-head.yaml), share it
as stored, or have a head each; and the small one also trains alone.

`fine-tuning`: a policy for reach, push and door-open meets 10 demonstrations of pick-place. It is
fine-tuned on those alone, or with the old mixture kept in at half the samples; against training
from scratch on the 10. Forgetting is the old tasks' success beside the parent's.

Each run has the example's policy, three seeds and one thread, and holds out one of the few
demonstrations. Its last checkpoint plays 50 episodes per task by flow sampling, for at most 200
steps, on goals that no demonstration had. A row gives the mean and each seed's rate. Stages are
kept as in benchmarks/closed_loop.py.
"""

import argparse
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean

from benchmarks.closed_loop import CHUNK_SIZE, EXAMPLE, VOCAB_SIZE, command, kept
from benchmarks.measure import RESULTS, Row, publish
from robomix.mixture.config import read_document
from robomix.storage import atomic

WORK = RESULTS / "transfer"
SEEDS = [0, 1, 2]
TASKS = {task["name"]: task for task in read_document(EXAMPLE / "tasks.json")["tasks"]}
OLD_TASKS = ["reach", "push", "door-open"]
STATE = [0, 1, 2, 4, 5, 6, 36, 37, 38, 3]


class Lab:
    """Trains and plays in `folder`. `share` scales the demonstrations, steps and episodes.

    `record` writes other datasets than the example's into the folder that it is given.
    """

    def __init__(self, folder, share=1.0, record=None):
        self.folder, self._share, self.data = folder, share, folder / "data"
        example = ("examples.metaworld.record", self.data, "--share", share)
        kept(
            folder / "data.json", lambda: record(self.data) if record else command(*example).stdout
        )

    def success(self, name, seed, mixture, steps, tasks, parent=None):
        """By task, the success rate of a run on `mixture` that starts from the run `parent`."""
        own = self.folder / f"{name}-{seed}"
        start = (
            ["--init", self.folder / f"{parent}-{seed}" / "run/checkpoints/last"] if parent else []
        )
        kept(own / "trained.json", partial(self._train, own, seed, mixture, steps, start))
        report = kept(own / "played.json", partial(self._play, own, tasks))
        return {task["name"]: task["success_rate"] for task in report["tasks"]}

    def _train(self, own, seed, mixture, steps, start):
        datasets = [e | {"root": str(self.data / e["root"])} for e in mixture["datasets"]]
        path, steps = own / "mixture.json", max(2, round(self._share * steps))
        settings = {
            "datasets": datasets,
            "action_chunk": CHUNK_SIZE,
            "seed": seed,
            "split": "ranked",
        }
        atomic.write_json(path, mixture | settings)
        if not start:
            settings = ["--vocab-size", VOCAB_SIZE, "--scale", 10]
            command("robomix", "fit", path, "--out", own / "bundle", *settings)
            start = ["--bundle", own / "bundle"]
        shutil.rmtree(own / "run", ignore_errors=True)
        options = ["--config", EXAMPLE / "train.json", "--steps", steps, *start]
        return command("robomix", "train", path, "--out", own / "run", *options).seconds

    def _play(self, own, tasks):
        atomic.write_json(own / "tasks.json", {"tasks": tasks})
        episodes = max(1, round(self._share * 50))
        options = ["--tasks", own / "tasks.json", "--episodes", episodes, "--max-steps", 200]
        played = command("robomix", "rollout", own / "run", "--last", *options, "--json")
        return json.loads(played.stdout)


def one_head(lab, seed):
    declared = read_document(EXAMPLE / "one-head.yaml")
    stored = [
        {"root": entry["root"], "weight": entry["weight"], "state_index": STATE}
        for entry in declared["datasets"]
    ]
    # robomix refuses this pool unless told otherwise. The study shows what that spares a user.
    accepted = [entry | {"accept": ["head_ranges"]} for entry in stored]
    mixtures = {
        "declared, one head": declared,
        "pooled as stored": declared | {"datasets": accepted},
        "separate heads": {"datasets": stored, "defaults": {"control_mode": "step"}},
        "the small robot alone": {"datasets": stored[1:]},
    }
    large = TASKS["pick-place"] | {"name": "the robot with 400", "dataset": "pick-place"}
    small = large | {
        "name": "the robot with 5",
        "dataset": "pick-place-reversed",
        "env": "examples.metaworld.second_robot:ReversedArm-v0",
        "options": {"task": "pick-place-v3"},
    }
    return {
        label: lab.success(
            f"heads{number}", seed, mixture, 2000, [small, large][: len(mixture["datasets"])]
        )
        for number, (label, mixture) in enumerate(mixtures.items())
    }


def fine_tuning(lab, seed):
    entries = {e["root"]: e for e in read_document(EXAMPLE / "mixture.json")["datasets"]}
    old = [entries[name] | {"weight": 1} for name in OLD_TASKS]
    new = entries["pick-place"] | {"episodes": list(range(10)), "weight": len(old)}
    old_tasks = [TASKS[name] for name in OLD_TASKS]
    new_task = TASKS["pick-place"] | {"dataset": "pick-place"}
    runs = {
        "the parent": ("parent", old, 3000, [new_task | {"dataset": "reach"}, *old_tasks]),
        "from scratch": ("scratch", [new], 1000, [new_task]),
        "fine-tuned alone": ("alone", [new], 1000, [new_task, *old_tasks], "parent"),
        "fine-tuned with the old": ("kept", [*old, new], 1000, [new_task, *old_tasks], "parent"),
    }
    results = {}
    for label, (name, datasets, *rest) in runs.items():
        rates = lab.success(name, seed, {"datasets": datasets}, *rest)
        results[label] = {"the new task": rates.pop("pick-place")}
        if rates:
            results[label]["the three old tasks"] = fmean(rates.values())
    return results


STUDIES = {"one-head": one_head, "fine-tuning": fine_tuning}


def run(lab, studies, workers=2) -> list[Row]:
    rows = []
    for study in studies:
        with ThreadPoolExecutor(workers) as pool:
            by_seed = list(pool.map(partial(STUDIES[study], lab), SEEDS))
        for label, tasks in by_seed[0].items():
            for task in tasks:
                rates = [results[label][task] for results in by_seed]
                seeds = ", ".join(f"{rate:.0%}" for rate in rates)
                rows.append(Row(f"{study}, {label}: {task}", f"{fmean(rates):.0%}", result=seeds))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--study", choices=STUDIES, help="only this one")
    parser.add_argument("--workers", type=int, default=2, help="runs at a time")
    parser.add_argument("--fresh", action="store_true", help="discard the stages kept earlier")
    parser.add_argument("--quick", action="store_true", help="only try the stages, at toy sizes")
    arguments = parser.parse_args()
    if arguments.fresh:
        shutil.rmtree(WORK, ignore_errors=True)
    name, share = ("transfer_quick", 0.025) if arguments.quick else ("transfer", 1.0)
    studies = [arguments.study] if arguments.study else STUDIES
    publish(name, run(Lab(WORK / name, share), studies, arguments.workers))

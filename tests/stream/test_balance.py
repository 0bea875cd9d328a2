"""`balance: task`: the order's promises, and what the rest of robomix makes of the field."""

import pickle
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import robomix
from robomix import ConfigError, Stream
from robomix.bundle.chunk_sampling import training_draws
from robomix.cli.plan import print_plan
from robomix.integrations.opentau.mixture import plain_mixture
from robomix.mixture import TaskFrames, balanced_tasks
from robomix.stream.blocks import BlockOrder
from robomix.stream.order import FrameOrder
from robomix.stream.schedule import WINDOW, Schedule
from tests.stream.test_blocks import SEEDS, SHARES, STAGES, runs_in
from tests.stream.test_order import plain_shuffle
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset, write_mixture
from tests.support.streams import fitted, places, samples
from tests.support.tasks import entry_with_tasks

EPISODES = [
    [("open", 10), ("pour", 6), ("open", 5)],
    [("pour", 60)],
    [("wipe", 12), ("open", 4)],
    [("por", 9)],
    [("cut", 3), ("pour", 8)],
]
TASK_SIZES = st.lists(st.sampled_from([1, 2, 31, 33, 700, 9000]), min_size=2, max_size=5)
POSITIONS = np.arange(3 * WINDOW + 100)


def kitchen(**fields):
    usual = {
        "balance": "task",
        "prompt_corrections": {"por": "pour"},
        "keep_frames": {"good": True},
        "trim": {"start": 1},
        "val_episodes": [2],
    }
    return entry_with_tasks("kitchen", EPISODES, **usual | fields)


def datasets(**fields):
    return [kitchen(**fields), entry_with_tasks("desk", [[("pour", 7)], [("stack", 23)]])]


def opened(**fields):
    config = {"datasets": datasets(**fields), "weights": [3, 1], "val_split_ratio": 0}
    return robomix.Mixture.open(config, 8)


@pytest.fixture(scope="module")
def fit():
    return fitted(datasets(), weights=[3, 1])


def in_a_row(sizes):
    """Tasks whose frames follow one another."""
    ends = np.cumsum(sizes)
    return TaskFrames(np.array(sizes), ends - sizes, ends, np.zeros_like(ends))


@pytest.mark.parametrize("kind", [FrameOrder, BlockOrder])
@settings(max_examples=12, deadline=None)
@given(SHARES, TASK_SIZES, TASK_SIZES, STAGES, SEEDS)
def test_the_order_keeps_its_promises(kind, shares, first, last, stages, seed):
    sizes, balanced = [sum(first), 700, sum(last)], {0: in_a_row(first), 2: in_a_row(last)}

    def order(stages=stages, balanced=balanced):
        return kind(Schedule(shares, sizes, stages), balanced)

    entries, frames = whole = np.stack(order().at(POSITIONS, seed))
    plain_entries, plain_frames = order(balanced={}).at(POSITIONS, seed)
    assert (entries == plain_entries).all() and (frames == plain_frames)[entries == 1].all()
    for entry, tasks in balanced.items():
        drawn = frames[entries == entry]
        assert ((drawn >= 0) & (drawn < sizes[entry])).all()
        of_draw = tasks.run_ends.searchsorted(drawn, side="right")
        rounds = np.arange(len(drawn)) // len(tasks.sizes)
        assert len(np.unique(rounds * len(tasks.sizes) + of_draw)) == len(drawn)
        for task, size in enumerate(tasks.sizes):
            of_task = drawn[of_draw == task]
            assert len(np.unique(np.arange(len(of_task)) // size * size + of_task)) == len(of_task)
    some = np.random.default_rng(seed).choice(POSITIONS, 20)
    assert (np.stack(pickle.loads(pickle.dumps(order())).at(some, seed)) == whole[:, some]).all()
    for start, _ in stages[-1:]:
        assert (np.stack(order(stages[:-1]).at(POSITIONS[:start], seed)) == whole[:, :start]).all()


@pytest.mark.parametrize("edges", [(0, 0), (2, 3)])
def test_the_order_equals_its_plain_version(fit, edges):
    mixture = fit[0].with_entries(fit[0].entries[:1]).without_edge_frames(*edges)
    [entry], by_task = mixture.entries, defaultdict(list)
    for number, task in enumerate(entry.prompts(entry.train.rows(range(entry.train.frames)))):
        by_task[task].append(number)
    tasks, positions = list(by_task.values()), [*range(100), 2**50 + 1]

    def plain(position):
        task = plain_shuffle(7, 0, position, len(tasks))
        return tasks[task][plain_shuffle(7, 1 + task, position // len(tasks), len(tasks[task]))]

    _, numbers = FrameOrder.of(mixture).at(np.array(positions), 7)
    assert numbers.tolist() == list(map(plain, positions))


def test_blocks_of_a_task_stay_whole_and_a_batch_stays_balanced():
    tasks = in_a_row([10**7, 10**5, 10**4])
    order = BlockOrder(Schedule([1.0], [tasks.sizes.sum()]), {0: tasks})
    _, frames = order.at(np.arange(WINDOW, 2 * WINDOW), 0)
    assert runs_in(frames) <= WINDOW // 32 + 6
    assert set(np.bincount(tasks.run_ends.searchsorted(frames[:64], side="right"))) <= {20, 21, 22}


@pytest.mark.parametrize("shuffle", ["frames", "blocks"])
def test_a_stream_gives_the_planned_shares_and_only_training_frames(fit, shuffle):
    mixture, _ = fit
    drawn = samples(Stream(*fit, 400, image_size=None, shuffle=shuffle), 1200)
    shares = {task["task"]: task["share"] for task in mixture.plan()["tasks"] if task["share"]}
    counts = Counter(sample["prompt"] for sample in drawn)
    assert counts == pytest.approx({task: 1200 * share for task, share in shares.items()}, abs=8)
    assert [counts[task] for task in ("open", "cut", "wipe")] == [300, 300, 0]
    kept = [
        ("kitchen", episode, frame)
        for episode in (0, 1, 3, 4)
        for frame in range(1, sum(frames for _, frames in EPISODES[episode]))
        if frame % 4 != 3
    ]
    assert sorted({place for place in places(drawn) if place[0] == "kitchen"}) == kept


@pytest.mark.parametrize("shuffle", ["frames", "blocks"])
def test_it_resumes_with_other_ranks_and_workers_and_prefetches_the_same_images(tmp_path, shuffle):
    root = make_dataset(tmp_path / "arm", tasks=["push", "push", "pull", "push", "lift"])
    add_video(root, "observation.images.top")
    fit = fitted([{"root": root, "balance": "task"}])
    options = {"image_size": (24, 32), "shuffle": shuffle}
    first = Stream(*fit, 8, seed=3, workers=0, **options)
    next(first)
    state, expected = first.state_dict(), samples(first, 24)
    for rank in range(2):
        with Stream(*fit, 6, rank=rank, world_size=2, workers=1, **options) as resumed:
            resumed.load_state_dict(state)
            for sample in samples(resumed, 12):
                same = expected[sample["position"] - 8]
                assert places([sample]) == places([same])
                assert (sample["images"] == same["images"]).all()


def test_a_state_is_refused_if_balance_is_added_or_removed(fit):
    balanced, plain = (Stream(m, fit[1], image_size=None) for m in (fit[0], opened(balance=None)))
    for stream, other in ((balanced, plain), (plain, balanced)):
        with pytest.raises(ConfigError, match="The mixture has changed"):
            stream.load_state_dict(other.state_dict())


def test_one_task_needs_no_balancing():
    fields = {"episodes": [1, 3], "val_episodes": []}
    assert balanced_tasks(opened(**fields).entries[0]) is None
    assert opened(**fields).fingerprint == opened(**fields, balance=None).fingerprint


@pytest.mark.parametrize("total", [0, 2, 30, 3001])
def test_the_tokenizer_is_fitted_on_equal_numbers_of_chunks(fit, total):
    entry, counts, seen = fit[0].entries[0], Counter(), []
    for draw in training_draws(entry, total, 0):
        rows, repeats = draw.rows_and_counts()
        seen += rows.tolist()
        counts.update(np.repeat(entry.prompts(rows), repeats).tolist())
    assert counts.total() == total and len(seen) == len(set(seen))
    assert {counts[task] for task in ("open", "pour", "cut")} <= {total // 3, total // 3 + 1}
    assert set(seen) <= set(entry.train.rows(range(entry.train.frames)).tolist())


def test_the_statistics_and_the_validation_samples_stay_the_same(fit):
    plain = fitted(datasets(balance=None), weights=[3, 1])
    assert fit[1].stats == plain[1].stats
    passes = [places(samples(Stream.validation(*f, image_size=None))) for f in (fit, plain)]
    assert passes[0] == passes[1] != []


def test_the_plan_shows_how_often_the_smallest_task_is_repeated(fit, capsys):
    plan = fit[0].plan(1200)
    assert plan["datasets"][0]["task_passes"] == pytest.approx([300 / 60, 300 / 2])
    assert {task["task"]: task["passes"] for task in plan["tasks"]}["cut"] == pytest.approx(150)
    print_plan(plan)
    assert "150.00" in capsys.readouterr().out.partition("equally often")[2].partition("Tasks")[0]


def test_what_cannot_balance_says_so(fit, cli, tmp_path):
    order = FrameOrder(Schedule.of(fit[0]))
    with pytest.raises(ConfigError, match=r"kitchen.*balance"):
        Stream(*fit, image_size=None, order=order)
    with pytest.raises(ConfigError, match="VQA data has no balance"):
        robomix.Mixture.open({"datasets": [{"vqa": "dummy", "balance": "task"}]})
    root = make_dataset(tmp_path / "arm", tasks=["push", "push", "pull", "push", "lift"])
    _, bundle = fitted([{"root": root, "balance": "task"}])
    with pytest.raises(ConfigError, match="OpenTau has no balance"):
        plain_mixture(bundle)
    path = write_mixture(tmp_path / "m.json", [{"root": root, "balance": "task"}])
    assert "cannot store balance" in cli("merge", path, "--out", tmp_path / "merged").err
    pytest.importorskip("torch")
    assert "an entry with balance" in cli("weigh", path, "--out", tmp_path / "w.json").err

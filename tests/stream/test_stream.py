import json
import multiprocessing
import pickle
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest

import robomix
from robomix import ConfigError, DataError, RobomixWarning, Stream
from tests.support.datasets import make_dataset
from tests.support.streams import fitted, places, samples

assert_equal = np.testing.assert_equal
SMALL = (32, 32)


def test_a_batch_has_the_documented_shapes_and_types(robots):
    batch = next(Stream(*robots, batch_size=6, image_size=(24, 32)))
    length = batch["token_mask"].sum(axis=1).max()
    arrays = {k: (v.shape, v.dtype.name) for k, v in batch.items() if isinstance(v, np.ndarray)}
    assert arrays == {
        **dict.fromkeys(["episode", "frame", "position", "clipped", "cut"], ((6,), "int64")),
        "state": ((6, 5), "float32"),
        "state_dim_mask": ((6, 5), "bool"),
        "actions": ((6, 8, 5), "float32"),
        "action_is_pad": ((6, 8), "bool"),
        "action_dim_mask": ((6, 5), "bool"),
        "tokens": ((6, length), "int64"),
        "token_mask": ((6, length), "bool"),
        "images": ((6, 2, 24, 32, 3), "uint8"),
        "image_mask": ((6, 2), "bool"),
    }
    texts = {key: [type(text) for text in batch[key]] for key in batch.keys() - arrays.keys()}
    assert texts == {key: [str] * 6 for key in ("dataset", "head", "prompt", "response")}


DELTA = {"use_delta_joint_actions": True, "delta_action_state_map": {0: 0, 2: 1}}


@pytest.mark.parametrize(
    ("entry", "fields"),
    [
        ({}, {}),
        ({"robot_type": "arm", "control_mode": "joint"}, {}),
        ({**DELTA, "action_index": [2, 0]}, {}),
        ({}, {"action_freq": 45}),
        (DELTA, {"action_freq": 20, "vector_resample_strategy": "linear"}),
        ({}, {"action_dim": 6}),
    ],
    ids=["duplicates", "pooled", "delta", "nearest", "linear", "padded"],
)
def test_actions_and_tokens_are_those_that_fitting_saw(tmp_path, entry, fields):
    root = make_dataset(tmp_path / "arm")
    slices = [{"root": root, "episodes": episodes, **entry} for episodes in ([1, 4], [0, 2])]
    mixture, bundle = fitted(slices, **fields)
    for sample in samples(Stream(mixture, bundle, image_size=None), 115):
        name, frame = sample["dataset"], int(sample["frame"])
        chunks, is_pad = mixture.chunks(name, int(sample["episode"]))
        width = chunks.shape[-1]
        assert sample["head"] == mixture.heads[name]
        assert [sample["tokens"]] == bundle.encode(chunks[frame : frame + 1], name)
        assert_equal(
            sample["actions"][:, :width], bundle.normalize(chunks, name)[frame].astype("f")
        )
        assert_equal(sample["action_is_pad"], is_pad[frame])
        assert_equal(sample["action_dim_mask"], np.arange(bundle.action_dim) < width)


def test_narrow_robots_are_padded_with_masked_zeros(robots):
    for sample in samples(Stream(*robots, image_size=None), 40):
        width = {"arm": 3, "hand": 5}[sample["dataset"]]
        assert sample["action_dim_mask"].sum() == sample["state_dim_mask"].sum() == width
        assert not sample["actions"][:, width:].any()
        assert not sample["state"][width:].any()


def test_a_pass_covers_the_training_frames_once_and_no_held_out_one(robots):
    mixture, _ = robots
    seen = places(samples(Stream(*robots, image_size=None), 400))
    assert Counter(name for name, _, _ in seen) == {"arm": 300, "hand": 100}
    for entry in mixture.entries:
        first_pass = [place[1:] for place in seen if place[0] == entry.name][: entry.train.frames]
        episodes = zip(entry.train.episodes, entry.train.lengths, strict=True)
        assert sorted(first_pass) == [(e, f) for e, length in episodes for f in range(length)]


@pytest.mark.parametrize(("batch_size", "workers"), [(1, 0), (7, 1), (16, 3)])
def test_samples_depend_on_neither_batch_size_nor_workers(robots, batch_size, workers):
    expected = samples(Stream(*robots, batch_size=64, image_size=SMALL), 60)
    stream = Stream(*robots, batch_size=batch_size, start=11, workers=workers, image_size=SMALL)
    assert_equal(samples(stream, 49), expected[11:])


def test_ranks_partition_one_global_stream(robots):
    whole = samples(Stream(*robots, image_size=None), 5000)
    for rank in range(3):
        stream = Stream(*robots, 5, rank=rank, world_size=3, start=2, image_size=None)
        own = [2 + (k * 3 + rank) * 5 + n for k in range(300) for n in range(5)]
        assert places(samples(stream, len(own))) == places(whole[position] for position in own)


def test_a_state_from_any_step_and_rank_resumes_the_same_sequence(robots):
    expected = samples(Stream(*robots, seed=5, image_size=None), 80)
    stream = Stream(*robots, 3, seed=5, rank=1, world_size=2, workers=2, image_size=None)
    for step in range(8):
        resumed = Stream(*robots, batch_size=4, image_size=None)
        resumed.load_state_dict(json.loads(json.dumps(stream.state_dict())))
        assert_equal(samples(resumed, 20), expected[6 * step :][:20])
        next(stream)


def test_a_second_loop_goes_on_and_loading_a_state_rewinds(robots):
    stream = Stream(*robots, batch_size=10, workers=1, image_size=None)
    beginning = stream.state_dict()
    two_loops = samples(stream, 20) + samples(stream, 20)
    stream.load_state_dict(beginning)
    assert_equal(samples(stream, 40), two_loops)


def test_seeds_give_different_orders(robots):
    first, second = (samples(Stream(*robots, seed=seed, image_size=None), 50) for seed in (0, 1))
    assert places(first) != places(second)


@pytest.mark.parametrize(
    ("weights", "entry"), [([1, 2], {}), ([1, 1], {"prompt_substitutions": {"a": ["b"]}})]
)
def test_a_state_is_refused_for_a_changed_mixture(tmp_path, weights, entry):
    roots = [make_dataset(tmp_path / name) for name in "ab"]
    state = Stream(*fitted(roots, weights=[1, 1]), image_size=None).state_dict()
    changed = fitted([{"root": roots[0], **entry}, roots[1]], weights=weights)
    with pytest.raises(ConfigError, match="mixture has changed"):
        Stream(*changed, image_size=None).load_state_dict(state)


def test_a_newer_or_foreign_state_is_refused(robots):
    stream = Stream(*robots, image_size=None)
    with pytest.raises(DataError, match="version 99"):
        stream.load_state_dict(stream.state_dict() | {"version": 99})
    with pytest.raises(DataError, match="not a stream's state"):
        stream.load_state_dict({"step": 3})


def test_a_bundle_of_another_mixture_is_refused(robots, tmp_path):
    other, _ = fitted([make_dataset(tmp_path / "other")])
    with pytest.raises(robomix.RobomixError):
        Stream(other, robots[1], image_size=None)


def test_history_ends_at_the_frame_and_repeats_the_first_state(tmp_path):
    counting = [np.arange(6.0)[:, None] + 10 * episode for episode in range(2)]
    root = make_dataset(tmp_path / "arm", counting, states=counting)
    mixture, bundle = fitted([root], n_obs_history=3)
    for sample in samples(Stream(mixture, bundle, image_size=None), 12):
        frames = sample["frame"] + np.array([-2, -1, 0])
        raw = np.maximum(frames, 0)[:, None] + 10 * sample["episode"]
        assert_equal(sample["state"], bundle.normalize_state(raw, "arm").astype("f"))
        assert_equal(sample["history_is_pad"], frames < 0)


def test_prompts_are_reworded_evenly_by_position_and_only_in_training(tmp_path):
    root = make_dataset(tmp_path / "arm", tasks=["push", "pull", "push", "push", "push"])
    entry = {"root": root, "prompt_substitutions": {"push": ["shove", "nudge"]}}
    pair = fitted([entry, {**entry, "root": make_dataset(tmp_path / "b", tasks=["push"] * 5)}])
    seen = samples(Stream(*pair, image_size=None), 1200)
    counts = Counter(sample["prompt"] for sample in seen)
    assert counts.keys() == {"shove", "nudge", "pull"}
    assert counts["pull"] == 160
    assert abs(counts["shove"] - counts["nudge"]) < 100
    assert_equal(samples(Stream(*pair, 7, start=50, image_size=None), 50), seen[50:100])
    held_out = Stream.validation(*fitted([entry], val_split_ratio=0.5), image_size=None)
    assert "push" in {sample["prompt"] for sample in samples(held_out)}


def test_tokens_past_max_tokens_are_cut_and_counted(robots):
    whole = samples(Stream(*robots, image_size=None), 64)
    limit = int(np.median([len(sample["tokens"]) for sample in whole]))
    with pytest.warns(RobomixWarning, match="max_tokens"):
        batch = next(Stream(*robots, image_size=None, max_tokens=limit))
    assert batch["tokens"].shape == (64, limit)
    for cut, full in zip(samples([batch]), whole, strict=True):
        assert cut["tokens"] == full["tokens"][:limit]
        assert cut["cut"] == len(full["tokens"][limit:])


@pytest.mark.parametrize(
    "option",
    [
        {"batch_size": 0},
        {"rank": 1},
        {"start": -1},
        {"seed": 1.5},
        {"workers": -1},
        {"image_size": (1, 2, 3)},
        {"image_size": (0, 8)},
        {"max_tokens": 0},
        {"max_cameras": 0},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(robots, option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        Stream(*robots, **option)


def test_workers_end_when_the_stream_is_closed_or_dropped(robots):
    before = set(threading.enumerate())
    with Stream(*robots, workers=2, image_size=SMALL) as stream:
        next(stream)
        assert set(threading.enumerate()) - before
    assert set(threading.enumerate()) <= before
    next(stream)
    del stream
    assert set(threading.enumerate()) <= before


def send_next_batch(stream, queue):
    queue.put(next(stream))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_stream_in_use_goes_on_in_a_child_process(robots, method):
    stream = Stream(*robots, batch_size=8, workers=2, image_size=SMALL)
    next(stream)
    if method == "fork":
        queue = multiprocessing.get_context("fork").Queue()
        child = multiprocessing.get_context("fork").Process(
            target=send_next_batch, args=(stream, queue)
        )
        child.start()
        batch = queue.get(timeout=60)
        child.join()
    else:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            batch = pool.apply(next, (stream,))
    assert_equal(batch, next(stream))


def test_a_script_needs_no_main_guard_and_loads_no_torch(robots, tmp_path):
    (tmp_path / "pair").write_bytes(pickle.dumps(robots))
    (tmp_path / "loop.py").write_text(
        "import pickle, sys, robomix\n"
        "stream = robomix.Stream(*pickle.load(open('pair', 'rb')), batch_size=4, workers=2)\n"
        "print(next(stream)['images'].shape, 'torch' in sys.modules)\n"
    )
    printed = subprocess.check_output([sys.executable, "loop.py"], cwd=tmp_path, timeout=120)
    assert printed.strip() == b"(4, 2, 224, 224, 3) False"


def test_the_real_mixtures_stream(shared):
    for file, size in (("real.json", None), ("video.json", (224, 224))):
        mixture = robomix.Mixture.open(shared / "mixtures" / file, chunk_size=10)
        bundle = robomix.fit(mixture, total_chunks=500, vocab_size=1024)
        batch = next(Stream(mixture, bundle, batch_size=24, image_size=size))
        assert set(batch["dataset"]) == set(mixture.names)
        assert_equal(batch["images"].any(axis=(2, 3, 4)), batch["image_mask"])
    assert batch["image_mask"][:, 0].all()
    with pytest.raises(DataError, match="image_size=None"):
        Stream(robomix.Mixture.open(shared / "mixtures" / "real.json", chunk_size=10), bundle)


@pytest.mark.parametrize("batches", [Stream, Stream.validation])
def test_raw_batches_have_the_same_samples_and_tokens_in_robot_units(robots, batches):
    mixture, bundle = robots
    usual, raw = (
        samples(batches(mixture, bundle, 16, image_size=None, raw=raw), 16) for raw in (False, True)
    )
    assert places(raw) == places(usual)
    for one, normalized in zip(raw, usual, strict=True):
        name = one["dataset"]
        chunk = mixture.chunks(name, one["episode"])[0][one["frame"]]
        np.testing.assert_allclose(one["actions"][:, one["action_dim_mask"]], chunk, atol=1e-6)
        state = bundle.normalize_state(one["state"][one["state_dim_mask"]], name)
        np.testing.assert_allclose(state, normalized["state"][one["state_dim_mask"]], atol=1e-5)
        assert one["tokens"] == normalized["tokens"]

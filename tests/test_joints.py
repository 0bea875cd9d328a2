"""A new source, a new transform and a new order each plug in at one place, and work everywhere."""

import json

import numpy as np
import pytest

import robomix
from robomix import ConfigError, DataError, MemorySource, Mixture
from robomix.sources import Column, Rows, SourceInfo, formats
from robomix.stream import FrameOrder
from robomix.stream.prefetch import Prefetcher
from tests.support import steps
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset, write_mixture
from tests.support.runs import CHUNK, replaying, tiny_run
from tests.support.sources import CAMERA, LENGTHS, ROOTS, documented_source, episodes, write_npz
from tests.support.streams import fitted, places, samples


class NpzFormat:
    """With the documented source, all that a format which is found from `root` needs."""

    @staticmethod
    def recognizes(root):
        return any(root.glob("*.npz"))

    @staticmethod
    def open(root):
        return documented_source()(root)


def assert_served_as_stored(run, mixture, stored, images):
    """A policy that answers with the stream's targets must give each robot its own recording."""
    policy = robomix.Policy.load(run, device="cpu")
    size = (96, 96) if images else None
    batch = next(robomix.Stream(mixture, policy.bundle, batch_size=12, image_size=size))
    where = list(zip(batch["dataset"], batch["episode"], batch["frame"], strict=True))
    observations = [
        {"dataset": name, "prompt": "", "state": stored[name][episode]["observation.state"][frame]}
        | ({"images": [stored[name][episode][CAMERA][frame]]} if images else {})
        for name, episode, frame in where
    ]
    with replaying(batch) as seen:
        replies = policy.infer_batch(observations)
    for key in ("state", "images"):
        np.testing.assert_allclose(seen[key], batch[key], atol=1e-5)
    for reply, (name, episode, frame) in zip(replies, where, strict=True):
        actions = stored[name][episode]["action"]
        chunk = actions[np.minimum(frame + np.arange(CHUNK), len(actions) - 1)]
        np.testing.assert_allclose(reply["actions"], chunk, atol=1e-3)


def test_a_new_format_is_checked_fitted_streamed_trained_and_served(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(formats, "FORMATS", [f"{__name__}:NpzFormat", *formats.FORMATS])
    path = write_mixture(tmp_path / "mixture.json", [write_npz(tmp_path / "demos", episodes())])
    assert [cli(command, path).code for command in ("plan", "check", "cache")] == [0, 0, 0]
    run = tiny_run(path, tmp_path / "run")
    mixture = Mixture.open(path, chunk_size=CHUNK)
    assert_served_as_stored(run, mixture, {"demos": episodes()}, images=True)


def test_one_mixture_of_four_formats_trains_with_images_and_is_served(tmp_path, s3, cli):
    names = ["zarr 2", "rlds", "hdf5 file", "lerobot v3.0"]
    stored = {name: episodes(seed) for seed, name in enumerate(names)}
    entries = [{"name": name, "root": ROOTS[name](tmp_path / name, stored[name])} for name in names]
    entries[1]["root"] = s3.upload(entries[1]["root"])
    path, bundle = write_mixture(tmp_path / "mixture.json", entries), f"{s3.bucket()}/bundle"
    assert cli("fit", path, "--out", bundle, "--chunk-size", CHUNK).code == 0
    run = tiny_run(path, tmp_path / "run", bundle=bundle)
    assert_served_as_stored(run, Mixture.open(path, chunk_size=CHUNK), stored, images=True)


@pytest.fixture
def two_units(monkeypatch):
    """One motion stored in radians and in degrees, in one head, with both new steps."""
    steps.listed(monkeypatch)
    numbers = ("action", "observation.state")
    degrees = [e | {name: e[name].astype(float) * 57.3 for name in numbers} for e in episodes()]
    stored = {"radians": episodes(), "degrees": degrees}
    shared = {"robot_type": "arm", "control_mode": "joint", "increments": True}
    shared |= {"use_delta_joint_actions": True, "delta_action_state_map": {0: 1}}
    entries = [
        steps.Entry(
            source=MemorySource(stored[name], 10), name=name, units_per_radian=unit, **shared
        )
        for name, unit in (("radians", None), ("degrees", 57.3))
    ]
    return stored, {"datasets": entries, "action_chunk": CHUNK, "val_split_ratio": 0}


def test_new_transforms_are_fitted_streamed_trained_and_served(two_units, tmp_path):
    stored, config = two_units
    mixture = Mixture.open(config)
    chunks = [mixture.chunks(name, episode)[0] for name in stored for episode in range(5)]
    np.testing.assert_allclose(chunks[0], chunks[5], atol=1e-6)
    np.testing.assert_allclose(
        chunks[0][0, 1], np.diff(stored["radians"][0]["action"], axis=0)[0], atol=1e-6
    )
    run = tiny_run(mixture, tmp_path / "run", images=False)
    stats = robomix.load_checkpoint(run, "last").bundle.stats["heads"]["arm::joint"]
    pooled = np.concatenate(chunks).reshape(-1, 3)
    np.testing.assert_array_equal(stats["actions"]["q99"], np.quantile(pooled, 0.99, axis=0))
    assert max(stats["state"]["max"]) <= 1
    assert_served_as_stored(run, mixture, stored, images=False)


def test_a_new_transform_is_stored_and_never_lost(two_units, tmp_path, monkeypatch, cli):
    _, config = two_units
    mixture = Mixture.open(config)
    bundle = robomix.fit(mixture, total_chunks=100)
    bundle.save(tmp_path / "bundle")
    manifest = json.loads((tmp_path / "bundle/manifest.json").read_text())
    names = [step["step"] for step in manifest["datasets"]["degrees"]["pipeline"]]
    assert names == ["to_radians", "resample", "relative", "increments"]
    assert manifest["format_version"] == 3

    plain = [entry.model_copy(update={"increments": False}) for entry in config["datasets"]]
    other = Mixture.open(config | {"datasets": plain})
    assert other.fingerprint != mixture.fingerprint
    with pytest.raises(ConfigError, match=r"radians: the transform is .* but was .* increments"):
        bundle.require_match(other)
    with pytest.raises(DataError, match=r"degrees has .* but radians .* increments"):
        Mixture.open(config | {"datasets": [config["datasets"][0], plain[1]]})
    assert "OpenTau has no step" in cli("export", tmp_path / "bundle", "--to", "opentau").err
    monkeypatch.undo()
    with pytest.raises(DataError, match="lacks the step 'increments'"):
        robomix.Bundle.load(tmp_path / "bundle")


class Backwards:
    """The first entry's training frames, from the last to the first, again and again."""

    entries, fingerprint = [0], "backwards"

    def __init__(self, frames):
        self.frames = frames

    def at(self, positions, seed):
        return np.zeros_like(positions), (-1 - positions) % self.frames


def test_a_new_order_is_streamed_and_resumes_only_as_itself():
    mixture, bundle = fitted([{"source": MemorySource(episodes(), 10), "name": "a"}])

    def stream(order):
        return robomix.Stream(mixture, bundle, batch_size=2, image_size=None, order=order)

    first, resumed = stream(Backwards(sum(LENGTHS))), stream(Backwards(sum(LENGTHS)))
    assert places(samples([next(first)])) == [("a", 4, 10), ("a", 4, 9)]
    resumed.load_state_dict(first.state_dict())
    assert next(resumed)["frame"].tolist() == [8, 7]
    with pytest.raises(ConfigError, match="fingerprint"):
        stream(None).load_state_dict(first.state_dict())
    np.testing.assert_equal(next(stream(FrameOrder.of(mixture))), next(stream(None)))
    with pytest.raises(ConfigError, match=r"Backwards\.at must give"):
        next(stream(Backwards(10**6)))


def test_an_order_can_ask_for_its_images_to_be_decoded_together(tmp_path, monkeypatch):
    root = add_video(make_dataset(tmp_path / "a", lengths=(6, 8)), "observation.images.top")
    mixture, bundle = fitted([{"root": root, "val_split_ratio": 0}])
    order, taken, take = Backwards(14), [], Prefetcher.take
    monkeypatch.setattr(Prefetcher, "take", lambda *args: taken.append(args[1]) or take(*args))

    def first_batch():
        return next(robomix.Stream(mixture, bundle, 4, image_size=(16, 16), order=order))

    plain = first_batch()
    assert not taken
    order.decode_window = 16
    np.testing.assert_equal(first_batch(), plain)
    assert taken == [0]


class Careless:
    """A source whose `read` gives `blocks`, whatever its info says."""

    info = SourceInfo(fps=10, lengths={0: 3, 1: 2}, columns={"action": Column("float32", 2)})

    def __init__(self, *blocks):
        self.blocks, self.identity = blocks, str(blocks)

    def read(self, episodes, columns):
        return [Rows(episode, {"action": np.ones(shape)}) for episode, shape in self.blocks]


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([(0, (3, 2))], "episode 1: the source did not give each of the 2 frames"),
        ([(0, (2, 2)), (1, (2, 2))], "episode 0: the source did not give each of the 3 frames"),
        ([(0, (4, 2)), (1, (2, 2))], "episode 1: .* exactly once"),
        ([(0, (3, 2)), (1, (3, 2))], "episode 1: .* exactly once"),
        ([(0, (3, 3))], r"episode 0: the source must give 3 rows of 2 numbers as action"),
        ([(7, (3, 2))], "the source returned episode 7, which was not requested"),
    ],
)
def test_a_source_that_breaks_its_word_is_refused_and_never_filled_with_zeros(blocks, message):
    with pytest.raises(DataError, match=f"^a: {message}"):
        Mixture.open({"datasets": [{"source": Careless(*blocks), "name": "a"}]}).load()

"""The real LeRobot loads what `merge` writes, with equal frames, and trains on it."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.measure import peer
from robomix import MemorySource
from tests.support.cameras import add_embedded_images
from tests.support.datasets import make_dataset, set_column
from tests.support.merged import TOP, annotated, filmed, merged, opened, pictures, prompts
from tests.support.peers import run_peer

pytestmark = pytest.mark.skipif(not peer("lerobot"), reason="needs LeRobot: run `make interop`")

SCRIPT = Path(__file__).parent / "scripts/lerobot_frames.py"


def load_in_lerobot(folder, mixtures):
    """Merge each in both formats. Yield its name, our reading, and each of LeRobot's."""
    ours = {}
    for name, mixture in mixtures.items():
        for version in ("v3.0", "v2.1"):
            record, entry = merged(mixture, folder / f"{name}-{version}", format=version)
            frames = {key: np.array(pictures(entry, slot)) for slot, key in entry.cameras.items()}
            frames |= {"action": np.array(entry.values("actions")), "task": prompts(entry)}
            frames["source"] = [d["name"] for d in record["datasets"] for _ in range(d["frames"])]
            ours[name, folder / f"{name}-{version}"] = frames
    run_peer("lerobot", folder, SCRIPT, *(root for _, root in ours))
    for (name, root), frames in ours.items():
        for backend in ("torchcodec", "pyav"):
            theirs = np.load(f"{root}-{backend}.npz")
            own = {key: np.asarray(values)[theirs["index"]] for key, values in frames.items()}
            actions, mean = own["action"], frames["action"].mean(0, np.float64)
            np.testing.assert_allclose(theirs["action"].reshape(actions.shape), actions, rtol=1e-7)
            np.testing.assert_allclose(theirs["mean"], mean, atol=1e-9)
            for key in ("task", "source"):
                assert theirs[key].tolist() == own[key].tolist()
            yield name, own, theirs


def test_copied_encoded_and_lossless_frames_are_equal(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (5, 33, 47, 3), np.uint8)
    episode = {"action": np.arange(5.0), TOP: noise, "task": ["reach", "reach", "é", "é", "go"]}
    shared = {"version": "v3.0", "lengths": (8, 3, 5, 8), "gop": 8}
    mixtures = {
        codec: opened(
            filmed(tmp_path / f"{codec}0", 0, codec=codec, **shared),
            filmed(tmp_path / f"{codec}1", 1, codec=codec),
            filmed(tmp_path / f"{codec}2", 2, codec="mpeg4", size=(32, 48), fps=15),
            action_freq=10,
        )
        for codec in ("h264", "av1")
    }
    mixtures["stills"] = opened({"source": MemorySource([episode] * 2, 10)})
    for name, ours, theirs in load_in_lerobot(tmp_path, mixtures):
        if name == "stills":
            np.testing.assert_allclose(theirs[TOP], 1.0 * noise[theirs["frame_index"]], atol=2)
        else:
            np.testing.assert_array_equal(theirs[TOP], ours[TOP])


def test_lerobot_edits_the_default_output_of_stills(tmp_path):
    lengths = (6, 5, 7)
    rewards = [np.arange(length, dtype=np.float32)[:, None] for length in lengths]
    root = make_dataset(tmp_path / "a", lengths=lengths, columns={"next.reward": rewards}, fps=10)
    add_embedded_images(annotated(root), TOP, size=(33, 47))
    plain = {"action": np.ones((4, 3)), "observation.state": np.ones((4, 3)), "task": "go"}
    memory = MemorySource([plain | {TOP: np.zeros((4, 33, 47, 3), np.uint8)}], 10)
    mixture = opened({"source": memory, "name": "m"}, {"root": root, "episodes": [0, 2]})
    _, entry = merged(mixture, tmp_path / "out")
    printed = run_peer("lerobot", tmp_path, SCRIPT.with_stem("lerobot_editing"), tmp_path / "out")
    results = json.loads(printed.splitlines()[-1])
    assert [result["episodes"] for result in results.values()] == [3, 2, 2, 6, 3]
    for result in results.values():
        assert result["brightness"] == pytest.approx(pictures(entry)[-1].mean(), abs=2)
        assert (result["reward"], result["said"]) == (6, ["wait", "reach", "grasp"])


def test_real_videos_are_equal(shared, tmp_path):
    dobot = {"root": shared / "datasets/dobot_cr5"}
    mixture = opened(dobot | {"episodes": [3]}, dobot | {"episodes": [1]})
    for _, ours, theirs in load_in_lerobot(tmp_path, {"dobot": mixture}):
        for key in (key for key in ours if key.startswith("observation.image")):
            assert np.abs(theirs[key].astype(np.int16) - ours[key]).max() == 0


def test_lerobot_trains_on_it(tmp_path):
    roots = [filmed(tmp_path / str(seed), seed) for seed in (0, 1)]
    # Only the first has these columns, so the second gets NaN and no messages.
    for path in annotated(roots[0]).glob("data/*/*.parquet"):
        set_column(path, "observation.effort", [[1.0, 2.0]] * pq.read_metadata(path).num_rows)
    merged(opened(*roots), tmp_path / "out")
    policy = {"type": "act", "device": "cpu", "push_to_hub": "false", "dim_model": 32}
    policy |= {"pretrained_backbone_weights": "null", "chunk_size": 4, "n_action_steps": 4}
    run_peer(
        "lerobot", tmp_path, "-m", "lerobot.scripts.lerobot_train",
        "--dataset.repo_id=local/merged", f"--dataset.root={tmp_path / 'out'}",
        *(f"--policy.{key}={value}" for key, value in policy.items()),
        "--trackio.enable=false", "--steps=2", "--batch_size=2", "--num_workers=0",
        "--output_dir=run",
    )  # fmt: skip
    assert (tmp_path / "run/checkpoints/last/pretrained_model/model.safetensors").is_file()

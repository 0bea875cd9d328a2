import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from robomix import Mixture, Stream, fit
from tests.support.policies import TINY
from tests.support.runs import tiny_run

EXAMPLE = Path(__file__).parents[3] / "examples" / "pusht"

# OpenCV needs libGL, which a server may lack.
example = pytest.importorskip("examples.pusht.keypoints", exc_type=ImportError)


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pusht")
    for path in EXAMPLE.glob("*.yaml"):
        shutil.copy(path, folder)
    (folder / "pusht.zarr").symlink_to(shared / "other-formats" / "pusht.zarr")
    return folder


def test_the_keypoints_move_with_the_block():
    env = example.WithKeypoints()
    seen, info = env.reset(seed=3)
    x, y, angle = info["block_pose"]
    on_block = [env.unwrapped.block.local_to_world(tuple(point)) for point in example.POINTS]
    np.testing.assert_allclose(seen["keypoints"], on_block)
    np.testing.assert_allclose(example.keypoints(x, y, angle), on_block)


def test_the_simulator_shows_a_recorded_frame_as_the_dataset_does(folder):
    import zarr

    stored, env = zarr.open(folder / "pusht.zarr/data", mode="r"), example.PushTEnv("pixels")
    mixture = Mixture.open(folder / "images.yaml")
    held_out = Stream.validation(mixture, fit(mixture, 100), max_per_dataset=2, image_size=(96, 96))
    batch, starts = next(iter(held_out)), zarr.open(folder / "pusht.zarr/meta/episode_ends")[:]
    for episode, frame, images in zip(*map(batch.get, ("episode", "frame", "images")), strict=True):
        row = int(starts[episode - 1] + frame)
        state = stored["state"][row].tolist()
        np.testing.assert_allclose(example.keypoints(*state[2:]), stored["keypoint"][row], atol=0.1)
        env.reset(seed=0)
        env.agent.position, env.block.angle, env.block.position = state[:2], state[4], state[2:4]
        env.space.step(env.dt)
        assert np.abs(env.get_obs() - images[0].astype(float)).mean() < 0.2


@pytest.mark.parametrize("name", ["keypoints", "images"])
def test_the_example_runs_from_the_dataset_to_a_rollout(cli, folder, name):
    mixture, config = folder / f"{name}.yaml", folder / f"{name}-train.yaml"
    bundle = fit(Mixture.open(mixture), 100)
    run = tiny_run(
        mixture,
        folder / name,
        config=config,
        bundle=bundle,
        chunk_size=8,
        cache=None,
        policy={"options": TINY},
    )
    options = [
        "--tasks",
        folder / f"{name}-tasks.yaml",
        "--episodes",
        2,
        "--max-steps",
        9,
        "--json",
    ]
    outcome = cli("rollout", run, *options, "--method", "tokens")
    assert json.loads(outcome.out)["mean"]["mean_steps"] == 9 and "warning" not in outcome.err

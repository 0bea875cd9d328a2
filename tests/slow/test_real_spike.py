"""From the loss curve to a few corrupted frames of a real SO-101 episode, with default settings."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robomix.training import train
from tests.support.datasets import set_column, write_mixture
from tests.support.explore import PATIENCE_MS, chromium, exploring
from tests.support.player import follow_largest_spike

EPISODE, CORRUPTED = 7, range(150, 154)


def test_a_short_run_and_the_app_lead_from_the_spike_to_the_corrupted_frames(shared, tmp_path):
    root = tmp_path / "so101"
    shutil.copytree(shared / "datasets/so101_robby_v7", root, copy_function=shutil.copyfile)
    for folder in (root / "data").iterdir():
        folder.chmod(0o755)
    path = root / "data/chunk-000/file-000.parquet"
    table = pq.read_table(path)
    actions = np.array(table["action"].to_pylist(), np.float32)
    in_episode = table["episode_index"].to_numpy() == EPISODE
    actions[in_episode & np.isin(table["frame_index"], CORRUPTED)] *= 10
    set_column(path, "action", pa.array(actions.tolist(), table["action"].type))
    mixture = write_mixture(tmp_path / "mixture.json", [{"root": root, "cameras": []}])
    train(mixture, tmp_path / "run", steps=300, device="cpu")

    with exploring(mixture, tmp_path / "run") as app, chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        sample, peak = follow_largest_spike(page, app)
    assert sample["episode"] == EPISODE
    assert peak in CORRUPTED

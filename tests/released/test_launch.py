"""What `robomix launch` adds to a trainer's checkpoint, in the first version of that format."""

import shutil
from pathlib import Path

from robomix.integrations.lerobot.robots import read_network, read_robots
from robomix.runs import read_launched

HERE = Path(__file__).parent


def test_a_launched_checkpoint_opens(tmp_path):
    own = shutil.copytree(HERE / "launch", tmp_path / "robomix")
    shutil.copytree(HERE / "v1/run/checkpoints/last/bundle", own / "bundle")
    record, _ = read_launched(tmp_path)
    assert (record.step, record.image_size, record.stream["position"]) == (6, (32, 32), 48)
    shapes = {key: robot.shape for key, robot in read_robots(own).items()}
    assert shapes["narrow"] == (2, 3, (0,))
    assert read_network(own).shape == shapes["piper"] == (7, 7, (0, 1))

"""Depth that LeRobot records reads as it does in LeRobot."""

import numpy as np
import pytest

from robomix import Mixture
from robomix.media import read_depth
from robomix.stream import named_clip
from tests.support.depth import millimetres

configs = pytest.importorskip("lerobot.configs")
datasets = pytest.importorskip("lerobot.datasets.lerobot_dataset")

KEY = "observation.images.top_depth"


@pytest.mark.filterwarnings("ignore::robomix.RobomixWarning")
@pytest.mark.parametrize(
    ("dtype", "in_metres", "quantization"),
    [
        ("video", False, {}),
        ("video", True, {"depth_min": 0.1, "depth_max": 3.0, "shift": 0.5}),
        ("video", False, {"depth_min": 0.0, "depth_max": 5.0, "use_log": False}),
        ("image", False, {}),
        ("image", True, {}),
    ],
)
def test_depth_equals_lerobots_wherever_there_is_a_reading(
    tmp_path, dtype, in_metres, quantization
):
    recorded = millimetres(frames=8)[..., None]
    names = ["height", "width", "channels"]
    depth = {"dtype": dtype, "shape": (64, 80, 1), "names": names, "info": {"is_depth_map": True}}
    writer = datasets.LeRobotDataset.create(
        "lab/arm",
        fps=10,
        root=tmp_path / "arm",
        features={"action": {"dtype": "float32", "shape": (2,), "names": None}, KEY: depth},
        depth_encoder=configs.DepthEncoderConfig(**quantization),
    )
    for episode in np.split(recorded, 2):
        for number, image in enumerate(episode):
            stored = (image / 1000).astype(np.float32) if in_metres else image
            writer.add_frame({"action": np.float32([number, 1]), KEY: stored, "task": "look"})
        writer.save_episode(parallel_encoding=False)
    writer.finalize()
    reader = datasets.LeRobotDataset("lab/arm", root=tmp_path / "arm", depth_output_unit="m")
    theirs = np.stack([reader[row][KEY][0].numpy() for row in range(8)])

    [entry] = Mixture.open(tmp_path / "arm").entries
    clips = [named_clip(entry, episode, KEY, entry.source.clip(episode, KEY)) for episode in (0, 1)]
    ours = np.stack([image for clip in clips for image in read_depth(clip, range(4), (64, 80))])

    has_reading = recorded[..., 0] > 0
    # LeRobot computes in float32, and rounds at each step.
    np.testing.assert_allclose(ours[has_reading], theirs[has_reading], rtol=0, atol=3e-6)
    assert not ours[~has_reading].any()

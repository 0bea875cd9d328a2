"""How fast and how exact the kinematics are: python -m benchmarks.kinematics

Times are the CPU time of one thread, as the median of five runs after one that compiles. Forward
kinematics converts a million frames of random joints. The round trip takes the chunk of 50 steps at
every frame of the five real SO-101 datasets to relative poses, and back through `Bundle.restore`.
"""

import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

import robomix
from benchmarks.measure import SHARED, Row, publish
from robomix.mixture.urdf import read_chain

ARMS = {
    "SO-101": (SHARED / "urdf/so101_new_calib.urdf", "gripper_frame_link"),
    "Panda": (SHARED / "urdf/panda.urdf", "panda_hand"),
}
FRAMES, CHUNK = 1_000_000, 50


def run() -> list[Row]:
    return [*map(_forward, ARMS), *_round_trip()]


def _cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(6):
        start = time.thread_time()
        work()
        times.append(time.thread_time() - start)
    return statistics.median(times[1:])


def _forward(name: str) -> Row:
    chain = read_chain(*ARMS[name])
    joints = np.random.default_rng(0).uniform(*chain.limits, (FRAMES, len(chain.moving)))
    rate = FRAMES / _cpu_seconds(partial(chain.poses, joints))
    figure = f"{rate / 1e6:.1f} million frames/s"
    return Row(f"Forward kinematics, {name}", figure)


def _round_trip() -> list[Row]:
    urdf, link = ARMS["SO-101"]
    hand = {"kind": "pose", "urdf": urdf, "link": link, "dims": [*range(5)], "angle_unit": "deg"}
    fields = {"action_groups": {"hand": hand}, "state_groups": {"hand": hand}}
    # These datasets store positions from -100 to 100, which does not matter for a round trip.
    fields["accept"] = ["joint_calibration"]
    lower, upper = np.degrees(read_chain(urdf, link).limits)
    errors, is_outside, seconds = [], [], 0.0
    warnings.simplefilter("ignore", robomix.RobomixWarning)
    for root in sorted(SHARED.glob("datasets/so101_*")):
        config = {"datasets": [{"root": root, **fields}], "action_space": {"relative": "base"}}
        mixture = robomix.Mixture.open(config, CHUNK)
        bundle = robomix.fit(mixture, 500, scale=10)
        rows = np.arange(mixture.robots[0].whole.frames)
        stored = robomix.Mixture.open(root, CHUNK).robots[0].samples(rows)
        poses = mixture.robots[0].chunks(rows)[0]
        restore = partial(bundle.restore, poses, stored.state[:, 0], root.name)
        joints = stored.actions[..., :5]
        errors += np.abs(restore() - joints).max(axis=(1, 2)).tolist()
        is_outside += ((joints < lower) | (joints > upper)).any(axis=(1, 2)).tolist()
        seconds += _cpu_seconds(restore)
    median, worst = np.quantile(errors, [0.5, 1])
    return [
        Row("Restoring one chunk, SO-101", f"{1000 * seconds / len(errors):.2f} ms"),
        Row(
            f"Round trip of {len(errors):,} chunks, {np.mean(is_outside):.0%} beyond a URDF limit",
            f"median {median:.0e} degrees, worst {worst:.0e}",
        ),
    ]


if __name__ == "__main__":
    publish("kinematics", run())

import pytest

import robomix
from tests.support.datasets import make_dataset
from tests.tools.check.arms import later, picks

JOINTS = ["pan", "lift", "roll", "gripper"]


@pytest.fixture
def record(tmp_path):
    """Write an arm's dataset under `data`. Each has other episodes than those before it."""
    seeds = iter(range(1000))

    def write(name, stored=lambda values: values, joints=JOINTS, **recording):
        episodes = picks(next(seeds), joints=len(joints) - 1)
        recording = {"robot_type": "arm", "version": "v2.1"} | recording
        return make_dataset(
            tmp_path / "data" / name,
            [stored(values) for values in episodes],
            states=[stored(later(values, 1)) for values in episodes],
            names={"action": joints, "observation.state": joints},
            **recording,
        )

    return write


@pytest.fixture
def drafted(tmp_path):
    """Run `init` on `data`, and give the mixture, once it has fitted unedited."""

    def run(folder=tmp_path / "data", out=tmp_path / "mixture.yaml"):
        report = robomix.init(folder, out)
        mixture = robomix.Mixture.open(out, chunk_size=8)
        robomix.fit(mixture, total_chunks=50, vocab_size=600)
        assert mixture.heads == {dataset["name"]: dataset["head"] for dataset in report["datasets"]}
        return mixture

    return run

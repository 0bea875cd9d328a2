"""What a released robomix stored must open, whole, in every later one.

The files beside this test are never rewritten. A new format version gets a new folder.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import robomix
from tests.support.datasets import make_dataset, write_mixture

V1 = Path(__file__).parent / "v1"
OBSERVATION = {"state": [1.0, 2.0], "prompt": "move the block", "dataset": "lab/arm#1"}


def released_mixture(folder):
    """The mixture of the stored files. Its values are exact on every platform."""
    waves = [np.abs((np.arange(12 + n)[:, None] * [1, 3] + n) % 16 - 8) / 4 for n in range(8)]
    arm = {"repo_id": "lab/arm", "root": make_dataset(folder / "arm", waves, fps=10)}
    delta = {"use_delta_joint_actions": True, "delta_action_state_map": {0: 1}}
    entries = [arm | {"episodes": [0, 1, 2, 3]}, arm | delta, {"vqa": "dummy"}]
    fields = {"weights": [3, 2, 1], "val_split_ratio": 0.25, "action_chunk": 4, "action_freq": 15}
    return write_mixture(folder / "mixture.json", entries, **fields)


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    return robomix.Mixture.open(released_mixture(tmp_path_factory.mktemp("released")))


@pytest.fixture(scope="module")
def expected():
    return json.loads((V1 / "expected.json").read_text())


@pytest.fixture(scope="module")
def bundle():
    return robomix.Bundle.load(V1 / "run/checkpoints/last/bundle")


def test_a_version_1_bundle_fits_its_mixture_and_gives_its_tokens(mixture, bundle, expected):
    bundle.require_match(mixture)
    ids = bundle.encode(mixture.chunks("lab/arm#1", 2)[0][:2], "lab/arm#1")
    assert ids == expected["ids"]
    np.testing.assert_allclose(bundle.decode(ids, "lab/arm#1"), expected["decoded"], atol=1e-9)


def test_a_version_1_stream_state_goes_on_with_the_same_samples(mixture, bundle, expected):
    stream = robomix.Stream(mixture, bundle, batch_size=12, image_size=None)
    stream.load_state_dict(expected["stream_state"])
    batch = next(stream)
    assert [batch["dataset"], batch["episode"].tolist(), batch["frame"].tolist()] == expected[
        "next"
    ]


def test_a_version_1_checkpoint_acts_the_same(expected):
    policy = robomix.Policy.load(V1 / "run", method="tokens", which="last", device="cpu")
    np.testing.assert_allclose(policy.infer(OBSERVATION)["actions"], expected["actions"], atol=1e-5)


def test_a_version_1_checkpoint_resumes_with_the_same_loss(mixture, expected, tmp_path):
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    result = robomix.train(mixture, run, resume=True, steps=4)
    assert result.metrics[-1]["Validation/Loss"] == pytest.approx(expected["loss"], rel=1e-3)


def test_a_fine_tune_of_a_version_1_checkpoint_keeps_its_split(bundle, tmp_path):
    pytest.importorskip("torch")
    mixture = json.loads(released_mixture(tmp_path).read_text()) | {"val_split_ratio": 0.9}
    robomix.train(
        mixture, tmp_path / "tuned", init=V1 / "run/checkpoints/last", steps=1, batch_size=2
    )
    tuned = robomix.load_checkpoint(tmp_path / "tuned").bundle.manifest.datasets
    for name, dataset in bundle.manifest.datasets.items():
        assert (tuned[name].val_episodes, tuned[name].conventions) == (dataset.val_episodes, 1)

"""Version 2 of bundles and checkpoints. The files in `v2/` are never rewritten.

`v2/run` was copied while it trained, so it has the pointer and a step's own folder, as a killed run
has. Its bundle has steps that version 1 lacks, and its stream state has `contents`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import robomix
from robomix.mixture.config import MixtureConfig
from tests.support import steps
from tests.support.datasets import make_dataset
from tests.support.policies import LinearPolicy

V2 = Path(__file__).parent / "v2"


def stored_mixture(folder):
    waves = [np.abs((np.arange(12 + n)[:, None] * [1, 3] + n) % 16 - 8) * 4 for n in range(8)]
    root = make_dataset(folder / "arm", waves, fps=10)
    entry = steps.Entry(root=str(root), units_per_radian=16, increments=True)
    return robomix.Mixture.open(MixtureConfig(datasets=[entry], val_split_ratio=0.25), 4)


@pytest.fixture
def mixture(tmp_path, monkeypatch):
    steps.listed(monkeypatch)
    return stored_mixture(tmp_path)


@pytest.fixture(scope="module")
def expected():
    return json.loads((V2 / "expected.json").read_text())


def test_the_bundle_fits_its_mixture_and_gives_its_tokens(mixture, expected):
    bundle = robomix.load_checkpoint(V2 / "run", "last", policy=LinearPolicy).bundle
    bundle.require_match(mixture)
    assert bundle.encode(mixture.chunks("arm", 2)[0][:2], "arm") == expected["ids"]


def test_the_checkpoint_resumes_with_the_same_losses(mixture, expected, tmp_path):
    run = shutil.copytree(V2 / "run", tmp_path / "run")
    last = robomix.train(mixture, run, resume=True, policy=LinearPolicy).metrics[-1]
    assert {key: last[key] for key in expected["last"]} == pytest.approx(expected["last"], rel=1e-4)

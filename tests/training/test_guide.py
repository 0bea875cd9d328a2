"""docs/changing-data.md, run as it is written but for the length of training."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import robomix
from robomix.reports.validation import read_metrics
from tests.support.datasets import make_dataset
from tests.support.policies import TINY

GUIDE = (Path(__file__).parents[2] / "docs/changing-data.md").read_text()
# Two steps of four samples stand for the default 2,000 of 32.
SETTINGS = {"steps": 2, "batch_size": 4, "val_samples": 4, "images": False, "workers": 0}
SHORTER = {"--steps 4000": "--steps 4", "from: 64000": "from: 8"}


def record(name, episodes, **recording):
    shutil.rmtree(f"data/{name}", ignore_errors=True)
    make_dataset(f"data/{name}", lengths=[30] * episodes, **{"robot_type": "arm"} | recording)


def test_new_episodes_a_new_robot_a_fine_tune_and_new_weights(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record("pour", 30)
    record("stack", 30, seed=1)
    record("crane", 30, seed=2, dims=5, robot_type="crane")
    Path("train.yaml").write_text(json.dumps(SETTINGS | {"policy": {"options": TINY}}))
    guide = GUIDE
    for long, short in SHORTER.items():
        assert long in guide
        guide = guide.replace(long, short)
    for section in guide.split("\n## "):
        if section.startswith("New episodes"):
            record("pour", 40)
            refused = cli("train", "mixture.yaml", "--bundle", "bundle", "--out", "refused")
            assert "--extend" in refused.err
        for language, block in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
            if language == "yaml":
                Path("mixture.yaml").write_text(block)
                continue
            for line in block.splitlines():
                outcome = cli(*shlex.split(line)[1:])
                assert outcome.code == 0, outcome.err

    first, last, renewed = map(robomix.Bundle.load, ("bundle", "bundle3", "renewed"))
    chunks = robomix.Mixture.open("mixture.yaml", 10).chunks("pour", 0)[0]
    assert last.encode(chunks, "pour") == first.encode(chunks, "pour")
    assert not np.array_equal(renewed.normalize(chunks, "pour"), first.normalize(chunks, "pour"))
    parent, rows = read_metrics(Path("run"))[-1], read_metrics(Path("tuned"))
    key = "Validation/stack/Loss"
    assert [row["step"] for row in rows] == [0, 2, 4]
    assert rows[0][key] == pytest.approx(parent[key], rel=1e-5)
    losses = [rows[-1][f"Validation/{name}/Loss"] for name in ("pour", "stack", "crane")]
    assert rows[-1]["Validation/Loss"] == pytest.approx(np.average(losses, weights=[1, 1, 8]))

"""docs/mixed-datasets.md, run as it is written."""

import re
import shlex
from pathlib import Path

import numpy as np

import robomix
from tests.tools.check.arms import mismatches

GUIDE = (Path(__file__).parents[3] / "docs/mixed-datasets.md").read_text()
NAMES = ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]


def in_metres(values):
    return values * [0.4, 0.4, 0.4, 1, 1, 1, 1]


def in_millimetres(values):
    return in_metres(values) * [*[1000] * 3, *[180 / np.pi] * 3, -100] + [0, 0, 0, 0, 0, 0, 100]


def test_from_a_folder_to_one_action_space(record, cli, tmp_path, monkeypatch):
    for name, stored in (("pour", in_metres), ("stack", in_metres), ("wipe", in_millimetres)):
        record(name, stored, NAMES)
    monkeypatch.chdir(tmp_path)
    file, printed = tmp_path / "mixture.yaml", ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", GUIDE, re.DOTALL):
        if language == "sh":
            for line in block.splitlines():
                outcome = cli(*shlex.split(line, comments=True)[1:])
                assert outcome.code == 0, outcome.err
                printed = outcome.out
        elif language == "text":
            assert block.split() == printed.split()[: len(block.split())]
        elif language == "python":
            state = robomix.Mixture.open("data/wipe").entry("wipe").values("state")[:90]
            exec(block, scope := {"stored_state": state})
        elif block.startswith("# mixture.yaml"):
            file.write_text(block)
        else:
            # An excerpt of what `init` wrote.
            written = file.read_text()
            assert all(line in written for line in block.splitlines() if "..." not in line), written

    assert mismatches(file) == []
    assert set(robomix.Mixture.open(file).heads.values()) == {"arm::eef"}
    assert scope["chunks"].shape[-1] == 10
    stored = robomix.Mixture.open("data/wipe", 10).chunks("wipe", 0)[0]
    np.testing.assert_allclose(scope["commands"], stored, atol=1e-3)

"""Samples, statistics, ids, findings, losses and served actions stay as they were released.

`v1/outputs.json` is what `outputs.py` gathered on its generated data at commit e80c3c7.
"""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.released import outputs

RECORDED = json.loads((Path(__file__).parent / "v1/outputs.json").read_text())
# The oldest versions are tested without torch, and must give all the rest.
TRAINS = find_spec("torch") is not None


@pytest.fixture(scope="module")
def gathered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    return outputs.as_json(outputs.generated(folder, TRAINS), folder)


@pytest.mark.parametrize("part", RECORDED)
def test_generated_data_gives_the_released_outputs(gathered, part):
    recorded = {key: value for key, value in RECORDED[part].items() if TRAINS or key != "run"}
    assert outputs.differences(gathered[part], recorded, 1e-9, f"/{part}") == []

"""Samples, statistics, ids, findings, losses and served actions stay as they were released.

`v1/outputs.json` is what `outputs.py` gathered on its generated data at commit e80c3c7.
"""

import json
from pathlib import Path

import pytest

from tests.released import outputs

RECORDED = json.loads((Path(__file__).parent / "v1/outputs.json").read_text())


@pytest.fixture(scope="module")
def gathered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    return outputs.as_json(outputs.generated(folder), folder)


@pytest.mark.parametrize("part", RECORDED)
def test_generated_data_gives_the_released_outputs(gathered, part):
    assert outputs.differences(gathered[part], RECORDED[part], 1e-9, f"/{part}") == []

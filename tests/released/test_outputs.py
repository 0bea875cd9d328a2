"""Splits, orders, samples, statistics, ids and the kinds of finding stay as they were released.

`v1/outputs.json` is what `outputs.py` gathered on its generated data at commit e80c3c7.
"""

import copy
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


def test_a_changed_id_or_a_lost_metric_is_a_difference_but_wording_and_losses_are_not():
    changed = copy.deepcopy(RECORDED)
    changed["findings"]["findings"][0] |= {"message": "new", "fix": "new", "place": "new"}
    changed["plain"]["pictures"]["stream"]["images"][0][0] = "other pixels"
    changed["plain"]["run"]["metrics"][0]["Training/Loss"] = 0.0
    changed["openpi"]["export"]["tokenizer/processing_action_tokenizer.py"] = "other text"
    assert outputs.differences(changed, RECORDED, 1e-9) == []
    changed["plain"]["ids"]["left"][2] = "other ids"
    del changed["plain"]["run"]["metrics"][0]["Training/Loss"]
    assert len(outputs.differences(changed, RECORDED, 1e-9)) == 2

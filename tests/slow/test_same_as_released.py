"""This checkout beside the released commit, on one machine, where floats agree to the bit."""

import json
import sys

import pytest

from benchmarks.measure import released, run_process
from tests.released.outputs import differences


@pytest.fixture(scope="module")
def released_env(tmp_path_factory):
    return released(tmp_path_factory.mktemp("released")) or pytest.skip("needs the git history")


@pytest.mark.parametrize("data", ["generated", "shared"])
def test_every_promised_output_equals_the_released_one(
    data, released_env, tmp_path_factory, request
):
    if data == "shared":
        request.getfixturevalue("shared")

    def gather(env):
        command = [sys.executable, "-m", "tests.released.outputs", data]
        done = run_process(
            [*command, tmp_path_factory.mktemp(data)], env | {"OMP_NUM_THREADS": "1"}
        )
        return json.loads(done.stdout)

    assert differences(gather({}), gather(released_env), tolerance=0) == []

"""The server against the real openpi-client, which pins NumPy 1 and so has its own environment."""

import json
import subprocess

import numpy as np
import pytest

from benchmarks.measure import peer
from robomix.serving import Policy
from robomix.serving.server import Server
from tests.support.runs import CHUNK, running, tiny_run, two_robots

CLIENT = """
import json, sys
import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

def connect():
    return WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]), api_key="sesame")

client, error = connect(), None
observation = {"state": np.full(5, 500.0), "prompt": "move", "step": np.int64(3)}
try:
    connect().infer({**observation, "state": np.full(5, np.nan)})
except RuntimeError as raised:
    error = str(raised)
broker = ActionChunkBroker(client, action_horizon=4)
print(json.dumps({
    "metadata": client.get_server_metadata(),
    "actions": client.infer(observation)["actions"].tolist(),
    "steps": [broker.infer(observation)["actions"].tolist() for _ in range(5)],
    "error": error,
}))
"""


@pytest.mark.skipif(not peer("openpi"), reason="needs the openpi peer environment")
def test_openpis_client_and_chunk_broker_work_unchanged(tmp_path):
    run = tiny_run(two_robots(tmp_path), tmp_path / "run")
    policy = Policy.load(run, "crane", method="tokens")
    with running(Server(policy, api_key="sesame")) as address:
        command = [peer("openpi").python, "-c", CLIENT, address.rpartition(":")[2]]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120)
    got = json.loads(done.stdout)
    wanted = policy.infer({"state": [500] * 5, "prompt": "move"})["actions"]
    assert (got["metadata"]["head"], got["metadata"]["chunk_size"]) == ("crane::position", CHUNK)
    np.testing.assert_array_equal(got["actions"], wanted)
    np.testing.assert_array_equal(got["steps"], wanted[[0, 1, 2, 3, 0]])
    assert "NaN or infinity" in got["error"]

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from robomix import ConfigError
from robomix.serving import Policy
from robomix.serving.keys import KeyMap
from robomix.serving.protocol import pack, unpack
from robomix.serving.server import Server
from tests.support.runs import CHUNK, running

GOOD = {"state": np.float32([0.1, 0.2, 0.3]), "prompt": "move", "dataset": "arm#0"}


def raw_array(data, dtype, shape):
    return {b"__ndarray__": True, b"data": data, b"dtype": dtype, b"shape": shape}


@pytest.fixture(scope="module")
def policy(run):
    return Policy.load(run, method="tokens")


@pytest.fixture(scope="module")
def address(policy):
    with running(Server(policy, max_message_bytes=2**22)) as address:
        yield address


def ask(client, observation):
    client.send(pack(observation))
    return unpack(client.recv(30))


def ask_once(address, observation, **options):
    with connect(address, **options) as client:
        client.recv(30)
        return ask(client, observation)


def test_metadata_comes_first_and_replies_have_openpis_form(address, policy):
    state = raw_array(GOOD["state"].astype(">f4").tobytes(), ">f4", [3])
    with connect(address) as client:
        metadata = msgpack.unpackb(client.recv(30))
        replies = []
        for _ in range(2):
            client.send(msgpack.packb(GOOD | {"state": state}))
            replies.append(msgpack.unpackb(client.recv(30)))
    assert metadata["heads"] == ["arm::joint", "crane::position"]
    wanted = policy.infer(GOOD)["actions"]
    assert replies[0]["actions"] == raw_array(wanted.tobytes(), "<f4", [CHUNK, 3])
    assert replies[0].keys() == {"actions", "policy_timing", "server_timing"}
    assert replies[1]["server_timing"].keys() == {"infer_ms", "prev_total_ms"}


MALFORMED = {
    "binary msgpack frame": "hello",
    "not msgpack": b"\xc1",
    "incomplete input": pack(GOOD)[:-3],
    "must be a map": pack([1, 2]),
    "no 'state'": pack({"dataset": "crane"}),
    "NaN or infinity": pack(GOOD | {"state": np.float32([0, np.inf, 0])}),
    "not finite": pack(GOOD | {"state": np.float64([1e300, 0, 0])}),
    "2 heads": pack(GOOD | {"dataset": None}),
    "dtype '|O'": pack(GOOD | {"state": raw_array(bytes(24), "|O", [3])}),
    "dtype 'f4,f4'": pack(GOOD | {"state": raw_array(bytes(24), "f4,f4", [3])}),
    "8 bytes do not match": pack(GOOD | {"state": raw_array(bytes(8), "<f4", [10**12])}),
    "values outside arrays": pack(GOOD | {"extra": [[None] * 1000] * 1001}),
}


@pytest.mark.parametrize("words", MALFORMED)
def test_a_malformed_message_gets_an_error_while_the_others_are_served(address, words):
    with connect(address) as other, connect(address) as client:
        other.recv(30), client.recv(30)
        client.send(MALFORMED[words])
        assert words in client.recv(30)
        with pytest.raises(ConnectionClosedError) as closed:
            client.recv(30)
        assert closed.value.rcvd.code == 1011
        assert ask(other, GOOD)["actions"].shape == (CHUNK, 3)


@given(st.integers(0, len(pack(GOOD)) - 1), st.binary(max_size=4))
def test_a_damaged_message_unpacks_or_is_refused_clearly(place, noise):
    message = pack(GOOD)
    try:
        unpack(message[:place] + noise + message[place + 1 :])
    except ConfigError as error:
        assert "not msgpack" in str(error)


def test_an_oversized_message_closes_only_its_own_connection(address):
    with pytest.raises(ConnectionClosedError):
        ask_once(address, GOOD | {"extra": np.zeros(2**22, np.uint8)})
    assert "actions" in ask_once(address, GOOD)


def test_clients_at_once_each_get_their_own_answers_despite_a_silent_one(address, policy):
    observations = [GOOD | {"dataset": "crane", "state": [100.0 * n] * 5} for n in range(6)]
    host, port = address.removeprefix("ws://").split(":")
    with socket.create_connection((host, port)), ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda sent: ask_once(address, sent), observations))
    for sent, reply in zip(observations, replies, strict=True):
        np.testing.assert_array_equal(reply["actions"], policy.infer(sent)["actions"])


def test_a_crash_in_the_policy_is_logged_and_keeps_its_details_from_the_client(
    address, monkeypatch, caplog
):
    with monkeypatch.context() as patch, connect(address) as client:
        patch.setattr("robomix.policy.Policy.generate_tokens", lambda *_, **__: {}["secret"])
        client.recv(30)
        client.send(pack(GOOD))
        answer = client.recv(30)
    assert "KeyError" in answer and "secret" not in answer and "secret" in caplog.text
    assert "actions" in ask_once(address, GOOD)


def test_an_api_key_guards_all_but_the_health_check(policy):
    with running(Server(policy, api_key="sesame")) as address:
        for headers in ({}, {"Authorization": "Api-Key sesam"}, {"Authorization": "sesame"}):
            with pytest.raises(InvalidStatus, match="401"):
                ask_once(address, GOOD, additional_headers=headers)
        right = {"Authorization": "Api-Key sesame"}
        assert "actions" in ask_once(address, GOOD, additional_headers=right)
        health = HTTPConnection(address.removeprefix("ws://"), timeout=30)
        health.request("GET", "/healthz")
        assert health.getresponse().status == 200


def test_a_page_of_another_site_is_refused(address):
    with pytest.raises(InvalidStatus, match="403"):
        ask_once(address, GOOD, origin="https://pages.example")
    assert "actions" in ask_once(address, GOOD, origin=address.replace("ws", "http"))


def test_a_key_map_joins_a_state_and_names_cameras():
    pairs = ["state=observation/joints,observation/gripper", "camera1=observation/wrist"]
    keys = KeyMap.parse(pairs, prompt="wave")
    flat = {"observation/joints": [1, 2], "observation/gripper": 3, "observation/wrist": "image"}
    nested = {"observation": {"joints": [1, 2], "gripper": [3], "wrist": "image"}}
    for observation in map(keys.apply, (flat, nested)):
        assert observation["state"].tolist() == [1, 2, 3]
        assert (observation["images"], observation["prompt"]) == ({"camera1": "image"}, "wave")
    with pytest.raises(ConfigError, match="no 'observation/joints'"):
        keys.apply({"state": [1]})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--key", "state"], "ROLE=KEY"),
        (["--key", "stat=qpos"], "Did you mean 'state'"),
        (["--key", "prompt=a,b"], "only the state"),
        (["--api-key", ""], "API key"),
        (["--head", "nobody"], "no robot dataset or head"),
    ],
)
def test_the_command_refuses_a_wrong_call(cli, run, options, words):
    outcome = cli("serve", run, "--port", 0, *options)
    assert outcome.code == 2 and words in outcome.err


def test_the_command_names_a_port_that_is_taken(cli, run, address):
    outcome = cli("serve", run, "--port", address.rpartition(":")[2])
    assert outcome.code == 2 and "Choose another --host or --port" in outcome.err


def test_the_command_serves_on_loopback_until_it_is_stopped(run):
    options = ["--port", "0", "--head", "crane", "--key", "state=qpos", "--prompt", "move"]
    command = [sys.executable, "-m", "robomix", "serve", run, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert address.startswith("ws://127.0.0.1:")
            assert ask_once(address, {"qpos": [500] * 5})["actions"].shape == (CHUNK, 3)
        finally:
            server.terminate()
    assert server.returncode == 0

"""Which picture reaches which slot of the network, and what a client is told about its robot."""

import json

import numpy as np
import pytest
from PIL import Image
from websockets.sync.client import connect

import robomix
from robomix import ConfigError, Mixture, RobomixWarning, Stream
from robomix.serving import KeyMap, Policy
from robomix.serving.protocol import pack
from robomix.serving.server import Server
from tests.support.cameras import add_embedded_images, add_video
from tests.support.datasets import make_dataset, write_mixture
from tests.support.runs import CHUNK, replaying, running, tiny_run
from tests.support.video import numbered_frame, read_number

ARM = {"state": [0.1, 0.2, 0.3], "prompt": "move the block"}
TAGS = {"robot_type": "arm", "control_mode": "joint"}
RECORDED, TRAINED = (48, 96), (24, 32)
FRONT, SIDE, WRIST = (f"observation.images.{name}" for name in ("front", "side", "wrist"))
JOINTS = ["pan", "lift", "grip"]
NUMBERS = {"front": 1, "side": 2, "wrist": 3}


def filmed(root, *keys, **recording):
    names = {"action": JOINTS, "observation.state": JOINTS}
    make_dataset(root, lengths=(4, 4, 4), names=names, **recording)
    for camera, key in enumerate(keys):
        (add_video if key == FRONT else add_embedded_images)(root, key, camera, size=RECORDED)
    return {"root": root, **TAGS, **in_slots(*keys)}


def in_slots(*keys):
    return {"data_features_name_mapping": {f"camera{slot}": key for slot, key in enumerate(keys)}}


@pytest.fixture(scope="module")
def rigs(tmp_path_factory):
    """One head of two datasets, whose wrist camera is in the second slot and in the first."""
    folder = tmp_path_factory.mktemp("rigs")
    entries = [filmed(folder / "lab", FRONT, WRIST), filmed(folder / "home", WRIST, SIDE, fps=10)]
    mixture = write_mixture(folder / "m.json", entries)
    return Policy.load(tiny_run(mixture, folder / "run", image_size=list(TRAINED))), mixture


def given(policy, images, **more):
    """The network's images `(slots, height, width, 3)` and their mask, for one observation."""
    with replaying({"actions": np.zeros((1, CHUNK, 3))}) as seen:
        policy.infer(ARM | {"images": images} | more)
    return np.asarray(seen["images"][0]), np.asarray(seen["image_mask"][0])


def slots(policy, *names, without=(), **more):
    """The camera whose picture each slot got."""
    images = {name: numbered_frame(NUMBERS.get(name, 9), RECORDED) for name in names}
    images |= dict.fromkeys(without)
    shown = {number: name for name, number in NUMBERS.items()}
    pictures, mask = given(policy, images, **more)
    return [shown[read_number(p)] if used else None for p, used in zip(pictures, mask, strict=True)]


@pytest.mark.parametrize("wanted", [["front", "wrist"], ["wrist", "side"]])
def test_by_head_cameras_take_the_slots_of_the_dataset_that_has_them(rigs, wanted):
    assert slots(rigs[0], *reversed(wanted), dataset="arm::joint") == wanted


def test_a_camera_that_could_take_two_slots_needs_its_dataset(rigs):
    with pytest.raises(ConfigError, match=r"different slots.*lab, home"):
        slots(rigs[0], "wrist")
    assert slots(rigs[0], "wrist", without=["front"], dataset="lab") == [None, "wrist"]
    assert slots(rigs[0], "wrist", without=["side"], dataset="home") == ["wrist", None]


def test_extra_cameras_are_ignored_with_a_warning(rigs):
    with pytest.warns(RobomixWarning, match="not trained with the cameras 'cam_low'"):
        assert slots(rigs[0], "cam_low", "front", "wrist") == ["front", "wrist"]


def test_an_unknown_camera_in_place_of_a_trained_one_is_refused(rigs):
    with pytest.raises(ConfigError, match=rf"trained with {WRIST}, but .* has 'hand' instead"):
        slots(rigs[0], "front", "hand")


def test_a_trained_camera_is_masked_only_when_the_client_says_so(rigs):
    with pytest.raises(ConfigError, match=rf"trained with {WRIST}.*--key camera1=none"):
        slots(rigs[0], "front")
    with pytest.raises(ConfigError, match=rf"trained with {FRONT}, {WRIST}"):
        slots(rigs[0], dataset="lab")
    assert slots(rigs[0], "front", without=["wrist"]) == ["front", None]
    keys = KeyMap.parse(["camera0=top", "camera1=none"])
    images = keys.apply({"top": numbered_frame(1, RECORDED)})["images"]
    assert given(rigs[0], images, dataset="lab")[1].tolist() == [True, False]


def test_a_black_placeholder_is_masked_as_in_training(rigs):
    images = {"front": numbered_frame(1, RECORDED), "wrist": np.zeros((*RECORDED, 3), np.uint8)}
    assert given(rigs[0], images)[1].tolist() == [True, False]


def test_the_metadata_names_joints_cameras_and_the_rate(rigs):
    policy, mixture = rigs
    lab = {"action_names": JOINTS, "state_names": JOINTS, "cameras": [FRONT, WRIST], "fps": 30}
    home = lab | {"cameras": [WRIST, SIDE], "fps": 10}
    assert policy.metadata["interfaces"] == {"lab": lab, "home": home}
    assert {key: policy.metadata[key] for key in lab} == lab | {"cameras": None, "fps": None}
    chosen = Policy.load(mixture.parent / "run", "home").metadata
    assert {key: chosen[key] for key in home} == home
    assert json.loads(json.dumps(chosen)) == chosen


def test_the_metadata_lists_chosen_joints_in_the_order_of_the_replies(tmp_path):
    entry = filmed(tmp_path / "arm") | {"action_index": [2, 0], "state_index": [2, 1]}
    mixture = write_mixture(tmp_path / "m.json", [entry], action_freq=15)
    metadata = Policy.load(tiny_run(mixture, tmp_path / "run")).metadata
    assert (metadata["action_names"], metadata["state_names"]) == (["pan", "grip"], JOINTS[1:])
    assert (metadata["cameras"], metadata["fps"]) == ([], 15)


def test_a_policy_takes_upright_images_and_says_what_training_corrected(rigs, tmp_path):
    options = {"rotate": 90, "channels": "bgr"}
    entry = filmed(tmp_path / "arm", WRIST) | {"camera_options": {"wrist": options}}
    file = write_mixture(tmp_path / "m.json", [entry])
    policy = Policy.load(tiny_run(file, tmp_path / "run", image_size=list(TRAINED)))
    assert policy.metadata["image_convention"] == "upright_rgb"
    assert policy.metadata["camera_options"] == {"arm": {WRIST: options}}
    assert rigs[0].metadata["camera_options"] == {}
    mixture = Mixture.open(file, chunk_size=CHUNK)
    trained, upright = (
        next(Stream(mixture, policy.bundle, batch_size=1, image_size=size))["images"][0, 0]
        for size in (TRAINED, RECORDED[::-1])
    )
    np.testing.assert_array_equal(given(policy, {"wrist": upright})[0][0], trained)


def test_served_pictures_are_the_streams(rigs):
    policy, file = rigs
    mixture = Mixture.open(file, chunk_size=CHUNK)
    batch, recorded = (
        next(Stream(mixture, policy.bundle, batch_size=8, image_size=size))
        for size in (TRAINED, RECORDED)
    )
    assert set(batch["dataset"]) == {"lab", "home"}
    for name, sent, wanted in zip(
        batch["dataset"], recorded["images"], batch["images"], strict=True
    ):
        np.testing.assert_array_equal(given(policy, list(sent), dataset=name)[0], wanted)


@pytest.mark.parametrize("dark_edges", [False, True])
def test_a_picture_that_the_client_letterboxed_is_not_shrunk_again(rigs, dark_edges):
    picture = np.random.default_rng(0).integers(1, 256, (*RECORDED, 3), np.uint8)
    if dark_edges:
        picture[:6] = picture[-6:] = 0
    wanted = np.zeros((*TRAINED, 3), np.uint8)
    wanted[4:20] = Image.fromarray(picture).resize((32, 16), Image.Resampling.BILINEAR)
    # Upright, so that its bars would otherwise halve the picture.
    boxed = np.pad(picture, [(48, 48), (0, 0), (0, 0)])
    for sent in (picture, boxed, wanted):
        np.testing.assert_array_equal(given(rigs[0], [sent, sent], dataset="lab")[0][0], wanted)


def test_a_run_serves_its_own_slots_and_not_those_of_the_fit(tmp_path):
    entry = filmed(tmp_path / "arm", FRONT, WRIST)
    robomix.fit(Mixture.open({"datasets": [entry]}, CHUNK), 100, 400).save(tmp_path / "bundle")
    swapped = write_mixture(tmp_path / "m.json", [entry | in_slots(WRIST, FRONT)])
    run = tiny_run(swapped, tmp_path / "run", bundle=tmp_path / "bundle", image_size=list(TRAINED))
    assert slots(Policy.load(run), "front", "wrist") == ["wrist", "front"]


FLOODS = {
    "10,000,000 cameras": lambda: np.zeros((10_000_000, 1, 1, 3), np.uint8),
    "1,000,000,000 cameras": lambda: np.zeros((10**9, 0, 0, 3), np.uint8),
    "101 cameras": lambda: {f"camera{n}": np.zeros((1, 1, 3), np.uint8) for n in range(101)},
    "a side can be at most 8,192": lambda: {"front": np.zeros((1, 1_000_000, 3), np.uint8)},
}


@pytest.mark.parametrize("words", FLOODS)
def test_too_many_or_too_long_images_are_refused_before_any_is_resized(rigs, monkeypatch, words):
    resized = []
    monkeypatch.setattr("robomix.serving.arrays.letterbox", lambda *a: resized.append(a))
    with running(Server(rigs[0])) as address, connect(address) as client:
        client.recv(30)
        client.send(pack(ARM | {"images": FLOODS[words]()}))
        assert words in client.recv(30)
    assert not resized

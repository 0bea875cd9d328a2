import shutil
from io import BytesIO

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.nn.modules.module import register_module_forward_pre_hook

from robomix import ConfigError, DataError, Mixture, Stream
from robomix.serving import Policy
from tests.support.cameras import add_embedded_images, frame_number
from tests.support.datasets import make_dataset, write_mixture
from tests.support.runs import CHUNK, replaying, tiny_run
from tests.support.video import numbered_png

ARM = {"state": [0.1, 0.2, 0.3], "prompt": "move the block"}
CRANE = {"state": [500.0, 510, 520, 530, 540], "prompt": "move the block", "dataset": "crane"}


def stored(root, column, episode):
    """An episode's column, straight from its parquet file."""
    table = pq.read_table(root / "data", filters=[("episode_index", "=", int(episode))])
    return np.array(table[column].to_pylist())


def places(batch):
    return zip(batch["dataset"], batch["episode"], batch["frame"], strict=True)


@pytest.mark.parametrize(("method", "tolerance"), [("flow", 1e-5), ("tokens", 0.1)])
def test_a_network_that_gives_its_targets_yields_the_stored_actions(
    run, mixture_file, method, tolerance
):
    policy = Policy.load(run, method=method)
    mixture = Mixture.open(mixture_file, chunk_size=CHUNK)
    batch = next(Stream(mixture, policy.bundle, batch_size=24, image_size=None))
    assert set(batch["dataset"]) == {"arm#0", "arm#1", "crane"}
    observations, wanted = [], []
    for name, episode, frame in places(batch):
        root = mixture_file.parent / name.partition("#")[0]
        state = stored(root, "observation.state", episode)[frame]
        observations.append({"state": state, "prompt": "move the block", "dataset": name})
        actions = stored(root, "action", episode)
        chunk = actions[np.minimum(np.arange(frame, frame + CHUNK), len(actions) - 1)]
        wanted.append(chunk[:, [0, 1, 3]] if name == "crane" else chunk)

    with replaying(batch) as seen:
        replies = policy.infer_batch(observations)

    for key in ("head", "prompt", "state", "state_dim_mask", "action_dim_mask"):
        np.testing.assert_array_equal(seen[key], batch[key])
    for name, reply, chunk in zip(batch["dataset"], replies, wanted, strict=True):
        unit = 200 if name == "crane" else 1
        np.testing.assert_allclose(reply["actions"], chunk, atol=tolerance * unit, rtol=0)


@pytest.mark.parametrize("method", ["flow", "tokens"])
def test_the_same_seed_gives_the_same_actions_with_or_without_a_warm_up(run, method):
    policies = [Policy.load(run, method=method, temperature=1, seed=seed) for seed in (1, 1, 2)]
    policies[0].warm_up()
    first, again, other = (policy.infer(CRANE)["actions"] for policy in policies)
    assert first.shape == (CHUNK, 3) and first.dtype == np.float32
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("method", ["flow", "tokens"])
@pytest.mark.parametrize(
    ("waiting", "observations", "most_weights", "expected"),
    [
        ("PASSIVE", 1, 10**7, 1),
        ("PASSIVE", 2, 10**7, 2),
        ("PASSIVE", 1, 10, 2),
        ("ACTIVE", 1, 10**7, 2),
    ],
)
def test_a_small_policy_answers_one_observation_on_one_thread(
    run, monkeypatch, request, method, waiting, observations, most_weights, expected
):
    monkeypatch.setenv("OMP_WAIT_POLICY", waiting)
    monkeypatch.setattr("robomix.serving.network._MOST_WEIGHTS_ON_ONE_THREAD", most_weights)
    policy = Policy.load(run, method=method, device="cpu")
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(2)
    seen = set()
    with register_module_forward_pre_hook(lambda *_: seen.add(torch.get_num_threads())):
        policy.infer_batch([CRANE] * observations)
    assert seen == {expected} and torch.get_num_threads() == 2


def test_a_head_is_chosen_by_dataset_by_key_or_by_tags(run):
    choices = [{"head": head} for head in ("arm#1", "arm", "arm::joint")]
    choices.append({"robot_type": "arm", "control_mode": "joint"})
    chunks = [Policy.load(run, **choice).infer(ARM)["actions"] for choice in choices]
    chunks.append(Policy.load(run, "crane").infer(ARM | {"dataset": b"arm#0"})["actions"])
    assert all(np.array_equal(chunk, chunks[0]) for chunk in chunks)


def test_with_several_heads_and_no_choice_the_error_lists_them(run):
    with pytest.raises(ConfigError, match=r"arm::joint \(arm#0, arm#1\), crane::position"):
        Policy.load(run).infer(ARM)


def test_a_head_whose_datasets_order_columns_differently_needs_a_dataset(tmp_path):
    entry = {"root": make_dataset(tmp_path / "a"), "robot_type": "r", "control_mode": "m"}
    entries = [entry, entry | {"name": "mirrored", "action_index": [2, 1, 0]}]
    run = tiny_run(write_mixture(tmp_path / "m.json", entries), tmp_path / "run")
    with pytest.raises(ConfigError, match="name one of them: a, mirrored"):
        Policy.load(run, "r::m")
    plain, mirrored = (Policy.load(run, name).infer(ARM)["actions"] for name in ("a", "mirrored"))
    np.testing.assert_array_equal(plain, mirrored[:, ::-1])


def test_the_kept_dimensions_of_a_state_are_enough(run):
    whole = Policy.load(run).infer(CRANE)
    kept = Policy.load(run).infer(CRANE | {"state": [500.0, 520, 540]})
    np.testing.assert_array_equal(whole["actions"], kept["actions"])


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"state": None}, ConfigError, "no 'state'"),
        ({"state": [1, 2]}, ConfigError, "has 2 values, but crane .* has 5, or the 3"),
        ({"state": ["1"] * 5}, ConfigError, "array of numbers"),
        ({"state": [[1, 2], [3]]}, ConfigError, "array of numbers"),
        ({"state": np.ones((2, 5))}, ConfigError, r"shape \(2, 5\)"),
        ({"state": [1, np.nan, 1, 1, 1]}, DataError, r"NaN or infinity at index \[1\]"),
        ({"state": [1e300] * 5}, DataError, "not finite"),
        ({"prompt": None}, ConfigError, "no 'prompt'"),
        ({"prompt": 3}, ConfigError, "prompt must be text"),
        ({"prompt": b"\xff"}, ConfigError, "UTF-8"),
        ({"prompt": "go " * 2000}, ConfigError, "6,000 characters"),
        ({"dataset": "crame"}, ConfigError, "Did you mean 'crane'"),
        ({"dataset": ["crane"]}, ConfigError, "dataset must be text"),
    ],
)
def test_a_bad_observation_is_refused_by_name(run, change, error, words):
    with pytest.raises(error, match=words):
        Policy.load(run).infer(CRANE | change)


@pytest.mark.parametrize("state", [[1, 2], [1, np.nan, 1, 1, 1], [1e300] * 5])
def test_the_error_of_a_bad_observation_has_its_robots_dataset(run, state):
    with pytest.raises((ConfigError, DataError)) as raised:
        Policy.load(run).infer(CRANE | {"state": state})
    assert raised.value.dataset == "crane"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"head": "craen"}, "Did you mean 'crane'"),
        ({"robot_type": "arm"}, "both robot_type and control_mode"),
        ({"method": "token"}, "Did you mean 'tokens'"),
        ({"temperature": float("nan")}, "temperature"),
        ({"device": "abacus"}, "Cannot use the device"),
    ],
)
def test_a_wrong_option_is_refused_on_loading(run, options, words):
    with pytest.raises(ConfigError, match=words):
        Policy.load(run, **options)


@pytest.fixture(scope="module")
def watching(tmp_path_factory):
    """A run with two cameras and a history of three, and one of its batches."""
    folder = tmp_path_factory.mktemp("watching")
    root = make_dataset(folder / "arm", lengths=(4, 4, 4))
    for camera, name in enumerate(["front", "wrist"]):
        add_embedded_images(root, f"observation.images.{name}", camera)
    mixture = write_mixture(folder / "m.json", [root], n_obs_history=3)
    policy = Policy.load(tiny_run(mixture, folder / "run", image_size=[32, 32]))
    opened = Mixture.open(mixture, chunk_size=CHUNK)
    batch = next(Stream(opened, policy.bundle, batch_size=8, image_size=(32, 32)))
    shutil.move(root, folder / "gone")
    return policy, batch, folder / "gone"


def picture(episode, frame, camera):
    return np.asarray(
        Image.open(BytesIO(numbered_png(frame_number(episode, frame, camera), (48, 64))))
    )


@pytest.mark.parametrize(
    "arrange",
    [
        lambda front, wrist: {"wrist": wrist, "observation.images.front": front},
        lambda front, wrist: {"camera0": front.transpose(0, 3, 1, 2), "camera1": wrist / 255},
        lambda front, wrist: [front, wrist],
        lambda front, wrist: np.stack([front, wrist], axis=1),
    ],
)
def test_histories_and_images_reach_the_network_as_in_training(watching, arrange):
    policy, batch, root = watching
    observations = []
    for _, episode, frame in places(batch):
        frames = range(max(frame - 2, 0), frame + 1)
        views = (np.stack([picture(episode, f, camera) for f in frames]) for camera in (0, 1))
        state = stored(root, "observation.state", episode)[frames]
        observations.append({"state": state, "prompt": "move the block", "images": arrange(*views)})
    with replaying(batch) as seen:
        policy.infer_batch(observations)
    assert batch["history_is_pad"].any()
    for key in ("state", "history_is_pad", "images", "image_mask"):
        np.testing.assert_array_equal(seen[key], batch[key])


def test_a_history_is_not_left_out_by_mistake(watching):
    policy, seen = watching[0], ARM | {"images": [picture(0, 0, 0), picture(0, 0, 1)]}
    with pytest.raises(ConfigError, match=r"3 steps of history.*\(1, dims\)"):
        policy.infer(seen)
    with pytest.raises(ConfigError, match=r"history of 3 steps, but images\['camera0'\] has 1"):
        policy.infer(seen | {"state": [ARM["state"]] * 3})
    assert policy.infer(seen | {"state": [ARM["state"]]})["actions"].shape == (CHUNK, 3)


@pytest.mark.parametrize(
    ("images", "words"),
    [
        ({"frnt": np.zeros((8, 8, 3), np.uint8)}, "Did you mean 'front'"),
        ({"front": "picture.png"}, "array of numbers"),
        ({"front": np.zeros((8, 8), np.uint8)}, r"shape \(8, 8\)"),
        ({"front": np.zeros((8, 0, 3), np.uint8)}, "not an image"),
        ({"front": np.full((8, 8, 3), np.nan)}, "between 0 and 1"),
    ],
)
def test_a_bad_image_is_refused_by_name(watching, images, words):
    with pytest.raises((ConfigError, DataError), match=words):
        watching[0].infer(ARM | {"state": [ARM["state"]], "images": images})

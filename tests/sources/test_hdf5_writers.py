"""Each writer's HDF5 files are read as it meant them, and as before under the first conventions."""

import numpy as np
import pytest

import robomix
from robomix.base import limits
from robomix.cli import main
from robomix.sources import open_root
from tests.support.formats import encoded, write_hdf5, write_hdf5_files
from tests.support.sources import episodes
from tests.support.streams import fitted

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.filterwarnings("ignore::robomix.RobomixWarning")

SIZE = (32, 48)
UPRIGHT = np.zeros((*SIZE, 3), np.uint8)
UPRIGHT[:16, :16] = 250, 40, 0
FRAMES = 4


def numbers(width, seed=0):
    return np.random.default_rng(seed).random((FRAMES, width), np.float32)


def entry_of(root, **fields):
    return robomix.Mixture.open({"datasets": [{"root": root, **fields}]}).robots[0]


def shown(root, size=SIZE, **fields):
    """The first camera's images, in a batch that has every frame."""
    stream = robomix.Stream(*fitted([{"root": root, **fields}]), 4 * FRAMES, image_size=size)
    return next(stream)["images"][:, 0].astype(int)


def assert_all_show(images, expected):
    assert np.abs(images - expected).mean(axis=(1, 2, 3)).max() < 3


def write_libero(path, convention, image):
    demo = {"actions": numbers(7), "obs.agentview_rgb": np.stack([image] * FRAMES)}
    with h5py.File(write_hdf5(path, [demo]), "a") as file:
        file["data"].attrs["macros_image_convention"] = convention
    return path


def opencv_jpegs():
    """What `cv2.imencode` makes of RGB arrays."""
    return np.array([encoded(UPRIGHT[..., ::-1], "jpeg")] * FRAMES)


def write_aloha(path, *, compress, images, seed=0):
    with h5py.File(path, "w") as file:
        file.attrs["compress"] = compress
        file["action"], file["base_action"] = numbers(14, seed), numbers(2, seed + 1)
        file["observations/qpos"], file["observations/images/top"] = numbers(14, 9), images


def test_libero_is_turned_upright_unless_that_is_undone(tmp_path):
    stored = UPRIGHT[::-1, ::-1]
    path = write_libero(tmp_path / "a.hdf5", "opengl", stored)
    assert entry_of(path).corrections == {"obs.agentview_rgb": {"rotate": 180}}
    assert_all_show(shown(path), UPRIGHT)
    assert_all_show(shown(path, camera_options={"agentview_rgb": {"rotate": 180}}), UPRIGHT)
    assert_all_show(shown(path, camera_options={"agentview_rgb": {"rotate": 0}}), stored)
    assert_all_show(shown(path, conventions=1), stored)
    assert_all_show(shown(write_libero(tmp_path / "b.hdf5", "opencv", UPRIGHT)), UPRIGHT)


def test_only_the_compressed_files_of_an_aloha_folder_get_red_and_blue_exchanged(tmp_path):
    padded = opencv_jpegs().view(np.uint8).reshape(FRAMES, -1)
    write_aloha(tmp_path / "episode_0.hdf5", compress=True, images=padded)
    assert_all_show(shown(tmp_path, conventions=1), UPRIGHT[..., ::-1])
    assert_all_show(
        shown(tmp_path, camera_options={"top": {"channels": "rgb"}}), UPRIGHT[..., ::-1]
    )
    write_aloha(tmp_path / "episode_1.hdf5", compress=False, images=[UPRIGHT] * FRAMES, seed=2)
    plain = np.array([encoded(UPRIGHT, "jpeg")] * FRAMES)
    write_aloha(tmp_path / "episode_2.hdf5", compress=False, images=plain, seed=4)
    assert_all_show(shown(tmp_path), UPRIGHT)


def test_robotwins_jpegs_get_red_and_blue_exchanged(tmp_path):
    with h5py.File(tmp_path / "episode0.hdf5", "w") as file:
        file["joint_action/vector"] = numbers(14)
        file["observation/head_camera/rgb"] = opencv_jpegs()
    mapping = {"actions": "joint_action.vector"}
    assert_all_show(shown(tmp_path, data_features_name_mapping=mapping), UPRIGHT)


def test_mobile_alohas_base_joins_the_actions(tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5", compress=False, images=[UPRIGHT] * FRAMES)
    joined = np.hstack([numbers(14), numbers(2, 1)])
    np.testing.assert_array_equal(entry_of(tmp_path).values("actions"), joined)
    assert entry_of(tmp_path, conventions=1).action_dim == 14
    assert entry_of(tmp_path, data_features_name_mapping={"actions": "action"}).action_dim == 14


@pytest.mark.parametrize(
    ("observed", "state"),
    [
        ("obs.actions obs.cube_positions obs.joint_pos obs.joint_vel", "obs.joint_pos"),
        ("obs.eef_pos obs.eef_quat obs.gripper_pos", "obs.eef_pos obs.eef_quat obs.gripper_pos"),
        ("obs", "obs"),
        ("obs.object", ""),
        ("", ""),
    ],
)
def test_isaac_labs_state_is_never_the_one_after_the_action(tmp_path, observed, state):
    after = "states.articulation.robot.joint_position"
    demo = {name: numbers(3) for name in ["actions", after, *observed.split()]}
    path = write_hdf5(tmp_path / "a.hdf5", [demo])
    assert [column.name for column in entry_of(path).roles.state.columns] == state.split()
    assert [column.name for column in entry_of(path, conventions=1).roles.state.columns] == [after]


def test_the_shared_recordings_are_right_by_default(shared):
    faults = shared / "faults"
    for root in (faults / "libero_turned/open_drawer_demo.hdf5", faults / "mobile_aloha"):
        image = shown(root, (64, 64))[0]
        red, _, blue = image[32, 32]
        assert red > blue + 100
        assert image[:4, 32:].mean() > image[-4:, 32:].mean()
    assert entry_of(faults / "mobile_aloha").action_dim == 16
    [column] = entry_of(faults / "isaac_lab/lift.hdf5").roles.state.columns
    assert column.name == "obs.joint_pos"


@pytest.mark.parametrize("is_one_episode", [False, True])
def test_a_link_to_a_file_without_a_suffix_opens(tmp_path, is_one_episode):
    if is_one_episode:
        written = write_hdf5_files(tmp_path, episodes()[:1]) / "episode_0.hdf5"
    else:
        written = write_hdf5(tmp_path / "a.hdf5", episodes()[:1])
    (link := tmp_path / "lift.hdf5").symlink_to(written.rename(tmp_path / "9f86d081884c7d65"))
    for root in (link, f"{tmp_path}/*.hdf5"):
        entry = entry_of(root)
        assert (entry.name, entry.whole.episodes.tolist()) == ("lift.hdf5", [0])
        np.testing.assert_array_equal(entry.values("actions"), episodes()[0]["action"])


def test_an_episode_that_memory_cannot_work_on_is_a_fault(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.create_dataset("data/demo_0/action", (10**7, 14), "f4", chunks=(1024, 14))
    # The array itself would fit.
    monkeypatch.setattr(limits, "memory", lambda: 2**30)
    [fault] = open_root(tmp_path / "a.hdf5").read([0], ["action"])
    assert "data/demo_0/action" in fault.message
    assert "GiB of memory" in fault.message


def test_a_command_that_runs_out_of_memory_says_so(tmp_path, monkeypatch, capsys):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr(robomix.Mixture, "open", exhausted)
    with pytest.raises(SystemExit, match="1"):
        main(["plan", str(tmp_path)])
    assert "ran out of memory" in capsys.readouterr().err


def test_running_out_of_memory_while_reading_is_a_fault(tmp_path, monkeypatch):
    source = open_root(write_hdf5(tmp_path / "a.hdf5", episodes()))

    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(h5py.Dataset, "__getitem__", exhausted)
    [fault] = source.read([0], ["action"])
    assert "a.hdf5 has an array that does not fit in memory" in fault.message

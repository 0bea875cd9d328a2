import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

import robomix
from robomix.sources import open_root
from tests.support.formats import encoded, write_hdf5, write_hdf5_files
from tests.support.sources import CAMERA, LENGTHS, episodes

h5py = pytest.importorskip("h5py")


def opened(root, **fields):
    config = {"datasets": [{"root": root, **fields}], "val_split_ratio": 0}
    return robomix.Mixture.open(config).robots[0]


def test_demos_keep_their_numbers_and_a_mask_selects_them(tmp_path):
    path = write_hdf5(tmp_path / "a.hdf5", episodes(), [10, 2, 1, 30, 4], {"valid": [30, 2, 77]})
    assert opened(path).whole.episodes.tolist() == [1, 2, 4, 10, 30]
    with pytest.warns(match="mask/valid lists data/demo_77, which the file does not"):
        entry = opened(path, split="valid")
    assert (entry.whole.episodes.tolist(), entry.fps) == ([2, 30], 10)
    np.testing.assert_array_equal(entry.values("actions")[:7], episodes()[1]["action"])
    with pytest.raises(robomix.ConfigError, match=r"no mask/val\..*Did you mean 'valid'"):
        opened(path, split="val")


def test_a_folder_of_files_with_the_same_numbers_counts_from_0(tmp_path):
    for name, part in (("task_10", episodes()[:2]), ("task_9", episodes()[2:])):
        write_hdf5(tmp_path / f"{name}.hdf5", part)
    assert list(open_root(tmp_path).info.lengths.values()) == [*LENGTHS[2:], *LENGTHS[:2]]
    assert robomix.Mixture.open({"datasets": [{"root": f"{tmp_path}/*.hdf5"}]}).names == [
        "task_10.hdf5",
        "task_9.hdf5",
    ]


def test_liberos_instruction_and_no_simulator_state(tmp_path):
    names = ("actions", "states", "obs.joint_states", "next_obs.joint_states")
    demo = dict.fromkeys(names, np.ones((3, 2)))
    demo |= {
        f"{o}.{c}_rgb": np.zeros((3, 8, 8, 3), "u1")
        for o in ("obs", "next_obs")
        for c in ("hand", "top")
    }
    with h5py.File(path := write_hdf5(tmp_path / "a.h5", [demo]), "a") as file:
        file["data"].attrs["problem_info"] = json.dumps({"language_instruction": "open the drawer"})
    with pytest.warns(
        match=r"the state is empty\. It could be taken from obs\.joint_states\. To confirm"
    ):
        entry = opened(path)
    assert entry.prompts([0]) == ["open the drawer"]
    assert list(entry.cameras.values()) == ["obs.top_rgb", "obs.hand_rgb"]


@pytest.mark.parametrize("form", ["padded", "ragged", "strings", "floats", "channels first"])
def test_alohas_files_with_pictures_in_any_form(tmp_path, form):
    frames, key = episodes()[0][CAMERA], "observations/images/top"
    cells = [encoded(frame, "jpeg") for frame in frames]
    with h5py.File(tmp_path / "episode_7.hdf5", "w") as file:
        file["action"] = file["observations/qpos"] = file["observations/qvel"] = np.ones((12, 14))
        file["compress_len"], file["instruction"] = np.ones((1, 12)), "fold"
        if form == "ragged":
            ragged = file.create_dataset(key, (12,), h5py.vlen_dtype(np.uint8))
            for number, cell in enumerate(cells):
                ragged[number] = np.frombuffer(cell, np.uint8)
        else:
            file[key] = {
                "padded": np.array(cells).view(np.uint8).reshape(12, -1),
                "strings": np.array(cells),
                "floats": frames / 255,
                "channels first": frames.transpose(0, 3, 1, 2),
            }[form]
    entry = opened(tmp_path)
    assert (entry.state_dim, entry.fps, entry.prompts([11])) == (14, None, ["fold"])
    shown = np.array([*entry.source.clip(7, "observations.images.top").read([3, 9], (48, 64))], int)
    assert np.abs(shown - frames[[3, 9]]).mean() < (
        0.01 if form in ("floats", "channels first") else 3
    )


@pytest.mark.parametrize("kind", ["link", "link behind a soft one", "storage", "virtual"])
def test_what_leads_outside_the_file_is_refused(tmp_path, kind):
    other = write_hdf5(tmp_path / "other.hdf5", episodes())
    (tmp_path / "secret").write_bytes(bytes(1000))
    with h5py.File(path := write_hdf5(tmp_path / "a.hdf5", episodes()), "a") as file:
        demo = file["data/demo_1"]
        del demo["observation/state"]
        if kind == "storage":
            external = [(str(tmp_path / "secret"), 0, 1000)]
            demo.create_dataset("observation/state", (7, 2), "f4", external=external)
        elif kind == "virtual":
            layout = h5py.VirtualLayout((7, 2), "f4")
            layout[:] = h5py.VirtualSource(str(other), "data/demo_1/observation/state", (7, 2))
            demo.create_virtual_dataset("observation/state", layout)
        else:
            link = h5py.ExternalLink(str(other), "data/demo_1/observation/state")
            file["outside" if "soft" in kind else "data/demo_1/observation/state"] = link
            if "soft" in kind:
                demo["observation/state"] = h5py.SoftLink("/outside")
    with pytest.raises(robomix.DataError, match=r"a\.hdf5: .* leads outside the file"):
        opened(path).values("state")


def test_a_file_that_is_cut_short_faults_its_own_episode(tmp_path):
    path = write_hdf5_files(tmp_path, episodes()) / "episode_3.hdf5"
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(robomix.DataError, match=r"episode 3 .*episode_3\.hdf5 is unreadable"):
        opened(tmp_path)
    assert opened(tmp_path, excluded_episodes=[3]).whole.episodes.tolist() == [0, 1, 2, 4]
    with pytest.raises(robomix.DataError, match=r"episode_3\.hdf5 is unreadable \(.*truncated"):
        robomix.Mixture.open(path)


@pytest.mark.parametrize(
    ("state", "said"),
    [
        (np.ones((6, 2), "f4"), "has 6 frames, but the episode has 7"),
        (np.ones((7, 3), "f4"), "is 3 wide"),
        (np.full((7, 2), 0.1), "is float64, but the other episodes are float32"),
    ],
)
def test_an_odd_array_is_located(tmp_path, state, said):
    given = episodes()
    given[1]["observation.state"] = state
    with pytest.raises(robomix.DataError, match=f"data/demo_1/observation/state {said}"):
        opened(write_hdf5(tmp_path / "a.hdf5", given)).values("state")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_read_while_threads_do(tmp_path):
    clip, stop = open_root(write_hdf5(tmp_path / "a.hdf5", episodes())).clip(2, CAMERA), Event()
    expected = episodes()[2][CAMERA]

    def check():
        np.testing.assert_array_equal([*clip.cells(range(15))], expected)

    def keep_checking():
        while not stop.is_set():
            check()

    with ThreadPoolExecutor(2) as pool:
        threads = [pool.submit(keep_checking) for _ in range(2)]
        children = [multiprocessing.get_context("fork").Process(target=check) for _ in range(4)]
        for child in children:
            child.daemon = True
            child.start()
        for child in children:
            child.join(60)
        stop.set()
    assert [child.exitcode for child in children] == [0] * 4
    assert [thread.result() for thread in threads] == [None] * 2

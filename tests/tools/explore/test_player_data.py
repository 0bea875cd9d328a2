"""What the player's endpoints send: images, curves, shaded frames and texts."""

import numpy as np
import pytest

from robomix import MemorySource, Mixture
from robomix.mixture import RobotEntry
from robomix.tools.cache import cache
from tests.support.cameras import add_video, frame_number, video_file
from tests.support.datasets import make_dataset, smooth
from tests.support.depth import dataset_with_depth_video
from tests.support.explore import exploring
from tests.support.player import curves, images
from tests.support.signals import code, coded_episodes
from tests.support.sources import CAMERA, LENGTHS, SOURCES, episodes, write_lerobot
from tests.support.video import read_number
from tests.tools.check.rig import Filmed


def in_memory(given, settings=None, **entry):
    fields = {"source": MemorySource(given, fps=10), "name": "demos", **entry}
    return {"datasets": [fields], "action_chunk": 4, **(settings or {})}


def outline(app, episode, dataset="demos", **params):
    return app.get("/api/player/episode", dataset=dataset, episode=episode, **params)


def shaded(app, episode):
    return {shade["reason"]: shade["runs"] for shade in outline(app, episode)["shades"]}


def require_plays(entry):
    given = episodes()[2]
    with exploring({"datasets": [{"name": "demos", **entry}], "action_chunk": 4}) as app:
        assert outline(app, 2)["frames"] == LENGTHS[2]
        for mode in ("stored", "converted"):
            shown = [read_number(image) for [image] in images(app, "demos", 2, 3, 64, mode)]
            assert shown == [frame_number(2, frame) for frame in range(3, LENGTHS[2])]
            [actions, *_] = outline(app, 2, mode=mode)["groups"]
            np.testing.assert_allclose(
                curves(app, "demos", 2, actions["name"], mode), given["action"], rtol=1e-6
            )
            prompt = app.get("/api/player/texts", dataset="demos", episode=2, mode=mode)
            assert prompt["tracks"][0]["texts"] == [given["task"]]


@pytest.mark.parametrize(
    "name", ["documented", "lerobot v2.1", "lerobot video", "rlds", "hdf5 file", "zarr 2"]
)
def test_each_format_gives_the_images_values_and_prompt_of_its_frames(name, tmp_path):
    require_plays({"source": SOURCES[name](tmp_path, episodes())})


def test_a_robot_log_plays(tmp_path):
    mapping = {"actions": "action.values", "state": "observation.state"}
    source = SOURCES["mcap"](tmp_path, episodes())
    require_plays({"source": source, "fps": 10, "data_features_name_mapping": mapping})


def test_a_dataset_in_a_bucket_plays(s3, tmp_path):
    require_plays({"root": s3.upload(write_lerobot(tmp_path / "demos", episodes(), add_video))})


def test_converted_values_are_those_of_the_samples():
    mixture = in_memory(
        coded_episodes(force=lambda episode, frames: np.cos(frames)[:, None]),
        {"action_freq": 5, "features": {"force": {"offsets": [-1, 0, 1]}}},
        action_index=[1, 0],
        use_delta_joint_actions=True,
        delta_action_state_map={0: 0},
        trim={"start": 2},
    )
    chunks, _ = Mixture.open(mixture).chunks("demos", 1)
    with exploring(mixture) as app:
        actions, force = (curves(app, "demos", 1, group) for group in ("actions", "force"))
        stored = curves(app, "demos", 1, "action", "stored")
        chunk = app.get("/api/player/chunk", dataset="demos", episode=1, frame=5)
        trimmed = app.get("/api/player/chunk", dataset="demos", episode=1, frame=1)
    assert np.isnan(actions[:2]).all()
    np.testing.assert_allclose(actions[2:], chunks[:, 0], rtol=1e-6)
    np.testing.assert_allclose(force[2:, 0], np.cos(np.arange(2, 9)), rtol=1e-6)
    np.testing.assert_array_equal(stored[:, 0], code(1, np.arange(9)))
    np.testing.assert_array_equal(chunk["recorded"], chunks[3].T)
    assert chunk["padding"] == [[2, 2]]
    assert "recorded" not in trimmed


@pytest.mark.parametrize("chunks_cross_runs", [False, True])
def test_each_frame_is_shaded_with_the_filter_that_leaves_it_out(chunks_cross_runs):
    actions = np.vstack([smooth(30, 2, 0), np.tile(smooth(30, 2, 0)[-1], (20, 1))])
    is_valid = ~np.isin(np.arange(50), [10, 11, 12])
    given = {"action": actions, "observation.state": actions, "valid": is_valid, "task": "lift"}
    mixture = in_memory(
        [given, given | {"action": actions + 1}],
        transforms=[{"drop_steps": {"first": 2}}],
        trim={"start": 3, "end": 1},
        keep_frames={"valid": True},
        chunks_cross_runs=chunks_cross_runs,
        skip_idle=True,
        excluded_episodes=[1],
    )
    filtered = {"Left out by keep_frames": [[10, 3]], "Idle (skip_idle)": [[30, 19]]}
    if chunks_cross_runs:
        filtered = {"Idle (skip_idle) or left out by keep_frames": [[10, 3], [30, 19]]}
    with exploring(mixture) as app:
        removed = {"Dropped by a transform": [[0, 2]], "Trimmed": [[2, 3], [49, 1]]}
        assert shaded(app, 0) == removed | filtered
        np.testing.assert_allclose(curves(app, "demos", 0, "actions")[5:49], actions[5:49], 1e-6)
        [(reason, runs)] = shaded(app, 1).items()
        assert ("excluded" in reason, runs) == (True, [[0, 50]])
        converted = curves(app, "demos", 1, "actions")
        np.testing.assert_allclose(converted[5:49], actions[5:49] + 1, 1e-6)


def test_an_episode_that_is_left_out_is_converted_like_the_rest_of_its_head(tmp_path):
    def arm(name, joints, camera, actions):
        names = {"action": joints, "observation.state": joints}
        root = make_dataset(tmp_path / name, actions, robot_type="arm", names=names)
        return {"root": add_video(root, camera), "control_mode": "joint"}

    actions = [smooth(length, 2, length) for length in (12, 13, 6, 14)]
    actions[3][2] = np.nan
    first = arm("first", ["a", "b"], "observation.images.top", [smooth(60, 2, 0)])
    add_video(first["root"], "observation.images.wrist")
    second = arm("second", ["b", "a"], "observation.images.wrist", actions)
    filters = {"excluded_episodes": [1, 3], "keep": {"min_frames": 10}}
    with exploring({"datasets": [first, second | filters], "action_chunk": 4}) as app:
        cameras = outline(app, 0, "second")["cameras"]
        for episode in (0, 1, 2):
            shown = curves(app, "second", episode, "actions")
            np.testing.assert_allclose(shown, actions[episode][:, ::-1], 1e-6)
            assert outline(app, episode, "second")["cameras"] == cameras
        [[_, image]] = images(app, "second", 1, 5)
        assert read_number(image) == frame_number(1, 5)
        assert outline(app, 1, "second")["split"] == "not used"
        assert outline(app, 3, "second")["modes"] == ["stored"]


def test_an_episode_with_nan_shows_its_stored_values_and_spares_the_others():
    given = coded_episodes()
    given[1]["action"][4, 1] = np.nan
    with exploring(in_memory(given)) as app:
        assert "frame 4: actions dimension 1 is NaN" in next(iter(shaded(app, 1)))
        is_nan = np.isnan(curves(app, "demos", 1, "action", "stored"))
        assert np.argwhere(is_nan).tolist() == [[4, 1]]
        assert np.isfinite(curves(app, "demos", 2, "actions")).all()
        assert (outline(app, 0)["previous"], outline(app, 0)["next"]) == (None, 2)


def test_converted_cameras_have_the_models_slots_rotation_and_colours():
    image = np.zeros((32, 48, 3), np.uint8)
    image[:16, :24, 0] = 255
    cameras = {"observation.images.top": image, "observation.images.spare": 0 * image}
    given = coded_episodes()[0] | {key: np.stack([one] * 12) for key, one in cameras.items()}
    mixture = in_memory(
        [given],
        data_features_name_mapping=dict(zip(("camera0", "camera2"), cameras, strict=True)),
        camera_options={"top": {"rotate": 90, "channels": "bgr"}},
    )
    with exploring(mixture) as app:
        [[top, empty, black]] = images(app, "demos", 0)
        [stored] = images(app, "demos", 0, mode="stored")
    assert np.abs(top - np.rot90(image, -1)[..., ::-1].astype(int)).mean() < 8
    assert "no camera in this slot" in empty
    assert "black in the whole episode" in black
    assert np.abs(np.array(stored) - np.array([*cameras.values()], int)).mean() < 8


@pytest.mark.parametrize("mode", ["stored", "converted"])
def test_depth_is_shown_in_shades_of_grey(tmp_path, mode):
    depth = np.tile(np.repeat(np.array([500, 1000, 0], np.uint16), 16), (3, 32, 1))
    info = {"video.is_depth_map": True, "video.pix_fmt": "gray16le"}
    root = dataset_with_depth_video(tmp_path / "demos", depth, "gray16le", info)
    feature = {"camera": "observation.images.top_depth", "kind": "depth"}
    features = {"features": {"depth": feature}} if mode == "converted" else {}
    with exploring({"datasets": [{"root": root}], **features}) as app:
        [[image]] = images(app, "demos", 0, mode=mode)
    np.testing.assert_allclose(image[16, [8, 24, 40], 0], [255, 127, 0], atol=3)


def test_a_missing_or_damaged_video_is_explained_and_spares_the_other_camera(tmp_path):
    root = make_dataset(tmp_path / "demos", lengths=(6, 6), version="v2.1")
    add_video(add_video(root, CAMERA), "observation.images.wrist", camera=1)
    video_file(root, CAMERA, 0).unlink()
    video_file(root, CAMERA, 1).write_bytes(b"no video")
    with exploring({"datasets": [{"root": root}]}) as app:
        for episode, reason in enumerate(["is missing", "Cannot open the video"]):
            [[top, wrist]] = images(app, "demos", episode, 5)
            assert reason in top
            assert read_number(wrist) == frame_number(episode, 5, camera=1)


def test_exactly_the_frames_that_cannot_be_decoded_are_marked_as_damaged(tmp_path):
    data = Filmed(tmp_path / "demos", [24], version="v2.1", codec="h264")
    data.damage(0, 4)
    with exploring({"datasets": [{"root": data.root}]}) as app:
        alone = [images(app, "demos", 0, frame)[0][0] for frame in range(24)]
        in_blocks = []
        while len(in_blocks) < 24:
            in_blocks += [image for image, *_ in images(app, "demos", 0, len(in_blocks), 32)]
    is_damaged = [isinstance(image, str) for image in alone]
    assert is_damaged[4] and not is_damaged[0] and not is_damaged[-1]
    assert [isinstance(image, str) for image in in_blocks] == is_damaged


def test_the_video_cache_stands_in_for_an_absent_video(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))
    root = add_video(make_dataset(tmp_path / "demos", lengths=(6,), version="v2.1"), CAMERA)
    mixture = {"datasets": [{"root": root}]}
    cache(mixture, image_size=(64, 64), storage="video")
    video_file(root, CAMERA, 0).unlink()
    with exploring(mixture) as app:
        assert [read_number(image) for [image] in images(app, "demos", 0, 2, 3)] == [2, 3, 4]


def test_texts_are_the_models_prompt_and_the_datasets_subtasks():
    given = coded_episodes(subtask=lambda _, frames: ["reach" if n < 5 else "pull" for n in frames])
    mixture = in_memory(
        given, prompt_corrections={"lift": "raise"}, prompt_substitutions={"raise": ["up", "hoist"]}
    )
    with exploring(mixture) as app:
        converted, stored = (
            app.get("/api/player/texts", dataset="demos", episode=0, mode=mode)["tracks"]
            for mode in ("converted", "stored")
        )
    assert [track["texts"] for track in converted] == [["raise"], ["up | hoist"], ["reach", "pull"]]
    assert [track["texts"] for track in stored] == [["lift"], ["reach", "pull"]]
    assert stored[1]["starts"] == [0, 5]


def test_an_entry_whose_episodes_are_all_excluded_still_shows_them():
    with exploring(in_memory(episodes(), excluded_episodes=list(range(len(LENGTHS))))) as app:
        assert outline(app, 1)["is_excluded"]
        [[image]] = images(app, "demos", 1, 4, mode="stored")
    assert read_number(image) == frame_number(1, 4)


def test_opening_an_episode_cuts_no_samples(monkeypatch):
    with exploring(in_memory(episodes())) as app:
        monkeypatch.delattr(RobotEntry, "samples")
        assert outline(app, 0)["frames"] == len(images(app, "demos", 0, count=64)) == LENGTHS[0]


def test_wrong_requests_are_refused_with_the_reason():
    refusals = {
        "episode?dataset=other&episode=0": "has no entry 'other'",
        "episode?dataset=demos&episode=9": "has no episode 9",
        "episode?dataset=demos&episode=-1": "episode is not valid",
        "images?dataset=demos&episode=0&first=12": "Its last frame is 11",
        "images?dataset=demos&episode=0&count=1000": "count is not valid",
        "curves?dataset=demos&episode=0&group=force": "no curves of 'force'",
        "curves?dataset=demos&episode=0&group=state&mode=normalized": "--run RUN",
        "chunk?dataset=demos&episode=0&frame=12": "Its last frame is 11",
        "losses?dataset=demos&episode=0": "--run RUN",
    }
    with exploring(in_memory(coded_episodes())) as app:
        for query, reason in refusals.items():
            assert reason in app.request("GET", f"/api/player/{query}").json()["error"]

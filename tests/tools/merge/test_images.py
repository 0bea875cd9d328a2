"""Every merged frame shows its own picture, and is copied wherever that is so."""

import av
import numpy as np
import pytest

import robomix
from robomix import ConfigError, DataError, MemorySource
from robomix.media import VideoClip, packets_of
from robomix.tools.merge import cameras
from tests.support.cameras import add_embedded_images, frame_number, video_file
from tests.support.datasets import edit_table, make_dataset
from tests.support.errors import raises_fault
from tests.support.hub import mock_hub
from tests.support.merged import TOP, WRIST, filmed, merged, meta, opened, pictures
from tests.support.video import read_number, write_video


def shown(entry, slot=0):
    return [read_number(image) for image in pictures(entry, slot)]


def counts(record):
    return [(dataset["copied"], dataset["encoded"]) for dataset in record["datasets"]]


def assert_on_the_grid(out, fps):
    """As a plain decoder sees them, which is how other loaders find frames."""
    for path in out.glob("videos/**/*.mp4"):
        with av.open(str(path)) as container:
            assert float(container.streams.video[0].average_rate) == pytest.approx(fps)
            times = [frame.time for frame in container.decode(video=0)]
        np.testing.assert_allclose(times, np.arange(len(times)) / fps, atol=1e-6)


@pytest.mark.parametrize(
    ("codec", "version", "fps"),
    [("h264", "v3.0", 10), ("av1", "v3.0", 30000 / 1001), ("hevc", "v2.1", 7.5)],
)
def test_whole_videos_are_copied_with_equal_pixels(tmp_path, codec, version, fps):
    a, b = (filmed(tmp_path / str(seed), seed, codec=codec, fps=fps) for seed in (0, 1))
    mixture = opened({"root": b, "episodes": [0, 2]}, a)
    record, entry = merged(mixture, out := tmp_path / "out", format=version)
    assert counts(record) == [(10, 0), (18, 0)]
    expected = [image for member in mixture.entries for image in pictures(member)]
    np.testing.assert_array_equal(pictures(entry), expected)
    assert meta(out, "info.json")["features"][TOP]["info"]["video.codec"] == codec
    assert len(list(out.glob("videos/**/*.mp4"))) == (2 if version == "v3.0" else 5)
    assert_on_the_grid(out, fps)
    mean = np.reshape(meta(out, "stats.json")[TOP]["mean"], 3)
    np.testing.assert_allclose(mean, np.mean(expected) / 255, atol=0.02)


@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_a_shared_video_is_copied_only_between_keyframes(tmp_path, codec):
    root = filmed(tmp_path / "a", version="v3.0", lengths=(8, 3, 5, 8), gop=8, codec=codec)
    mixture = opened({"root": root, "episodes": [0, 2, 3]})
    record, entry = merged(mixture, tmp_path / "out")
    assert counts(record) == [(16, 5)]
    assert shown(entry) == shown(mixture.entries[0])
    assert record["cameras"][0]["codec"] == codec
    assert_on_the_grid(tmp_path / "out", 10)


def test_a_copy_that_does_not_decode_by_itself_is_encoded(tmp_path, monkeypatch):
    root = filmed(tmp_path / "a", version="v3.0", lengths=(9, 8), gop=50, codec="av1")
    mixture = opened({"root": root, "episodes": [1]})

    def as_if_on_a_keyframe(clip):
        return packets_of(VideoClip(clip.path, 17, 10))._replace(numbers=range(9, 17))

    monkeypatch.setattr(cameras, "packets_of", as_if_on_a_keyframe)
    record, entry = merged(mixture, tmp_path / "out")
    assert "were encoded as av1" in record["notes"][0]
    assert shown(entry) == shown(mixture.entries[0])


def test_a_video_off_the_clock_is_retimed_and_one_that_lacks_a_frame_is_told(tmp_path):
    root = filmed(tmp_path / "a", lengths=(6, 5))
    write_video(video_file(root, TOP, 0), range(6), ticks=[3, 4, 6, 7, 8, 11])
    write_video(video_file(root, TOP, 1), range(100, 104))
    record, entry = merged(opened(root), tmp_path / "out")
    assert counts(record) == [(6, 5)]
    assert shown(entry) == [0, 1, 2, 3, 4, 5, 100, 101, 102, 103, 103]
    assert "its last frame is used twice" in record["notes"][0]
    assert_on_the_grid(tmp_path / "out", 10)


def test_sizes_codecs_and_rates_become_those_of_most(tmp_path):
    odd = filmed(tmp_path / "odd", 0, lengths=[4], size=(32, 48), keys=["video.front"])
    most = filmed(tmp_path / "most", 1)
    other = filmed(tmp_path / "other", 2, lengths=[3], codec="mpeg4")
    slow = filmed(tmp_path / "slow", 0, lengths=[3], fps=5)
    fast = filmed(tmp_path / "fast", 0, lengths=[5], fps=20)
    record, entry = merged(opened(odd, most, other, slow, fast, action_freq=10), tmp_path / "out")
    assert counts(record) == [(0, 4), (18, 0), (0, 3), (0, 6), (0, 3)]
    middle = shown(opened(most).entries[0]) + [frame_number(0, f, 4) for f in range(3)]
    assert shown(entry) == [0, 1, 2, 3, *middle, 0, 0, 1, 2, 2, 2, 0, 2, 4]
    assert entry.info.cameras == {"observation.images.front": (64, 64)}
    assert pictures(entry)[0][:8].max() < 8
    assert "images of odd are resized" in record["notes"][-1]


def test_stills_lose_only_rounding_unless_a_codec_is_asked_for(tmp_path):
    table = add_embedded_images(make_dataset(tmp_path / "a", lengths=(3, 2)), TOP, size=(33, 47))
    noise = np.random.default_rng(0).integers(0, 256, (4, 33, 47, 3), np.uint8)
    columns = {"action": np.ones((4, 3)), "observation.state": np.ones((4, 3)), "task": "go"}
    memory = {"source": MemorySource([columns | {"obs/cam 1": noise}], 30), "name": "m"}
    mixture = opened(memory, table)
    expected = np.array([*noise, *pictures(mixture.entries[1])], int)
    _, entry = merged(mixture, tmp_path / "out", codec="lossless")
    np.testing.assert_array_equal(pictures(entry), expected)
    # By default even these videos are encoded again, since LeRobot could not edit a copy.
    assert (
        robomix.merge(tmp_path / "out", tmp_path / "again")["cameras"][0]["pixel_format"] != "gbrp"
    )
    record, entry = merged(mixture, tmp_path / "out")
    assert record["cameras"][0]["pixel_format"] == "yuv444p"
    np.testing.assert_allclose(pictures(entry), expected, atol=2)
    assert entry.cameras == {0: "observation.images.cam_1"}
    # Nothing but the pixels tells that they changed.
    noise[:] = np.array([200, 30, 90])
    np.testing.assert_allclose(
        pictures(merged(mixture, tmp_path / "out")[1])[:4], 1.0 * noise, atol=2
    )
    with pytest.raises(ConfigError, match=r"33x47, but h264 needs an even height"):
        robomix.merge(mixture, tmp_path / "out", codec="h264")
    for codec in ("h264", "av1"):
        _, entry = merged(mixture, tmp_path / "out", codec=codec, image_size=(66, 94))
        assert shown(entry)[4:] == [0, 1, 2, 100, 101]
        np.testing.assert_allclose(pictures(entry)[0].mean(axis=(0, 1)), [200, 30, 90], atol=4)


def test_a_camera_that_some_lack_is_refused_dropped_or_black(tmp_path):
    two = filmed(tmp_path / "two", 0, lengths=[3], keys=(TOP, WRIST))
    one = filmed(tmp_path / "one", 1, lengths=[2], keys=[WRIST])
    mixture, out = opened(two, one), tmp_path / "out"
    with pytest.raises(ConfigError, match=r"one: .* the camera .*top.*--missing-cameras drop"):
        robomix.merge(mixture, out)
    record, entry = merged(mixture, out, missing_cameras="drop")
    assert (entry.cameras, shown(entry)) == ({0: WRIST}, [10_000, 10_001, 10_002, 20_000, 20_001])
    record, entry = merged(mixture, out, missing_cameras="black")
    assert shown(entry, 1) == [10_000, 10_001, 10_002, 20_000, 20_001]
    assert not np.any(pictures(entry)[3:])
    assert record["datasets"][1]["cameras"] == {TOP: None, WRIST: WRIST}


@pytest.mark.parametrize(
    ("stored", "listed", "joined"),
    [
        (["wrist", "top"], False, ["top", "wrist"]),
        (["wrist", "top"], True, ["top", "wrist"]),
        (["wrist", "front"], False, ["front", "wrist"]),
        (["eye_in_hand", "agentview"], False, ["agentview", "eye_in_hand"]),
        (["side", "top"], False, ["top", None, "side"]),
        (["cam0", "cam1"], True, ["cam0", "cam1"]),
    ],
)
def test_cameras_are_joined_by_name_whatever_their_slots(tmp_path, stored, listed, joined):
    entries = []
    for seed, names in enumerate((["top", "wrist"], stored)):
        keys = [f"observation.images.{name}" for name in names]
        entries.append({"root": filmed(tmp_path / str(seed), seed, lengths=[2], keys=keys)})
        entries[-1] |= {"cameras": names} if listed else {}
    record, entry = merged(opened(*entries), tmp_path / "out", missing_cameras="black")
    keys = record["datasets"][1]["cameras"].values()
    assert [key and key.rpartition(".")[2] for key in keys] == joined
    assert shown(entry)[-1] == frame_number(0, 1, 2 + stored.index(joined[0]))


def test_absent_videos(tmp_path):
    root, out = filmed(tmp_path / "a", keys=(TOP, WRIST)), tmp_path / "out"
    video_file(root, WRIST, 1).unlink()
    with raises_fault(DataError, "missing_video", "a", 1, match="wrist.*--no-images"):
        robomix.merge(root, out)
    for episode in (0, 2):
        video_file(root, WRIST, episode).unlink()
    record, entry = merged(opened(root), out)
    assert (entry.cameras, "so it is left out" in record["notes"][0]) == ({0: TOP}, True)
    assert merged(opened(root), out, images=False)[1].cameras == {}
    assert not (out / "videos").exists()


def test_pictures_that_may_be_another_episodes_are_refused(tmp_path):
    root = filmed(tmp_path / "a", version="v3.0", lengths=(4, 4))

    def overlapping(table):
        for end, seconds in (("from", 0.0), ("to", 0.4)):
            name = f"videos/{TOP}/{end}_timestamp"
            table = table.set_column(table.column_names.index(name), name, [[seconds] * 2])
        return table

    edit_table(root / "meta/episodes/chunk-000/file-000.parquet", overlapping)
    with pytest.raises(DataError, match=r"a, episode 0, .* overlaps that of episode 1"):
        robomix.merge(root, tmp_path / "out")


def test_videos_are_fetched_from_the_hub(tmp_path):
    root = filmed(tmp_path / "a")
    with mock_hub(tmp_path) as hub:
        hub.add("lab/arm", root)
        _, entry = merged(opened({"repo_id": "lab/arm", "episodes": [1]}), tmp_path / "out")
        assert len([path for path in hub.downloads if path.endswith(".mp4")]) == 1
    assert shown(entry) == [frame_number(1, frame) for frame in range(8)]

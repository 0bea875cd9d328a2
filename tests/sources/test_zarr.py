import json
import pickle
import re
import shutil

import numpy as np
import pytest

import robomix
from robomix.sources import open_root
from tests.support.formats import write_zarr, zipped
from tests.support.sources import CAMERA, episodes
from tests.support.video import read_number, write_video

zarr = pytest.importorskip("zarr", "3.1")
import imagecodecs  # noqa: E402
import numcodecs  # noqa: E402
from zarr import codecs  # noqa: E402


def opened(root, **fields):
    config = {"datasets": [{"root": root, **fields}], "val_split_ratio": 0}
    return robomix.Mixture.open(config).robots[0]


def halves(shape):
    return (5, *(-(-side // 2) for side in shape[1:]))


def doubled(shape):
    return tuple(2 * side for side in halves(shape))


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


LAYOUTS = {
    "2, blosc": {"compressors": numcodecs.Blosc("zstd", shuffle=2)},
    "2, bare": {"compressors": None, "chunks": halves},
    "2, by columns": {"order": "F", "compressors": numcodecs.Zlib(), "chunks": halves},
    "2, nested": {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "2, filtered": {"filters": [numcodecs.Shuffle(1)], "compressors": numcodecs.LZ4()},
    "3, zstd": {"version": 3, "chunks": halves},
    "3, checked": {"version": 3, "compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "3, big-endian": {
        "version": 3,
        "serializer": codecs.BytesCodec(endian="big"),
        "compressors": codecs.BloscCodec(),
    },
    "3, sharded": {"version": 3, "chunks": halves, "shards": doubled},
}


@pytest.mark.parametrize("pack", [lambda folder: folder, zipped], ids=["folder", "zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_zarr_writes_is_read_back(tmp_path, layout, pack):
    given = episodes()
    entry = opened(pack(write_zarr(tmp_path / "a.zarr", given, **LAYOUTS[layout])))
    np.testing.assert_array_equal(entry.values("actions"), np.vstack([e["action"] for e in given]))
    assert entry.prompts([0, 12]) == ["task 0", "task 1"]
    shown = entry.source.clip(2, CAMERA).read(range(15), (48, 64))
    np.testing.assert_array_equal([*shown], given[2][CAMERA])


def test_transposed_chunks(tmp_path):
    root, images = write_zarr(tmp_path, episodes()[:1], version=3), episodes()[0][CAMERA]
    turn = [codecs.TransposeCodec(order=(2, 0, 3, 1))]
    zarr.open_group(root).create_array("data/img", data=images, filters=turn)
    np.testing.assert_array_equal([*open_root(root).clip(0, "img").cells(range(12))], images)


@pytest.mark.parametrize("top", [1, 255])
def test_a_dark_float_picture_has_the_scale_of_its_array(tmp_path, top):
    given = episodes()
    given[1][CAMERA][:] = 1
    floats = [e | {CAMERA: e[CAMERA].astype(np.float32) * top / 255} for e in given]
    source = open_root(write_zarr(tmp_path, floats, rows=1))
    for episode in (1, 2):
        [shown] = source.clip(episode, CAMERA).read([3], (48, 64))
        np.testing.assert_array_equal(shown, given[episode][CAMERA][3])


def test_umis_pictures_as_jpeg_xl(tmp_path):
    given = episodes()[:1]
    folder = write_zarr(tmp_path, given, rows=1) / "data" / CAMERA.replace(".", "/")
    edit(folder / ".zarray", compressor={"id": "imagecodecs_jpegxl", "level": 99, "numthreads": 1})
    (folder / "4.0.0.0").write_bytes(imagecodecs.jpegxl_encode(given[0][CAMERA][4], lossless=True))
    np.testing.assert_array_equal(
        [*open_root(tmp_path).clip(0, CAMERA).cells([4])], given[0][CAMERA][4:5]
    )


@pytest.mark.parametrize("suffix", [".mp4", ".MP4"])
def test_videos_beside_the_buffer_are_matched_by_the_clock(tmp_path, suffix):
    steps = np.array([0, 1, 2, 4, 5, 6])
    rows = {"action": np.ones((6, 2)), "timestamp": 1.7e9 + steps / 10}
    write_zarr(
        tmp_path / "replay_buffer.zarr", [rows, rows | {"timestamp": rows["timestamp"] + 50}]
    )
    for episode in (0, 1):
        path = tmp_path / f"videos/{episode}/0.mp4"
        write_video(path, 100 * episode + np.arange(22), fps=30)
        path.rename(path.with_suffix(suffix))
    assert list(opened(tmp_path).cameras.values()) == ["camera_0"]
    clip = opened(tmp_path).source.clip(1, "camera_0")
    assert [read_number(image) for image in clip.read(range(6), (48, 64))] == list(100 + 3 * steps)
    assert clip.caveat() is None


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("version", [2, 3])
def test_no_pickle_is_ever_run(tmp_path, version):
    folder = write_zarr(tmp_path / "a", episodes(), version=version) / "data/task"
    if version == 2:
        edit(folder / ".zarray", filters=[{"id": "pickle"}], compressor=None)
    else:
        edit(folder / "zarr.json", codecs=[{"name": "numcodecs.pickle"}])
    (folder / ("0" if version == 2 else "c/0")).write_bytes(pickle.dumps(_Trap(tmp_path / "ran")))
    with pytest.raises(robomix.DataError, match=r"data/task/.*does not support its codec 'pickle'"):
        opened(tmp_path / "a").values("actions")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "compressor", [numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.GZip(), None]
)
@pytest.mark.parametrize("keep", [None, 0, 5, -4])
def test_a_chunk_that_is_lost_or_cut_short_is_no_zeros(tmp_path, compressor, keep):
    path = write_zarr(tmp_path, episodes(), compressors=compressor) / "data/action/3.0"
    path.unlink() if keep is None else path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(
        robomix.DataError, match=r"data/action/3\.0 (is missing|in .* cannot be read)"
    ):
        opened(tmp_path).values("actions")
    assert len(opened(tmp_path, excluded_episodes=[2]).values("actions")) == 39


@pytest.mark.parametrize(
    ("shape", "chunks", "lost"), [((), (4,), "1"), ((1,), (4, 1), "1.0"), ((3,), (4, 1), "1.2")]
)
def test_a_lost_chunk_of_any_width_is_an_error(tmp_path, cli, shape, chunks, lost):
    root = write_zarr(tmp_path / "a.zarr", [{"action": np.ones((9, *shape))}], chunks=chunks)
    (root / "data/action" / lost).unlink()
    outcome = cli("check", root, "--json")
    assert outcome.code == 1 and f"data/action/{lost} is missing" in outcome.out


def test_the_shared_lost_chunk(shared):
    mapping = {"actions": ["eef_pos", "gripper_width"]}
    with pytest.raises(robomix.DataError, match=r"gripper_width/2\.0 is missing"):
        opened(shared / "faults/lost_chunk.zarr", data_features_name_mapping=mapping).values(
            "actions"
        )


@pytest.mark.parametrize(
    "options", [{"version": 2}, {"version": 3}, {"version": 3, "shards": (8, 1)}]
)
def test_the_fix_for_chunks_that_the_writer_left_out_works(tmp_path, options):
    actions = np.stack([np.zeros(9), np.arange(9.0)], axis=1)
    root = write_zarr(tmp_path / "it's.zarr", [{"action": actions}], chunks=(4, 1), **options)
    with pytest.raises(robomix.DataError, match="is missing") as raised:
        opened(root).values("actions")
    with zarr.config.set({"array.write_empty_chunks": False}):  # Undoes the fix's own setting.
        exec(re.search("`(import zarr.*?)`", str(raised.value))[1])
    np.testing.assert_equal(opened(root).values("actions"), actions)


def test_a_chunk_that_its_shard_marks_as_empty_is_the_fill_value(tmp_path):
    actions = np.repeat([[0.0, 0.0], [1.0, 2.0]], 4, axis=0)
    root = write_zarr(tmp_path, [{"action": actions}], version=3, rows=4, shards=(8, 2))
    np.testing.assert_equal(opened(root).values("actions"), actions)


def test_a_missing_chunk_of_an_episode_field_stops_only_its_own_filter(tmp_path):
    group = zarr.open_group(write_zarr(tmp_path, episodes()))
    group.create_array("meta/score", data=np.arange(5))
    group.create_array("meta/failed", data=np.zeros(5, bool))
    assert opened(tmp_path, keep={"where": {"score": 3}}).whole.episodes.tolist() == [3]
    with pytest.raises(robomix.DataError, match="meta/failed/0 is missing"):
        opened(tmp_path, keep={"where": {"failed": False}})


@pytest.mark.parametrize(
    ("ends", "said"),
    [([12, 9, 54], "decreases at episode 1"), ([12, 60], "action has 54 rows, but .* 60")],
)
def test_wrong_episode_ends(tmp_path, ends, said):
    group = zarr.open_group(write_zarr(tmp_path, episodes()))
    group.create_array("meta/episode_ends", data=np.array(ends), overwrite=True)
    with pytest.raises(robomix.DataError, match=said):
        opened(tmp_path).values("actions")


def test_a_zip_that_is_cut_short_or_holds_no_buffer(tmp_path):
    path = zipped(folder := write_zarr(tmp_path / "a.zarr", episodes()))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(robomix.DataError, match=r"a\.zarr\.zip is unreadable"):
        robomix.Mixture.open(path)
    shutil.rmtree(folder / "meta")
    for root in (folder, zipped(folder)):
        with pytest.raises(robomix.DataError, match="meta/episode_ends"):
            robomix.Mixture.open(root)

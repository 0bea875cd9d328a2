"""Files that are replaced at equal size and modification time, as `cp -p` and `tar` may do."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import robomix
from robomix.media import Cells, FrameCache, TableClip
from tests.support.formats import write_zarr
from tests.support.sources import CAMERA, ROOTS, episodes
from tests.support.streams import fitted, samples


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))


def files_of(root):
    return [path for path in [root, *root.rglob("*")] if path.is_file()]


def overwrite(path, data):
    before = path.stat()
    assert len(data) == before.st_size
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(root, other):
    for path in files_of(root):
        overwrite(path, (other / path.relative_to(root)).read_bytes())


def negated():
    return [episode | {"action": -episode["action"]} for episode in episodes()]


def stream_of(root, **options):
    pair = fitted([{"root": root, "name": "demos"}])
    return robomix.Stream(*pair, batch_size=8, image_size=(48, 64), **options)


@pytest.mark.parametrize("name", ["hdf5 file", "hdf5 folder", "rlds"])
def test_the_column_cache_follows_a_replaced_file(tmp_path, name):
    root = ROOTS[name](tmp_path / "old", episodes())
    before = np.array(robomix.Mixture.open(root).robots[0].values("actions"))
    replace(root, ROOTS[name](tmp_path / "new", negated()))
    np.testing.assert_equal(robomix.Mixture.open(root).robots[0].values("actions"), -before)


def test_a_stream_refuses_a_replaced_file_but_not_new_permissions_or_links(tmp_path):
    root = ROOTS["hdf5 file"](tmp_path / "old", episodes())
    stream = stream_of(root, workers=0)
    next(stream)
    root.chmod(0o600)
    os.link(root, tmp_path / "link")
    assert len(next(stream)["images"]) == 8
    stream = stream_of(root, workers=0)
    next(stream)
    replace(root, ROOTS["hdf5 file"](tmp_path / "new", negated()))
    with pytest.raises(robomix.DataError, match="changed after the mixture was opened"):
        next(stream)


def test_the_frame_cache_follows_a_middle_chunk_of_zarr_images(tmp_path):
    root = write_zarr(tmp_path / "a.zarr", episodes(), rows=2, compressors=None)
    before = samples(stream_of(root, cache="exact"), 64)
    chunk = root / "data" / CAMERA.replace(".", "/") / "2.0.0.0"
    overwrite(chunk, bytes([77]) * chunk.stat().st_size)
    after = samples(stream_of(root, cache="exact"), 64)
    assert any((a["images"] != b["images"]).any() for a, b in zip(after, before, strict=True))
    shutil.rmtree(tmp_path / "cache")
    np.testing.assert_equal(after, samples(stream_of(root), 64))


def test_the_frame_cache_follows_an_image_file_that_a_table_names(tmp_path):
    names = [f"{number}.png" for number in range(3)]
    for name in names:
        Image.new("RGB", (8, 8), "black").save(tmp_path / name)
    table = pa.table({"image": [{"bytes": None, "path": name} for name in names]})
    pq.write_table(table, tmp_path / "rows.parquet")

    def middle_image():
        clip = TableClip([Cells(tmp_path / "rows.parquet", "image", range(3))])
        cache = FrameCache(tmp_path / "cache", (8, 8), "exact")
        [image] = cache.read(clip, [1])
        assert cache.find(clip)
        return image

    assert middle_image().max() == 0
    Image.new("RGB", (8, 8), "white").save(tmp_path / "1.png")
    assert middle_image().min() == 255


@pytest.mark.parametrize("name", ["lerobot video", "hdf5 file", "rlds", "zarr 2"])
def test_a_copy_has_the_same_fingerprints(tmp_path, name):
    root = ROOTS[name](tmp_path / "old", episodes())
    mixture, bundle = fitted([{"root": root, "name": "demos"}])
    state = robomix.Stream(mixture, bundle).state_dict()
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copyfile)
    copy, _ = fitted([{"root": tmp_path / "new" / root.name, "name": "demos"}])
    assert robomix.Stream(copy, bundle).state_dict() == state

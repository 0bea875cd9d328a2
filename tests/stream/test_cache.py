import os
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robomix import RobomixWarning, Stream
from robomix.media import clips
from robomix.stream.cache_filling import CacheBuild
from tests.support.cameras import add_embedded_images, add_video, video_file
from tests.support.datasets import make_dataset, write_mixture
from tests.support.streams import fitted, samples
from tests.support.video import numbered_png, read_number, write_video

SMALL = (32, 48)


@pytest.fixture
def arm(tmp_path, own_cache):
    return add_video(make_dataset(tmp_path / "arm", lengths=(10, 12, 8), version="v2.1"), "top")


@pytest.fixture
def cache(cli):
    return lambda mixture, *options: cli("cache", mixture, "--image-size", "32x48", *options)


def cached_files(folder):
    return sorted(folder.glob("frames/*/*/*.frames"))


def forbid_decoding(monkeypatch):
    monkeypatch.delattr(clips, "read_frames")
    monkeypatch.delattr(clips, "load_image")


def images(pair, count=30):
    return np.array([s["images"] for s in samples(Stream(*pair, count, image_size=SMALL), count)])


def test_an_exact_cache_gives_the_same_pixels_without_decoding(arm, tmp_path, cache, monkeypatch):
    shared_file = add_video(make_dataset(tmp_path / "v3"), "top")
    add_embedded_images(shared_file, "wrist", 1)
    quiz = {"image": [numbered_png(n, (20 + n, 40)) for n in range(9)], "question": [*"abcdefghi"]}
    pq.write_table(pa.table(quiz | {"answer": range(9)}), tmp_path / "quiz.parquet")
    vqa = [{"vqa": "quiz", "root": tmp_path / "quiz.parquet"}, {"vqa": "dummy"}]
    entries = [arm, {"root": arm, "episodes": [1]}, shared_file, *vqa]
    pair = fitted(entries, weights="uniform")
    decoded = images(pair, 100)
    done = cache(write_mixture(tmp_path / "mixture.json", entries))
    assert (done.code, "written: 14 (" in done.out) == (0, True)
    forbid_decoding(monkeypatch)
    np.testing.assert_array_equal(images(pair, 100), decoded)


def test_a_jpeg_cache_replaces_an_exact_one_and_is_smaller(arm, cache, own_cache, monkeypatch):
    pair = fitted([arm])
    decoded = images(pair)
    sizes = []
    for storage in ("exact", "jpeg"):
        assert "written: 3 (" in cache(arm, "--storage", storage).out
        sizes.append(sum(path.stat().st_size for path in cached_files(own_cache)))
    assert sizes[1] < sizes[0] / 2
    forbid_decoding(monkeypatch)
    assert 0 < np.abs(images(pair).astype(int) - decoded).mean() < 2


def test_the_cost_is_said_first_and_a_dry_run_writes_no_frames(arm, cache, own_cache):
    assert "about 92.2 kB" in cache(arm, "--dry-run").out
    assert not cached_files(own_cache)
    printed = cache(arm).out
    assert printed.index("about 92.2 kB") < printed.index("written: 3 (92.9 kB)")


def test_too_little_disk_is_refused_before_writing(arm, cache, own_cache, monkeypatch):
    usage = shutil.disk_usage(arm)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    done = cache(arm)
    assert (done.code, "--storage jpeg" in done.err, cached_files(own_cache)) == (1, True, [])


def test_a_second_run_does_only_what_a_killed_one_left(arm, cache, own_cache):
    cache(arm)
    kept, unfinished, cut = cached_files(own_cache)
    whole = [path.read_bytes() for path in (kept, unfinished, cut)]
    scratch = unfinished.rename(unfinished.with_name(".0123.partial"))
    os.truncate(cut, 5000)
    assert "written: 2 (" in cache(arm).out
    assert [path.read_bytes() for path in cached_files(own_cache)] == whole
    assert not scratch.exists()
    assert "written: 0 (0 B). Already cached: 3." in cache(arm).out


def test_a_changed_video_is_decoded_until_it_is_cached_again(arm, cache):
    cache(arm)
    pair = fitted([{"root": arm, "episodes": [0]}])
    write_video(video_file(arm, "top", 0), range(500, 510))
    with pytest.warns(RobomixWarning, match="out of date"):
        assert {read_number(image[0]) for image in images(pair)} == set(range(500, 510))
    assert "written: 1 (" in cache(arm).out


@pytest.mark.parametrize("storage", ["exact", "jpeg"])
def test_damage_anywhere_in_a_cache_file_never_changes_a_pixel(arm, cache, own_cache, storage):
    cache(arm, "--storage", storage)
    pair, path = fitted([arm]), cached_files(own_cache)[0]
    intact, expected = path.read_bytes(), images(pair)
    rng = np.random.default_rng(0)
    for start in [*rng.integers(21, 200, 6), *rng.integers(200, len(intact), 6)]:
        flipped = bytes(byte ^ 0x40 for byte in intact[start : start + 3])
        for damaged in (intact[:start], intact[:start] + flipped + intact[start + 3 :]):
            path.write_bytes(damaged)
            with pytest.warns(RobomixWarning, match="damaged, and are decoded again"):
                np.testing.assert_array_equal(images(pair), expected)
            assert path.read_bytes() == intact


def test_a_zeroed_block_is_found_by_the_next_build(arm, cache, own_cache):
    cache(arm)
    path = cached_files(own_cache)[0]
    intact = path.read_bytes()
    path.write_bytes(intact[:8192] + bytes(4096) + intact[12288:])
    assert "written: 1 (" in cache(arm).out
    assert path.read_bytes() == intact


def test_a_cache_file_of_another_version_is_passed_over(arm, cache, own_cache):
    pair = fitted([arm])
    decoded = images(pair)
    cache(arm, "--storage", "jpeg")
    for path in cached_files(own_cache):
        path.write_bytes(path.read_bytes().replace(b"robomixF\3", b"robomixF\2"))
    with pytest.warns(RobomixWarning, match="out of date"):
        np.testing.assert_array_equal(images(pair), decoded)


def test_faulty_videos_are_listed_and_the_rest_is_cached(arm, cache, own_cache):
    video_file(arm, "top", 0).unlink()
    video_file(arm, "top", 1).write_bytes(b"not a video")
    done = cache(arm)
    assert (done.code, len(cached_files(own_cache))) == (1, 1)
    assert "episode 0 has no video" in done.err
    assert "episode 1, top: Cannot open" in done.err


def test_a_dataset_without_videos_stops_no_other(arm, tmp_path, cache, own_cache):
    bare = shutil.copytree(arm, tmp_path / "bare", ignore=shutil.ignore_patterns("videos"))
    done = cache(write_mixture(tmp_path / "mixture.json", [bare, arm]))
    assert (done.code, len(cached_files(own_cache))) == (1, 3)
    assert "bare: there are no videos of top" in done.err


def test_tasks_survive_pickling_and_being_run_twice(arm, own_cache):
    class Remote:
        def map(self, task, items):
            for item in items:
                task(item)
                yield pickle.loads(pickle.dumps(task))(pickle.loads(pickle.dumps(item)))

    outcome = CacheBuild(fitted([arm])[0], SMALL).run(Remote())
    assert (outcome.written, len(cached_files(own_cache))) == (3, 3)


@pytest.mark.parametrize(
    "option", [("--image-size", "big"), ("--image-size", "0"), ("--storage", "png")]
)
def test_a_wrong_option_exits_with_2(arm, cache, option):
    assert cache(arm, *option).code == 2

"""Which frame of an untidy video each row shows, decoded or from the cache."""

import gc
import resource
import shutil
import tracemalloc
from collections import deque
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest

from robomix import DataError, Stream
from robomix.media import read_frames
from tests.support.cameras import add_video, frame_number, video_file
from tests.support.datasets import episode_file, make_dataset, set_column
from tests.support.errors import raises_fault
from tests.support.streams import fitted, samples
from tests.support.video import read_number, write_video

SIZE = (32, 32)
TABLE, VIDEO = "meta/episodes/chunk-000/file-000.parquet", "videos/top/chunk-000/file-000.mp4"


@pytest.fixture(params=["decoded", "cached"])
def shown(request, cli, own_cache):
    """The number in slot 0 of every row of a dataset, by episode."""

    def read(root, number=read_number, **entry):
        if request.param == "cached":
            cli("cache", root, "--image-size", "32")
        mixture, bundle = fitted([{"root": root, **entry}])
        rows = mixture.plan()["datasets"][0]["train_frames"]
        numbers = {}
        seen = samples(Stream(mixture, bundle, rows, image_size=SIZE), rows)
        for sample in sorted(seen, key=lambda s: (s["episode"], s["frame"])):
            numbers.setdefault(int(sample["episode"]), []).append(number(sample["images"][0]))
        return numbers

    return read


def black_and_white(image):
    """The number in a square frame of the shared faults, whose dark cells are black."""
    return read_number(np.maximum(image, 70))


def own(lengths):
    return {e: [frame_number(e, f) for f in range(rows)] for e, rows in enumerate(lengths)}


def joined(root, rows, frames, starts, **video):
    """Episodes of `rows` rows and `frames` frames in one file, from the ticks `starts` on."""
    add_video(make_dataset(root, lengths=rows), "top")
    ticks = [start + f for start, count in zip(starts, frames, strict=True) for f in range(count)]
    numbers = [number for episode in own(frames).values() for number in episode]
    write_video(root / VIDEO, numbers, ticks=ticks, **video)
    set_column(root / TABLE, "videos/top/from_timestamp", np.divide(starts, 10))
    set_column(root / TABLE, "videos/top/to_timestamp", np.add(starts, frames) / 10)
    return root


def single(root, times, frames, fps=10):
    """One episode with rows at `times`, and a video of its own."""
    add_video(make_dataset(root, lengths=[len(times)], version="v2.1"), "top")
    set_column(episode_file(root, 0), "timestamp", np.float32(times))
    write_video(video_file(root, "top", 0), range(frames), fps=fps)
    return root


@pytest.mark.parametrize("codec", ["h264", "av1"])
@pytest.mark.parametrize("starts", [[0, 13, 23], [0, 40, 52], [5, 17, 26]])
def test_gaps_in_a_shared_videos_clock_shift_nothing(tmp_path, shown, starts, codec):
    lengths = [12, 9, 14]
    assert shown(joined(tmp_path / "A", lengths, lengths, starts, codec=codec)) == own(lengths)


def test_a_span_one_frame_short_never_reaches_into_the_next(tmp_path, shown):
    root = joined(tmp_path / "A", [12, 9], [11, 9], [0, 11])
    assert shown(root) == own([0, 9]) | {0: [*range(11), 10]}


@pytest.mark.parametrize("frames", [10, 3])
def test_a_shorter_span_is_an_error_with_both_counts(tmp_path, shown, frames):
    root = joined(tmp_path / "A", [12, 9], [frames, 9], [0, frames])
    with raises_fault(DataError, "short_video", "A", 0, match=f"12 rows.* {frames} frames"):
        shown(root)
    assert shown(root, excluded_episodes=[0]) == {1: own([0, 9])[1]}


def test_a_span_past_the_end_of_its_video_is_found_before_any_sample(tmp_path):
    root = joined(tmp_path / "A", [10, 20], [10, 20], [0, 10])
    set_column(root / TABLE, "videos/top/from_timestamp", [0.0, 10.0])
    set_column(root / TABLE, "videos/top/to_timestamp", [1.0, 12.0])
    with pytest.raises(DataError, match=r"episode 1, top: .* 20 rows, .* 0 frames from 10 to 12"):
        Stream(*fitted([root])).require_videos()


@pytest.mark.parametrize(
    ("times", "frames", "fps", "expected"),
    [
        pytest.param(np.arange(8, 30) / 10, 30, 10, range(8, 30), id="first rows trimmed"),
        pytest.param(np.arange(2, 30) / 10, 30, 10, range(2, 30), id="two rows trimmed"),
        pytest.param(np.arange(20) / 10, 30, 10, range(20), id="last rows trimmed"),
        pytest.param(np.r_[0:5, 12:20] / 10, 20, 10, np.r_[0:5, 12:20], id="pause cut out"),
        pytest.param(np.arange(12) / 10, 36, 30, range(0, 36, 3), id="faster video"),
        pytest.param(np.arange(20) * 0.107, 22, 10, range(20), id="two too long, off its clock"),
        pytest.param(np.arange(20) * 0.2, 20, 10, range(20), id="as many frames as rows"),
    ],
)
def test_rows_are_matched_by_time_only_where_frames_are_left_over(
    tmp_path, shown, times, frames, fps, expected
):
    assert shown(single(tmp_path / "A", times, frames, fps)) == {0: list(expected)}


def test_rows_trimmed_in_a_shared_video_count_from_their_span(tmp_path, shown):
    root = joined(tmp_path / "A", [6, 6], [10, 10], [0, 10])
    set_column(root / "data/chunk-000/file-000.parquet", "timestamp", np.r_[4:10, 3:9] / 10)
    assert shown(root) == {0: [*range(4, 10)], 1: [*range(103, 109)]}


def test_a_long_video_beside_useless_timestamps_is_refused_until_accepted(tmp_path, cli):
    root = single(tmp_path / "A", np.zeros(10), 30)
    assert cli("cache", root, "--image-size", "{}x{}".format(*SIZE)).code == 1
    for cache in (None, "exact"):
        with pytest.raises(DataError, match=r"10 rows, .* 30 frames, and no timestamps say"):
            next(Stream(*fitted([root]), image_size=SIZE, cache=cache))
    accepting = fitted([{"root": root, "accept": ["long_video"]}])
    assert next(Stream(*accepting, image_size=SIZE))["image_mask"].all()


def test_new_timestamps_outdate_the_frames_that_were_cached_by_the_old(tmp_path, shown):
    root = single(tmp_path / "A", np.arange(8, 18) / 10, 30)
    shown(root)
    set_column(episode_file(root, 0), "timestamp", np.arange(15, 25) / 10)
    assert shown(root) == {0: [*range(15, 25)]}


def test_overlapping_spans_are_refused(tmp_path):
    root = joined(tmp_path / "A", [10, 10], [10, 10], [0, 10])
    set_column(root / TABLE, "videos/top/from_timestamp", [0.0, 0.0])
    set_column(root / TABLE, "videos/top/to_timestamp", [1.0, 1.0])
    with pytest.raises(DataError, match="overlaps that of episode"):
        next(Stream(*fitted([root]), image_size=SIZE))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("has_read", [True, False])
def test_a_dataset_rewritten_under_a_stream_is_an_error(tmp_path, version, has_read):
    root = add_video(make_dataset(tmp_path / "A", version=version), "top")
    stream = Stream(*fitted([root]), image_size=SIZE)
    if has_read:
        next(stream)
    shutil.rmtree(root)
    add_video(make_dataset(root, seed=1, version=version), "top", camera=1)
    with pytest.raises(DataError, match=r"A, episode \d, top: .* changed after the mixture was"):
        next(stream)


def test_a_video_replaced_after_it_gave_pictures_is_an_error(tmp_path, shown):
    root = single(tmp_path / "A", np.arange(10) / 10, 10)
    shown(root)
    stream = Stream(*fitted([root]), image_size=SIZE)
    next(stream)
    write_video(video_file(root, "top", 0), range(50, 60))
    with pytest.raises(DataError, match="changed after the mixture was opened"):
        next(stream)


def test_open_files_and_memory_level_off_over_many_videos(tmp_path):
    root = make_dataset(tmp_path / "A", lengths=[2] * 500, version="v2.1")
    add_video(root, "top", size=(16, 16), codec="mpeg4")
    stream = Stream(*fitted([root]), 100, image_size=(16, 16))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Earlier tests leave mapped columns open.
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 128, hard))
    try:
        seen = samples(stream, 1000)
        tracemalloc.start()
        deque(islice(stream, 5), maxlen=0)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert len({int(sample["episode"]) for sample in seen}) == 500
    assert kept < 500_000


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads through /proc")
@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_a_decoder_starts_no_threads_of_its_own(tmp_path, codec):
    def threads():
        return len(list(Path("/proc/self/task").iterdir()))

    path = write_video(tmp_path / "a.mp4", range(30), codec=codec)
    before = threads()
    assert max(threads() for _ in read_frames(path, range(30), SIZE)) <= before


@pytest.mark.parametrize(
    ("name", "first"),
    [("gaps_at_joins", 0), ("trimmed_rows", 8), ("open_gop", 0), ("intra_refresh", 0),
     ("no_vui", 0), ("depth_first", 0)],
)  # fmt: skip
def test_the_shared_faults_show_their_own_numbers(shared, shown, name, first):
    for episode, numbers in shown(shared / "faults" / name, black_and_white).items():
        assert numbers == [frame_number(episode, first + row) for row in range(len(numbers))]


def test_the_shared_short_span_is_an_error(shared, shown):
    with pytest.raises(DataError, match=r"episode 0, .* 30 rows, .* 28 frames"):
        shown(shared / "faults/short_span")

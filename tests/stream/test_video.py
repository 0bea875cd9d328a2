import numpy as np
import psutil
import pytest

from robomix import DataError
from robomix.media import video
from robomix.media.video import read_frames, video_index
from tests.support.video import ENCODERS, plain_decode, read_number, write_video

BOX = (32, 32)


def shown(path, numbers):
    return [read_number(image) for image in read_frames(path, numbers, BOX)]


@pytest.mark.parametrize("gop", [2, 12])
@pytest.mark.parametrize("codec", ENCODERS)
def test_every_frame_is_the_one_asked_for(tmp_path, codec, gop):
    path = write_video(tmp_path / "v.mp4", range(40), codec=codec, gop=gop)
    in_order = list(read_frames(path, range(40), BOX))
    assert [read_number(image) for image in in_order] == list(range(40))
    for number in range(40):
        np.testing.assert_array_equal(next(read_frames(path, [number], BOX)), in_order[number])
    assert shown(path, [1, 2, 11, 13, 30, 39]) == [1, 2, 11, 13, 30, 39]


@pytest.mark.parametrize("suffix", ["mkv", "avi", "mov"])
def test_other_containers_give_exact_frames_too(tmp_path, suffix):
    path = write_video(tmp_path / f"v.{suffix}", range(30), codec="mpeg4")
    assert [shown(path, [number])[0] for number in range(30)] == list(range(30))


@pytest.mark.parametrize("codec", ENCODERS)
def test_the_tables_of_an_mp4_give_what_reading_it_all_does(tmp_path, monkeypatch, codec):
    path = write_video(
        tmp_path / "a.mp4", range(40), codec=codec, ticks=[*range(9), *range(12, 43)]
    )
    quick = video._read_index.__wrapped__(path, (0, 0))
    assert video._delays(path, 40) is not None
    monkeypatch.setattr(video, "_delays", lambda *_: None)
    np.testing.assert_equal(vars(quick), vars(video._read_index.__wrapped__(path, (0, 0))))


def test_frames_are_counted_not_timed(tmp_path):
    ticks = np.cumsum(np.random.default_rng(0).integers(1, 5, 30)).tolist()
    path = write_video(tmp_path / "v.mp4", range(30), ticks=ticks)
    assert shown(path, [0, 7, 19, 29]) == [0, 7, 19, 29]


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path):
    path = write_video(tmp_path / "v.mp4", range(30), ticks=range(-3, 27))
    played = [read_number(image) for image in plain_decode(path)]
    assert played[0] == 3
    assert shown(path, range(video_index(path).frames)) == played


def test_the_end_of_a_very_long_video_is_exact(tmp_path):
    path = write_video(tmp_path / "v.mp4", range(6300), fps=3, size=(16, 16))
    assert shown(path, [3001, 6298, 6299]) == [3001, 6298, 6299]


def test_resizing_keeps_the_aspect_ratio(tmp_path):
    path = write_video(tmp_path / "v.mp4", [5], size=(48, 96))
    assert next(read_frames(path, [0], (30, 30))).shape == (15, 30, 3)


def test_reads_of_several_videos_may_alternate_and_be_dropped(tmp_path):
    paths = [write_video(tmp_path / f"{n}.mp4", range(n, n + 30), codec="av1") for n in (0, 100)]
    for number in (5, 29, 13):
        reads = [read_frames(path, [number - 4, number - 2, number], (64, 64)) for path in paths]
        shown = [read_number(next(read)) for _ in range(2) for read in reads]
        assert shown == [number - 4, number + 96, number - 2, number + 98]


def test_no_file_stays_open(tmp_path):
    video = write_video(tmp_path / "v.mp4", range(3)).read_bytes()
    before = psutil.Process().num_fds()
    for number in range(200):
        (tmp_path / f"{number}.mp4").write_bytes(video)
        assert shown(tmp_path / f"{number}.mp4", [2]) == [2]
    assert psutil.Process().num_fds() <= before


def test_a_rewritten_video_is_indexed_again(tmp_path):
    path = write_video(tmp_path / "v.mp4", range(5))
    assert shown(path, [4]) == [4]
    assert shown(write_video(path, range(100, 120), codec="mpeg4"), [4, 19]) == [104, 119]


def test_a_file_that_is_no_video_is_named(tmp_path):
    (tmp_path / "v.mp4").write_text("version https://git-lfs")
    with pytest.raises(DataError, match=r"Cannot open the video .*v\.mp4"):
        video_index(tmp_path / "v.mp4")


@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_a_damaged_frame_is_an_error_that_names_the_codec(tmp_path, codec):
    path = write_video(tmp_path / "v.mp4", range(30), codec=codec)
    index, data = video_index(path), bytearray(path.read_bytes())
    start, length = index.offsets[index.packet_of[12]], int(index.lengths[index.packet_of[12]])
    data[start : start + length] = b"\xff" * length
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"frame 12 of .*\((h264|libdav1d)\)"):
        shown(path, [12])

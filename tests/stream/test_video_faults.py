import shutil

import pytest

from robomix import DataError, Mixture, Stream
from robomix.stream import video_faults
from tests.support.cameras import add_video, video_file
from tests.support.datasets import make_dataset
from tests.support.streams import fitted, samples
from tests.support.video import write_video

LENGTH = 6


def filmed(root, *keys):
    make_dataset(root, lengths=[LENGTH] * 5, version="v2.1")
    for key in keys:
        add_video(root, key)
    return root


def shorten(root, key, episode, by):
    write_video(video_file(root, key, episode), range(LENGTH - by))


@pytest.fixture
def untidy(tmp_path):
    arm, blind = filmed(tmp_path / "arm", "top", "wrist"), filmed(tmp_path / "blind", "top")
    video_file(arm, "top", 0).unlink()
    video_file(arm, "wrist", 3).unlink()
    shorten(arm, "top", 1, by=3)
    video_file(arm, "wrist", 2).write_bytes(b"not a video")
    shutil.rmtree(blind / "videos")
    return [{"root": arm}, {"root": blind}]


def test_there_is_one_fault_for_each_dataset_and_kind_with_all_its_episodes(untidy):
    entries = Mixture.open({"datasets": untidy}).entries
    faults = {(fault.dataset, fault.kind): str(fault) for fault in video_faults(entries)}
    assert list(faults) == [
        ("arm", "missing_video"),
        ("arm", "short_video"),
        ("arm", "unreadable_video"),
        ("blind", "no_videos"),
    ]
    assert "affects episodes 0, 3." in faults["arm", "missing_video"]
    first_camera = [fault.kind for fault in video_faults(entries, max_cameras=1)]
    assert first_camera == ["missing_video", "short_video", "no_videos"]


def test_a_stream_reports_all_faults_together_and_their_advice_works(untidy):
    arm, blind = untidy
    with pytest.raises(DataError, match=r"4 faults:\n- arm(.*\n- )*blind"):
        Stream(*fitted(untidy))
    blind["cameras"] = []
    with pytest.raises(DataError, match="3 faults"):
        Stream(*fitted(untidy)).require_videos()
    arm["excluded_episodes"] = [0, 1, 2, 3]
    Stream(*fitted(untidy)).require_videos()


def test_videos_that_are_all_a_frame_short_do_not_flood_a_program(tmp_path, issued):
    root = filmed(tmp_path / "arm", "top")
    for episode in range(5):
        shorten(root, "top", episode, by=1)
    stream = Stream(*fitted([root], val_split_ratio=0), 8, image_size=(32, 32))
    issued.clear()
    stream.require_videos()
    [warning] = [warning.message for warning in issued]
    assert (warning.kind, warning.dataset) == ("short_video", "arm")
    assert "There are 5 such warnings" in str(warning)
    issued.clear()
    samples(stream, 64)
    assert [warning.message.kind for warning in issued] == ["short_video"]

import pyarrow as pa
import pytest

from tests.support.datasets import edit_info, edit_table, make_dataset
from tests.support.hub import mock_hub
from tests.support.video import write_video
from tests.tools.check.rig import summary

CAMERA = "observation.images.top"


def filmed(root, frames, rows=30):
    """A v2.1 dataset whose videos have these frame counts; None for no video."""
    make_dataset(root, lengths=[rows] * len(frames), fps=10, version="v2.1")
    edit_info(root, features={CAMERA: {"dtype": "video"}})
    for episode, count in enumerate(frames):
        if count is not None:
            write_video(video(root, episode), range(count))
    return root


def video(root, episode):
    return root / f"videos/chunk-000/{CAMERA}/episode_{episode:06d}.mp4"


def test_short_videos_are_reported_with_both_counts(check, tmp_path):
    findings = check(filmed(tmp_path / "a", [30, 29, 20, 31, 60]))
    assert summary(findings) == [
        ("error", "short_video", [2]),
        ("warning", "short_video", [1]),
        ("note", "long_video", [4]),
    ]
    for finding, frames in zip(findings, (20, 29, 60), strict=True):
        assert "30 rows" in finding["message"] and f"{frames} frames" in finding["message"]


@pytest.mark.parametrize("span", [(10.0, 12.0), (1.0, 1.5)])
def test_a_span_must_lie_in_its_shared_video_and_cover_its_episode(check, tmp_path, span):
    root = make_dataset(tmp_path / "a", lengths=[10, 20], fps=10)
    edit_info(root, features={CAMERA: {"dtype": "video"}})
    write_video(root / f"videos/{CAMERA}/chunk-000/file-000.mp4", range(30))
    pointers = {
        "chunk_index": [0, 0],
        "file_index": [0, 0],
        "from_timestamp": [0.0, span[0]],
        "to_timestamp": [1.0, span[1]],
    }
    edit_table(
        root / "meta/episodes/chunk-000/file-000.parquet",
        lambda t: pa.table(
            t.to_pydict() | {f"videos/{CAMERA}/{k}": v for k, v in pointers.items()}
        ),
    )
    assert summary(check(root)) == [("error", "short_video", [1])]


def test_a_damaged_video_and_a_lone_missing_one_are_errors(check, tmp_path):
    root = filmed(tmp_path / "a", [30, 30, None, 30])
    video(root, 1).write_bytes(video(root, 1).read_bytes()[:500])
    assert summary(check(root)) == [
        ("error", "missing_video", [2]),
        ("error", "unreadable_video", [1]),
    ]


def test_a_download_of_actions_alone_is_one_note(check, tmp_path):
    assert summary(check(filmed(tmp_path / "a", [None] * 4))) == [("note", "no_videos", [])]


def test_a_download_of_a_few_videos_is_one_warning(check, tmp_path):
    findings = check(filmed(tmp_path / "a", [30, None, None, None]))
    assert summary(findings) == [("warning", "missing_video", [1, 2, 3])]


def test_a_hub_dataset_is_checked_without_downloading_video(check, tmp_path):
    with mock_hub(tmp_path) as hub:
        hub.add("lab/arm", filmed(tmp_path / "a", [30, None, 30]), refs=["v2.1"])
        findings = check({"repo_id": "lab/arm"}, {"repo_id": "lab/absent"})
        assert not [path for path in hub.downloads if path.endswith(".mp4")]
    assert summary(findings) == [
        ("error", "missing_video", [1]),
        ("error", "unusable_entry", []),
        ("note", "no_videos", []),
    ]

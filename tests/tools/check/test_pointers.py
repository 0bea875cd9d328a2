"""Which frames are an episode's own: spans that are short, long, crossed or beside stray files."""

import shutil
from itertools import accumulate

import pytest

import robomix
from robomix.stream.cameras import cameras_of
from tests.support.datasets import write_mixture
from tests.support.video import write_video
from tests.tools.check.rig import (
    SIZE,
    TOP,
    WRIST,
    Filmed,
    excluded,
    streamed,
    summary,
    wrong_pictures,
)

VERSIONS = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


def suspects(findings):
    found = [f for f in findings if (f["severity"], f["kind"]) == ("error", "suspect_pointers")]
    return sorted({episode for finding in found for episode in finding["episodes"]})


def drafted(folder):
    """By dataset, the episodes that `init` keeps."""
    robomix.init(folder, folder.parent / "drafted.yaml")
    entries = robomix.Mixture.open(folder.parent / "drafted.yaml").entries
    return {entry.name: entry.whole.episodes.tolist() for entry in entries}


def refused(root, kind="suspect_pointers", **fields):
    """The episodes whose images the stream refuses to read, with an error of this kind."""
    [entry] = robomix.Mixture.open({"datasets": [{"root": root, **fields}]}).entries
    found = set()
    for camera in cameras_of(entry, None).values():
        for episode in camera.clip_numbers():
            try:
                camera.inspect(episode)
            except robomix.DataError as error:
                found |= {episode} if error.kind == kind else set()
    return sorted(found)


@VERSIONS
@pytest.mark.parametrize("frames", [28, 20])
def test_a_short_video_is_an_error_with_both_counts_here_and_in_training(
    check, mend, tmp_path, version, frames
):
    data = Filmed(tmp_path / "a", [9, 30, 12], version=version)
    data.film(1, frames={1: frames})
    (finding,) = check(data.root)
    assert summary([finding]) == [("error", "short_video", [1])]
    assert "30 rows" in finding["message"] and f"{frames} frames" in finding["message"]
    with pytest.raises(robomix.DataError, match=rf"30 rows.* {frames} frames"):
        streamed(tmp_path / "mix.json")
    assert excluded(mend(data.root)) == {"a": [1]}


@VERSIONS
def test_one_lacking_frame_is_announced_and_only_the_last_is_repeated(check, tmp_path, version):
    data = Filmed(tmp_path / "a", [9, 30, 12], version=version)
    data.film(1, frames={1: 29})
    (finding,) = check(data.root)
    assert summary([finding]) == [("warning", "short_video", [1])]
    assert all(part in finding["message"] for part in ("30 rows", "29 frames", "used twice"))
    with pytest.warns(robomix.RobomixWarning, match="30 rows.* 29 frames"):
        assert wrong_pictures(streamed(tmp_path / "mix.json")) == {("a", 1, 29): {0: 128}}


@pytest.mark.parametrize("flags", [[], ["--quick"]])
def test_a_span_past_the_end_of_its_video_is_found_before_training(check, tmp_path, flags):
    data = Filmed(tmp_path / "a", [10, 20])
    data.point(TOP, {1: (0, 100, 120)})
    (finding,) = check(data.root, flags=flags)
    assert summary([finding]) == [("error", "short_video", [1])]
    assert "0 frames from 10 to 12 s" in finding["message"]
    mixture = robomix.Mixture.open(data.root)
    with pytest.raises(robomix.DataError, match=r"episode 1.*0 frames from 10 to 12 s"):
        robomix.Stream(mixture, robomix.fit(mixture, 100, 1200)).require_videos()


@VERSIONS
@pytest.mark.parametrize("keep", [range(8, 20), range(12), range(1, 20)])
def test_trimmed_rows_are_a_note_and_keep_their_pictures(check, tmp_path, version, keep):
    data = Filmed(tmp_path / "a", [9, 20, 7], version=version)
    data.trim(1, keep)
    (finding,) = [f for f in check(data.root) if f["place"] != "metadata"]
    assert summary([finding]) == [("note", "long_video", [1])]
    assert f"{len(keep)} rows" in finding["message"] and "20 frames" in finding["message"]
    shown = streamed(tmp_path / "mix.json")
    assert [shown["a", 1, row][0] for row in range(len(keep))] == [100 + frame for frame in keep]


def test_a_long_video_beside_unusable_timestamps_is_excluded_unless_accepted(check, mend, tmp_path):
    data = Filmed(tmp_path / "a", [9, 12])
    data.film(1, frames={1: 20})
    data.edit_rows(1, "timestamp", lambda times: [time + 1e6 for time in times])
    assert summary(check(data.root)) == [("error", "long_video", [1])]
    assert refused(data.root, "long_video") == [1]
    assert excluded(mend(data.root)) == {"a": [1]}
    assert drafted(data.root) == {"a": [0]}
    accepting = {"root": data.root, "accept": ["long_video"]}
    assert (check(accepting), excluded(mend(accepting))) == ([], {"a": []})


@pytest.mark.parametrize("span", [(0, 0, 10), (0, 5, 15)])
def test_overlapping_spans_cost_both_episodes(check, mend, tmp_path, span):
    data = Filmed(tmp_path / "a", [10] * 5, cameras=[TOP, WRIST])
    data.point(WRIST, {1: span})
    (finding,) = check(data.root)
    assert summary([finding]) == [("error", "suspect_pointers", [0, 1])]
    assert "0 and 1 overlap" in finding["message"] and WRIST in finding["message"]
    assert suspects(check({"root": data.root, "excluded_episodes": [0]})) == [1]
    assert check({"root": data.root, "cameras": ["top"]}) == []
    shown = streamed(mend(data.root))
    assert (len(shown), wrong_pictures(shown)) == (30, {})


def test_a_merge_that_forgot_the_file_numbers_keeps_no_episode_of_it(check, mend, tmp_path):
    data, sound = Filmed(tmp_path / "a", [10] * 5), Filmed(tmp_path / "b", [8, 9], seed=1)
    data.point(TOP, {3: (0, 0, 10), 4: (0, 10, 20)})
    findings = check(data.root)
    assert suspects(findings) == [0, 1, 3, 4]
    assert any("file-001.mp4" in finding["message"] for finding in findings)
    assert wrong_pictures(streamed(mend(data.root, sound.root))) == {}


def test_episodes_that_would_fit_a_stray_file_as_well_are_suspect(check, mend, tmp_path):
    data = Filmed(tmp_path / "a", [10, 10, 10, 6, 6])
    # As after a deletion: the pointers still lead to the old file, and the new one lies unused.
    data.video(3).rename(data.video(6))
    write_video(data.video(3), range(5000, 5012), size=SIZE)
    (finding,) = check(data.root)
    assert summary([finding]) == [("error", "suspect_pointers", [3, 4])]
    assert "file-002.mp4" in finding["message"]
    assert refused(data.root) == [3, 4]
    assert wrong_pictures(streamed(mend(data.root))) == {}
    accepting = {"root": data.root, "accept": ["suspect_pointers"]}
    assert (check(accepting), refused(**accepting)) == ([], [])
    assert excluded(mend(accepting)) == {"a": []}


def pointing_to_one_file(root, lengths, file):
    data, ends = Filmed(root, lengths), list(accumulate(lengths))
    data.point(TOP, {e: (file, end - lengths[e], end) for e, end in enumerate(ends)})
    return data


@pytest.mark.parametrize("lengths", [[10] * 6, [4, 5, 4, 6, 5, 7, 20, 9, 30]])
@pytest.mark.parametrize("are_others_there", [True, False])
def test_pointers_that_all_name_the_last_file_keep_no_episode(
    check, tmp_path, lengths, are_others_there
):
    last, episodes = len(lengths) // 3 - 1, list(range(len(lengths)))
    data = pointing_to_one_file(tmp_path / "data/a", lengths, last)
    for file in () if are_others_there else range(last):
        data.video(3 * file).unlink()
    assert suspects(check(data.root)) == episodes
    assert sorted(refused(data.root) + refused(data.root, "short_video")) == episodes
    Filmed(tmp_path / "data/b", [8, 9], seed=1)
    assert drafted(tmp_path / "data") == {"b": [0, 1]}


def test_pointers_that_all_name_the_first_file_keep_its_episodes(mend, tmp_path):
    data = pointing_to_one_file(tmp_path / "a", [10] * 6, 0)
    shown = streamed(mend(data.root))
    assert (len(shown), wrong_pictures(shown)) == (30, {})


@VERSIONS
def test_a_harmless_stray_file_is_a_warning_and_costs_nothing(check, mend, tmp_path, version):
    data = Filmed(tmp_path / "a", [10, 12], version=version)
    shutil.copy(data.video(0), data.video(30))
    assert summary(check(data.root)) == [("warning", "suspect_pointers", [])]
    assert excluded(mend(data.root)) == {"a": []}


@pytest.mark.parametrize(
    ("spans", "short", "long"),
    [
        ({0: (0, 8, 20), 1: (0, 0, 8)}, [1], [0]),
        ({0: (0, 8, 20), 1: (0, 20, 36), 2: (0, 0, 8)}, [2], [0, 1]),
        ({1: (0, 8, 18), 2: (0, 18, 36)}, [1], [2]),
    ],
    ids=["exchanged", "shifted", "moved boundary"],
)
def test_an_episode_with_the_frames_that_another_lacks_is_not_taken_for_trimmed(
    check, mend, tmp_path, spans, short, long
):
    data = Filmed(tmp_path / "a", [8, 12, 16, 6])
    data.point(TOP, spans)
    assert suspects(check(data.root)) == long
    assert suspects(check({"root": data.root, "excluded_episodes": short})) == long
    assert refused(data.root, excluded_episodes=short) == long
    assert wrong_pictures(streamed(mend(data.root))) == {}


def test_a_file_that_was_exchanged_is_refused_also_once_its_short_partner_is_excluded(tmp_path):
    data = Filmed(tmp_path / "a", [8, 12, 16], version="v2.1")
    first, second = data.video(0).read_bytes(), data.video(1).read_bytes()
    data.video(0).write_bytes(second)
    data.video(1).write_bytes(first)
    assert refused(data.root, excluded_episodes=[1]) == [0]
    assert refused(data.root, excluded_episodes=[1], accept=["suspect_pointers"]) == []


def test_one_short_video_casts_no_doubt_on_a_dataset_that_was_trimmed(check, tmp_path):
    data = Filmed(tmp_path / "a", [5, 7, 9, 11, 13, 30], version="v2.1")
    for episode, frames in enumerate([9, 11, 13, 15, 17, 20]):
        data.film(episode, frames={episode: frames})
    assert summary(check(data.root)) == [
        ("error", "short_video", [5]),
        ("note", "long_video", [0, 1, 2, 3, 4]),
    ]
    assert refused(data.root) == []


def test_a_note_that_needs_nothing_offers_no_fix(cli, tmp_path):
    data = Filmed(tmp_path / "a", [9, 12])
    data.film(1, frames={1: 20})
    note = cli("check", write_mixture(tmp_path / "mix.json", [data.root])).out.splitlines()[0]
    assert note.startswith("note: a: episode 1:") and note.endswith("nearest in time.")


@VERSIONS
def test_videos_with_an_upper_case_suffix_are_found(check, tmp_path, version):
    data = Filmed(tmp_path / "a", [5, 6, 7, 8], version=version)
    for path in list(data.root.rglob("*.mp4")):
        path.rename(path.with_suffix(".MP4"))
    assert check(data.root) == []
    shown = streamed(tmp_path / "mix.json")
    assert (shown["a", 3, 1], wrong_pictures(shown)) == ({0: 301}, {})

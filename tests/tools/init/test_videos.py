"""What `init` and `check --write` leave of datasets that lack videos trains with images."""

import json
import re
import shutil

import pytest

import robomix
from tests.support.cameras import frame_number
from tests.support.datasets import write_mixture
from tests.tools.check.rig import TOP, WRIST, Filmed, streamed

LENGTHS = [5, 8, 11, 14]


def no_videos(data):
    shutil.rmtree(data.root / "videos")


def no_top(data):
    shutil.rmtree(data.video(0, TOP).parent)


def one_video(data):
    for episode in (0, 1, 3):
        data.video(episode, WRIST).unlink()


def bad_videos(data):
    data.video(0, TOP).unlink()
    data.film(1, WRIST, {1: 4})
    data.video(2, TOP).write_text("version https://git-lfs")


def no_top_and_bad_videos(data):
    no_top(data)
    data.video(0, WRIST).unlink()


def complete(data):
    pass


# The episodes and the cameras that each leaves.
LEFT = {
    no_videos: ([0, 1, 2, 3], []),
    no_top: ([0, 1, 2, 3], [WRIST]),
    one_video: ([2], [TOP, WRIST]),
    bad_videos: ([3], [TOP, WRIST]),
    no_top_and_bad_videos: ([1, 2, 3], [WRIST]),
    complete: ([0, 1, 2, 3], [TOP, WRIST]),
}


def record(folder, faults):
    for seed, fault in enumerate(faults):
        root = folder / fault.__name__
        fault(Filmed(root, LENGTHS, version="v2.1", cameras=[TOP, WRIST], seed=seed))
    return [folder / fault.__name__ for fault in faults]


@pytest.mark.parametrize("faults", [[no_videos], [no_videos, no_top], list(LEFT)])
@pytest.mark.parametrize("command", ["init", "check", "check --images"])
def test_the_written_file_streams_every_image_that_exists(cli, tmp_path, faults, command):
    roots, path = record(tmp_path / "data", faults), tmp_path / "written.yaml"
    if command == "init":
        robomix.init(tmp_path / "data", path)
    else:
        given = write_mixture(tmp_path / "given.json", [{"root": root} for root in roots])
        cli(*command.split(), given, "--quick", "--write", path)

    mixture, shown = robomix.Mixture.open(path), streamed(path)
    for fault in faults:
        entry, (episodes, cameras) = mixture.entry(fault.__name__), LEFT[fault]
        assert (entry.whole.episodes.tolist(), list(entry.cameras.values())) == (episodes, cameras)
        assert shown[entry.name, episodes[0], 2] == {
            slot: frame_number(episodes[0], 2, [TOP, WRIST].index(key))
            for slot, key in entry.cameras.items()
        }
    if complete in faults:
        assert mixture.entry("no_top").cameras == {1: WRIST}
    assert cli("check", path, "--images", "--quick").code == 0


def test_an_accepted_warning_does_not_keep_episodes_without_videos(cli, tmp_path):
    [root], path = record(tmp_path / "data", [one_video]), tmp_path / "written.yaml"
    given = write_mixture(tmp_path / "given.json", [{"root": root, "accept": ["missing_video"]}])
    cli("check", given, "--quick", "--write", path)
    assert {episode for _, episode, _ in streamed(path)} == {2}


def test_the_summary_and_the_comments_say_what_is_left_out(cli, tmp_path):
    record(tmp_path / "data", [no_videos, no_top, bad_videos])
    path = tmp_path / "mixture.yaml"
    printed = cli("init", tmp_path / "data", "--out", path).out
    assert "without images: no_videos." in printed and "left out of: no_top." in printed
    assert "3 of bad_videos (missing_video, unreadable_video, short_video)" in printed
    comments = re.sub(r"\n +# +", " ", path.read_text())
    assert "episode 0 (a video is missing)" in comments
    assert "episode 1 (a video is too short)" in comments
    advice = re.findall(r"replace the entry's cameras with (.*?\])\.", comments)
    assert [json.loads(f"{{{line}}}") for line in advice] == [{"cameras": ["top", "wrist"]}] * 2


def test_videos_can_be_ignored(cli, tmp_path):
    record(tmp_path / "data", [no_videos, bad_videos])
    outcome = cli("init", tmp_path / "data", "--out", tmp_path / "m.yaml", "--no-images", "--json")
    kept = [(d["episodes"], d["cameras"]) for d in json.loads(outcome.out)["datasets"]]
    assert kept == [(4, [TOP, WRIST])] * 2


def test_a_dataset_whose_videos_are_all_damaged_is_left_out(tmp_path):
    _, damaged = record(tmp_path / "data", [complete, no_top])
    for video in damaged.rglob("*.mp4"):
        video.write_text("version https://git-lfs")
    with pytest.warns(robomix.RobomixWarning, match="unusable: no_top"):
        [skipped] = robomix.init(tmp_path / "data", tmp_path / "m.yaml")["skipped"]
    assert ".mp4" in skipped["reason"]

"""Whatever training refuses for its images, the check finds; what it passes, streams."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import robomix
from robomix.engine import LocalEngine
from robomix.media import ImageClip
from robomix.mixture.config import load_mixture
from robomix.sources import MissingClip
from robomix.tools.check import check_mixture
from tests.support.cameras import add_embedded_images
from tests.support.datasets import edit_info, make_dataset, smooth
from tests.support.video import numbered_png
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


def with_cell(root, cell, **dataset):
    """Images in the table, of which that of episode 1, frame 3 is `cell`."""
    data = Filmed(root, [6, 7, 8], cameras=[], **dataset)
    add_embedded_images(root, TOP, size=SIZE)
    data.edit_rows(1, TOP, lambda cells: [*cells[:3], cell, *cells[4:]])
    return root


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(
    "cell",
    [{"bytes": None, "path": "frame_3.png"}, {"bytes": numbered_png(3)[:70], "path": None}, None],
    ids=["a path alone", "cut short", "null"],
)
def test_an_image_cell_that_training_refuses_is_an_error(check, mend, tmp_path, version, cell):
    root = with_cell(tmp_path / "a", cell, version=version)
    (finding,) = check(root)
    assert summary([finding]) == [("error", "unreadable_image", [1])]
    assert TOP in finding["message"] and ".parquet" in finding["message"]
    with pytest.raises(robomix.DataError, match="cannot read the image"):
        streamed(tmp_path / "mix.json")
    assert excluded(mend(root)) == {"a": [1]}


def test_a_cell_whose_path_leads_to_its_image_is_sound(check, tmp_path):
    root = with_cell(tmp_path / "a", {"bytes": None, "path": "frame_3.png"})
    (root / "frame_3.png").write_bytes(numbered_png(103, SIZE))
    assert check(root) == []
    assert wrong_pictures(streamed(tmp_path / "mix.json")) == {}


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_damage_inside_a_video_shows_unless_the_check_is_quick(check, tmp_path, version, codec):
    data = Filmed(tmp_path / "a", [8, 16, 8], version=version, codec=codec)
    data.damage(1, 4)
    findings = check(data.root)
    assert summary(findings) == [("error", "unreadable_video", [1])]
    assert findings[0]["frames"] == [{"episode": 1, "first": 4, "last": 4}]
    with pytest.raises(robomix.DataError, match="Cannot decode frame"):
        streamed(tmp_path / "mix.json")
    assert check(data.root, flags=["--quick"]) == []


def test_a_damaged_first_frame_costs_a_shared_file_only_its_first_episode(check, mend, tmp_path):
    data = Filmed(tmp_path / "a", [8, 8, 8])
    data.damage(0, 0)
    assert summary(check(data.root, flags=["--quick"])) == [("error", "unreadable_video", [0])]
    assert excluded(mend(data.root)) == {"a": [0]}


def test_without_images_no_video_is_looked_at(check, mend, tmp_path):
    data = Filmed(tmp_path / "a", [8, 9, 10], version="v2.1")
    data.video(0).unlink()
    data.video(1).write_bytes(b"no video")
    assert check(data.root, flags=["--no-images"]) == []
    assert excluded(mend(data.root, flags=["--no-images"])) == {"a": []}


def test_videos_that_are_mostly_absent_are_an_error_with_images_and_never_kept(
    check, mend, tmp_path
):
    data = Filmed(tmp_path / "a", [8, 9, 10, 11], version="v2.1")
    for episode in (0, 2, 3):
        data.video(episode).unlink()
    assert summary(check(data.root, flags=["--images"])) == [("error", "missing_video", [0, 2, 3])]
    assert set(streamed(mend(data.root))) == {("a", 1, frame) for frame in range(9)}


def test_a_camera_without_any_video_is_masked_and_costs_no_episode(check, mend, tmp_path):
    data = Filmed(tmp_path / "a", [8, 9], cameras=[TOP, WRIST])
    shutil.rmtree(data.video(0, TOP).parent)
    assert summary(check(data.root, flags=["--images"])) == [("warning", "missing_video", [0, 1])]
    assert [list(slots) for slots in streamed(mend(data.root)).values()] == [[1]] * 17


@pytest.mark.parametrize("flags", [[], ["--images"]])
@pytest.mark.parametrize("fields", [{}, {"data_features_name_mapping": {"camera0": TOP}}])
def test_an_entry_without_videos_gives_up_its_cameras_beside_one_with(
    mend, tmp_path, flags, fields
):
    bare, filmed = Filmed(tmp_path / "a", [8, 9]), Filmed(tmp_path / "b", [8, 9], seed=1)
    shutil.rmtree(bare.root / "videos")
    mended = mend({"root": bare.root, **fields}, filmed.root, flags=flags)
    assert [e.get("cameras") for e in json.loads(mended.read_text())["datasets"]] == [[], None]
    assert {(name, len(slots)) for (name, *_), slots in streamed(mended).items()} == {
        ("a", 0),
        ("b", 1),
    }


def test_a_download_of_actions_alone_loses_its_cameras_and_no_episode(check, cli, tmp_path):
    data, mended = Filmed(tmp_path / "a", [8, 9]), tmp_path / "ok.json"
    shutil.rmtree(data.root / "videos")
    assert summary(check(data.root, flags=["--images"])) == [("error", "no_videos", [])]
    for flags, code, cameras in (
        (["--images"], 1, {"cameras": []}),
        ([], 0, {"cameras": []}),
        (["--no-images"], 0, {}),
    ):
        assert cli("check", data.root, *flags, "--write", mended).code == code
        assert json.loads(mended.read_text())["datasets"] == [{"root": str(data.root), **cameras}]


def test_an_entry_that_loses_every_episode_is_removed_with_its_weight(mend, tmp_path):
    lost, sound = Filmed(tmp_path / "a", [8, 9]), Filmed(tmp_path / "b", [8, 9], seed=1)
    lost.video(0).write_bytes(b"no video")
    mended = mend(lost.root, sound.root, weights=[3, 1])
    assert (excluded(mended), json.loads(mended.read_text())["weights"]) == ({"b": []}, [1])


def test_a_depth_camera_is_noted_and_checked_only_if_it_is_chosen(check, tmp_path):
    depth = "observation.images.depth"
    data = Filmed(tmp_path / "a", [8, 9], cameras=[depth, TOP])
    data.video(0, depth).write_bytes(b"no video")
    assert summary(check(data.root)) == [("note", "non_colour_camera", [])]
    chosen = {"root": data.root, "cameras": ["top", "depth"]}
    assert summary(check(chosen)) == [("error", "unreadable_video", [0, 1])]


def test_more_cameras_than_a_batch_holds_are_an_error_until_some_are_chosen(check, tmp_path):
    data = Filmed(tmp_path / "a", [8, 9])
    edit_info(
        data.root, features={f"observation.images.c{n}": {"dtype": "video"} for n in range(100)}
    )
    (finding,) = check(data.root)
    assert (finding["kind"], "101 cameras" in finding["message"]) == ("unusable_entry", True)
    with pytest.raises(robomix.ConfigError, match="101 cameras"):
        streamed(tmp_path / "mix.json")
    assert check({"root": data.root, "cameras": ["top"]}) == []
    assert check(data.root, flags=["--no-images"]) == []


def test_image_transforms_that_training_refuses_are_an_error(check, tmp_path):
    entry = {
        "root": Filmed(tmp_path / "a", [8, 9]).root,
        "image_transforms": {"enable": True, "tf": {}},
    }
    (finding,) = check(entry)
    assert (finding["kind"], "image_transforms" in finding["message"]) == ("unusable_entry", True)
    with pytest.raises(robomix.ConfigError, match="image_transforms"):
        streamed(tmp_path / "mix.json")


def test_a_video_path_that_leaves_the_dataset_is_an_error(check, tmp_path):
    data = Filmed(tmp_path / "a", [8, 9])
    edit_info(data.root, video_path="../b/{video_key}.mp4")
    assert summary(check(data.root)) == [("error", "videos_unchecked", [0, 1])]
    with pytest.raises(robomix.DataError):
        streamed(tmp_path / "mix.json")


def first_finding(clip_of):
    """Of a source of two episodes of 8 frames, whose images are `clip_of(episode)`."""

    class Own(robomix.MemorySource):
        def clip(self, episode, camera):
            return clip_of(episode)

    images = np.zeros((8, 4, 4, 3), np.uint8)
    episodes = [{"action": smooth(8, 2, n), "task": "lift", TOP: images} for n in range(2)]
    config = load_mixture({"datasets": [{"source": Own(episodes, fps=10), "name": "a"}]})
    finding = check_mixture(config, LocalEngine()).findings[0]
    return finding.severity, finding.kind, finding.excluded


def test_a_source_that_gives_too_few_images_is_an_error():
    finding = first_finding(lambda episode: ImageClip(np.zeros((8 - episode, 4, 4, 3), np.uint8)))
    assert finding == ("error", "image_count", (1,))


def test_a_home_that_is_out_of_reach_costs_no_episode():
    class Unreachable(MissingClip):
        def can_fetch(self):
            raise robomix.DataError("the connection was refused.")

    assert first_finding(lambda _: Unreachable("a.mp4")) == ("warning", "videos_unchecked", ())


def questions(path, images):
    table = {"image": images, "question": ["what?"] * len(images), "answer": ["that"] * len(images)}
    pq.write_table(pa.table(table), path, use_dictionary=False)
    return {"vqa": "questions", "root": path}


def test_a_vqa_row_with_a_bad_image_is_excluded(check, mend, tmp_path):
    images = [numbered_png(100 * row) for row in range(5)]
    images[3] = b"no image"
    entries = Filmed(tmp_path / "a", [8, 9]).root, questions(tmp_path / "q.parquet", images)
    assert summary(check(*entries)) == [("error", "unreadable_image", [3])]
    shown = streamed(mend(*entries))
    assert (len(shown), wrong_pictures(shown)) == (17 + 4, {})


def test_a_vqa_file_with_damaged_images_does_not_cost_the_whole_mixture(check, mend, tmp_path):
    vqa = questions(tmp_path / "q.parquet", [numbered_png(row) for row in range(5)])
    content = vqa["root"].read_bytes()
    vqa["root"].write_bytes(content[:4] + bytes(40) + content[44:])
    root = make_dataset(tmp_path / "a")
    assert summary(check(root, vqa)) == [("error", "unusable_entry", [])]
    assert excluded(mend(root, vqa)) == {"a": []}

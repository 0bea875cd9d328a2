"""Features beside episode transforms, trimming, blocks, the frame cache and other commands."""

import pickle
import shutil

import numpy as np
import pytest

import robomix
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset, write_mixture
from tests.support.features import LENGTHS, SIZE, TOP, WRIST, image_number, recorded, wrench
from tests.support.formats import write_rlds
from tests.support.streams import samples
from tests.support.video import read_number

TRANSFORM = """
def without_every_third_frame(episode):
    kept = episode["frame_index"] % 3 != 1
    return episode | {"frame_index": episode["frame_index"][kept], "load": -episode["wrench"]}
"""
MIXTURE = """
action_chunk: 4
val_split_ratio: 0
features:
  images: {offsets: [-2, 0]}
  load: {offsets: [-1, 0, 1], normalize: min_max}
  depth: {camera: top_depth, kind: depth, offsets: [0, 2]}
  goal: {camera: top, offsets: [last]}
datasets:
  - root: arm
    transforms: [{python: "thinning:without_every_third_frame"}]
    trim: {start: 1, end: 1}
    camera_options: {top_depth: {depth_scale: 0.00025}}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("together")
    write_rlds(folder / "arm", [recorded(episode) for episode in range(len(LENGTHS))])
    (folder / "thinning.py").write_text(TRANSFORM)
    (folder / "mixture.yaml").write_text(MIXTURE)
    return folder / "mixture.yaml"


@pytest.mark.parametrize("options", [{}, {"shuffle": "blocks", "workers": 2}, {"cache": "exact"}])
def test_offsets_count_the_frames_that_are_kept(path, options):
    mixture = robomix.Mixture.open(path)
    bundle = robomix.fit(mixture, total_chunks=100, vocab_size=400)
    stream = robomix.Stream(mixture, bundle, 8, image_size=(48, 64), raw=True, **options)
    for sample in samples(pickle.loads(pickle.dumps(stream)), 80):
        episode = int(sample["episode"])
        kept = [frame for frame in range(LENGTHS[episode]) if frame % 3 != 1][1:-1]
        index = kept.index(sample["frame"])
        around = {n: kept[min(max(index + n, 0), len(kept) - 1)] for n in range(-2, 3)}
        shown = [*sample["images"][:, 0], *sample["goal"]]
        frames = around[-2], around[0], kept[-1]
        assert [*map(read_number, shown)] == [image_number("top", episode, f) for f in frames]
        frames = np.array([around[-1], around[0], around[1]])
        assert sample["load"].tolist() == (-wrench(episode, frames)).tolist()
        stored = recorded(episode)["observation.top_depth"][[around[0], around[2]], ..., 0]
        np.testing.assert_allclose(sample["depth"], stored * 0.00025, rtol=1e-6)


def test_check_writes_a_mixture_with_the_same_samples_and_view_shows_them(path, cli, tmp_path):
    assert cli("check", path, "--write", tmp_path / "clean.yaml").code == 0
    clean = robomix.Mixture.open(tmp_path / "clean.yaml")
    assert clean.fingerprint == robomix.Mixture.open(path).fingerprint
    view = robomix.view(clean, tmp_path / "view.html", samples=1, image_size=SIZE)
    [sample] = view["datasets"][0]["samples"]
    assert [f["name"] for f in sample["features"]] == ["camera 0", "load", "depth", "goal"]


GOAL = {"goal": {"camera": "wrist", "offsets": ["last"]}}


def filmed(root, cameras, lost=()):
    """A dataset with these cameras, of which the `lost` ones have no videos."""
    make_dataset(root, lengths=(12, 14), seed=ord(root.name), robot_type="arm", version="v2.1")
    for camera in cameras:
        add_video(root, camera)
    for camera in lost:
        shutil.rmtree(root / "videos/chunk-000" / camera)
    return root


def features_by_entry(path):
    return {entry.name: entry.roles.features for entry in robomix.Mixture.open(path).robots}


@pytest.mark.parametrize(("cameras", "features"), [([TOP, WRIST], ["goal"]), ([TOP], [])])
def test_check_masks_a_feature_whose_camera_has_no_videos(cameras, features, tmp_path):
    roots = [filmed(tmp_path / "a", [TOP, WRIST], lost=[WRIST]), filmed(tmp_path / "b", cameras)]
    path = write_mixture(tmp_path / "mixture.json", roots, features=GOAL)
    robomix.check(path, quick=True, write=tmp_path / "clean.json")
    assert features_by_entry(tmp_path / "clean.json") == {"a": [], "b": features}


@pytest.mark.parametrize(("cameras", "lost"), [([TOP], []), ([WRIST], [WRIST])])
def test_init_adds_a_dataset_that_lacks_a_feature(cameras, lost, tmp_path):
    filmed(tmp_path / "data/a", [WRIST])
    filmed(tmp_path / "data/b", cameras, lost)
    path = tmp_path / "mixture.yaml"
    path.write_text(f"features: {GOAL}\ndatasets:\n  - root: data/a\n")
    robomix.init(tmp_path / "data", path)
    assert features_by_entry(path) == {"a": ["goal"], "b": []}


def test_merge_does_not_lose_the_camera_of_a_feature(tmp_path):
    entry = {"root": filmed(tmp_path / "a", [TOP, WRIST]), "cameras": ["top"]}
    path = write_mixture(tmp_path / "mixture.json", [entry], features=GOAL)
    with pytest.raises(robomix.ConfigError, match=f"a feature reads {WRIST}"):
        robomix.merge(path, tmp_path / "merged")

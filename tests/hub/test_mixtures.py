import json
import shutil

import numpy as np
import pytest

import robomix
from tests.support.datasets import edit_info, make_dataset, write_mixture

FIT = ("--chunk-size", 8, "--total-chunks", 200, "--vocab-size", 512)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_fit_takes_no_video_pins_the_commit_and_repeats_without_requests(
    cli, hub, tmp_path, version
):
    root = make_dataset(tmp_path / "arm", version=version)
    (root / "videos").mkdir()
    (root / "videos/top.mp4").write_bytes(b"film")
    commit = hub.add("lab/arm", root, refs=[version])

    assert cli("fit", "lab/arm", "--out", tmp_path / "first", *FIT).code == 0
    assert commit in (tmp_path / "first/manifest.json").read_text()
    assert not [path for path in hub.downloads if "stats" in path or "videos" in path]
    hub.requests.clear()
    assert cli("fit", "lab/arm", "--out", tmp_path / "second", *FIT).code == 0
    assert hub.requests == []


def test_only_the_selected_episodes_are_downloaded(hub, tmp_path):
    root = make_dataset(tmp_path / "arm", version="v2.1")
    hub.add("lab/arm", root)
    remote = robomix.Mixture.open({"datasets": [{"repo_id": "lab/arm", "episodes": [1, 4]}]})
    local = robomix.Mixture.open(root)
    np.testing.assert_array_equal(remote.chunks("lab/arm", 4)[0], local.chunks("arm", 4)[0])
    assert sorted(path[-9:] for path in hub.downloads if path.startswith("data/")) == [
        "1.parquet",
        "4.parquet",
    ]


def test_a_wrong_path_template_on_the_hub_still_finds_the_rows(cli, hub, tmp_path):
    root = make_dataset(tmp_path / "arm", version="v2.1")
    (root / "data/chunk-000").rename(root / "data/part-0")
    edit_info(root, data_path="data/elsewhere/{episode_index}.parquet")
    hub.add("lab/arm", root)
    (planned,) = json.loads(cli("plan", "lab/arm", "--json").out)["datasets"]
    assert planned["train_frames"] + planned["val_frames"] == 150


def test_a_mixture_of_local_copies_makes_no_request(cli, hub, tmp_path):
    root = make_dataset(tmp_path / "arm")
    for tool in ("lerobot", "opentau"):
        shutil.copytree(root, tmp_path / "hf" / tool / "lab" / tool)
    entries = [{"repo_id": "lab/lerobot"}, {"repo_id": "lab/opentau"}]
    mixture = write_mixture(tmp_path / "mix.json", entries)
    assert cli("fit", mixture, "--out", tmp_path / "out", *FIT).code == 0
    assert hub.requests == []


def test_a_missing_dataset_is_an_error_without_a_traceback(cli, hub):
    outcome = cli("plan", "lab/absent")
    assert (outcome.code, outcome.err.count("lab/absent")) == (1, 1)
    assert "private" in outcome.err

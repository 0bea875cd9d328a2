import base64
import shutil

import numpy as np
import pytest
import simplejpeg

import robomix
from robomix.tools.view.viewing import Choice, look
from tests.support.datasets import write_mixture
from tests.support.features import TOP, image_number, numbered_entry, wrench
from tests.support.sources import ROOTS, episodes
from tests.support.streams import fitted, samples
from tests.support.video import read_number

SIZE = (48, 64)
HOSTILE = '<img src=x onerror="document.title=1"></script>'


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("view")
    hostile = [episode | {"task": HOSTILE} for episode in episodes(3)]
    bright = {"type": "ColorJitter", "kwargs": {"brightness": 0.6}}
    first = {"name": "a", "root": ROOTS["lerobot video"](folder, episodes()), "val_episodes": [1]}
    first["image_transforms"] = {"enable": True, "tfs": {"bright": bright}}
    return [first, {"name": HOSTILE, "root": ROOTS["rlds"](folder / "b", hostile)}]


def test_the_function_writes_the_page_and_never_over_its_mixture(entries, tmp_path):
    path = write_mixture(tmp_path / "mixture.json", entries, action_chunk=4)
    view = robomix.view(path, tmp_path / "a.html", datasets="a", samples=1, image_size=None)
    assert [dataset["name"] for dataset in view["datasets"]] == ["a"]
    assert "What the model gets" in (tmp_path / "a.html").read_text()
    with pytest.raises(robomix.ConfigError, match="is an input"):
        robomix.view(path, path)


@pytest.mark.parametrize("shuffle", ["frames", "blocks"])
def test_a_position_shows_the_streams_own_batch(entries, shuffle):
    mixture, bundle = fitted(entries, seed=4, n_obs_history=2)
    stream = robomix.Stream(
        mixture, bundle, 6, 4, start=700, image_size=SIZE, raw=True, shuffle=shuffle
    )
    view = look(mixture, bundle, Choice(position=700, samples=6, shuffle=shuffle), SIZE)
    shown = {s["position"]: (d["name"], s) for d in view["datasets"] for s in d["samples"]}
    assert len(shown) == 6
    for drawn in samples(stream, 6):
        name, sample = shown[int(drawn["position"])]
        assert (name, sample["episode"], sample["frame"], sample["prompt"], sample["tokens"]) == (
            *(drawn[key] for key in ("dataset", "episode", "frame", "prompt")),
            len(drawn["tokens"]),
        )
        np.testing.assert_allclose(np.transpose(sample["actions"]), drawn["actions"], atol=1e-6)
        decoded = bundle.decode([drawn["tokens"]], name)[0]
        np.testing.assert_allclose(np.transpose(sample["round_trip"]), decoded)
        image = simplejpeg.decode_jpeg(base64.b64decode(sample["images"][0]))
        assert np.abs(image.astype(int) - drawn["images"][-1, 0]).mean() < 2


def test_an_episode_may_be_held_out(entries):
    mixture, bundle = fitted(entries)
    for episode, frames in ((1, [1, 3, 5]), (2, [2, 7, 12])):
        [dataset] = look(mixture, bundle, Choice(["a"], episode), SIZE)["datasets"]
        assert [(s["episode"], s["frame"]) for s in dataset["samples"]] == [
            (episode, n) for n in frames
        ]
        assert dataset["is_held_out"] == (episode == 1)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--episode", 1], "--episode needs exactly one --dataset"),
        (["--dataset", "a", "--episode", 9], "a has no episode 9"),
        (["--samples", 10**6], "from 1 to 1,024"),
    ],
)
def test_a_wrong_choice(entries, tmp_path, cli, options, said):
    assert said in cli("view", write_mixture(tmp_path / "m.json", entries), *options).err


def test_without_its_videos_a_dataset_shows_its_numbers(tmp_path, cli):
    shutil.rmtree((root := ROOTS["lerobot video"](tmp_path, episodes())) / "videos")
    assert cli("view", root, "--out", tmp_path / "view.html").code == 0
    page = (tmp_path / "view.html").read_text()
    assert "No images: demos: there are no videos" in page and "after tokens" in page


def test_in_a_browser_pictures_load_and_text_stays_text(entries, tmp_path, cli, browse):
    path, page = write_mixture(tmp_path / "m.json", entries), tmp_path / "view.html"
    assert cli("view", path, "--out", page, "--image-size", "48x64", "--chunk-size", 8).code == 0
    script = """return [
        all("img").map((image) => image.naturalWidth), page.title, all("script").length,
        all(".sample b").at(-1).textContent, visible(".strips figure").length,
        page.documentElement.scrollWidth <= view.innerWidth,
    ]"""
    for width in (1200, 400):
        found = browse(page, script, width)
        assert found == [[64] * 8, "What the model gets · robomix", 1, HOSTILE, 18, True]


def test_every_feature_is_shown_at_its_offsets(tmp_path):
    features = {
        "images": {"offsets": [-2, 0]},
        HOSTILE: {"column": "wrench", "offsets": [-1, 0, "last"]},
        "reward": {},
        "goal": {"camera": "top", "offsets": ["last"]},
    }
    mixture = {"datasets": [numbered_entry(cameras=[TOP])], "features": features, "action_chunk": 4}
    view = robomix.view(mixture, tmp_path / "a.html", episode=1, samples=1, image_size=(32, 32))
    [sample] = view["datasets"][0]["samples"]
    shown, frame = {feature["name"]: feature for feature in sample["features"]}, sample["frame"]
    assert shown[HOSTILE]["values"] == wrench(1, np.array([frame - 1, frame, 8])).T.tolist()
    assert shown["reward"]["values"] == [[frame % 3]]
    images = [*shown["camera 0"]["images"], *shown["goal"]["images"]]
    numbers = [read_number(simplejpeg.decode_jpeg(base64.b64decode(image))) for image in images]
    assert numbers == [image_number(TOP, 1, step) for step in (frame - 2, frame, 8)]
    page = (tmp_path / "a.html").read_text()
    assert "goal at last" in page
    assert HOSTILE not in page

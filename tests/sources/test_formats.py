"""What holds across the formats: equal batches, real files, the rate, and every command."""

import io
import json
import struct
import sys

import numpy as np
import pytest
from PIL import Image

import robomix
from robomix.sources import open_root
from tests.support.datasets import write_mixture
from tests.support.sources import CAMERA, ROOTS, episodes
from tests.support.streams import fitted, samples

STILLS = [name for name in ROOTS if name != "lerobot video"]


def streamed(root, **options):
    entry = {"root": root, "name": "demos", "fps": 10}
    stream = robomix.Stream(*fitted([entry]), batch_size=9, image_size=(48, 64), **options)
    return samples(stream, 60)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    root = ROOTS["lerobot v3.0"](tmp_path_factory.mktemp("expected"), episodes())
    return {shuffle: streamed(root, shuffle=shuffle) for shuffle in ("frames", "blocks")}


@pytest.mark.parametrize("place", ["local", "s3"])
@pytest.mark.parametrize("name", STILLS)
def test_the_same_episodes_give_equal_batches(tmp_path, request, expected, name, place):
    root = ROOTS[name](tmp_path, episodes())
    root = request.getfixturevalue("s3").upload(root) if place == "s3" else root
    for shuffle, own in expected.items():
        np.testing.assert_equal(streamed(root, shuffle=shuffle, workers=2), own)
    np.testing.assert_equal(streamed(root, cache="exact"), expected["frames"])


@pytest.mark.parametrize("name", ["rlds", "hdf5 folder", "zarr 3 zip"])
def test_check_cache_and_merge(tmp_path, cli, expected, name):
    entry = {"root": ROOTS[name](tmp_path, episodes()), "fps": 10}
    path = write_mixture(tmp_path / "mixture.json", [entry])
    assert json.loads(cli("check", path, "--json").out)["errors"] == 0
    assert "Clips written: 5" in cli("cache", path).out
    assert cli("merge", path, "--out", tmp_path / "merged", "--codec", "lossless").code == 0
    np.testing.assert_equal(streamed(tmp_path / "merged"), expected["frames"])


def test_init_finds_every_format_beside_stray_files(tmp_path):
    for seed, (name, write) in enumerate(ROOTS.items()):
        write(tmp_path / "data" / name, episodes(seed))
    (tmp_path / "data/weights.h5").write_bytes(b"no dataset")
    (tmp_path / "data/lerobot v3.0/demos/notes.hdf5").touch()
    report = robomix.init(tmp_path / "data", tmp_path / "mixture.yaml")
    assert len(report["datasets"]) == len(ROOTS)
    # The zip lies beside the folder that it was made of.
    assert sum("is a copy" in skipped["reason"] for skipped in report["skipped"]) == 1
    assert "weights.h5" in [skipped["name"] for skipped in report["skipped"]]
    assert len(robomix.Mixture.open(tmp_path / "mixture.yaml").robots) == len(ROOTS)


def test_the_rate_is_asked_for_only_when_it_is_needed(tmp_path, cli):
    root = ROOTS["rlds"](tmp_path, episodes())
    assert [cli(command, root).code for command in ("plan", "check")] == [0, 0]
    assert cli("fit", root, "--out", tmp_path / "bundle").code == 0
    assert robomix.Bundle.load(tmp_path / "bundle").manifest.datasets["demos"].fps is None
    assert json.loads((tmp_path / "bundle/manifest.json").read_text())["format_version"] == 3
    assert "demos: merge needs the frame rate" in cli("merge", root, "--out", tmp_path / "out").err
    with pytest.raises(robomix.ConfigError, match=r'demos: action_freq needs .* an "fps"'):
        fitted([root], action_freq=5)
    mixture, _ = fitted([{"root": root, "fps": 10}], chunk_size=3, action_freq=5)
    np.testing.assert_array_equal(
        mixture.robots[0].chunks([0])[0][0], episodes()[0]["action"][:6:2]
    )


def test_a_stored_rate_wins_with_a_warning(tmp_path):
    with pytest.warns(match='stores 10 frames a second, so .*"fps" is not used'):
        mixture, _ = fitted([{"root": ROOTS["lerobot v3.0"](tmp_path, episodes()), "fps": 30}])
    assert mixture.robots[0].fps == 10


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("hdf5 file", "h5py", "hdf5"), ("zarr 2", "numcodecs", "zarr")]
)
def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch, name, module, extra):
    root = ROOTS[name](tmp_path, episodes())
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(robomix.ConfigError, match=rf"pip install '\.\[{extra}\]'"):
        robomix.Mixture.open(root)


def test_init_names_every_extra_that_the_left_out_datasets_need(cli, tmp_path, monkeypatch):
    for name in ("lerobot v3.0", "hdf5 file", "zarr 2"):
        (tmp_path / "data" / name).mkdir(parents=True)
        ROOTS[name](tmp_path / "data" / name, episodes())
    for module in ("h5py", "numcodecs"):
        monkeypatch.setitem(sys.modules, module, None)
    outcome = cli("init", tmp_path / "data", "--out", tmp_path / "mixture.yaml")
    assert outcome.code == 0
    assert "pip install '.[hdf5,zarr]'" in " ".join(outcome.out.split())


def test_a_folder_above_datasets_names_them(tmp_path):
    ROOTS["rlds"](tmp_path / "lab", episodes())
    with pytest.raises(robomix.DataError, match="but it contains lab/demos"):
        robomix.Mixture.open(tmp_path)


def test_opentau_is_not_handed_another_format(tmp_path):
    from robomix.integrations.opentau.mixture import plain_mixture

    with pytest.raises(robomix.ConfigError, match="not a LeRobot folder; `robomix merge`"):
        plain_mixture(fitted([ROOTS["rlds"](tmp_path, episodes())])[1])


@pytest.mark.parametrize(
    ("name", "counts", "mean"),
    [
        ("pusht.zarr", (206, 25_650, 2), 228.2396),
        ("bridge_rlds", (25, 250, 7), 0.0015925),
        ("bridge_rlds_fake", (1, 2, 8), None),
        ("robomimic_lift", (2, 117, 7), 0.16537),
        ("robomimic_lift_image/lift_image.hdf5", (1, 48, 7), 0.12833),
    ],
)
def test_real_counts_and_means(shared, name, counts, mean):
    pytest.importorskip("h5py")
    [entry] = robomix.Mixture.open(shared / "other-formats" / name).robots
    assert (len(entry.whole.episodes), *entry.values("actions").shape) == counts
    if mean:
        assert entry.values("actions")[:, 0].mean(dtype=float) == pytest.approx(mean, rel=5e-5)


def test_real_robosuite_demos(shared):
    pytest.importorskip("h5py")
    entries = [{"root": f"{shared}/other-formats/robosuite_demos/*/panda/demo.hdf5"}]
    robots = robomix.Mixture.open({"datasets": entries}).robots
    assert [entry.values("actions").shape[1] for entry in robots] == [7, 7, 7, 7, 7, 6]
    assert {(len(e.whole.episodes), e.state_dim, e.fps) for e in robots} == {(1, 0, None)}


def pictures(source, episode, camera):
    clip = source.clip(episode, camera)
    return [*clip.read(range(clip.frames), source.info.cameras[camera])]


def test_real_pictures_equal_h5pys_and_zarrs(shared):
    h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
    source = open_root(path := shared / "other-formats/robomimic_lift_image/lift_image.hdf5")
    [episode] = source.info.lengths
    assert len(source.info.cameras) == 2
    with h5py.File(path) as file:
        for camera in source.info.cameras:
            stored = file[f"data/demo_{episode}/{camera.replace('.', '/')}"][:]
            np.testing.assert_array_equal(pictures(source, episode, camera), stored)
    source, group = (
        open_root(path := shared / "other-formats/pusht.zarr"),
        zarr.open(path, mode="r"),
    )
    for episode in (1, 100, 205):
        start, stop = group["meta/episode_ends"][episode - 1 : episode + 1]
        np.testing.assert_array_equal(
            pictures(source, episode, "img"), group["data/img"][start:stop]
        )


def _example_class():
    """`tf.Example` with lists of bytes alone, in Google's own parser."""
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="example.proto")
    fields = {
        "Bytes": [("value", 1, None, 3)],
        "Feature": [("bytes", 1, "Bytes", 1)],
        "Entry": [("key", 1, None, 1), ("value", 2, "Feature", 1)],
        "Features": [("entries", 1, "Entry", 3)],
        "Example": [("features", 1, "Features", 1)],
    }
    for name, own in fields.items():
        message = file.message_type.add(name=name)
        for field, number, inner, label in own:
            kind = {"type": 11, "type_name": inner} if inner else {"type": 12}
            message.field.add(name=field, number=number, label=label, **kind)
    return message_factory.GetMessages([file])["Example"]


@pytest.mark.parametrize(("name", "cameras"), [("bridge_rlds", 4), ("bridge_rlds_fake", 1)])
def test_real_pictures_equal_protobufs(shared, name, cameras):
    pytest.importorskip("google.protobuf")
    source, kind = open_root(root := shared / "other-formats" / name), _example_class()
    source = source.with_closing_steps()
    assert len(source.info.cameras) == cameras
    with next(root.glob("*-train.tfrecord*")).open("rb") as file:
        for episode in source.info.lengths:
            [length] = struct.unpack("<Q4x", file.read(12))
            entries = kind.FromString(file.read(length + 4)[:-4]).features.entries
            cells = {entry.key.decode(): entry.value.bytes.value for entry in entries}
            for camera in source.info.cameras:
                stored = cells[f"steps/{camera.replace('.', '/')}"]
                expected = [np.asarray(Image.open(io.BytesIO(cell))) for cell in stored]
                np.testing.assert_array_equal(pictures(source, episode, camera), expected)


def test_groups_convert_any_format(tmp_path):
    groups = {"arm": {"kind": "joints", "dims": [0, 1, 2], "angle_unit": "deg"}}
    mixture, _ = fitted([{"root": ROOTS["rlds"](tmp_path, episodes()), "action_groups": groups}])
    converted = mixture.robots[0].values("actions")[:12]
    np.testing.assert_allclose(converted, np.radians(episodes()[0]["action"]), rtol=1e-6)
    assert list(mixture.robots[0].cameras.values()) == [CAMERA]

"""Datasets and bundles in S3, in GCS and on the Hub."""

import gc
import json
import multiprocessing
import pickle
import traceback
from unittest import mock

import numpy as np
import pytest

import robomix
from robomix.sources.hdf5.scan import scan_file
from robomix.storage import buckets, download_space, downloads, locate, parse_address
from robomix.storage.s3 import S3
from tests.support.buckets import KEY, SECRET, serving_gcs
from tests.support.datasets import write_mixture
from tests.support.hub import mock_hub
from tests.support.sources import CAMERA, ROOTS, episodes
from tests.support.streams import fitted, samples

DATA = np.random.default_rng(0).bytes(50_000)


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(downloads, "BLOCK", 4096)


@pytest.fixture
def file(s3):
    s3.put(address := f"{s3.bucket()}/a/file", DATA)
    return locate(parse_address(address))


def noisy():
    """Episodes whose pictures are nearly all of their bytes."""
    random = np.random.default_rng(0)
    return [e | {CAMERA: random.integers(0, 256, e[CAMERA].shape, np.uint8)} for e in episodes()]


def streamed(root, count=40, **options):
    pair = fitted([{"root": root, "name": "demos"}])
    return samples(robomix.Stream(*pair, batch_size=8, image_size=(48, 64), **options), count)


def held():
    return sum(block.size for block in download_space().files())


def test_any_range_is_read_and_fetched_once(s3, file):
    with file.open() as reader:
        for start, size in np.random.default_rng(0).integers(0, 60_000, (40, 2)) // [1, 6]:
            reader.seek(start)
            assert reader.read(size) == DATA[start : start + size]
    assert file.read_bytes() == DATA
    assert sum(size for _, size in s3.sent) == len(DATA)


def test_a_block_that_a_crash_cut_short_is_fetched_again(file):
    file.read_bytes()
    for block in download_space().files():
        block.path.write_bytes(b"")
    assert file.read_bytes() == DATA


@pytest.mark.parametrize("how", [429, 500, 503, (400, "RequestTimeout"), "cut", "shorten"])
def test_throttling_and_short_answers_are_tried_again(s3, file, how):
    s3.fail(3, how)
    with pytest.warns(robomix.RobomixWarning, match=r"request to s3://\w+ failed .*Trying again"):
        assert file.read_bytes() == DATA


@pytest.mark.parametrize(("how", "said"), [(503, "10 requests failed"), (403, "was refused")])
def test_a_failure_is_no_fault_of_the_data_and_shows_no_credentials(s3, tmp_path, how, said):
    root = s3.upload(ROOTS["lerobot v2.1"](tmp_path, episodes()))
    s3.fail(1000, how, "episode_000002")
    with pytest.raises(
        robomix.RobomixError, match=rf"episode_000002.* {said} \(HTTP {how}\)"
    ) as raised:
        robomix.Mixture.open(root, skip_broken=True)
    assert not isinstance(raised.value, robomix.DataError)
    told = "".join(traceback.format_exception(raised.value))
    assert KEY not in told and SECRET not in told
    s3.reset()
    assert len(robomix.Mixture.open(root).robots[0].whole.episodes) == 5


@pytest.mark.parametrize("name", ["lerobot video", "lerobot v3.0", "rlds", "hdf5 file", "zarr 2"])
def test_an_outage_under_a_stream_passes_through_every_reader(s3, tmp_path, name):
    pair = fitted([s3.upload(ROOTS[name](tmp_path, noisy()))])
    stream = robomix.Stream(*pair, batch_size=4, image_size=(48, 64))
    download_space().shrink(0)
    s3.fail(10**4, 403)
    with pytest.raises(robomix.RobomixError, match=r"refused \(HTTP 403\)") as raised:
        next(stream)
    assert not isinstance(raised.value, robomix.DataError)
    s3.reset()
    assert len(next(stream)["images"]) == 4


@pytest.mark.parametrize(
    "root",
    [f"s3://{KEY}:{SECRET}@lab/a", f"https://lab/a?Signature={SECRET}", f"gs://lab/a?key={SECRET}"],
)
def test_an_address_with_credentials_is_refused_unseen(cli, tmp_path, root):
    for mixture in (root, write_mixture(tmp_path / "mixture.json", [{"root": root}])):
        outcome = cli("plan", mixture)
        assert "Do not put credentials" in outcome.err and SECRET not in outcome.err


def test_a_wrong_bucket_or_path(s3):
    with pytest.raises(robomix.DataError, match=r"s3://absent/a/: .*HTTP 404.*bucket's name"):
        robomix.Mixture.open("s3://absent/a")
    with pytest.raises(robomix.DataError, match=r"there is nothing at s3://\w+/a\."):
        robomix.Mixture.open(f"{s3.bucket()}/a")


@pytest.mark.parametrize("name", ["lerobot video", "rlds", "hdf5 file", "zarr 2"])
def test_an_object_that_changes_under_a_stream_is_an_error(s3, tmp_path, name):
    root = s3.upload(ROOTS[name](tmp_path / "old", noisy()), bucket := s3.bucket())
    mixture, bundle = fitted([root])
    download_space().shrink(0)
    s3.upload(ROOTS[name](tmp_path / "new", episodes(3)[::-1]), bucket)
    with pytest.raises(robomix.DataError, match="changed after the mixture was opened"):
        samples(robomix.Stream(mixture, bundle, image_size=(48, 64)), 64)
    again = robomix.Mixture.open(root).robots[0]
    assert again.source.identity != mixture.robots[0].source.identity


@pytest.mark.parametrize(
    "name", ["lerobot video", "hdf5 file", "hdf5 folder", "zarr 2", "zarr 3 zip"]
)
def test_plan_fit_and_check_pass_over_the_pictures(s3, tmp_path, cli, name):
    large = [
        e | {CAMERA: e[CAMERA].repeat(2, 1)[..., ::-1] ^ np.tile(e[CAMERA], (1, 2, 1, 1))}
        for e in noisy()
    ]
    root = s3.upload(ROOTS[name](tmp_path, large))
    assert cli("fit", root, "--out", tmp_path / "bundle").code == 0
    assert "remote images were not read" in cli("check", root).out
    if name == "lerobot video":
        # Its metadata does not say whether the camera has colour.
        assert len({key for key, _ in s3.sent if key.endswith(".mp4")}) <= 1
    else:
        assert sum(size for _, size in s3.sent) < sum(e[CAMERA].size for e in large) / 3
    s3.reset()
    assert cli("plan", root).code == 0
    assert s3.sent == []
    assert json.loads(cli("check", root, "--images", "--json").out)["errors"] == 0


def test_no_garbage_is_collected_while_h5py_waits_for_a_request(s3, tmp_path, monkeypatch):
    """The request's thread would wait for h5py's lock to free one of its objects."""
    path, collecting = locate(parse_address(s3.upload(ROOTS["hdf5 file"](tmp_path, noisy())))), []
    path.stat()
    interruptibly = buckets.interruptibly
    monkeypatch.setattr(
        buckets,
        "interruptibly",
        lambda call: collecting.append(gc.isenabled()) or interruptibly(call),
    )
    scan_file(path)
    assert collecting and not any(collecting)
    assert gc.isenabled()


@pytest.mark.parametrize("shuffle", ["frames", "blocks"])
@pytest.mark.parametrize("name", ["lerobot video", "rlds"])
def test_data_larger_than_the_limit_streams_within_it(
    s3, tmp_path, cli, monkeypatch, name, shuffle
):
    monkeypatch.setattr(downloads, "BLOCK", 1024 if name == "lerobot video" else 8192)
    limit = 4 * downloads.BLOCK
    assert cli("cache", "--download-limit", f"{limit}B").code == 0
    root = ROOTS[name](tmp_path, noisy())
    np.testing.assert_equal(
        streamed(s3.upload(root), 16, shuffle=shuffle), streamed(root, 16, shuffle=shuffle)
    )
    assert 0 < held() <= limit < sum(size for _, size in s3.sent)
    assert json.loads(cli("cache", "--status", "--json").out)["download_limit"] == limit


def test_cached_frames_need_no_download_and_survive_pruning(s3, tmp_path, cli):
    root = s3.upload(ROOTS["lerobot video"](tmp_path, episodes()))
    expected = streamed(root)
    assert cli("cache", root, "--image-size", "48x64").code == cli("cache", "--prune").code == 0
    download_space().shrink(0)
    s3.reset()
    np.testing.assert_equal(streamed(root), expected)
    assert s3.sent == []


def test_patterns_init_and_merge_in_a_bucket(s3, tmp_path, cli):
    for seed, name in enumerate("ab"):
        ROOTS["lerobot video"](tmp_path / "data" / name, episodes(seed))
    data = s3.upload(tmp_path / "data")
    assert len(robomix.Mixture.open({"datasets": [{"root": f"{data}/*/demos"}]}).robots) == 2
    assert cli("init", data, "--out", tmp_path / "mixture.yaml").code == 0
    assert robomix.Mixture.open(tmp_path / "mixture.yaml").robots[1].origin == f"{data}/b/demos"
    assert cli("merge", f"{data}/a/demos", "--out", tmp_path / "merged").code == 0
    assert cli("merge", tmp_path / "data/a/demos", "--out", tmp_path / "local").code == 0
    np.testing.assert_equal(streamed(tmp_path / "merged"), streamed(tmp_path / "local"))


def test_a_bundle_in_a_bucket(s3, tmp_path, cli):
    root, out = s3.upload(ROOTS["rlds"](tmp_path, episodes())), f"{s3.bucket()}/runs/bundle"
    for _ in range(2):
        assert f"Saved the bundle in {out}." in cli("fit", root, "--out", out).out
    assert robomix.Bundle.load(out).manifest.mixture.entries[0].fields["root"] == root
    stored = [path.read_bytes() for path in locate(parse_address(out)).glob("*.*")]
    assert len(stored) == 5 and not any(KEY.encode() in data for data in stored)
    s3.put(f"{out}2/stats.json", b"another's")
    assert "would replace its stats.json" in cli("fit", root, "--out", f"{out}2").err
    with pytest.raises(robomix.ConfigError, match=f"{out}2 is not a bundle"):
        robomix.Bundle.load(f"{out}2")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_file_goes_to_other_processes_without_its_neighbours(s3, tmp_path):
    root = locate(parse_address(s3.upload(ROOTS["zarr 2"](tmp_path, episodes()))))
    file = root / "data/action/0.0"
    assert file.is_file() and b"episode_ends" not in pickle.dumps(file)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        read = pool.apply_async(type(file).read_bytes, [file]).get(60)
    assert read == (tmp_path / "demos.zarr/data/action/0.0").read_bytes()


def test_long_listings_come_in_pages(s3, monkeypatch):
    bucket, page = s3.bucket(), S3._page
    for number in range(5):
        s3.put(f"{bucket}/a/{number}", b"x")
    s3.put(f"{bucket}/ab", b"x")
    monkeypatch.setattr(
        S3, "_page", lambda *given, **options: page(*given, **options | {"most": 2})
    )
    assert [path.name for path in locate(parse_address(f"{bucket}/a")).iterdir()] == list("01234")


def test_google_cloud_storage(tmp_path, cli):
    roots = [ROOTS[name](tmp_path / name, episodes()) for name in ("rlds", "lerobot video")]
    with serving_gcs() as bucket:
        for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            bucket.blob(path.relative_to(tmp_path).as_posix()).upload_from_string(path.read_bytes())
        for root in roots:
            address = f"gs://lab/{root.relative_to(tmp_path)}"
            np.testing.assert_equal(streamed(address), streamed(root))
        assert cli("fit", address, "--out", "gs://lab/bundle").code == 0
        assert list(robomix.Bundle.load("gs://lab/bundle").manifest.datasets) == ["demos"]
        bucket.blob("file").upload_from_string(DATA)
        file = locate(parse_address("gs://lab/file"))
        assert file.is_file()
        # The emulator ignores conditions, so the refusal that GCS would give is put in its place.
        refusal = pytest.importorskip("google.api_core.exceptions").PreconditionFailed("")
        with (
            mock.patch("google.cloud.storage.Blob.download_as_bytes", side_effect=refusal) as read,
            pytest.raises(robomix.DataError, match="changed after"),
        ):
            file.read_bytes()
        assert read.call_args.kwargs["if_generation_match"] == bucket.get_blob("file").generation


@pytest.mark.parametrize("name", ["lerobot video", "rlds", "hdf5 file", "zarr 2"])
def test_any_format_within_a_hub_repo_stays_at_its_commit(tmp_path, name):
    root = ROOTS[name](tmp_path / "repo/sim", episodes())
    with mock_hub(tmp_path) as hub:
        commit = hub.add("lab/all", tmp_path / "repo")
        address = f"hf://datasets/lab/all/sim/{root.name}"
        assert (
            robomix.Mixture.open(address)
            .robots[0]
            .origin.startswith(f"hf://datasets/lab/all@{commit}/sim/")
        )
        hub.add("lab/all", {"README.md": b"emptied"})
        np.testing.assert_equal(streamed(address), streamed(root))


def test_under_a_limit_a_repo_ids_videos_are_read_in_place(tmp_path, cli):
    root = ROOTS["lerobot video"](tmp_path, episodes())
    assert cli("cache", "--download-limit", "1GB").code == 0
    with mock_hub(tmp_path) as hub:
        hub.add("lab/demos", root)
        pair = fitted([{"repo_id": "lab/demos", "name": "demos"}])
        stream = robomix.Stream(*pair, batch_size=8, image_size=(48, 64))
        np.testing.assert_equal(samples(stream, 40), streamed(root))
    assert held() and not list((tmp_path / "hf").rglob("*.mp4"))

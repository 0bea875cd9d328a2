"""Credentials, charges, encodings, patterns and signed addresses, with the real clients."""

import gzip
import json
import shlex
from unittest import mock

import numpy as np
import pytest

import robomix
from robomix.storage import download_space, downloads, locate, parse_address, remote_matches
from tests.support.buckets import serving_gcs
from tests.support.hub import mock_hub
from tests.support.sources import ROOTS, episodes

DATA = np.random.default_rng(0).bytes(50_000)


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(downloads, "BLOCK", 4096)


def at(address):
    return locate(parse_address(address))


def part(path, start, size=100):
    with path.open() as file:
        file.seek(start)
        return file.read(size)


def stored(s3, **options):
    bucket = s3.bucket()
    s3.client.put_object(Bucket=bucket[5:], Key="file", Body=DATA, **options)
    return f"{bucket}/file"


@pytest.mark.parametrize("stale", [(403, "InvalidAccessKeyId"), (400, "ExpiredToken")])
def test_stale_credentials_block_only_a_private_bucket(s3, stale):
    public, private = stored(s3, ACL="public-read"), stored(s3)
    s3.refusal = lambda request: stale if "HTTP_AUTHORIZATION" in request else None
    assert at(public).read_bytes() == DATA
    s3.refusal = lambda request: stale if "HTTP_AUTHORIZATION" in request else (403, "AccessDenied")
    with pytest.raises(robomix.DataError, match="credentials are missing, wrong or expired"):
        at(private).read_bytes()


def test_a_public_bucket_needs_no_credentials(s3, monkeypatch):
    public = stored(s3, ACL="public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert at(public).read_bytes() == DATA


def test_a_brief_failure_to_renew_s3_credentials_is_tried_again(s3, tmp_path, monkeypatch):
    private = stored(s3)
    s3.refusal = lambda request: None if "HTTP_AUTHORIZATION" in request else (403, "AccessDenied")
    keys = {"Version": 1, "AccessKeyId": "dummy", "SecretAccessKey": "dummy"}
    fail_once = 'test -e "$0.called" || { touch "$0.called"; exit 1; }'
    (tmp_path / "keys.sh").write_text(f"{fail_once}\necho {shlex.quote(json.dumps(keys))}")
    (tmp_path / "config").write_text(f"[default]\ncredential_process = sh {tmp_path}/keys.sh")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.warns(robomix.RobomixWarning, match="CredentialRetrievalError"):
        assert at(private).read_bytes() == DATA


def test_only_a_bucket_that_the_user_named_may_charge_them(s3, monkeypatch):
    paid, other = stored(s3), stored(s3)
    s3.refusal = lambda request: (
        None if request.get("HTTP_X_AMZ_REQUEST_PAYER") == "requester" else (403, "AccessDenied")
    )
    name = parse_address(paid).name
    with pytest.raises(robomix.DataError, match=f"set ROBOMIX_REQUESTER_PAYS={name} "):
        at(paid).read_bytes()
    monkeypatch.setenv("ROBOMIX_REQUESTER_PAYS", f"lab, s3://{name}/")
    assert at(paid).read_bytes() == DATA
    with pytest.raises(robomix.DataError, match="was refused"):
        at(other).read_bytes()


def test_gcs_with_stale_credentials_or_a_failed_renewal():
    errors = pytest.importorskip("google.auth.exceptions")
    from google.api_core.exceptions import Unauthorized

    with serving_gcs() as bucket:
        bucket.blob("file").upload_from_string(DATA)
        file, read = at("gs://lab/file"), "google.cloud.storage.Blob.download_as_bytes"
        assert file.is_file()
        # The emulator checks no credentials, so the answers are put in its place.
        renewal = [errors.RefreshError("busy"), Unauthorized("private"), DATA]
        with mock.patch(read, side_effect=renewal), pytest.warns(match="RefreshError"):
            assert file.read_bytes() == DATA
        download_space().shrink(0)
        with mock.patch(read, side_effect=[errors.RefreshError("invalid_grant"), DATA]):
            assert file.read_bytes() == DATA


def test_gzip_encoded_objects_in_gcs_read_as_their_contents(tmp_path):
    root = ROOTS["lerobot v2.1"](tmp_path / "data", episodes())
    files = {f"demos/{p.relative_to(root)}": p.read_bytes() for p in root.rglob("*.*")}
    packed = {key: gzip.compress(data) for key, data in files.items()}
    packed["file"] = gzip.compress(DATA[:9]) + gzip.compress(DATA[9:])
    packed["cut"] = gzip.compress(DATA)[:-9]
    with serving_gcs() as bucket:
        for key, data in packed.items():
            blob = bucket.blob(key)
            blob.content_encoding = "gzip"
            blob.upload_from_string(data)
        remote, local = (robomix.Mixture.open(r).robots[0] for r in ("gs://lab/demos", root))
        np.testing.assert_equal(remote.values("actions"), local.values("actions"))
        file = at("gs://lab/file")
        assert file.stat().st_size == len(DATA)
        download_space().shrink(0)
        assert part(file, 40_900) == DATA[40_900:41_000]
        with pytest.raises(robomix.DataError, match=r"gs://lab/cut .* cannot be unpacked"):
            at("gs://lab/cut").read_bytes()
        assert remote_matches(parse_address("gs://lab/d*/m*"), with_files=False) == [
            "gs://lab/demos/meta"
        ]


def test_a_pattern_lists_neither_its_parent_nor_its_matches(s3):
    bucket = s3.bucket()
    for key in ("pour_a/x/1", "pour_b/x/1", "pour_b/y/1", "pour_c/", "pour.hdf5", "fold/x/1"):
        s3.put(f"{bucket}/2026/{key}", b"")

    def matches(pattern, with_files=False):
        found = remote_matches(parse_address(f"{bucket}/{pattern}"), with_files=with_files)
        return [address.removeprefix(f"{bucket}/2026/") for address in found]

    assert matches("2026/pour*/x") == ["pour_a/x", "pour_b/x"]
    assert all(q["delimiter"] == "/" and q["prefix"].startswith("2026/pour") for q in s3.listings)
    assert matches("*/*.hdf5", with_files=True) == ["pour.hdf5"]
    assert matches("*/*.hdf5") == matches("2026/pour_c/*") == []
    assert matches("2026/[fg]old") == ["fold"]


def test_the_hubs_signed_address_is_reused_and_renewed_and_gets_no_token(tmp_path):
    with mock_hub(tmp_path, logged_in=True) as hub, pytest.MonkeyPatch.context() as patch:
        # With Xet, newer clients ask for a file's description and are not redirected.
        patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
        hub.add("lab/all", {"sim/file": DATA}, private=True)
        hub.redirects = True
        file = at("hf://datasets/lab/all/sim/file")
        for resolves, starts in enumerate([(0, 5000, 10_000), (20_000, 30_000, 40_000)], 1):
            assert [part(file, start) for start in starts] == [DATA[s : s + 100] for s in starts]
            assert sum("/resolve/" in path for _, path in hub.requests) == resolves
            hub.file_server.expire()
        assert hub.file_server.tokens == [""] * 7
        [match] = remote_matches(parse_address("hf://datasets/lab/all/s*"), with_files=False)
        assert match == str(file.parent)

import errno
import json
import pickle
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import huggingface_hub
import pytest

from robomix import ConfigError, DataError, RobomixWarning
from robomix.base import progress
from robomix.sources.lerobot.hub import locate
from robomix.storage.hub import download_files
from tests.support.hub import TOKEN, mock_hub

DATA = ["data/chunk-000/episode_000000.parquet", "data/chunk-000/episode_000001.parquet"]
META = ["meta/episodes.jsonl", "meta/info.json", "meta/tasks.jsonl"]
NO_WAIT = {"Retry-After": "0"}


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds of each wait, which takes no time."""
    asked = []
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked


def set_offline_mode(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    # Before 1.0, the client reads it when it makes a session, and keeps its sessions.
    client = huggingface_hub.utils._http
    if kept := getattr(client, "_get_session_from_cache", None):
        monkeypatch.setattr(
            client, "_get_session_from_cache", lambda **key: kept.__wrapped__(**key)
        )


@pytest.fixture(params=["HF_HUB_OFFLINE", "no network"])
def go_offline(request, monkeypatch):
    def refuse(*_, **__):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    if request.param == "HF_HUB_OFFLINE":
        return lambda: set_offline_mode(monkeypatch)
    return lambda: monkeypatch.setattr(socket, "getaddrinfo", refuse)


def files(version="v2.1"):
    names = [*DATA, *META, "meta/episodes_stats.jsonl", "videos/top/episode_000000.mp4"]
    contents = {name: f"{name} {version}".encode() for name in names}
    return {**contents, "meta/info.json": json.dumps({"codebase_version": version}).encode()}


def write(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def contents_of(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_only_the_needed_metadata_and_the_asked_files_are_downloaded(hub):
    commit = hub.add("lab/arm", files())
    location = locate("lab/arm", None)
    assert (location.commit, sorted(hub.downloads)) == (commit, META)
    location.fetch(DATA[:1])
    assert sorted(hub.downloads) == [DATA[0], *META]
    assert (location.root / DATA[0]).read_bytes() == files()[DATA[0]]


@pytest.mark.parametrize(
    ("refs", "chosen"),
    [
        (["main", "v2.0", "v2.1", "v3.0", "v4.0"], "v3.0"),
        (["main", "v1.6", "v2.0", "v2.1"], "v2.1"),
        (["main", "v2.0"], "v2.0"),
        (["dev", "main"], "main"),
        (["master"], "master"),
    ],
)
def test_the_newest_readable_version_tag_is_chosen(hub, refs, chosen):
    commits = {ref: hub.add("lab/arm", files(ref), refs=[ref]) for ref in refs}
    assert locate("lab/arm", None).commit == commits[chosen]


def test_a_revision_may_be_a_branch_or_a_commit_of_any_length(hub):
    hub.add("lab/arm", files(), refs=["main", "v2.1"])
    commit = hub.add("lab/arm", files("other"), refs=["work/next"])
    for revision in ("work/next", commit, commit[:8]):
        assert locate("lab/arm", revision).commit == commit


def test_a_second_run_makes_no_request_even_for_absent_files(hub):
    hub.add("lab/arm", files())
    locate("lab/arm", None).fetch([*DATA, "data/absent.parquet"])
    hub.requests.clear()
    code = (
        "import sys; from robomix.sources.lerobot.hub import locate\n"
        "location = locate('lab/arm', None)\n"
        f"location.fetch({[*DATA, 'data/absent.parquet']})\n"
        "print(len(location.listing()), 'huggingface_hub' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout.split(), hub.requests) == (["7", "False"], [])


def test_a_pin_outlasts_a_moved_tag(hub):
    first = hub.add("lab/arm", files(), refs=["v2.1"])
    locate("lab/arm", None)
    hub.add("lab/arm", files("newer"), refs=["v2.1"])
    location = pickle.loads(pickle.dumps(locate("lab/arm", None)))
    location.fetch(DATA)
    assert location.commit == first
    assert (location.root / DATA[1]).read_bytes() == files()[DATA[1]]


def test_damaged_notes_are_replaced(hub, tmp_path):
    commit = hub.add("lab/arm", files())
    locate("lab/arm", None)
    notes = list(tmp_path.rglob(".robomix/*.json"))
    for note in notes:
        note.write_text("[")
    assert (len(notes), locate("lab/arm", None).commit) == (2, commit)


def test_a_listing_follows_every_page(hub):
    hub.add("lab/arm", files())
    hub.page_size = 2
    assert locate("lab/arm", None).listing() == sorted(files())


@pytest.mark.parametrize("status", [429, 503])
def test_a_listing_is_whole_though_a_later_page_fails(hub, status):
    hub.add("lab/arm", files())
    hub.page_size = 2
    hub.fail(2, status=status, matching="cursor=4", headers=NO_WAIT)
    assert locate("lab/arm", None).listing() == sorted(files())
    assert sum("/tree/" in path for _, path in hub.requests) >= 4 + 2


@pytest.mark.parametrize("tool", ["lerobot", "opentau"])
def test_a_plain_copy_wins_untouched_and_without_a_request(hub, tmp_path, tool):
    root = write(tmp_path / "hf" / tool / "lab/arm", files())
    before = contents_of(root)
    for revision in (None, "v2.1"):
        location = locate("lab/arm", revision)
        location.fetch([*DATA, "data/absent.parquet"])
        assert (location.root, location.commit, location.listing()) == (root, None, [])
    assert (hub.requests, contents_of(root)) == ([], before)


def test_a_copy_of_another_revision_is_passed_over(hub, tmp_path):
    write(tmp_path / "hf/lerobot/lab/arm", files())
    commit = hub.add("lab/arm", files("v3.0"), refs=["v3.0"])
    assert locate("lab/arm", "v3.0").commit == commit


def test_metadata_alone_of_an_unknown_commit_is_passed_over(hub, tmp_path):
    write(tmp_path / "hf/lerobot/lab/arm", {name: files()[name] for name in META})
    commit = hub.add("lab/arm", files())
    assert locate("lab/arm", None).commit == commit


@pytest.mark.parametrize(
    ("option", "folder"), [("cache_dir", "lerobot/hub"), ("local_dir", "opentau/lab/arm")]
)
def test_a_partial_download_is_completed_from_its_own_commit(hub, tmp_path, option, folder):
    commit = hub.add("lab/arm", files(), refs=["v2.1"])
    root = huggingface_hub.snapshot_download(
        "lab/arm",
        repo_type="dataset",
        revision="v2.1",
        allow_patterns=["meta/*", DATA[0]],
        **{option: tmp_path / "hf" / folder},
    )
    hub.add("lab/arm", files("newer"), refs=["v2.1"])
    hub.requests.clear()
    hub.downloads.clear()

    location = locate("lab/arm", None)
    location.fetch(DATA[:1])
    assert (str(location.root), location.commit, hub.requests) == (root, commit, [])
    location.fetch(DATA)
    assert hub.downloads == DATA[1:]
    assert (location.root / DATA[1]).read_bytes() == files()[DATA[1]]


def test_a_snapshot_cut_short_gets_the_rest_of_its_metadata(hub, tmp_path):
    hub.add("lab/arm", files())
    cache = tmp_path / "hf/lerobot/hub"
    huggingface_hub.hf_hub_download("lab/arm", META[1], repo_type="dataset", cache_dir=cache)
    root = locate("lab/arm", None).root
    assert root.is_relative_to(cache)
    assert all((root / name).is_file() for name in META)


@pytest.mark.parametrize("request_", ["/refs", "/tree/", "HEAD .*parquet", "GET .*parquet"])
def test_two_429s_are_waited_out_and_nothing_is_fetched_twice(hub, request_):
    hub.add("lab/arm", files())
    hub.fail(2, matching=request_, headers=NO_WAIT)
    locate("lab/arm", None).fetch(DATA)
    assert sorted(hub.downloads) == [*DATA, *META]


def test_the_wait_is_as_long_as_the_hub_asks(hub, waits):
    hub.add("lab/arm", files())
    hub.fail(2, matching="/refs", headers={"RateLimit": '"api";r=0;t=200', **NO_WAIT})
    with pytest.warns(RobomixWarning, match="429"):
        locate("lab/arm", None)
    assert max(waits) >= 200


@pytest.mark.parametrize("stall", [False, True], ids=["dropped", "silent"])
@pytest.mark.parametrize("request_", ["/refs", "/revision/", "/tree/", "HEAD .*parq", "GET .*parq"])
def test_a_connection_that_drops_or_stays_silent_is_tried_again(hub, monkeypatch, request_, stall):
    for name in ("HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"):
        monkeypatch.setattr(huggingface_hub.constants, name, 0.2)
    commit = hub.add("lab/arm", files())
    hub.drop(1, matching=request_, stall=stall)
    location = locate("lab/arm", commit[:8])
    location.fetch(DATA)
    assert all((location.root / name).read_bytes() == files()[name] for name in DATA)


def failing_downloads(monkeypatch, errors):
    download = huggingface_hub.hf_hub_download

    def flaky(*args, **options):
        if errors:
            raise errors.pop()
        return download(*args, **options)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", flaky)


def test_a_xet_error_is_tried_again(hub, monkeypatch):
    hub.add("lab/arm", files())
    location = locate("lab/arm", None)
    failing_downloads(monkeypatch, [RuntimeError("CAS service error"), RuntimeError("Reqwest")])
    with pytest.warns(RobomixWarning, match="was interrupted"):
        location.fetch(DATA[:1])
    assert (location.root / DATA[0]).is_file()


def test_a_full_disk_is_named_and_not_tried_again(hub, monkeypatch):
    hub.add("lab/arm", files())
    location = locate("lab/arm", None)
    failing_downloads(monkeypatch, [OSError(errno.ENOSPC, "No space left on device")])
    with pytest.raises(DataError, match=r"No space left.*HF_HUB_CACHE"):
        location.fetch(DATA[:1])


def test_a_cache_that_cannot_be_written_is_named(hub, tmp_path, monkeypatch):
    hub.add("lab/arm", files())
    (tmp_path / "file").touch()
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "file/hub"))
    with pytest.raises(DataError, match=r"Cannot write.*HF_HUB_CACHE"):
        locate("lab/arm", None)


def test_endless_429s_outlast_the_hubs_window_and_end_in_advice(hub, waits):
    hub.add("lab/arm", files())
    hub.fail(100, headers=NO_WAIT)
    with pytest.raises(DataError, match=r"lab/arm.*429.*Run again later"):
        locate("lab/arm", None)
    assert sum(waits) > 300


def test_missing_private_and_gated_repos_say_how_to_get_in(hub, monkeypatch):
    hub.add("lab/private", files(), private=True)
    hub.add("lab/gated", files(), gated=True)
    for name in ("absent", "private"):
        with pytest.raises(DataError, match=rf"lab/{name}: no such dataset.*private.*HF_TOKEN"):
            locate(f"lab/{name}", None)
    with pytest.raises(DataError, match=r"lab/gated.*Accept its terms"):
        locate("lab/gated", None)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert locate("lab/private", None).commit and locate("lab/gated", None).commit


def test_a_mistyped_revision_offers_the_nearest(hub):
    hub.add("lab/arm", files(), refs=["main", "v2.1"])
    with pytest.raises(DataError, match=r"no tag, branch or commit 'v21'.*'v2.1'"):
        locate("lab/arm", "v21")


def test_a_repo_of_several_datasets_names_them(hub):
    hub.add("lab/many", {f"pick/{name}": content for name, content in files().items()})
    with pytest.raises(DataError, match=r"no meta/info.json.*datasets in pick"):
        locate("lab/many", None)


def test_offline_mode_is_named_and_spares_what_is_on_disk(hub, monkeypatch):
    commit = hub.add("lab/arm", files())
    locate("lab/arm", None)
    set_offline_mode(monkeypatch)
    location = locate("lab/arm", None)
    assert location.commit == commit
    for attempt in (lambda: location.fetch(DATA), lambda: locate("lab/other", None)):
        with pytest.raises(DataError, match="HF_HUB_OFFLINE is set"):
            attempt()


def snapshot_of(repo_id, **options):
    return huggingface_hub.snapshot_download(repo_id, repo_type="dataset", **options)


def test_offline_a_snapshot_that_the_client_downloaded_is_used(hub, go_offline, waits):
    commits = {ref: hub.add("lab/arm", files(ref), refs=[ref]) for ref in ("main", "v2.1", "a/b")}
    for ref in commits:
        snapshot_of("lab/arm", revision=ref)
    go_offline()
    for revision, commit in [(None, commits["v2.1"]), *commits.items(), (commits["main"],) * 2]:
        with pytest.warns(RobomixWarning, match="used as it is"):
            location = locate("lab/arm", revision)
        location.fetch([*DATA, "data/absent.parquet"])
        assert (location.commit, location.listing()) == (commit, sorted(files()))
    with pytest.raises(DataError, match="must be downloaded"):
        locate("lab/arm", "v3.0")
    assert waits == []


def test_offline_a_plain_repos_snapshot_is_used(hub, go_offline):
    hub.add("lab/vqa", {"data/train-0.parquet": b"a"})
    root = snapshot_of("lab/vqa")
    go_offline()
    assert str(download_files("lab/vqa", ["*train*"])) == root


def test_a_partial_snapshot_used_offline_is_completed_online(hub, go_offline, monkeypatch):
    hub.add("lab/arm", files())
    snapshot_of("lab/arm", allow_patterns=["meta/*"])
    hub.add("lab/arm", files("newer"))
    go_offline()
    assert DATA[0] not in locate("lab/arm", None).listing()
    monkeypatch.undo()
    location = locate("lab/arm", None)
    location.fetch(DATA)
    assert (location.root / DATA[0]).read_bytes() == files()[DATA[0]]


def test_offline_a_snapshot_without_its_metadata_is_refused(hub, go_offline):
    hub.add("lab/arm", files())
    snapshot_of("lab/arm", allow_patterns=["data/*"])
    go_offline()
    with pytest.raises(DataError, match="lacks some files of meta/"):
        locate("lab/arm", None)


def test_a_hub_that_is_down_is_called_unreachable(hub):
    hub.hang_up = True
    with pytest.raises(DataError, match=r"lab/arm.*could not be reached.*`root`"):
        locate("lab/arm", None)


@pytest.mark.parametrize(
    "repo_id", ["../up", "/abs", "a/b/c", "a/..", "a\\b", "a--b", "", "a/b\n", "a b", "a/b?c"]
)
def test_a_malformed_id_is_refused_before_any_request(hub, repo_id):
    with pytest.raises(ConfigError, match="not a Hub id"):
        locate(repo_id, None)
    assert hub.requests == []


def test_a_file_name_cannot_lead_outside_the_cache(hub):
    strays = ["meta/../../../stray.json", "/stray.json", "meta\\..\\stray.json", "C:/stray.json"]
    hub.add("lab/arm", {**files(), **dict.fromkeys(strays, b"x")})
    location = locate("lab/arm", None)
    location.fetch(strays)
    assert (location.listing(), sorted(hub.downloads)) == (sorted(files()), META)


def test_many_threads_may_locate_the_same_and_other_repos(hub):
    commits = [hub.add(f"lab/arm{number}", files()) for number in range(6)]
    with ThreadPoolExecutor(12) as pool:
        found = list(pool.map(lambda n: locate(f"lab/arm{n // 2}", None), range(12)))
    assert [location.commit for location in found[::2]] == commits
    assert all((location.root / name).is_file() for location in found for name in META)


def test_downloads_report_progress(hub):
    hub.add("lab/arm", files())
    location, steps = locate("lab/arm", None), []
    with progress.shown_on(lambda label, total: nullcontext(lambda done: steps.append(total))):
        location.fetch(DATA)
    assert steps == [2, 2]


def test_a_plain_repo_gives_the_files_that_match(hub):
    hub.add("lab/vqa", {"data/train-0.parquet": b"a", "data/test-0.parquet": b"b"})
    root = download_files("lab/vqa", ["*train*.parquet"])
    assert [path.name for path in root.rglob("*.parquet")] == ["train-0.parquet"]
    hub.requests.clear()
    assert (download_files("lab/vqa", ["*train*.parquet"]), hub.requests) == (root, [])
    with pytest.raises(DataError, match=r"no file that matches \*.csv.*data/test-0"):
        download_files("lab/vqa", ["*.csv"])


def test_the_mock_takes_an_upload_and_serves_it_back(tmp_path):
    sent = {"README.md": b"# A model", "nested/weights.bin": bytes(range(256))}
    with mock_hub(tmp_path, logged_in=True) as hub:
        for _ in range(2):
            huggingface_hub.create_repo("lab/model", exist_ok=True, private=True)
        huggingface_hub.upload_folder(repo_id="lab/model", folder_path=write(tmp_path / "m", sent))
        root = tmp_path / huggingface_hub.snapshot_download("lab/model")
        assert hub.files("lab/model", kind="model") == sent
        assert {name: (root / name).read_bytes() for name in sent} == sent

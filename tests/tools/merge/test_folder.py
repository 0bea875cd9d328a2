"""The output folder: what is refused, and that a merge may be stopped anywhere and run again."""

import os
import pickle
import shutil
from itertools import count
from pathlib import Path

import filelock
import pytest

import robomix
from robomix import ConfigError, DataError
from robomix.engine import LocalEngine
from robomix.tools.merge import videos
from tests.support.cameras import video_file
from tests.support.datasets import make_dataset
from tests.support.errors import raises_fault
from tests.support.merged import TOP, contents, filmed, merged, opened, pictures
from tests.support.video import read_number, write_video


@pytest.fixture
def joined(monkeypatch):
    """The label of each video that is written."""
    labels, join = [], videos.join_videos
    monkeypatch.setattr(videos, "join_videos", lambda *a: (labels.append(a[-1]), join(*a)))
    return labels


def test_nothing_that_a_merge_did_not_write_is_replaced(tmp_path):
    root, out = make_dataset(tmp_path / "a"), tmp_path / "out"
    (tmp_path / "link").symlink_to(root)
    for place, words in (
        (root, "write into a"),
        (tmp_path / "link/inner", "write into a"),
        (make_dataset(tmp_path / "b"), "holds data, meta, which no merge wrote"),
        (tmp_path / "b/meta/info.json", "is a file"),
    ):
        with pytest.raises(ConfigError, match=words):
            robomix.merge(root, place)
    robomix.merge(root, out)
    with pytest.raises(ConfigError, match="write into out"):
        robomix.merge(out, out)
    (out / "README.md").write_text("mine")
    robomix.merge(root, out, format="v2.1")
    assert (out / "README.md").read_text() == "mine"
    path = out / "meta/modality.json"
    path.write_text(path.read_text().replace('"end": 3', '"end": 2'))
    before = contents(out)
    with pytest.raises(ConfigError, match=r"meta/modality\.json would be lost"):
        robomix.merge(root, out)
    assert contents(out) == before
    (out / "meta/info.json").unlink()
    with pytest.raises(ConfigError, match="would be lost"):
        robomix.merge(root, out)


def test_a_dataset_of_other_data_is_replaced_only_by_force(tmp_path, cli):
    a, b = (make_dataset(tmp_path / f"{seed}/data", seed=seed) for seed in (0, 1))
    robomix.merge(a, out := tmp_path / "out")
    before = contents(out)
    for other in (b, opened(a, b), opened({"root": a, "episodes": [0]})):
        with pytest.raises(ConfigError, match=r"merged from other data.*--force"):
            robomix.merge(other, out)
    robomix.merge(b, out, dry_run=True)
    robomix.merge(a, out)
    assert contents(out) == before
    assert "Wrote 5 episodes" in cli("merge", b, "--out", out, "--force").out
    assert contents(out) != before
    robomix.merge(b, out)


def test_too_little_room_and_a_second_merge_are_refused_at_once(tmp_path, monkeypatch):
    root, out = filmed(tmp_path / "a"), tmp_path / "out"
    with monkeypatch.context() as patch:
        usage = shutil.disk_usage(tmp_path)._replace(free=2000)
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        with pytest.raises(DataError, match=r"needs about .* kB, and .*out has 2\.0 kB free"):
            robomix.merge(root, out)
    assert not out.exists()
    robomix.merge(root, out)
    with filelock.FileLock(out / ".robomix-merge/lock"), pytest.raises(DataError, match="Another"):
        robomix.merge(root, out)


def test_only_the_videos_that_changed_are_written_again(tmp_path, joined):
    a, b, out = filmed(tmp_path / "a"), filmed(tmp_path / "b", 1), tmp_path / "out"
    robomix.merge(opened(a), out, format="v2.1")
    first = contents(out)
    robomix.merge(opened(a), out, format="v2.1")
    assert (len(joined), contents(out)) == (3, first)
    video_file(out, TOP, 0).unlink()
    write_video(video_file(a, TOP, 2), [7, 7, 7, 7])
    mixture = opened({"root": b, "episodes": [0]}, a, {"root": a, "episodes": [1]})
    _, entry = merged(mixture, out, format="v2.1", force=True)
    assert len(joined) == 3 + 4
    expected = [read_number(image) for member in mixture.entries for image in pictures(member)]
    assert [read_number(image) for image in pictures(entry)] == expected


def test_a_merge_that_fails_leaves_the_earlier_dataset(tmp_path):
    a, b, out = filmed(tmp_path / "a"), filmed(tmp_path / "b", 1), tmp_path / "out"
    robomix.merge(a, out)
    before, path = contents(out), video_file(b, TOP, 1)
    data = bytearray(path.read_bytes())
    start, stop = data.index(b"mdat") + 4, data.index(b"moov") - 4
    data[start:stop] = bytes(stop - start)
    path.write_bytes(data)
    with raises_fault(DataError, "unreadable_video", "b", 1, match="images.top"):
        robomix.merge(opened(b, a), out, force=True)
    assert contents(out) == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_before_any_rename_or_removal_is_resumed(tmp_path, joined):
    a, b = (filmed(tmp_path / name, seed, lengths=[3]) for seed, name in enumerate("ab"))
    earlier, mixture, engine = opened(a), opened(b, a), LocalEngine(1)
    robomix.merge(earlier, tmp_path / "earlier")
    robomix.merge(mixture, tmp_path / "whole")
    old, new = contents(tmp_path / "earlier"), contents(tmp_path / "whole")
    kept_labels, rewritten = set(joined[:1]), []
    for moment in count():
        out = Path(shutil.copytree(tmp_path / "earlier", tmp_path / f"out{moment}"))
        if not (child := os.fork()):
            _merge_until(moment, mixture, out, engine)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        if (out / "meta/info.json").exists():
            assert contents(out) in (old, new)
        joined.clear()
        robomix.merge(mixture, out, engine=engine, force=True)
        assert contents(out) == new
        assert sorted(p.name for p in (out / ".robomix-merge").iterdir())[-1] != "work"
        assert kept_labels.isdisjoint(joined)
        rewritten.append(len(joined))
        if status == 0:
            break
    assert rewritten == sorted(rewritten, reverse=True)
    assert (rewritten[0], rewritten.count(0) > 10) == (1, True)


def _merge_until(moment, mixture, out, engine):
    """In a child, which dies without any cleaning up."""
    calls = count()

    def mortal(function):
        return lambda *args, **kw: os._exit(9) if next(calls) == moment else function(*args, **kw)

    try:
        Path.replace, shutil.rmtree = mortal(Path.replace), mortal(shutil.rmtree)
        robomix.merge(mixture, out, engine=engine, force=True)
        os._exit(0)
    finally:
        os._exit(1)


class Elsewhere:
    """An engine that sends tasks and results as Ray does, and runs each task twice."""

    def map(self, task, items):
        for item in items:
            for _ in range(2):
                sent_task, sent_item = pickle.loads(pickle.dumps((task, item)))
                result = sent_task(sent_item)
            yield pickle.loads(pickle.dumps(result))


def test_any_engine_writes_the_same_bytes(tmp_path):
    mixture = opened(filmed(tmp_path / "a"), filmed(tmp_path / "b", 1, size=(32, 48)))
    robomix.merge(mixture, tmp_path / "here", engine=LocalEngine(3))
    robomix.merge(mixture, tmp_path / "there", engine=Elsewhere())
    assert contents(tmp_path / "here") == contents(tmp_path / "there")

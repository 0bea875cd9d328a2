from concurrent.futures import ThreadPoolExecutor

import pytest

from robomix.storage import atomic


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    atomic.write_text(tmp_path / "a", "old")
    with pytest.raises(KeyError), atomic.new_file(tmp_path / "a") as scratch:
        scratch.write_text("new")
        raise KeyError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_new_contents_replace_their_namesakes_whole_and_spare_the_rest(tmp_path):
    for name in ("folder/stale", "other"):
        atomic.write_text(tmp_path / name, "old")
    with atomic.new_contents(tmp_path) as scratch:
        atomic.write_text(scratch / "folder/fresh", "new")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "fresh", "other"]


def test_readers_that_settle_at_once_lose_nothing(tmp_path):
    for name in map(str, range(50)):
        atomic.write_text(tmp_path / name / "file", "old")
        atomic.write_text(tmp_path / ".robomix-committed" / name / "file", "new")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(atomic.settle, [tmp_path] * 4))
    assert [path.read_text() for path in tmp_path.rglob("file")] == ["new"] * 50

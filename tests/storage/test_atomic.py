import errno
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest

from robomix import DataError
from robomix.storage import atomic

FILES = ["a", "folder/b", "folder/deep/c", "z"]
ITEMS = ["a", "folder", "z"]


def write_items(folder, text):
    with atomic.new_contents(folder) as scratch:
        for name in FILES:
            atomic.write_text(scratch / name, text)


def write_files(folder, text):
    atomic.write_files(folder, dict.fromkeys(FILES, text.encode()))


def texts(folder):
    return {(folder / name).read_text() for name in FILES}


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def refuse_locks(monkeypatch, code=errno.ENOLCK):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(filelock, "lock_descriptor", refuse)


@pytest.fixture(params=[None, errno.ENOLCK, errno.ENOSYS], ids=["locks", "ENOLCK", "ENOSYS"])
def any_file_system(request, monkeypatch):
    if request.param:
        refuse_locks(monkeypatch, request.param)


def before_rename(monkeypatch, number, action):
    """Do `action` once, just before the rename of that number. Returns the renames so far."""
    seen = []

    def counting(rename):
        def counted(source, target):
            seen.append(target)
            if len(seen) == number + 1:
                action()
            rename(source, target)

        return counted

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, counting(getattr(Path, name)))
    return seen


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


def test_readers_that_settle_at_once_lose_nothing(tmp_path, any_file_system):
    for name in map(str, range(50)):
        atomic.write_text(tmp_path / name / "file", "old")
        atomic.write_text(tmp_path / ".robomix-committed" / name / "file", "new")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(atomic.settle, [tmp_path] * 4))
    assert [path.read_text() for path in tmp_path.rglob("file")] == ["new"] * 50


@pytest.mark.parametrize("write", [write_items, write_files])
def test_threads_that_write_at_once_all_succeed_and_one_wins(tmp_path, any_file_system, write):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, [tmp_path] * 30, map(str, range(30))))
    assert len(texts(tmp_path)) == 1
    assert (files_in(tmp_path), sorted(os.listdir(tmp_path))) == (FILES, ITEMS)  # noqa: PTH208


WRITER = """
import pathlib, sys, pytest
from tests.storage.test_atomic import refuse_locks, write_items
if sys.argv[2] == "False":
    refuse_locks(pytest.MonkeyPatch())
print(flush=True)
input()
for number in range(25):
    write_items(pathlib.Path(sys.argv[1]), f"{sys.argv[3]} {number}")
"""


@pytest.mark.parametrize("locks", [True, False])
def test_processes_that_write_at_once_all_succeed_and_one_wins(tmp_path, locks):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, str(locks), name], **pipes)
        for name in "abc"
    ]
    for writer in writers:
        writer.stdout.readline()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda writer: writer.communicate(b"\n"), writers))
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert texts(tmp_path) in [{f"{name} 24"} for name in "abc"]
    assert files_in(tmp_path) == FILES


@pytest.mark.parametrize("write", [write_items, write_files])
@pytest.mark.parametrize("overtaker", ["settles", "writes"])
def test_without_locks_a_writer_overtaken_at_any_rename_loses_nothing(
    tmp_path, monkeypatch, write, overtaker
):
    refuse_locks(monkeypatch)
    for number in itertools.count():
        folder = tmp_path / str(number)
        write(folder, "old")

        def overtake(folder=folder):
            atomic.settle(folder) if overtaker == "settles" else write(folder, "other")

        with monkeypatch.context() as patch:
            renames = before_rename(patch, number, overtake)
            write(folder, "new")
        assert texts(folder) in [{"new"}, {"other"}]
        assert files_in(folder) == FILES
        if len(renames) <= number:
            break


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.mark.parametrize("write", [write_items, write_files])
def test_a_writer_stopped_at_any_rename_leaves_the_old_or_the_new(tmp_path, monkeypatch, write):
    survivors = []
    for number in itertools.count():
        folder = tmp_path / str(number)
        write(folder, "old")
        try:
            with monkeypatch.context() as patch:
                before_rename(patch, number, kill)
                write(folder, "new")
            break
        except Killed:
            (survivor,) = atomic.read(folder, ITEMS, texts)
        survivors.append(survivor)
        assert files_in(folder) == FILES
    assert [text for text, _ in itertools.groupby(survivors)] == ["old", "new"]


def test_a_file_and_a_folder_replace_each_other(tmp_path):
    for name in ("a/inner", "folder"):
        atomic.write_text(tmp_path / name, "old")
    (tmp_path / "z").mkdir()
    write_items(tmp_path, "new")
    assert (files_in(tmp_path), texts(tmp_path)) == (FILES, {"new"})


def test_written_files_spare_other_files_in_nested_folders(tmp_path):
    theirs = ["folder/deep/theirs", "folder/theirs", "theirs"]
    for name in [*theirs, "folder/b"]:
        atomic.write_text(tmp_path / name, "old")
    write_files(tmp_path, "new")
    assert (files_in(tmp_path), texts(tmp_path)) == (sorted(FILES + theirs), {"new"})
    assert {(tmp_path / name).read_text() for name in theirs} == {"old"}


@pytest.mark.parametrize("obstacle", ["z/theirs", "folder/deep"])
def test_no_file_is_written_if_one_cannot_be(tmp_path, obstacle):
    for name in ("a", obstacle):
        atomic.write_text(tmp_path / name, "old")
    with pytest.raises(OSError, match=obstacle.removesuffix("/theirs")):
        write_files(tmp_path, "new")
    assert (files_in(tmp_path), (tmp_path / "a").read_text()) == (["a", obstacle], "old")


def test_a_writer_waits_for_a_reader(tmp_path, monkeypatch):
    write_items(tmp_path, "old")
    asked, lock = threading.Event(), filelock.lock_descriptor
    with ThreadPoolExecutor(1) as pool, atomic.reading(tmp_path, ITEMS):
        granted = []

        def watched(descriptor, **options):
            granted.append(lock(descriptor, blocking=False))
            asked.set()
            return lock(descriptor, **options)

        monkeypatch.setattr(filelock, "lock_descriptor", watched)
        pool.submit(write_items, tmp_path, "new")
        asked.wait()
        assert (granted, atomic.read(tmp_path, ITEMS, texts)) == ([False], {"old"})
    assert texts(tmp_path) == {"new"}


def test_without_locks_a_reader_is_told_of_a_write_or_reads_again(tmp_path, monkeypatch):
    refuse_locks(monkeypatch)
    write_items(tmp_path, "old")
    with pytest.raises(DataError, match="while it was being read"), atomic.reading(tmp_path, ITEMS):
        write_items(tmp_path, "older")

    def disturbed(folder):
        if (first := (folder / "a").read_text()) == "older":
            write_items(folder, "new")
        assert first == (folder / "z").read_text()
        return first

    assert atomic.read(tmp_path, ITEMS, disturbed) == "new"


def test_reading_writes_nothing_and_minds_only_its_own_items(tmp_path):
    write_items(tmp_path, "old")
    os.utime(tmp_path, ns=(0, 0))
    assert (atomic.read(tmp_path, ITEMS, texts), tmp_path.stat().st_mtime_ns) == ({"old"}, 0)
    with atomic.reading(tmp_path, ITEMS):
        atomic.write_text(tmp_path / "notes", "theirs")


def test_a_reader_who_cannot_finish_a_write_is_told_who_can(tmp_path, monkeypatch):
    def read_only(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    write_items(tmp_path, "old")
    atomic.write_text(tmp_path / ".robomix-committed/z", "new")
    monkeypatch.setattr(Path, "rename", read_only)
    with pytest.raises(DataError, match="write permission"), atomic.reading(tmp_path, ITEMS):
        pass


def test_the_newest_folder_is_found_without_a_write_wherever_a_writer_stopped(
    tmp_path, monkeypatch
):
    assert atomic.newest_folder(tmp_path, "folder") is None
    for number in itertools.count():
        root = tmp_path / str(number)
        write_items(root, "old")
        try:
            with monkeypatch.context() as patch:
                before_rename(patch, number, kill)
                write_items(root, "new")
            break
        except Killed:
            before = files_in(root)
            found = (atomic.newest_folder(root, "folder") / "b").read_text()
        assert files_in(root) == before
        assert atomic.read(root, ITEMS, texts) == {found}

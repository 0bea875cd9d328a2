import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import robomix
from robomix import DataError, Mixture, RobomixError
from robomix.engine import LocalEngine
from robomix.mixture.column_cache import ColumnCache
from tests.support.datasets import episode_file, make_dataset, set_column


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def reads(monkeypatch):
    """(inode, column) for every column that is read from a data file."""
    seen = []

    class Named(pa.OSFile):
        def __init__(self, path):
            # Not by `fileno`, which is broken in pyarrow 17.
            self.inode = Path(os.fsdecode(path)).stat().st_ino

    class Recording(pq.ParquetFile):
        def __init__(self, source, **options):
            super().__init__(source, **options)
            self.path = source.inode

        def read(self, columns, **options):
            seen.extend((self.path, column) for column in columns)
            return super().read(columns, **options)

        def iter_batches(self, size, groups, columns, **options):
            seen.extend((self.path, column) for column in columns)
            return super().iter_batches(size, groups, columns, **options)

    monkeypatch.setattr(pa, "OSFile", Named)
    monkeypatch.setattr(pq, "ParquetFile", Recording)
    return seen


def repeated(reads):
    """The columns that were read again. The split reads the actions before they are decoded."""
    counts = Counter(reads)
    return {column for (path, column), n in counts.items() if n > 1 + (column == "action")}


def open_roots(*roots):
    return Mixture.open({"datasets": [{"root": root} for root in roots]}, chunk_size=4)


def test_a_fit_reads_only_the_columns_it_needs_once(tmp_path, reads):
    columns = {"depth": [np.zeros((5, 9))] * 2}
    root = make_dataset(tmp_path / "A", lengths=[5, 5], version="v2.1", columns=columns)
    robomix.fit(open_roots(root), total_chunks=50)
    assert not repeated(reads)
    needed = {"action", "observation.state", "episode_index", "frame_index", "task_index"}
    assert {column for _, column in reads} == needed


def test_entries_with_the_same_columns_read_them_once(tmp_path, reads):
    root = make_dataset(tmp_path / "A")
    with pytest.warns(robomix.RobomixWarning):
        open_roots(root, root).load(LocalEngine(threads=2))
    assert not repeated(reads)


def test_datasets_are_decoded_side_by_side(tmp_path, monkeypatch):
    both_started, alone = threading.Barrier(2, timeout=30), ColumnCache._decode

    def together(columns):
        both_started.wait()
        alone(columns)

    monkeypatch.setattr(ColumnCache, "_decode", together)
    mixture = open_roots(*(make_dataset(tmp_path / name) for name in "AB"))
    mixture.load(LocalEngine(threads=2))
    assert all(entry.columns.path.exists() for entry in mixture.robots)


def test_adding_a_dataset_does_not_read_the_others_again(tmp_path, reads):
    first, second = (make_dataset(tmp_path / name) for name in "AB")
    open_roots(first).load()
    reads.clear()
    open_roots(second, first).load()
    assert {file for file, _ in reads} == {path.stat().st_ino for path in second.rglob("*.parquet")}


def test_a_changed_file_is_noticed_and_its_old_columns_are_dropped(tmp_path, cache):
    root = make_dataset(tmp_path / "A", [np.zeros(3), np.zeros(3)], version="v2.1")
    open_roots(root).load()
    set_column(episode_file(root, 1), "action", [5.0, 5.0, 5.0])
    assert (open_roots(root).chunks("A", 1)[0] == 5).all()
    assert len(list(cache.rglob("*.frames"))) == 1


def test_a_file_that_changes_under_an_open_mixture_is_refused(tmp_path):
    root = make_dataset(tmp_path / "A", [np.zeros(3), np.zeros(3)], version="v2.1")
    mixture = open_roots(root)
    set_column(episode_file(root, 1), "action", [5.0, 5.0, 5.0])
    with pytest.raises(DataError, match="changed after the mixture was opened"):
        mixture.chunks("A", 1)


@pytest.mark.parametrize("keep", [0, 10, -3])
def test_cut_cache_files_are_rebuilt(tmp_path, cache, keep):
    root = make_dataset(tmp_path / "A")
    expected = open_roots(root).fingerprint
    for pattern in ("*.frames", "index.json"):
        (path,) = cache.rglob(pattern)
        path.write_bytes(path.read_bytes()[:keep])
        assert open_roots(root).fingerprint == expected


@pytest.mark.parametrize("pattern", ["*.frames", "index.json"])
def test_damage_anywhere_in_a_cache_file_never_changes_a_result(tmp_path, cache, pattern):
    def results():
        mixture = open_roots(root)
        rows = np.concatenate([mixture.chunks("A", episode)[0] for episode in range(5)])
        return rows.tobytes(), mixture.fingerprint, mixture.plan()

    root = make_dataset(tmp_path / "A")
    expected = results()
    (path,) = cache.rglob(pattern)
    intact = path.read_bytes()
    for start in np.random.default_rng(0).integers(len(intact) - 8, size=12):
        zeroed = intact[:start] + bytes(8) + intact[start + 8 :]
        other_digits = intact[:start] + intact[start:].replace(b"3", b"2", 1)
        for damaged in (zeroed, other_digits):
            path.write_bytes(damaged)
            assert results() == expected


def test_a_file_cut_short_under_an_open_mixture_does_not_kill_the_process(tmp_path):
    root = make_dataset(tmp_path / "A", [np.ones((5000, 3))])
    script = (
        "import os, sys, robomix\n"
        "mixture = robomix.Mixture.open(sys.argv[1], chunk_size=2)\n"
        "mixture.chunks('A', 0)\n"
        "os.truncate(mixture.entries[0].columns.path, 100)\n"
        "print(mixture.chunks('A', 0)[0].sum())"
    )
    done = subprocess.run([sys.executable, "-c", script, root], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "30000.0\n")


def test_emptying_the_cache_under_an_open_mixture_is_harmless(tmp_path, cache):
    mixture = open_roots(make_dataset(tmp_path / "A", [np.ones(3)]))
    mixture.load()
    shutil.rmtree(cache)
    assert (mixture.chunks("A", 0)[0] == 1).all()


def test_a_process_killed_while_decoding_leaves_nothing_that_is_read(tmp_path, cache):
    root = make_dataset(tmp_path / "A", [np.ones(3)])
    script = (
        "import os, sys, robomix, robomix.mixture.column_cache as columns\n"
        "columns.ColumnCache.digests = lambda *_: os._exit(9)\n"
        "robomix.Mixture.open(sys.argv[1]).load()"
    )
    assert subprocess.run([sys.executable, "-c", script, root], capture_output=True).returncode == 9
    assert not list(cache.rglob("*.frames"))
    assert (open_roots(root).chunks("A", 0)[0] == 1).all()


def test_the_source_is_never_written_to(tmp_path):
    root = make_dataset(tmp_path / "A")
    before = {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}
    robomix.fit(open_roots(root), total_chunks=50)
    assert {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]} == before


def test_an_unwritable_cache_says_how_to_move_it(tmp_path, cache):
    cache.write_text("a file in the way")
    with pytest.raises(RobomixError, match="ROBOMIX_CACHE"):
        Mixture.open(make_dataset(tmp_path / "A"), skip_broken=True)


def test_open_maps_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("robomix.storage.caches._max_open_files", lambda: 3)
    mixture = open_roots(*(make_dataset(tmp_path / str(n), lengths=[3]) for n in range(12)))
    mixture.load()
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    for name in mixture.names:
        mixture.chunks(name, 0)
    assert len(os.listdir("/dev/fd")) <= before + 3  # noqa: PTH208

"""Forks and Ctrl-C while background threads are at work."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from robomix.base.threads import AbandonedError, Pool, interruptibly
from robomix.engine import in_order
from tests.support.hub import mock_hub
from tests.support.sources import ROOTS, episodes

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
# Only a test that fails waits this long.
PATIENCE = 120


def succeeds_in_a_fork(function):
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not function()))
    child.start()
    child.join(PATIENCE)
    child.kill()
    return child.exitcode == 0


@pytest.mark.parametrize("threads", [0, 2])
def test_a_forked_child_inherits_no_lock_that_a_task_holds(threads):
    """The lock stands for a library's. Its holder also needs nested tasks in order to finish."""
    lock, is_held, is_over = threading.Lock(), threading.Event(), threading.Event()

    def task(_):
        with lock:
            is_held.set()
            list(in_order(is_over.wait, [0.01] * 4, threads=2, ahead=1))

    def prefetch():
        list(in_order(task, iter(is_over.is_set, True), threads, ahead=4))

    def child():
        return lock.acquire(blocking=False) and list(in_order(abs, [-1], 2, ahead=1)) == [1]

    (other := threading.Thread(target=prefetch)).start()
    try:
        for _ in range(3):
            is_held.clear()
            assert is_held.wait(PATIENCE) and succeeds_in_a_fork(child)
    finally:
        is_over.set()
        other.join()


def test_a_task_may_fork():
    forked = in_order(succeeds_in_a_fork, [lambda: True] * 2, threads=1, ahead=1)
    assert list(forked) == [True, True]


def test_closing_abandons_the_stalled_requests_of_nested_tasks():
    is_stalled, is_over, requests = threading.Event(), threading.Event(), []

    def stall():
        is_stalled.set()
        is_over.wait(PATIENCE)

    def task(_):
        requests.append(downloads.submit(interruptibly, stall))

    with Pool(1) as downloads:
        with closing(in_order(task, [0], threads=1, ahead=0)) as results:
            next(results)
            assert is_stalled.wait(PATIENCE)
        error = requests[0].exception(PATIENCE)
    is_over.set()
    assert isinstance(error, AbandonedError)


def interrupted(arguments, is_stalled):
    """The exit code of a Python program that gets one Ctrl-C once `is_stalled` is set."""
    # A shell's background job inherits SIGINT as ignored.
    setup = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with subprocess.Popen([sys.executable, "-c", setup + arguments[0], *arguments[1:]]) as program:
        try:
            assert is_stalled.wait(PATIENCE)
            program.send_signal(signal.SIGINT)
            return program.wait(PATIENCE)
        finally:
            program.kill()


def test_ctrl_c_ends_a_command_whose_s3_reads_stall(s3, tmp_path):
    root = s3.upload(ROOTS["lerobot v2.1"](tmp_path, episodes()))
    s3.fail(1000, "stall", "parquet")
    assert interrupted(["from robomix.cli import main; main()", "plan", root], s3.is_stalled) == 130


def test_ctrl_c_ends_a_program_whose_background_read_from_the_hub_stalls(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1000")
    program = """
import time
from robomix.storage import locate, parse_address
from robomix.base.threads import Pool
pool = Pool(1)
pool.submit(locate(parse_address("hf://datasets/lab/all/file")).read_bytes)
time.sleep(1000)
"""
    with mock_hub(tmp_path) as hub:
        hub.add("lab/all", {"file": b"data"})
        hub.drop(100, matching="/resolve/", stall=True)
        assert interrupted([program], hub.is_stalled) == -signal.SIGINT

"""A full disk or a read-only home ends in an error that names the place and the fix."""

import tempfile

import pytest

from tests.support.cameras import add_video
from tests.support.datasets import make_dataset
from tests.support.disks import no_room

FIT = ["fit", "arm", "--chunk-size", 4, "--total-chunks", 100]
CACHE = ["cache", "arm", "--image-size", 32]
NEED_THE_CACHE = [["demo"], ["plan", "arm"], ["check", "arm"], [*FIT, "--out", "out"], CACHE]


@pytest.fixture(autouse=True)
def arm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))
    add_video(make_dataset(tmp_path / "arm", lengths=[8] * 3), "observation.images.top")


def error_of(outcome):
    assert outcome.code == 1
    return outcome.err.splitlines()[-1]


@pytest.mark.parametrize("command", NEED_THE_CACHE, ids=lambda command: command[0])
def test_a_read_only_home_asks_for_another_cache(cli, tmp_path, monkeypatch, command):
    # Permissions do not stop root, but a file in the place of a folder stops everyone.
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for variable in ("ROBOMIX_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    error = error_of(cli(*command))
    assert "home/.cache/robomix" in error and "Set ROBOMIX_CACHE" in error


@pytest.mark.parametrize("command", NEED_THE_CACHE[1:], ids=lambda command: command[0])
def test_a_full_cache_is_named_and_works_once_there_is_room(cli, tmp_path, command):
    with no_room():
        error = error_of(cli(*command))
    assert str(tmp_path / "cache") in error and "Set ROBOMIX_CACHE" in error
    assert cli(*command).code == 0


def test_a_disk_that_fills_with_frames_is_named(cli, tmp_path):
    assert cli(*CACHE, "--dry-run").code == 0
    with no_room(beyond=100):
        error = error_of(cli(*CACHE))
    assert str(tmp_path / "cache") in error and "Set ROBOMIX_CACHE" in error
    assert "Clips written: 3" in cli(*CACHE).out


@pytest.mark.parametrize(
    "command",
    [
        ["demo", "--out"],
        ["check", "arm", "--report"],
        [*FIT, "--out"],
    ],
    ids=lambda command: command[0],
)
def test_a_full_disk_under_the_output_is_named(cli, command):
    assert cli(*FIT, "--out", "bundle").code == cli("check", "arm").code == 0
    with no_room(beyond=1000):
        error = error_of(cli(*command, "place"))
    assert error.startswith("error: place") and "Make room there" in error


def test_an_export_names_the_temporary_folder_if_that_is_full(cli):
    assert cli(*FIT, "--out", "bundle", "--for", "openpi").code == 0
    with no_room(beyond=1000):
        done = cli("export", "bundle", "--to", "openpi")
    assert done.code == 2
    assert tempfile.gettempdir() in done.err and "Make room there" in done.err

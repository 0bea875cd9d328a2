"""A run whose mixture file has been edited since it started."""

import shutil

import pytest

from robomix import ConfigError, DataError, Mixture, fit
from robomix.training import load_checkpoint, train, validate
from tests.support.datasets import make_dataset, write_mixture
from tests.support.policies import ActionSize

QUICK = {"images": False, "workers": 0, "batch_size": 4, "policy": ActionSize}


@pytest.fixture
def run(tmp_path):
    make_dataset(tmp_path / "data/arm")
    train(edited(tmp_path), tmp_path / "run", steps=1, **QUICK)
    return tmp_path / "run"


def edited(folder, **fields):
    entry = {"root": "data/arm", "episode_trims": {"1": {"first": 1}}} | fields
    return write_mixture(folder / "mixture.json", [entry], action_chunk=2)


def validated(run, **options):
    return validate(load_checkpoint(run, policy=ActionSize), **options).result()


def test_it_is_validated_as_it_was_trained_and_resumes_from_its_copy(run, tmp_path):
    before, copy = validated(run), run / "as_trained/mixture.json"
    for edit in (
        {"episode_tasks": {"0": "lift the lid", "1": "lift the lid"}},
        {"episode_trims": {"1": {"first": 2}}},
        {"excluded_episodes": [0]},
    ):
        mixture = edited(tmp_path, **edit)
        assert validated(run) == before
        with pytest.raises(ConfigError, match=f"give {copy} as the mixture"):
            train(mixture, run, resume=True, steps=2, **QUICK)
    with pytest.raises(ConfigError, match=f"give {copy} as the mixture"):
        validated(run, mixture=mixture)
    assert train(copy, run, resume=True, steps=2, **QUICK).metrics[-1]["step"] == 2


def test_it_finds_moved_datasets_through_the_edited_file(run, tmp_path):
    before = validated(run)
    shutil.move(tmp_path / "data", tmp_path / "moved")
    with pytest.raises(DataError, match="--mixture"):
        validated(run)
    edited(tmp_path, root="moved/arm")
    assert validated(run) == before


def test_a_root_that_was_lost_with_the_working_directory_is_reported(tmp_path, monkeypatch):
    make_dataset(tmp_path / "arm")
    monkeypatch.chdir(tmp_path)
    mixture = Mixture.open({"datasets": [{"root": "arm"}]}, 2)
    bundle = fit(mixture, total_chunks=50)
    monkeypatch.chdir(tmp_path / "arm/meta")
    with pytest.raises(DataError, match="root does not exist"):
        train(mixture, tmp_path / "run", bundle=bundle, steps=1, **QUICK)

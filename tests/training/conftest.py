import json

import pytest

import robomix
from robomix.training import train
from tests.support.policies import TINY, four_entry_mixture


@pytest.fixture(scope="session")
def mixture_file(tmp_path_factory):
    return four_entry_mixture(tmp_path_factory.mktemp("mixture"))


@pytest.fixture(scope="session")
def bundle_folder(mixture_file):
    folder = mixture_file.parent / "bundle"
    robomix.fit(robomix.Mixture.open(mixture_file), total_chunks=200, vocab_size=128).save(folder)
    return folder


@pytest.fixture(scope="session")
def config_file(mixture_file):
    settings = {
        "steps": 6,
        "val_every": 3,
        "log_every": 2,
        "batch_size": 8,
        "image_size": [32, 32],
        "policy": {"options": TINY},
        "optimizer": {"warmup_steps": 2, "learning_rate": 0.003},
    }
    path = mixture_file.parent / "train.json"
    path.write_text(json.dumps(settings))
    return path


@pytest.fixture(scope="session")
def quick_train(mixture_file, bundle_folder, config_file):
    def run(out, mixture=mixture_file, **options):
        return train(mixture, out, **{"config": config_file, "bundle": bundle_folder} | options)

    return run


@pytest.fixture(scope="session")
def finished(quick_train, tmp_path_factory):
    """An unbroken run. Tests must leave its folder as it is."""
    return quick_train(tmp_path_factory.mktemp("finished"))


@pytest.fixture
def command(mixture_file, bundle_folder, config_file, tmp_path):
    """The arguments that repeat `finished` in tmp_path/run."""
    options = ["--config", config_file, "--bundle", bundle_folder, "--out", tmp_path / "run"]
    return ["train", *map(str, [mixture_file, *options])]

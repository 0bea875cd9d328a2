import json

import pytest

import robomix
from robomix.training import train
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset, write_mixture
from tests.support.policies import TINY
from tests.support.video import numbered_png


@pytest.fixture(scope="session")
def mixture_file(tmp_path_factory):
    """One repo twice, a wider robot with a camera, and a VQA entry."""
    folder = tmp_path_factory.mktemp("mixture")
    arm = make_dataset(folder / "arm", lengths=[12] * 8)
    hand = add_video(
        make_dataset(folder / "hand", lengths=[9] * 4, dims=5), "observation.images.top"
    )
    with (folder / "questions.jsonl").open("w") as rows:
        for number in range(6):
            (folder / f"{number}.png").write_bytes(numbered_png(number))
            row = {"image": f"{number}.png", "question": "Odd?", "answer": str(number % 2 == 1)}
            print(json.dumps(row), file=rows)
    tags = {"repo_id": "lab/arm", "root": arm, "robot_type": "arm", "control_mode": "joint"}
    entries = [
        tags | {"episodes": [0, 1, 2, 3]},
        hand,
        tags | {"episodes": [4, 5, 6, 7]},
        {"vqa": "questions", "root": folder / "questions.jsonl"},
    ]
    fields = {"weights": [4, 3, 1, 2], "val_split_ratio": 0.5, "action_chunk": 4}
    return write_mixture(folder / "mixture.json", entries, **fields)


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

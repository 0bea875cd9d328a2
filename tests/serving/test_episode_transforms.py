"""A run whose mixture file has an episode transform of the user's own."""

import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import robomix
from robomix import ConfigError, Mixture, Policy, Stream
from tests.support.merged import TOP, filmed
from tests.support.runs import CHUNK, replaying, tiny_run
from tests.support.user_code import take_calls, transformed_file

# Millimetres, one dimension fewer, and a pause that is cut from the middle.
RELABEL = """
episode["action"] = 1000 * episode["observation.state"][:, :2]
episode["observation.state"] *= 1000
return episode | {"frame_index": np.delete(episode["frame_index"], [4, 5, 6])}
"""
SETTINGS = {"val_split_ratio": 0.3}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    filmed(folder / "demos", lengths=(20, 24, 18, 22))
    tiny_run(transformed_file(folder, RELABEL, SETTINGS), folder / "run", image_size=[32, 32])
    return folder


def test_it_trains_validates_and_serves_in_the_transformed_columns(lab, cli):
    validated = cli("validate", lab / "run", "--mixture", lab / "mixture.json")
    assert validated.code == 0
    assert "demos: mean absolute error" in validated.out

    policy = Policy.load(lab / "run")
    [record] = policy.metadata["transforms"]["demos"]
    assert record["name"] == "fixes:fix"
    assert record["changed_columns"] == ["action", "observation.state"]

    mixture = Mixture.open(lab / "mixture.json", CHUNK)
    with Stream(mixture, policy.bundle, 1, image_size=32, workers=0) as stream:
        batch = next(stream)
    episode, frame = int(batch["episode"][0]), int(batch["frame"][0])
    [rows] = robomix.sources.open(lab / "demos").read([episode], ["observation.state"])
    millimetres = 1000 * rows.columns["observation.state"]
    observation = {
        "state": millimetres[frame],
        "prompt": "",
        "images": {TOP: batch["images"][0, 0]},
    }
    with replaying(batch):
        actions = policy.infer(observation)["actions"]
    following = [f for f in range(frame, len(millimetres)) if f not in (4, 5, 6)][:CHUNK]
    np.testing.assert_allclose(actions[: len(following)], millimetres[following, :2], atol=0.01)


def test_nothing_that_a_run_holds_imports_the_transform(lab, tmp_path, monkeypatch):
    # With an empty cache, opening the mixture would have to import it.
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))
    unmeasured = shutil.copytree(lab / "run", tmp_path / "unmeasured")
    for path in unmeasured.glob("checkpoints/*/validation.json"):
        path.unlink()
    script = f"""
import pytest, robomix
from robomix.training import validate
robomix.Policy.load("run").warm_up()
robomix.Bundle.load("run/checkpoints/last/bundle")
with pytest.raises(robomix.ConfigError, match="--mixture"):
    validate("run")
with pytest.raises(robomix.ConfigError, match="--mixture"):
    robomix.compare(["run", {str(unmeasured)!r}])
"""
    take_calls(lab)
    subprocess.run([sys.executable, "-c", script], cwd=lab, check=True)
    assert take_calls(lab) == []


def test_the_refusal_gives_a_command_that_works(lab, cli):
    refused = cli("validate", lab / "run", "--last")
    assert refused.code == 2
    _, *command = shlex.split(refused.err.split("`")[1])
    assert cli(*command).code == 0


def test_a_run_resumes_only_with_the_transform_that_it_had(lab, tmp_path):
    copy = shutil.copytree(lab, tmp_path / "lab")
    tiny_run(copy / "mixture.json", copy / "run", image_size=[32, 32], steps=3, resume=True)
    path = transformed_file(copy, RELABEL + "\nunused = 1", SETTINGS)
    with pytest.raises(ConfigError, match="episode transforms"):
        tiny_run(path, copy / "run", image_size=[32, 32], steps=4, resume=True)

"""Each command has a Python function of the same name, which returns what `--json` prints."""

import json

import pytest

import robomix
from tests.support.advice import commands
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset


@pytest.fixture(autouse=True)
def arm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))
    add_video(make_dataset(tmp_path / "arm", lengths=[8] * 3), "observation.images.top")


def printed(cli, *arguments):
    done = cli(*arguments, "--json")
    assert done.code == 0, done.err
    return json.loads(done.out)


def test_each_command_has_a_function():
    pytest.importorskip("torch")
    for command in commands():
        name = command.replace("-", "_")
        assert getattr(robomix, name).__name__ == name


def test_plan(cli):
    assert robomix.plan("arm", 100) == printed(cli, "plan", "arm", "--samples", 100)


def test_check_also_takes_a_dict_and_writes_its_files(cli, tmp_path):
    result = robomix.check({"datasets": [{"root": "arm"}]}, write="clean.yaml", report="a.html")
    assert result == printed(cli, "check", "arm")
    assert robomix.Mixture.open("clean.yaml").names == robomix.Mixture.open("arm").names
    assert "Check of the mixture" in (tmp_path / "a.html").read_text()


def test_cache(cli):
    estimate = robomix.cache("arm", 32, dry_run=True)
    assert (estimate["datasets"][0]["frames"], estimate["clips_written"]) == (24, 0)
    assert robomix.cache("arm", 32)["clips_written"] == 3
    again = printed(cli, "cache", "arm", "--image-size", 32)
    assert (again["datasets"], again["clips_already_cached"]) == (estimate["datasets"], 3)


def test_export(cli, tmp_path):
    robomix.fit(robomix.Mixture.open("arm", 4), 100, profile="openpi").save("bundle")
    report = robomix.export("bundle", "openpi", "out")
    assert report["settings"] == {"fast_tokenizer_path": "out/tokenizer"}
    assert (tmp_path / report["heads"]["arm"]).exists()
    assert report == printed(cli, "export", "bundle", "--to", "openpi", "--out", "out")


def test_fit_fast_tokenizer(cli):
    report = robomix.fit_fast_tokenizer("arm", "a", 4, total_chunks=100)
    options = ["--out", "b", "--chunk-size", 4, "--total-chunks", 100]
    from_command = printed(cli, "fit-fast-tokenizer", "--mixture-json", "arm", *options)
    assert report.keys() == from_command.keys()
    assert report["roundtrip"] == from_command["roundtrip"]
    assert robomix.Tokenizer.load("a").scale == 10


def test_train_takes_an_image_size_and_prints_json(cli, tmp_path):
    pytest.importorskip("torch")
    options = ["--policy", "small", "--steps", 1, "--batch-size", 2, "--chunk-size", 4]
    options += ["--image-size", "32x48", "--val-samples", 2]
    result = printed(cli, "train", "arm", "--out", "run", *options)
    assert result["step"] == result["metrics"]["step"] == 1
    settings = robomix.load_checkpoint("run").settings
    assert (settings.image_size, settings.val_samples) == ([32, 48], 2)

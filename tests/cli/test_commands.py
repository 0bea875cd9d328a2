import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from robomix import Bundle
from tests.support.datasets import make_dataset, write_mixture


def modules_after(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_help_loads_no_heavy_library():
    loaded = modules_after("import robomix.cli; robomix.cli.main(['--help'])")
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "pyarrow", "pydantic", "torch", "av", "huggingface_hub"}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (["fit", "data"], "Missing option '--out'"),
        (["export", "bundle"], "Missing option '--to'"),
        (["plan"], "Missing argument"),
        (["plan", "data", "--chunk-size", "many"], "Invalid value"),
        (["plan", "data", "--jsno"], "No such option"),
        (["paln"], "No such command"),
    ],
)
def test_a_call_that_cannot_be_parsed_says_why(cli, call, words):
    done = cli(*call)
    assert done.code == 2 and words in done.err


def test_the_demo_fits_without_torch_or_the_hub(tmp_path):
    loaded = modules_after(
        f"import robomix.cli; robomix.cli.main(['demo', '--out', {str(tmp_path)!r}])"
    )
    assert not loaded & {"torch", "transformers", "huggingface_hub"}
    bundle = Bundle.load(tmp_path / "bundle")
    assert {"demo/scara_line#0", "demo/scara_line#1"} < set(bundle.manifest.datasets)
    assert {head.action_dim for head in bundle.heads.values()} == {4, 6, 8}


def test_the_demo_replaces_only_its_own_files(cli, tmp_path):
    (tmp_path / "mixture.json").write_text("mine")
    assert cli("demo", "--out", tmp_path).code == 2
    assert (tmp_path / "mixture.json").read_text() == "mine"


@pytest.mark.parametrize("out", ["mine", "mine/demo"])
def test_the_demo_refuses_a_file_as_its_folder(cli, tmp_path, out):
    (tmp_path / "mine").write_text("mine")
    done = cli("demo", "--out", tmp_path / out)
    assert (done.code, done.out) == (2, "")
    assert "is a file" in done.err and "Choose a folder" in done.err
    assert (tmp_path / "mine").read_text() == "mine"


def test_no_token_limit_is_advised_from_chunks_that_were_learnt_by_heart(cli, tmp_path):
    done = cli("fit", make_dataset(tmp_path / "tiny", lengths=[30]), "--out", tmp_path / "out")
    assert Bundle.load(tmp_path / "out").report["token_limit"] == 1
    assert "needs room for" not in done.out
    assert "New chunks of tiny may need far more" in done.out
    assert "new chunks may need far more" in (tmp_path / "out/report.html").read_text()


def test_the_advised_token_limit_is_that_of_the_held_out_chunks(cli, tmp_path):
    done = cli("fit", make_dataset(tmp_path / "arm"), "--out", tmp_path, "--total-chunks", 200)
    longest = Bundle.load(tmp_path).report["token_limit"]
    assert f"room for {longest} or more action tokens.\n" in done.out


def test_plan_prints_json_alone_on_stdout(cli, tmp_path):
    roots = [make_dataset(tmp_path / name, lengths=[10] * 4) for name in "AB"]
    done = cli("plan", write_mixture(tmp_path / "m.json", [*roots, roots[0]]), "--json")
    datasets = json.loads(done.out)["datasets"]
    assert [(d["name"], d["train_frames"], d["val_frames"]) for d in datasets] == [
        (name, 30, 10) for name in ("A#0", "B", "A#1")
    ]
    assert sorted(datasets[1]["train_episodes"] + datasets[1]["val_episodes"]) == [0, 1, 2, 3]
    assert "warning: Duplicate" in done.err


def test_plan_shows_shares_and_passes_and_keeps_names_as_text(cli, tmp_path):
    entries = [
        {"name": "[red]a\x1b[2J", "root": make_dataset(tmp_path / "A", lengths=[100])},
        {"root": make_dataset(tmp_path / "B", lengths=[900])},
    ]
    lines = cli(
        "plan", write_mixture(tmp_path / "m.json", entries, weights=[1, 1])
    ).out.splitlines()
    assert lines[2].split()[:4] == [r"[red]a\x1b[2J", r"[red]a\x1b[2J", "50.0%", "5.00"]
    assert lines[3].split()[:4] == ["B", "B", "50.0%", "0.56"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["nan"], 1, "nan: episode 1, frame 2: actions dimension 0 is NaN"),
        (["good", "--vocab-size", 10], 2, "vocab"),
        (["good", "--chunk-size", 10**6], 2, "from 1 to 4,096"),
        (["good", "--engine", "spark"], 2, "no engine 'spark'"),
        (["gone.json"], 2, "gone.json does not exist"),
    ],
)
def test_a_failed_fit_says_why_and_keeps_the_old_bundle(
    cli, tmp_path, monkeypatch, arguments, code, message
):
    monkeypatch.chdir(tmp_path)
    make_dataset("good")
    make_dataset("nan", [np.zeros(3), np.array([0, 0, np.nan])])
    assert cli("fit", "good", "--out", "out", "--total-chunks", 100).code == 0
    before = Bundle.load("out").fingerprint
    done = cli("fit", *arguments, "--out", "out")
    assert (done.code, done.out) == (code, "")
    assert message in done.err
    assert Bundle.load("out").fingerprint == before


def test_the_real_mixture_fits_with_exact_pooled_quantiles(cli, shared, tmp_path):
    mixture = shared / "mixtures/real.json"
    assert (
        cli("fit", mixture, "--out", tmp_path, "--chunk-size", 50, "--total-chunks", 5000).code == 0
    )
    heads = json.loads((tmp_path / "stats.json").read_text())["heads"]
    pooled = [
        row["action"]
        for dataset in json.loads(cli("plan", mixture, "--json").out)["datasets"][2:]
        for row in pq.read_table(shared / "datasets" / dataset["name"][6:] / "data").to_pylist()
        if row["episode_index"] in dataset["train_episodes"]
    ]
    assert len(heads) == 3
    assert (
        heads["so101_follower::joint"]["actions"]["q99"]
        == np.quantile(pooled, 0.99, axis=0).tolist()
    )


def test_one_real_dataset_twice_gets_two_heads(cli, shared, tmp_path):
    done = cli(
        "fit", shared / "mixtures/duplicates.json", "--out", tmp_path, "--total-chunks", 2000
    )
    heads = Bundle.load(tmp_path).stats["heads"]
    assert heads["local/dobot_cr5#0"] != heads["local/dobot_cr5#1"]
    assert "local/dobot_cr5#1" in done.out
    assert "Duplicate" in done.err

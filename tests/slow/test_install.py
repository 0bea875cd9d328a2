"""The demo, installed as a user would install it, and run outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT, cwd=folder)
    return next(folder.glob("*.whl"))


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


def git_url(folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_core_install_runs_the_demo_without_torch(tmp_path, source):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    programs = tmp_path / "env/bin"
    run(programs / "pip", "install", source(tmp_path), cwd=tmp_path)
    assert "torch" not in run(programs / "pip", "list", cwd=tmp_path)
    assert "demo/scara_line#1" in run(programs / "robomix", "demo", cwd=tmp_path)
    bundle = tmp_path / "robomix-demo/bundle"
    assert (bundle / "report.html").is_file()
    assert (bundle / "tokenizer/processing_action_tokenizer.py").is_file()
    train = [programs / "robomix", "train", "robomix-demo/mixture.json", "--out", "run"]
    refused = subprocess.run(train, cwd=tmp_path, capture_output=True, text=True)
    assert (refused.returncode, "[train]" in refused.stderr) == (2, True)
    explore = [programs / "robomix", "explore", "robomix-demo/mixture.json"]
    refused = subprocess.run(explore, cwd=tmp_path, capture_output=True, text=True)
    assert (refused.returncode, "[explore]" in refused.stderr) == (2, True)
    [static] = (tmp_path / "env").glob("lib/*/site-packages/robomix/tools/explore/static")
    assert files_in(static) == files_in(CHECKOUT / "src/robomix/tools/explore/static")

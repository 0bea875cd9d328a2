"""A run's folder under readers, rivals, kills and copies."""

import errno
import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
import torch

import robomix
from robomix import ConfigError, DataError, RobomixWarning
from robomix.policy import Policy, Shapes, SmallOptions
from robomix.reports.validation import read_metrics
from robomix.training import load_checkpoint, run_of, train
from tests.released.test_released import V1, released_mixture
from tests.support.datasets import make_dataset
from tests.support.policies import TINY, LinearPolicy, StepCounter, losses
from tests.support.runs import tiny_run

COUNTING = {"policy": StepCounter, "optimizer": {"average": 0}, "images": False, "val_samples": 1}


def saved_step(run, which="last"):
    """The step of a `StepCounter`'s checkpoint, on which its three kinds of file must agree."""
    checkpoint = load_checkpoint(run, which, policy=StepCounter)
    assert checkpoint.step == checkpoint.policy.steps == checkpoint.policy.steps_in_extra_file
    return checkpoint.step


def listed(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def no_locks(monkeypatch):
    """A file system that grants every lock, as NFS does when it is mounted with `nolock`."""
    monkeypatch.setattr("fcntl.flock", lambda *_: None)


def test_a_kill_at_any_moment_leaves_a_run_that_loads_and_resumes(
    quick_train, tmp_path, monkeypatch
):
    run, moments = tmp_path / "run", []

    def copying_first(call):
        def copy_and_call(*paths, **options):
            if Path(paths[-1]).parent == run / "checkpoints":
                moments.append(shutil.copytree(run, tmp_path / f"killed{len(moments)}"))
            return call(*paths, **options)

        return copy_and_call

    quick_train(run, steps=1, **COUNTING)
    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        quick_train(run, steps=2, resume=True, **COUNTING)

    steps = [saved_step(killed) for killed in moments]
    assert steps == sorted(steps) and set(steps) == {1, 2}
    for killed, step in zip(moments, steps, strict=True):
        assert saved_step(killed, "best") == saved_step(killed / "checkpoints/last") == step
        quick_train(killed, steps=2, resume=True, **COUNTING)
        assert (saved_step(killed), saved_step(killed, "best")) == (2, 2)
        assert listed(killed) == ["best", "last"]


@pytest.mark.parametrize("inside", ["", "checkpoints/last"])
def test_a_checkpoint_that_is_replaced_while_it_loads_is_not_mixed(
    quick_train, tmp_path, monkeypatch, inside
):
    quick_train(tmp_path, steps=1, **COUNTING)
    load = robomix.Bundle.load

    def load_while_training(folder):
        monkeypatch.undo()
        quick_train(tmp_path, steps=2, resume=True, **COUNTING)
        return load(folder)

    monkeypatch.setattr(robomix.Bundle, "load", load_while_training)
    assert saved_step(tmp_path / inside) == 2


def test_the_aliases_are_plain_folders_in_a_live_run_and_in_its_copies(quick_train, tmp_path):
    run = tmp_path / "run"

    def copy(row):
        if row["step"] == 4:
            subprocess.run(["cp", "-r", run, tmp_path / "cp"], check=True)
            subprocess.run(["cp", "-r", run / "checkpoints/best", tmp_path / "alone"], check=True)
            shutil.copytree(run, tmp_path / "tree")

    quick_train(run, on_log=copy, **COUNTING)
    shutil.rmtree(run)
    assert saved_step(tmp_path / "alone") == 3
    for copied in (tmp_path / "cp", tmp_path / "tree"):
        assert json.loads((copied / "checkpoints/last/checkpoint.json").read_text())["step"] == 3
        assert quick_train(copied, resume=True, **COUNTING).step == saved_step(copied) == 6


def test_a_file_system_without_locks_or_hard_links_still_holds_a_run(
    quick_train, tmp_path, monkeypatch
):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "Not supported")

    monkeypatch.setattr("fcntl.flock", unsupported)
    monkeypatch.setattr(os, "link", unsupported)
    with pytest.warns(RobomixWarning, match="Cannot lock"):
        quick_train(tmp_path, **COUNTING)
    assert saved_step(tmp_path) == saved_step(tmp_path, "best") == 6


@pytest.mark.parametrize("done", ["committed", "half removed", "removed", "moved"])
def test_a_released_run_killed_while_it_settled_loads_untouched_and_resumes(tmp_path, done):
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    old, committed = run / "checkpoints/last", run / "checkpoints/.robomix-committed"
    shutil.copytree(old, run / "checkpoints/best")
    shutil.copytree(old, committed / "last")
    record = json.loads((old / "checkpoint.json").read_text())
    (old / "checkpoint.json").write_text(json.dumps(record | {"step": 1}))
    if done == "half removed":
        (old / "model.safetensors").unlink()
    elif done != "committed":
        shutil.rmtree(old)
    if done == "moved":
        (committed / "last").rename(old)

    before = files(run)
    assert load_checkpoint(run, "last").step == load_checkpoint(old).step == 2
    assert files(run) == before
    result = train(released_mixture(tmp_path), run, resume=True, steps=4)
    expected = json.loads((V1 / "expected.json").read_text())["loss"]
    assert result.metrics[-1]["Validation/Loss"] == pytest.approx(expected, rel=1e-3)
    assert listed(run) == ["best", "last"]


def test_an_earlier_releases_pointer_wins_over_outdated_folders(quick_train, tmp_path):
    quick_train(tmp_path, steps=2, checkpoint_every=1, keep_checkpoints=2, **COUNTING)
    root = tmp_path / "checkpoints"
    for name in ("last", "best"):
        shutil.rmtree(root / name)
    shutil.copytree(root / "step-00000001", root / "last")
    pointer = {"format_version": 1, "last": "step-00000002", "best": "step-00000002"}
    (root / "current.json").write_text(json.dumps(pointer))
    assert saved_step(tmp_path) == saved_step(tmp_path, "best") == 2
    quick_train(tmp_path, steps=2, resume=True, keep_checkpoints=0, **COUNTING)
    assert listed(tmp_path) == ["best", "last"]
    assert saved_step(tmp_path) == saved_step(tmp_path, "best") == 2


def test_a_second_trainer_exits_2_before_it_opens_the_mixture(quick_train, cli, tmp_path):
    outcomes = []

    def start_another(row):
        if row["step"] == 4:
            for resume in ([], ["--resume"]):
                policy = ["--policy", "tests.support.policies:StepCounter"]
                outcomes.append(cli("train", "absent.json", "--out", tmp_path, *policy, *resume))

    quick_train(tmp_path, on_log=start_another, **COUNTING)
    assert [(o.code, "Another trainer" in o.err) for o in outcomes] == [(2, True)] * 2
    assert saved_step(tmp_path) == 6


def test_without_locks_the_trainer_that_saves_second_stops(quick_train, tmp_path, no_locks):
    def overtake(row):
        if row["step"] == 4:
            quick_train(tmp_path, resume=True, steps=9, **COUNTING)

    with pytest.raises(ConfigError, match="Another trainer"):
        quick_train(tmp_path, on_log=overtake, **COUNTING)
    assert saved_step(tmp_path) == saved_step(tmp_path, "best") == 9


def test_the_newest_checkpoints_are_kept_on_request(quick_train, tmp_path):
    quick_train(tmp_path, checkpoint_every=1, keep_checkpoints=3, **COUNTING)
    kept = sorted((tmp_path / "checkpoints").glob("step-*"))
    assert [saved_step(folder) for folder in kept] == [4, 5, 6]
    quick_train(tmp_path, resume=True, steps=7, keep_checkpoints=2, **COUNTING)
    assert listed(tmp_path) == ["best", "last", "step-00000006", "step-00000007"]


def test_a_long_run_holds_no_more_folders_files_or_threads_than_a_short_one(quick_train, tmp_path):
    process, held = psutil.Process(), []

    def count(row):
        held.append((len(listed(tmp_path)), process.num_fds(), process.num_threads()))

    options = COUNTING | {"images": True, "val_samples": 2, "workers": 0}
    quick_train(tmp_path, steps=16, val_every=1, on_log=count, **options)
    assert all(late <= early for early, late in zip(held[7], held[-1], strict=True))


def test_a_full_disk_is_named_and_costs_no_checkpoint(finished, quick_train, tmp_path):
    quick_train(tmp_path, steps=3)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (tmp_path / "checkpoints/last/model.safetensors").stat().st_size

    def fill_disk(row):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limit[1]))

    try:
        with pytest.raises(DataError, match=r"Cannot write to .*Free some space.*--resume"):
            quick_train(tmp_path, resume=True, on_log=fill_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert load_checkpoint(tmp_path, "last").step == 3 and listed(tmp_path) == ["best", "last"]
    assert losses(quick_train(tmp_path, resume=True).metrics) == losses(finished.metrics)


def test_every_file_follows_the_umask(quick_train, tmp_path):
    from safetensors.torch import save_model

    class WithOwnWeights(LinearPolicy):
        def save_extra(self, folder):
            save_model(self.layer, folder / "layer.safetensors")

    previous = os.umask(0o027)
    try:
        quick_train(tmp_path, steps=1, policy=WithOwnWeights)
    finally:
        os.umask(previous)
    modes = {(p.is_dir(), p.stat().st_mode & 0o777) for p in (tmp_path / "checkpoints").rglob("*")}
    assert modes == {(True, 0o750), (False, 0o640)}


def test_a_resumed_run_keeps_no_file_of_its_checkpoint_mapped(quick_train, tmp_path):
    mapped = []

    def look(row):
        mapped.append([m.path for m in psutil.Process().memory_maps() if str(tmp_path) in m.path])

    quick_train(tmp_path, steps=1)
    quick_train(tmp_path, steps=2, resume=True, on_log=look)
    assert mapped == [[]]


class Drifting(torch.nn.Module):
    """A bfloat16 weight that is 1 for 200 steps, and then 1.03125: four units in the last place."""

    def __init__(self, request=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones((), dtype=torch.bfloat16))

    def forward(self, batch):
        if self.training and batch["position"][0] == 200:
            self.weight.data += 1 / 32
        return {"Loss": 0 * self.weight.float().expand(len(batch["dataset"]))}


def test_the_average_of_bfloat16_weights_keeps_moving_also_over_a_resume(quick_train, tmp_path):
    options = {"policy": Drifting, "images": False, "batch_size": 1, "val_samples": 1, "workers": 0}
    options |= {"val_every": 1000, "log_every": 1000}
    whole = quick_train(tmp_path / "whole", steps=280, **options)
    saved = load_checkpoint(whole.folder, "last", policy=Drifting).policy.weight
    assert (saved.dtype, saved.item()) == (torch.bfloat16, 1.03125)

    quick_train(tmp_path / "parts", steps=202, **options)
    parts = quick_train(tmp_path / "parts", steps=280, resume=True, **options)
    tensors = "checkpoints/last/training.safetensors"
    assert (parts.folder / tensors).read_bytes() == (whole.folder / tensors).read_bytes()


def test_a_built_in_policy_that_was_passed_as_an_object_is_served_as_it_is(
    quick_train, bundle_folder, tmp_path
):
    policy = Policy(Shapes.of(robomix.Bundle.load(bundle_folder)), SmallOptions(**TINY))
    quick_train(tmp_path, policy=policy, steps=1, config={"images": False, "batch_size": 4})
    torch.testing.assert_close(load_checkpoint(tmp_path).policy.state_dict(), policy.state_dict())
    served = robomix.Policy.load(tmp_path, "hand", device="cpu")
    assert served.infer({"state": [0.0] * 5, "prompt": "move"})["actions"].shape == (4, 5)


def test_a_factory_from_python_is_recorded_by_name_and_imported_on_request(quick_train, tmp_path):
    quick_train(tmp_path, steps=1, **COUNTING)
    with pytest.raises(ConfigError, match=r"policies:StepCounter.*--trust-factory"):
        load_checkpoint(tmp_path)
    assert load_checkpoint(tmp_path, trust_factory=True).policy.steps == 1


def test_any_other_object_is_named_again_by_a_factory(quick_train, cli, command, tmp_path):
    run, factory = tmp_path / "run", "tests.support.policies:LinearPolicy"
    quick_train(run, steps=1, policy=lambda request: LinearPolicy(request))
    for call in (["validate", run, "--max-per-dataset", 1], [*command, "--resume"]):
        refused = cli(*call)
        assert refused.code == 2 and "--policy package.module:factory" in refused.err
        assert cli(*call, "--policy", factory).code == 0
    assert read_metrics(run)[-1]["step"] == 6


def test_a_checkpoint_that_is_being_written_knows_its_run(tmp_path):
    runs = []

    class Saving(torch.nn.Linear):
        def forward(self, batch):
            return {"Loss": super().forward(batch["state"][:, :1])[:, 0]}

        def save_extra(self, folder):
            runs.append(run_of(folder))

    run = tiny_run(make_dataset(tmp_path / "arm"), tmp_path / "run", policy=Saving(1, 1))
    assert set(runs) == {run} == {run_of(run / "checkpoints/last")}

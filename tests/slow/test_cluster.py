"""Several real processes on one run: ranks, rivals and readers."""

import json
import signal
import threading

import pytest

from robomix.reports.validation import read_metrics
from robomix.training import load_checkpoint, train
from tests.support.policies import StepCounter, losses
from tests.support.trainers import launched, outcomes, wait_for_a_step
from tests.training import conftest

mixture_file, bundle_folder = conftest.mixture_file, conftest.bundle_folder
config_file, command = conftest.config_file, conftest.command

ENDLESS = ["--steps", 10**6, "--val-every", 10**6]

# The group for gradients gives up after 5 s, and whatever the main process does alone takes 8.
SLOW_MAIN = """
import datetime, time
import torch.distributed as dist
import robomix.bundle

def slowed(work):
    def once_slow(*args, **options):
        if not done and dist.get_rank() == 0:
            done.append(time.sleep(8))
        return work(*args, **options)
    done = []
    return once_slow

robomix.bundle.fit = slowed(robomix.bundle.fit)
robomix.bundle.Bundle.save = slowed(robomix.bundle.Bundle.save)
import robomix.training
dist.init_process_group("gloo")
dist.barrier()
dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=5))
"""

FULL_DISK = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
"""


@pytest.mark.parametrize(
    ("number", "receivers"), [(signal.SIGTERM, [0, 1]), (signal.SIGINT, [0]), (signal.SIGUSR1, [1])]
)
def test_a_signal_to_any_rank_stops_all_at_one_step(command, tmp_path, number, receivers):
    with launched([*command, *ENDLESS], ranks=2) as ranks:
        wait_for_a_step(ranks[0])
        for rank in receivers:
            ranks[rank].send_signal(number)
        assert [code for code, _, _ in outcomes(ranks)] == [128 + number] * 2
    run, unbroken = tmp_path / "run", tmp_path / "unbroken"
    step = load_checkpoint(run, "last").step
    assert step >= 2

    longer = {"steps": step + 3, "val_every": 10**6}
    resumed = train(command[1], run, resume=True, **longer)
    whole = train(command[1], unbroken, config=command[3], bundle=command[5], **longer)
    assert losses(resumed.metrics) == pytest.approx(losses(whole.metrics), abs=1e-2)


def test_no_rank_times_out_while_the_first_fits_or_saves(mixture_file, config_file, tmp_path):
    call = ["train", mixture_file, "--config", config_file, "--out", tmp_path, "--steps", 2]
    with launched(call, ranks=2, prelude=SLOW_MAIN) as ranks:
        results = outcomes(ranks)
    assert [code for code, _, _ in results] == [0, 0], results
    assert load_checkpoint(tmp_path).step == 2


def test_every_rank_reports_the_first_ones_full_disk(command):
    with launched(command, ranks=2, prelude=FULL_DISK) as ranks:
        for code, _, printed in outcomes(ranks):
            assert code == 1 and "Free some space" in printed and "Traceback" not in printed


def test_a_live_run_refuses_rivals_and_always_loads_whole(mixture_file, bundle_folder, tmp_path):
    settings = {"checkpoint_every": 1, "val_every": 2, "val_samples": 1, "images": False}
    (tmp_path / "train.json").write_text(json.dumps(settings | {"batch_size": 2}))
    run, policy = tmp_path / "run", "tests.support.policies:StepCounter"
    call = ["train", mixture_file, "--out", run, "--bundle", bundle_folder, "--policy", policy]
    call += ["--config", tmp_path / "train.json", "--steps", 10**6]
    with launched(call) as (trainer,):
        wait_for_a_step(trainer)
        # Its rows of progress would fill the pipe, and stall it.
        threading.Thread(target=trainer.stderr.read, daemon=True).start()
        with launched([*call, "--resume"], ranks=2) as rivals:
            for code, _, printed in outcomes(rivals):
                assert code == 2 and "Another trainer" in printed
        seen = set()
        while len(seen) < 60:
            for path, which in [(run, "last"), (run, "best"), (run / "checkpoints/last", "last")]:
                loaded = load_checkpoint(path, which, policy=StepCounter)
                assert loaded.step == loaded.policy.steps == loaded.policy.steps_in_extra_file
                seen.add(loaded.step)
            assert trainer.poll() is None
    assert read_metrics(run)[-1]["step"] >= max(seen)

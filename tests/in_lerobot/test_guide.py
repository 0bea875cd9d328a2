"""The fine-tuning guide as written, with a small stand-in for SmolVLA and a replayed arm."""

import shutil
from pathlib import Path

import numpy as np

from tests.in_lerobot import support
from tests.in_lerobot.support import BRIEF, FRAMES, POLICIES, Recording, arm, launch
from tests.support.manual import robomix_with, run_page


@support.needs_recent
def test_from_recordings_to_a_moving_arm(small_models, tmp_path):
    theirs = arm("theirs", ["camera1", "camera2", "camera3"])
    base = (launch([theirs], POLICIES["smolvla"], "pretraining") / "pretrained_model").absolute()
    run_robomix, sent = robomix_with(launch=BRIEF, validate=["--val-samples", "16"]), []

    def with_stand_ins(command, *args):
        if command == "launch":
            # As folders under the working directory, they are found before the Hub is asked.
            shutil.copytree(base, "lerobot/smolvla_base", ignore=shutil.ignore_patterns("robomix"))
            Path("smolvlm").symlink_to(tmp_path / "smolvlm")
        run_robomix(command, *args)

    def roll_out(*args):
        sent.extend(support.roll_out(Recording({"root": "data/monday"}), *args))

    programs = {"robomix": with_stand_ins, "lerobot-rollout": roll_out}
    run_page("guides/fine-tune-and-deploy.md", tmp_path, programs=programs)

    assert np.shape(sent) == (FRAMES, 6) and np.isfinite(sent).all()
    policy = tmp_path / "out/fine-tune-and-deploy/out/checkpoints/last/pretrained_model"
    assert "robomix." not in (policy / "policy_preprocessor.json").read_text()

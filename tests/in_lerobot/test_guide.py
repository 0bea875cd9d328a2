"""docs/fine-tuning.md as it is written, with a small stand-in for SmolVLA and a replayed arm."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np

from tests.in_lerobot import support
from tests.in_lerobot.support import BRIEF, FRAMES, POLICIES, Recording, arm, launch
from tests.support.cameras import add_video

GUIDE = (Path(__file__).parents[2] / "docs/fine-tuning.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


@support.needs_recent
def test_from_recordings_to_a_moving_arm(small_models, cli):
    theirs = arm("theirs", ["camera1", "camera2", "camera3"])
    # As a folder under the working directory, it is found before the Hub is asked.
    base = launch([theirs], POLICIES["smolvla"], "pretraining") / "pretrained_model"
    shutil.copytree(base, "lerobot/smolvla_base", ignore=shutil.ignore_patterns("robomix"))
    for seed, name in enumerate(["monday", "tuesday"], start=1):
        entry = arm(f"recordings/{name}", (), seed=seed, episodes=6, robot_type="so101_follower")
        for number, camera in enumerate(["front", "wrist"]):
            add_video(Path(entry["root"]), f"observation.images.{camera}", number, (48, 64))

    printed, sent = "", []
    commands = re.split(r"\n(?=\w)", "".join(blocks("sh")).replace("\\\n", ""))
    for program, *args in map(shlex.split, commands):
        if program == "lerobot-rollout":
            sent = support.roll_out(Recording(entry), *args)
            continue
        outcome = cli(*args, *BRIEF * (args[0] == "launch"))
        assert outcome.code == 0, outcome.err
        printed += outcome.out + outcome.err
    for line in blocks("text")[0].splitlines():
        assert line in printed
    assert "shoulder_pan.pos" in printed
    assert np.shape(sent) == (FRAMES, 6) and np.isfinite(sent).all()
    assert (
        "robomix."
        not in Path("out/checkpoints/last/pretrained_model/policy_preprocessor.json").read_text()
    )

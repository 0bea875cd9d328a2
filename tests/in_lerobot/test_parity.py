"""On one tidy dataset, a policy gets the same tensors as from LeRobot's own loader."""

import pytest
import torch

import robomix
from tests.in_lerobot import support
from tests.in_lerobot.support import BRIEF, FRAMES, POLICIES, STATE, arm, launch
from tests.support.cameras import add_video


def by_state(batches):
    """Each sample's tensors, ordered by the latest state, which differs from frame to frame."""
    keys = [key for key, value in batches[0].items() if torch.is_tensor(value)]
    joined = {key: torch.cat([batch[key] for batch in batches]) for key in keys}
    count = len(joined[STATE])
    order = joined[STATE].reshape(count, -1)[:, -1].argsort()
    return {key: values[order].reshape(count, -1) for key, values in joined.items()}


@pytest.mark.parametrize("kind", ["act", "diffusion", "smolvla"])
def test_the_tensors_are_those_of_lerobots_loader(kind, small_models):
    entry = arm("recorded", ())
    for number, camera in enumerate(("top", "wrist")):
        add_video(support.Path(entry["root"]), f"observation.images.{camera}", number, (48, 64))
    # The merged dataset has the same exact statistics as the launch fits.
    robomix.merge({"datasets": [entry], "val_split_ratio": 0}, "tidy")
    samples = 2 * (FRAMES - (kind == "diffusion"))
    args = [*POLICIES[kind], f"--batch_size={samples}", "--steps=1", "--save_checkpoint=false"]
    with support.batches_of(kind) as ours:
        launch([{"root": "tidy"}], args, fields={"val_split_ratio": 0})
    dataset = ["--dataset.repo_id=lab/tidy", "--dataset.root=tidy", "--dataset.video_backend=pyav"]
    with support.batches_of(kind) as theirs:
        alone = ["--output_dir=alone", "--policy.push_to_hub=false"]
        support.run_script("lerobot-train", *BRIEF, *args, *dataset, *alone)
    assert ours[0]["task"] == theirs[0]["task"]
    ours, theirs = by_state(ours), by_state(theirs)
    inputs = [key for key in theirs if key.startswith(("observation.", "action"))]
    assert {STATE, "action", "action_is_pad", "observation.images.wrist"} <= set(inputs)
    for key in inputs:
        # Decoders may round a pixel to the next level.
        tolerance = 1.01 / 255 / 0.224 if key.endswith(("top", "wrist")) else 1e-4
        torch.testing.assert_close(ours[key], theirs[key], atol=tolerance, rtol=0, msg=key)

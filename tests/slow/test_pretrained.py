"""Real training steps of the default pretrained backbone. It downloads about 1 GB."""

import pytest

from robomix.training import load_checkpoint, train
from tests.support.policies import four_entry_mixture


@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "fine-tuned"])
def test_smolvlm_learns_from_images_actions_and_answers(tmp_path, frozen):
    result = train(
        four_entry_mixture(tmp_path),
        tmp_path / "run",
        policy={"type": "pretrained", "options": {"frozen": frozen}},
        optimizer={"warmup_steps": 3, "average": 0},
        steps=12,
        val_every=4,
        batch_size=4,
        val_samples=2,
        image_size=(64, 64),
        on_log=print,
    )
    # Validation has the same samples and noise each time, unlike the small training batches.
    first, *later = (row["Validation/Loss"] for row in result.metrics if "Validation/Loss" in row)
    assert min(later) < first
    assert result.metrics[-1]["Validation/questions/CE Loss"] < 2

    weights = tmp_path / "run/checkpoints/last/model.safetensors"
    assert (weights.stat().st_size < 2**27) == frozen
    del result
    checkpoint = load_checkpoint(tmp_path / "run")
    state = checkpoint.bundle.normalize_state([[0.0] * 5], "hand")
    ids = checkpoint.policy.generate_tokens({"head": ["hand"], "prompt": ["wave"], "state": state})
    assert checkpoint.bundle.decode(ids, "hand").shape == (1, 4, 5)

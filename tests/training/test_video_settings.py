import pytest

from robomix import ConfigError, load_checkpoint
from robomix.training import read_record, train
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset
from tests.support.runs import tiny_run


def test_a_run_shuffles_in_blocks_fills_the_cache_and_writes_its_bundle_once(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / "cache"))
    arm = add_video(make_dataset(tmp_path / "arm"), "top")
    saving = {"checkpoint_every": 1, "keep_checkpoints": 2}
    run = tiny_run(
        arm, tmp_path / "run", shuffle="Blocks", cache="jpeg", image_size=[32, 32], **saving
    )
    assert len(list(tmp_path.glob("cache/frames/32x32/*/*.frames"))) == 5
    assert read_record(run / "checkpoints/last").stream["shuffle"] == "blocks"
    first, second = sorted(run.glob("checkpoints/step-*/bundle/stats.json"))
    assert first.samefile(second)

    with pytest.raises(ConfigError, match="shuffle was 'blocks', now 'frames'"):
        train(arm, run, resume=True, steps=3, shuffle="frames")
    train(arm, run, resume=True, steps=3, cache=None)
    assert load_checkpoint(run, "last").step == 3

"""Exporting a finished run."""

import tempfile
from pathlib import Path

from robomix.bundle import Bundle
from robomix.errors import ConfigError
from robomix.export import Export, read_files
from robomix.training import load_checkpoint
from robomix.training.checkpoints import find_checkpoint, read_record


def exported(run: Path, head: str | None) -> tuple[Bundle, Export]:
    folder = find_checkpoint(run, "best")
    if not read_record(folder).settings.policy.type.startswith("lerobot:"):
        raise ConfigError(
            f"{run} did not train a LeRobot policy. For its statistics, export {folder / 'bundle'}."
        )
    checkpoint = load_checkpoint(folder)
    bundle = checkpoint.bundle
    from robomix.integrations.lerobot.policies import Wrapped

    assert isinstance(checkpoint.policy, Wrapped)
    keys = bundle.head_keys if head is None else [bundle.head_key(head)]
    with tempfile.TemporaryDirectory() as scratch:
        names = checkpoint.policy.save_heads(Path(scratch), keys)
        return bundle, Export(read_files(Path(scratch)), names)

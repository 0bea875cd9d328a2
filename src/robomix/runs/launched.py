"""What `robomix launch` adds to another trainer's checkpoint, and how to find that checkpoint.

CHECKPOINT/robomix/launch.json    a `LaunchRecord`
CHECKPOINT/robomix/bundle
"""

import shutil
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from robomix.base.errors import ConfigError
from robomix.bundle import Bundle
from robomix.media import Size
from robomix.runs.lineage import Ancestor, TrainedData
from robomix.runs.loss_state import LossState
from robomix.runs.migrations import MIGRATIONS
from robomix.storage import Json, atomic, read_record

FOLDER = "robomix"
BUNDLE = "bundle"
_RECORD = "launch.json"


class LaunchRecord(BaseModel):
    """The content of `launch.json`: a checkpoint's progress, and what it was trained on."""

    format_version: int = MIGRATIONS.newest
    # The optimizer's or the loop's steps that are done, as the trainer counts them.
    step: int
    image_size: Size
    # `Stream.state_dict()`
    stream: Json
    run_id: str = ""
    # How to open the mixture again; None if it was built in Python.
    mixture: str | None = None
    # By dataset, the camera in each slot, where the run did not keep the mixture's slots.
    cameras: dict[str, dict[int, str]] = {}
    # Held-out samples per dataset in the run's validations.
    val_samples: int | None = None
    # None in a record that was migrated from version 1.
    trained_on: list[TrainedData] | None = None
    # For a fine-tune: the checkpoints that its weights came through, oldest first.
    ancestors: list[Ancestor] = []
    losses: LossState = LossState()


class LaunchedCheckpoint(NamedTuple):
    record: LaunchRecord
    bundle: Bundle


def write_launched(checkpoint: Path, record: LaunchRecord, bundle_folder: Path) -> None:
    """Add the bundle and then the record to a checkpoint, so that a record implies a bundle."""
    link_bundle(bundle_folder, checkpoint / FOLDER)
    atomic.write_json(checkpoint / FOLDER / _RECORD, record.model_dump(mode="json"))


def link_bundle(bundle_folder: Path, folder: Path) -> None:
    """Put a saved bundle into `folder`, as hard links where the file system has them."""
    # A resumed run writes some checkpoints again.
    shutil.rmtree(folder / BUNDLE, ignore_errors=True)
    shutil.copytree(bundle_folder, folder / BUNDLE, copy_function=atomic.link)


def read_launched(checkpoint: Path) -> LaunchedCheckpoint:
    path = checkpoint / FOLDER / _RECORD
    if not path.is_file():
        raise ConfigError(
            f"{checkpoint} has no {FOLDER}/{_RECORD}, so `robomix launch` did not finish writing "
            "it. Resume from a complete checkpoint, or start a new run from this one's weights."
        )
    record = read_record(path, LaunchRecord.model_validate, MIGRATIONS)
    return LaunchedCheckpoint(record, Bundle.load(checkpoint / FOLDER / BUNDLE))


def is_launched(checkpoint: Path) -> bool:
    return (checkpoint / FOLDER / _RECORD).is_file()


def find_launched(path: Path) -> Path | None:
    """Find the checkpoint of `robomix launch lerobot` that `path` refers to.

    `path` may be a checkpoint, its `pretrained_model` folder, or a run, which means the run's last
    checkpoint. Returns None for any other path. Raises `ConfigError` for a launched run without a
    checkpoint, and for a run of openpi, OpenTau or plain LeRobot.
    """
    inner = [path.parent] if path.name.startswith("pretrained_model") else []
    for folder in (path, path / "checkpoints" / "last", *inner):
        if is_launched(folder) and (folder / "pretrained_model").is_dir():
            return folder.resolve()
    if (path / "checkpoints" / "last" / "pretrained_model").is_dir():
        raise ConfigError(
            f"{path} was trained by LeRobot alone, without robomix, so it has no record of a "
            "mixture. Load it with LeRobot, or train with `robomix launch lerobot`."
        )
    # In an openpi checkpoint, robomix's files are in the `assets` folder.
    checkpoints = [path, path / "assets", *path.glob("*/assets"), *path.glob("checkpoints/*")]
    if any(map(is_launched, checkpoints)):
        raise ConfigError(
            f"{path} was trained by `robomix launch` with openpi or OpenTau, and only that trainer "
            "can load its model. See docs/trainers/openpi.md or docs/trainers/opentau.md. The "
            f"results of its validations are in {FOLDER}/metrics.jsonl, in the run's folder."
        )
    if (path / FOLDER / "metrics.jsonl").is_file():
        raise ConfigError(f"{path} is a run of `robomix launch` that has saved no checkpoint yet.")
    return None

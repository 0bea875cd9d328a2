"""Checkpoint folders: finding, reading and atomically writing them.

RUN/checkpoints/last and RUN/checkpoints/best each hold:
    checkpoint.json        a `CheckpointRecord`
    model.safetensors      the weights to deploy
    training.safetensors   what only resuming needs: the optimizer and the unaveraged weights
    bundle/
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from robomix.bundle import Bundle
from robomix.errors import ConfigError, DataError, warn
from robomix.mixture import Mixture
from robomix.storage import atomic, reader_of
from robomix.training.policies import (
    FROM_PYTHON,
    Factory,
    PolicyRequest,
    build_policy,
    find_factory,
    is_user_code,
)
from robomix.training.settings import TrainSettings

FORMAT_VERSION = 1
RECORD = "checkpoint.json"
MODEL = "model.safetensors"
TRAINING = "training.safetensors"
BUNDLE = "bundle"

Which = Literal["best", "last"]


class Best(BaseModel):
    step: int
    metric: str
    value: float


class CheckpointRecord(BaseModel):
    """Everything in a checkpoint that is not a tensor or the bundle."""

    format_version: int = FORMAT_VERSION
    run_id: str
    settings: TrainSettings
    mixture: str | None  # how to open the mixture again; None if it was built in Python
    bundle_fingerprint: str
    history: int | None
    cameras: int
    step: int = 0
    stream: dict[str, Any] = {}
    optimizer: dict[str, Any] = {}
    loss_scaler: dict[str, Any] = {}
    best: Best | None = None  # the run's best validation up to this step

    def request(
        self, bundle: Bundle, mixture: Mixture | None, checkpoint: Path | None
    ) -> PolicyRequest:
        return PolicyRequest(
            type=self.settings.policy.type,
            options=self.settings.policy.options,
            bundle=bundle,
            image_size=self.settings.frame_size,
            history=self.history,
            cameras=self.cameras,
            mixture=mixture,
            checkpoint=checkpoint,
        )


_READERS = {1: CheckpointRecord.model_validate}


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A trained policy in eval mode, with all that is needed to feed it and read its output."""

    policy: nn.Module
    bundle: Bundle
    settings: TrainSettings
    step: int
    image_size: tuple[int, int] | None  # None: trained without images
    history: int | None  # observation steps per sample; None: no history axis
    cameras: int
    mixture: str | None  # the mixture file, folder or Hub id that it was trained on
    folder: Path


def load_checkpoint(
    path: str | Path,
    which: Which = "best",
    *,
    device: str | torch.device = "cpu",
    policy: nn.Module | Factory | None = None,
    trust_factory: bool = False,
) -> Checkpoint:
    """Load a run's best or last checkpoint, or one checkpoint folder. No dataset is needed.

    A checkpoint of your own policy names the code that builds it, and a downloaded file must not
    choose what is imported. Pass the module or factory as `policy`, or set `trust_factory`.
    """
    folder = find_checkpoint(Path(path), which)
    record = read_record(folder)
    chosen = record.settings.policy
    if policy is None:
        if is_user_code(chosen.type) and chosen.type != FROM_PYTHON and not trust_factory:
            raise ConfigError(
                f"Loading {folder} would import and call {chosen.type!r}. If you trust that code, "
                "pass --trust-factory (in Python, trust_factory=True)."
            )
        policy = find_factory(chosen.type, chosen.options)
    bundle = read_bundle(folder, record)
    module = build_policy(policy, record.request(bundle, None, folder))
    load_weights(module, folder)
    return Checkpoint(
        policy=module.to(device).eval(),
        bundle=bundle,
        settings=record.settings,
        step=record.step,
        image_size=record.settings.frame_size,
        history=record.history,
        cameras=record.cameras,
        mixture=record.mixture,
        folder=folder,
    )


def saved_checkpoint(run: Path, which: Which) -> Path | None:
    """The folder of a run's checkpoint, if it has one."""
    atomic.settle(run / "checkpoints")
    folder = run / "checkpoints" / which
    return folder if folder.is_dir() else None


def find_checkpoint(path: Path, which: Which) -> Path:
    if which not in ("best", "last"):
        raise ConfigError(f"which must be 'best' or 'last', not {which!r}.")
    atomic.settle(path.parent)
    if (path / RECORD).is_file():
        return path
    if folder := saved_checkpoint(path, which):
        return folder
    if folder := saved_checkpoint(path, "last"):
        warn(f"{path} has had no validation to choose a best checkpoint by; using the last one.")
        return folder
    raise ConfigError(f"{path} holds no checkpoint. Give the --out folder of `robomix train`.")


def read_record(folder: Path) -> CheckpointRecord:
    """The checkpoint.json of a checkpoint folder, of any released version."""
    try:
        stored = json.loads((folder / RECORD).read_bytes())
        return reader_of(stored["format_version"], _READERS, f"The checkpoint {folder}")(stored)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise _damaged(folder / RECORD, error) from error


def read_bundle(folder: Path, record: CheckpointRecord) -> Bundle:
    bundle = Bundle.load(folder / BUNDLE)
    if bundle.fingerprint != record.bundle_fingerprint:
        raise _damaged(folder / BUNDLE, "it is not the bundle that the policy was trained with")
    return bundle


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError) as error:
        raise _damaged(path, error) from error


def load_weights(policy: nn.Module, folder: Path) -> None:
    try:
        policy.load_state_dict(read_tensors(folder / MODEL))
    except RuntimeError as error:
        raise ConfigError(f"The weights in {folder} do not fit this policy. {error}") from error


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # safetensors refuses tensors that share memory, as tied weights do.
    layout = torch.contiguous_format
    save_file(
        {k: v.detach().to("cpu", copy=True, memory_format=layout) for k, v in tensors.items()}, path
    )


@contextmanager
def new_checkpoint(run: Path, record: CheckpointRecord, bundle: Bundle) -> Iterator[Path]:
    """Yield a folder to fill with tensors. It becomes `last`, and `best` in the same commit."""
    # Scratch folders of killed runs are as large as checkpoints.
    for leftover in (run / "checkpoints").glob(".*.partial"):
        shutil.rmtree(leftover, ignore_errors=True)
    with atomic.new_contents(run / "checkpoints") as scratch:
        folder = scratch / "last"
        bundle.save(folder / BUNDLE)
        atomic.write_json(folder / RECORD, record.model_dump(mode="json"))
        yield folder
        if record.best and record.best.step == record.step:
            shutil.copytree(folder, scratch / "best", copy_function=_link_or_copy)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _damaged(path: Path, reason: object) -> DataError:
    return DataError(f"{path} is damaged: {reason}. Copy it again, or use the other checkpoint.")

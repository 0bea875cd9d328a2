"""The files of a checkpoint, and loading them. `run_folder` decides where they are stored.

checkpoint.json        a `CheckpointRecord`
model.safetensors      the weights to deploy
training.safetensors   what only resuming needs: the optimizer and the unaveraged weights
validation.json        if its step was validated: the sums by episode, and any rollouts
bundle/
"""

import json
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from typing_extensions import NotRequired, TypedDict

from robomix.base.errors import ConfigError, DataError
from robomix.bundle import Bundle
from robomix.mixture import Features, Mixture
from robomix.mixture.config import MixtureSource
from robomix.policy import Parent
from robomix.reports.validation import DatasetErrors
from robomix.runs import Ancestor, LossState, TrainedData, find_launched
from robomix.storage import Json, read_json_object, reader_of
from robomix.training.migrations import MIGRATIONS
from robomix.training.policies import (
    Factory,
    PolicyRequest,
    build_policy,
    find_factory,
    is_user_code,
)
from robomix.training.run_folder import RECORD, Which, read_whole
from robomix.training.settings import PolicySettings, TrainSettings

VALIDATION_VERSION = 1
MODEL = "model.safetensors"
TRAINING = "training.safetensors"
VALIDATION = "validation.json"
BUNDLE = "bundle"

Sums = dict[str, tuple[float, float]]
"""Per metric, a sum and what to divide it by. Those of several steps or ranks add up."""


class ValidationRecord(TypedDict):
    """The content of a checkpoint's `validation.json`."""

    format_version: int
    step: int
    # The mixture's fields and entries, as in a bundle's manifest, and the shares in force.
    mixture: dict[str, Any]
    shares: dict[str, float]
    # `Validation.state_dict()`
    sums: dict[str, Any]
    datasets: list[DatasetErrors]
    # What `robomix rollout --json` prints.
    rollouts: NotRequired[Json]


class Best(BaseModel):
    """The validation that chose a run's best checkpoint."""

    step: int
    metric: str
    value: float
    # The fingerprint of the shares that it was weighted by. None: those of the first stage.
    shares: str | None = None


class CheckpointRecord(BaseModel):
    """Everything in a checkpoint that is not a tensor or the bundle."""

    format_version: int = MIGRATIONS.newest
    run_id: str
    settings: TrainSettings
    mixture: str | None  # how to open the mixture again; None if it was built in Python
    bundle_fingerprint: str
    features: Features
    cameras: int
    step: int = 0
    stream: Json = {}  # `Stream.state_dict()`
    optimizer: Json = {}  # the optimizer's state that is not tensors
    loss_scaler: Json = {}  # for fp16
    best: Best | None = None  # the run's best validation up to this step
    # Training metrics that are not yet in metrics.jsonl, because the run stopped before they were
    # due or before its validation finished. A resumed run first completes that step.
    unlogged: Sums = {}
    losses: LossState = LossState()
    # For a policy that was passed from Python: a type that builds it again, if there is one.
    equivalent_policy: PolicySettings | None = None
    # The episodes trained on so far. None before version 3, when only the bundle recorded them.
    trained_on: list[TrainedData] | None = None
    # For a fine-tune: the checkpoints that its weights came through, oldest first.
    ancestors: list[Ancestor] = []

    def request(
        self,
        bundle: Bundle,
        mixture: Mixture | None,
        checkpoint: Path | None,
        parent: Parent | None = None,
    ) -> PolicyRequest:
        return PolicyRequest(
            type=self.settings.policy.type,
            options=self.settings.policy.options,
            bundle=bundle,
            image_size=self.settings.frame_size,
            features=self.features,
            cameras=self.cameras,
            mixture=mixture,
            checkpoint=checkpoint,
            parent=parent,
        )


_VALIDATION_READERS = {1: lambda stored: cast(ValidationRecord, stored)}


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A trained policy, with everything needed to build its inputs and read its outputs.

    `load_checkpoint` returns one.

    Attributes:
        policy: the torch module, in eval mode. It takes and returns normalized values.
        bundle: the statistics and the tokenizer that it was trained with.
        settings: the run's settings.
        step: the number of optimizer steps that it was trained for.
        image_size: the (height, width) of its images, or None if it was trained without images.
        features: the parts of its samples, with their offsets.
        cameras: the number of camera slots in its batches.
        mixture: the mixture file, folder or Hub id that it was trained on. None if the mixture was
            built in Python.
        folder: the checkpoint's folder. A run that is still training may remove it later.
        position: the number of samples that it was trained on, not counting an ancestor's.
        open_mixture: for a run of `launch`, opens a mixture as that trainer needed it.
    """

    policy: nn.Module
    bundle: Bundle
    settings: TrainSettings
    step: int
    image_size: tuple[int, int] | None
    features: Features
    cameras: int
    mixture: str | None
    folder: Path
    position: int = 0
    open_mixture: Callable[[MixtureSource | Mixture], Mixture] | None = None

    @property
    def history(self) -> int | None:
        """The steps of state in a sample; None if the state has no time axis."""
        return self.features.history

    @classmethod
    def of(
        cls, record: CheckpointRecord, policy: nn.Module, bundle: Bundle, folder: Path
    ) -> "Checkpoint":
        return cls(
            policy=policy,
            bundle=bundle,
            settings=record.settings,
            step=record.step,
            image_size=record.settings.frame_size,
            features=record.features,
            cameras=record.cameras,
            mixture=record.mixture,
            folder=folder,
            position=record.stream.get("position", 0),
        )


def load_checkpoint(
    path: str | Path,
    which: Which = "best",
    *,
    device: str | torch.device = "cpu",
    policy: str | nn.Module | Factory | None = None,
    trust_factory: bool = False,
) -> Checkpoint:
    """Load a trained policy with its bundle and settings. The datasets are not needed.

    This is safe while the run is still training: everything returned comes from one checkpoint. The
    policy works on normalized values; use `Policy.load` to work in a robot's own units.

    >>> checkpoint = load_checkpoint("run", "last", device="cuda")
    >>> checkpoint.policy.sample_actions(observation)  # normalized (batch, chunk, dims)

    Args:
        path: the folder of a run, or of one checkpoint.
        which: whether to load the run's "best" or "last" checkpoint. For a run of `robomix launch
            lerobot`, the last is always loaded.
        device: the torch device to put the policy on.
        policy: what to load the weights into, instead of the type that the checkpoint names. It is
            a module, a factory, or "package.module:factory".
        trust_factory: allow importing the code that a checkpoint of a custom policy names. It is
            off by default, because a downloaded file must not choose which code runs.

    Raises:
        ConfigError: if `path` holds no checkpoint, or the weights do not fit the policy.
        DataError: if the checkpoint is damaged.
    """

    if launched := find_launched(Path(path).expanduser()):
        # Imported by name, because `integrations` is a higher layer than `training`.
        load_launched = pkgutil.resolve_name("robomix.integrations.lerobot:load_launched")
        return load_launched(launched, device, trust_factory)

    def load(folder: Path) -> Checkpoint:
        record = read_record(folder)
        source = _policy_source(policy, record, folder, trust_factory)
        # Read the files first. A trainer may remove this checkpoint while the policy is built.
        bundle = read_bundle(folder, record)
        weights = read_tensors(folder / MODEL)
        module = build_policy(source, record.request(bundle, None, folder))
        load_weights(module, weights, folder)
        return Checkpoint.of(record, module.to(device).eval(), bundle, folder)

    return read_whole(Path(path).expanduser(), which, load)


def _policy_source(
    given: str | nn.Module | Factory | None, record: CheckpointRecord, folder: Path, trusted: bool
) -> nn.Module | Factory:
    named = record.equivalent_policy or record.settings.policy
    if given is not None:
        return find_factory(given, named.options) if isinstance(given, str) else given
    if is_user_code(named.type) and not trusted:
        raise ConfigError(
            f"Loading {folder} would import and call {named.type!r}. If you trust that code, "
            "pass --trust-factory (in Python, trust_factory=True or policy=...)."
        )
    return find_factory(named.type, named.options)


def read_record(folder: Path) -> CheckpointRecord:
    """The checkpoint.json of a checkpoint folder, of any released version."""
    try:
        stored = json.loads((folder / RECORD).read_bytes())
        return CheckpointRecord.model_validate(MIGRATIONS.apply(stored, f"The checkpoint {folder}"))
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder / RECORD, error) from error


def read_validation(folder: Path) -> ValidationRecord | None:
    """The validation of a checkpoint's own step. None if it had none, or predates version 4."""
    path = folder / VALIDATION
    if not path.exists():
        return None
    stored = read_json_object(path)
    return reader_of(stored.get("format_version"), _VALIDATION_READERS, str(path))(stored)


def read_bundle(folder: Path, record: CheckpointRecord) -> Bundle:
    """Load a checkpoint's bundle, and check that it is the one that `record` names."""
    bundle = Bundle.load(folder / BUNDLE)
    if bundle.fingerprint != record.bundle_fingerprint:
        raise _damaged(folder / BUNDLE, "it is not the bundle that the policy was trained with")
    return bundle


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file into tensors that do not depend on the file."""
    try:
        # `load_file` maps the file. A tensor that outlived it, as an optimizer's would, keeps its
        # disk space taken, and on NFS kills the process once another machine deletes it.
        return {name: tensor.clone() for name, tensor in load_file(path).items()}
    except (FileNotFoundError, SafetensorError) as error:
        raise _damaged(path, error) from error


def load_weights(policy: nn.Module, weights: Mapping[str, Tensor], folder: Path) -> None:
    """Give `policy` the `weights` that were read from the checkpoint `folder`."""
    try:
        policy.load_state_dict(weights)
    except RuntimeError as error:
        raise ConfigError(f"The weights in {folder} do not fit this policy. {error}") from error


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write tensors of any device and layout as a safetensors file."""
    # safetensors refuses tensors that share memory, as tied weights do.
    layout = torch.contiguous_format
    save_file(
        {k: v.detach().to("cpu", copy=True, memory_format=layout) for k, v in tensors.items()}, path
    )


def _damaged(path: Path, reason: object) -> DataError:
    return DataError(f"{path} is damaged: {reason}. Copy it again, or use the other checkpoint.")

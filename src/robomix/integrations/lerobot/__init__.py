"""LeRobot as a trainer: its launcher, its statistics, and its policies under `robomix train`.

Importing this package needs neither LeRobot nor PyTorch.
"""

import sys
import tempfile
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from robomix.base.errors import ConfigError, require_extra
from robomix.bundle import Bundle
from robomix.integrations.export import Export, read_files
from robomix.integrations.launching import Request
from robomix.integrations.lerobot.statistics import export_bundle
from robomix.runs import find_launched, lineage_of

if TYPE_CHECKING:
    import torch
    from torch import nn

    from robomix.training import Checkpoint, PolicyRequest

__all__ = ["build", "export_bundle", "export_run", "launch", "load_launched"]


def launch(request: Request) -> Path:
    _require_lerobot()
    require_extra("lerobot", "accelerate", "datasets")
    import robomix.torch  # noqa: F401  (sets up OpenMP, so it comes before torch)
    from robomix.integrations.lerobot.launcher import run

    return run(request)


def build(request: "PolicyRequest") -> "nn.Module":
    """The policy for the type `lerobot:NAME`."""
    _require_lerobot()
    from robomix.integrations.lerobot import training

    return training.build(request)


def load_launched(checkpoint: Path, device: "str | torch.device", is_trusted: bool) -> "Checkpoint":
    """Load a checkpoint of `robomix launch lerobot`, on behalf of `load_checkpoint`."""
    _require_lerobot()
    from robomix.integrations.lerobot import loading

    # LeRobot prints as it loads, and stdout is for a command's results.
    with redirect_stdout(sys.stderr):
        return loading.load_launched(checkpoint, device, is_trusted=is_trusted)


def export_run(run: Path, head: str | None, *, is_trusted: bool = False) -> tuple[Bundle, Export]:
    """Export a run's checkpoint as policy folders that LeRobot can load.

    It takes the best checkpoint of `robomix train`, or the last of `robomix launch lerobot`. `head`
    is a head's key or a dataset's name, and None exports every robot. `is_trusted` allows running
    the code of the checkpoint's action tokenizer.
    """
    launched = find_launched(run)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        if launched:
            bundle, names = _export_launched(launched, head, out, is_trusted)
        else:
            bundle, names = _export_trained(run, head, out)
        return bundle, Export(read_files(out), names)


def _export_launched(
    checkpoint: Path, head: str | None, out: Path, is_trusted: bool
) -> tuple[Bundle, dict[str, str]]:
    _require_lerobot()
    from robomix.integrations.lerobot import checkpoints

    record, folders = checkpoints.read_checkpoint(checkpoint, is_trusted=is_trusted)
    model = checkpoints.model_folder(checkpoint)
    bundle = checkpoints.bundle_folder(checkpoint)
    lineage = lineage_of(record, checkpoint, folders.bundle)
    return folders.bundle, folders.save(out, folders.chosen(head), model, bundle, lineage)


def _export_trained(run: Path, head: str | None, out: Path) -> tuple[Bundle, dict[str, str]]:
    require_extra("lerobot", "torch", "accelerate", "safetensors")
    from robomix.training import find_checkpoint, load_checkpoint, read_record

    folder = find_checkpoint(run, "best")
    if not read_record(folder).settings.policy.type.startswith("lerobot:"):
        raise ConfigError(
            f"{run} did not train a LeRobot policy. For its statistics, export {folder / 'bundle'}."
        )
    checkpoint = load_checkpoint(folder)
    from robomix.integrations.lerobot.training import Trainable

    policy = checkpoint.policy
    assert isinstance(policy, Trainable)
    return checkpoint.bundle, policy.save_folders(folder, out, policy.folders.chosen(head))


def _require_lerobot() -> None:
    if sys.version_info < (3, 12) and find_spec("lerobot") is None:
        raise ConfigError(
            "LeRobot needs Python 3.12 or later. With such a Python, in the robomix checkout, "
            "run: pip install '.[lerobot]'"
        )
    require_extra("lerobot", "lerobot")

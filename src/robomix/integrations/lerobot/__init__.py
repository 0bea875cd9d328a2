"""LeRobot as a trainer: its launcher, its statistics, and its policies under `robomix train`.

Importing this package needs neither LeRobot nor PyTorch.
"""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from robomix.bundle import Bundle
from robomix.errors import ConfigError, listing, require_extra
from robomix.export import Export, read_files
from robomix.integrations.launching import Request
from robomix.integrations.lerobot.statistics import export_bundle

if TYPE_CHECKING:
    from torch import nn

    from robomix.training import PolicyRequest

__all__ = ["build", "export_bundle", "export_checkpoint", "export_run", "launch"]


def launch(request: Request) -> Path:
    _require_lerobot()
    require_extra("lerobot", "accelerate", "datasets")
    import robomix.torch  # noqa: F401  (sets up OpenMP, so it comes before torch)
    from robomix.integrations.lerobot.launcher import run

    return run(request)


def build(request: "PolicyRequest") -> "nn.Module":
    """The policy for the type `lerobot:NAME`."""
    _require_lerobot()
    from robomix.integrations.lerobot.policies import wrap

    return wrap(request)


def export_run(run: Path, head: str | None) -> tuple[Bundle, Export]:
    """A run's best checkpoint as folders that LeRobot loads: for one head, or for each."""
    require_extra("lerobot", "torch", "accelerate", "safetensors")
    from robomix.training import find_checkpoint, load_checkpoint, read_record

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


def export_checkpoint(checkpoint: Path, head: str | None) -> tuple[Bundle, Export]:
    """As `export_run`, for a checkpoint of `robomix launch lerobot`."""
    _require_lerobot()
    from robomix.integrations.lerobot.heads import Trained

    trained = Trained.load(checkpoint)
    keys = list(trained.robots) if head is None else [trained.bundle.head_key(head)]
    if keys[0] not in trained.robots:
        raise ConfigError(f"This run did not train {head}. Choose from {listing(trained.robots)}.")
    with tempfile.TemporaryDirectory() as scratch:
        names = trained.save_heads(checkpoint, Path(scratch), keys)
        return trained.bundle, Export(read_files(Path(scratch)), names)


def _require_lerobot() -> None:
    if sys.version_info < (3, 12) and find_spec("lerobot") is None:
        raise ConfigError(
            "LeRobot needs Python 3.12 or later. With such a Python, in the robomix checkout, "
            "run: pip install '.[lerobot]'"
        )
    require_extra("lerobot", "lerobot")

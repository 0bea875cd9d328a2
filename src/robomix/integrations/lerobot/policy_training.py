"""Training one of LeRobot's policies on a mixture: its network, its batches and its checkpoints."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import torch

from robomix.base.errors import ConfigError
from robomix.integrations.launching import Hooks, Request
from robomix.integrations.lerobot import masking, padding
from robomix.integrations.lerobot.augmentation import geometric_options
from robomix.integrations.lerobot.batches import Converter
from robomix.integrations.lerobot.checkpoints import complete_checkpoint
from robomix.integrations.lerobot.dataset import EmptyDataset
from robomix.integrations.lerobot.numbering import Numbering
from robomix.integrations.lerobot.planning import plan_run
from robomix.integrations.lerobot.preprocessing import run_by_robot
from robomix.integrations.lerobot.processors import Processors
from robomix.integrations.lerobot.texts import Texts
from robomix.integrations.lerobot.tokenizer import tokenizer_at
from robomix.runs import FOLDER
from robomix.stream import Batch


class PolicyTraining:
    """The data side of a run that trains a policy. `RewardTraining` has the same methods.

    Attributes:
        feed: the run's data.
        image_size: the (height, width) of the stream's images.
    """

    def __init__(self, request: Request, cfg: Any, hooks: Hooks) -> None:
        self._config, self._hooks = cfg.policy, hooks
        self._plan = plan_run(request, cfg)
        feed = self.feed = self._plan.feed
        folders = self._folders = self._plan.folders
        self.image_size = folders.image_size
        self._numbering = Numbering(feed.mixture)
        self._texts = Texts(feed.mixture, folders)
        annotator = self._texts.annotator
        feed.notes += annotator.notes()
        annotator.require_true_coordinates(geometric_options(cfg.dataset.image_transforms))
        if cfg.resume:
            annotator.require_unchanged(cfg.checkpoint_path / FOLDER)

    def dataset(self, error: Exception) -> EmptyDataset:
        """What the script gets in place of a dataset. Reading a sample from it raises `error`."""
        return EmptyDataset(self.feed.mixture, self._folders.network, self.image_size, error)

    def build(self, make: Callable[..., Any]) -> Any:
        """Build the policy with `make`, which is the script's call of LeRobot's factory."""
        with (
            Hooks("lerobot", masking.VERSIONS) as loading,
            tokenizer_at(self._config, self.feed.tokenizer_folder),
        ):
            if self._plan.base:
                self._plan.base.load_into(loading, self._config, self._folders.network)
            # The network's cameras have their new names already.
            return make(rename_map=None)

    def processors(self, network: Any) -> Processors:
        """Prepare `network` for padded batches, and return the processors that the script saves."""
        self._convert = Converter(self._folders)
        self._masks_loss = masking.ignore_padding(self._hooks, network, self._convert.masks)
        run_by_robot(self._hooks, network)
        return self._plan.saved_processors()

    def checked(self, batch: Batch) -> Batch:
        """Add the texts and numbers to a stream's batch. Raises if the policy cannot take it."""
        batch = cast(Batch, self._texts(batch))
        slots = [camera.slot for camera in self._folders.network.cameras]
        if not (padding.takes_any_cameras(self._config) or batch["image_mask"][:, slots].all()):
            raise ConfigError(
                f"LeRobot's {self._config.type} cannot ignore an absent camera. Choose the "
                "cameras that every dataset has, with `cameras` in the mixture."
            )
        return cast(Batch, self._numbering(batch))

    def inputs(
        self, batch: Mapping[str, Any], device: torch.device, *, is_training: bool
    ) -> dict[str, Any]:
        """Preprocess a `checked` batch."""
        return self._convert(batch, device)

    def finish_step(self) -> dict[str, torch.Tensor]:
        """Check that the step's loss was masked. Returns the samples' losses, if they are known."""
        masks = self._convert.masks
        if self._masks_loss and masks.dims is not None and not masks.reached_loss:
            raise self._hooks.moved("its policy no longer computes a loss that can be masked")
        return self._convert.action_losses()

    def expect_observation(self) -> None:
        """Clear the masks, because the policy is about to act on a simulator's observation."""
        self._convert.masks.dims = self._convert.masks.cameras = None

    def complete(self, checkpoint: Path, step: int) -> None:
        self._texts.annotator.save(checkpoint / FOLDER)
        complete_checkpoint(checkpoint, step, self.feed, self._folders)

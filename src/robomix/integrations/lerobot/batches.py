"""From the stream's batches to the inputs of a LeRobot policy."""

from collections.abc import Mapping
from typing import Any

import torch

from robomix.integrations.lerobot.folders import Folders
from robomix.integrations.lerobot.masking import Masks, action_losses
from robomix.integrations.lerobot.numbering import INDEX, TASK_INDEX
from robomix.integrations.lerobot.preprocessing import Preprocessor
from robomix.integrations.lerobot.tensors import features_of, windowed_inputs
from robomix.integrations.lerobot.texts import text_inputs
from robomix.integrations.lerobot.traits import traits_of
from robomix.torch import to_device

# With n_obs_steps=1, this type fails on the images that LeRobot's loader gives for a video.
_NEED_A_TIME_AXIS = ("vqbet",)
_PASSED_ON = {
    "episode": "episode_index",
    "frame": "frame_index",
    # In a batch without numbers, the stream's position stands in.
    "position": "index",
    INDEX: "index",
    TASK_INDEX: "task_index",
}


class Converter:
    """Converts a stream's batch to a LeRobot policy's inputs, and sets `masks` to its padding.

    A batch may hold arrays or tensors. In inference it lacks the actions, and holds one frame of
    each sample. `device` is where the policy runs, if that is not where its config says.
    """

    def __init__(self, folders: Folders, device: torch.device | None = None) -> None:
        self.masks = Masks()
        self._is_pad: torch.Tensor | None = None
        self.preprocessor = Preprocessor(folders, device)
        self._config, self._network, self._bundle = folders.config, folders.network, folders.bundle
        self._features = features_of(folders.config, folders.network)

    def __call__(self, batch: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
        dims = batch["action_dim_mask"][:, : self._network.action_dim]
        cameras = batch["image_mask"][:, [camera.slot for camera in self._network.cameras]]
        self.masks.dims = None if dims.all() else to_device(dims, device)
        self.masks.cameras = None if cameras.all() else to_device(cameras, device)
        self.masks.errors = None
        inputs = self._inputs(batch, device)
        self._is_pad = inputs.get("action_is_pad")
        return self.preprocessor(inputs, batch, self.masks.dims)

    def action_losses(self) -> dict[str, torch.Tensor]:
        """Once the policy has computed the latest batch's loss: each sample's, if that is known."""
        # A policy that runs one robot at a time leaves only the errors of the last robot.
        if self._is_pad is None or traits_of(self._config).is_by_robot:
            return {}
        return action_losses(self.masks, self._is_pad, self._network.action_dim)

    def _inputs(self, batch: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
        """The batch as LeRobot's own dataset would give it, but normalized."""
        inputs = windowed_inputs(
            batch,
            self._features,
            self._network,
            self._bundle,
            device,
            drops_single_step=self._config.type not in _NEED_A_TIME_AXIS,
        )
        if "actions" in batch:
            inputs |= {
                lerobot_key: to_device(batch[stream_key], device)
                for stream_key, lerobot_key in _PASSED_ON.items()
                if stream_key in batch
            }
        inputs["task"] = batch["prompt"]
        return inputs | text_inputs(batch)

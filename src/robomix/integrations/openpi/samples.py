"""One row of a batch as openpi's model transforms take it, in both training and serving."""

from typing import Any

import numpy as np

from robomix.bundle import Bundle
from robomix.integrations.openpi.model_setup import ModelSetup
from robomix.stream import Observations

IMAGE_SIZE = (224, 224)


def camera_slots(model: Any) -> list[str]:
    """The model's names for the cameras, in the order of the mixture's slots."""
    observation, _ = model.inputs_spec()
    return list(observation.images)


def observation_of(
    batch: Observations, row: int, bundle: Bundle, setup: ModelSetup
) -> dict[str, Any]:
    """The images, the prompt and the normalized state, which has the width of the robot's head.

    `batch` has a history of one step, and may have fewer camera slots than the model.
    """
    images, masks = {}, {}
    for slot, name in enumerate(camera_slots(setup.model)):
        is_shown = slot < batch["image_mask"].shape[1] and batch["image_mask"][row, slot]
        images[name] = (
            batch["images"][row, 0, slot] if is_shown else np.zeros((*IMAGE_SIZE, 3), np.uint8)
        )
        masks[name] = np.bool_(is_shown or not setup.masks_cameras)
    return {
        "image": images,
        "image_mask": masks,
        "state": batch["state"][row, 0, : bundle.head(batch["head"][row]).state_dim],
        "prompt": batch["prompt"][row],
    }

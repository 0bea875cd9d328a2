"""LeRobot's processors, changed to take the stream's batches or one robot's observations."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.processor import (
    ImageCropResizeProcessorStep,
    NormalizerProcessorStep,
    UnnormalizerProcessorStep,
)
from torch import Tensor

from robomix.bundle import Bundle, Head
from robomix.errors import ConfigError
from robomix.export import IMAGENET
from robomix.integrations.lerobot.padding import Masks
from robomix.integrations.lerobot.robots import Robot
from robomix.media import Size, centred, fitted_size
from robomix.stream import Batch
from robomix.torch import to_device
from robomix.transforms import Floats

STATE, ACTION = "observation.state", "action"
# Where a batch keeps the stream's own. LeRobot's loop hands on keys that it does not know.
STREAM = "robomix"

# These write the state into the prompt, or the actions into tokens, where no mask can follow.
_AT_OWN_WIDTH = ("pi05", "pi0_fast")
# Divided by this, whatever a constant state dimension holds becomes 0.
_VAST = 1e30

Statistics = dict[str, dict[str, Any]]


def features_of(robot: Robot, image_size: Size) -> tuple[dict[str, Any], dict[str, Any]]:
    """A config's `input_features` and `output_features`."""
    inputs = {STATE: PolicyFeature(FeatureType.STATE, (robot.state_dim,))}
    inputs |= {c.key: PolicyFeature(FeatureType.VISUAL, (3, *image_size)) for c in robot.cameras}
    return inputs, {ACTION: PolicyFeature(FeatureType.ACTION, (robot.action_dim,))}


def statistics_of(robot: Robot, head: Head | None) -> Statistics:
    """Those with which LeRobot normalizes as `head` does; with None, those that change nothing."""
    if head is None:
        vectors = {STATE: robot.state_dim, ACTION: robot.action_dim}
        stats = {key: _affine(np.zeros(width), np.ones(width)) for key, width in vectors.items()}
    else:
        is_constant = np.isin(np.arange(head.state_dim), head.state.constant)
        stats = {
            STATE: _affine(head.state.center, np.where(is_constant, _VAST, head.state.spread)),
            ACTION: _affine(head.actions.center, head.actions.spread),
        }
    return stats | {camera.key: image_statistics() for camera in robot.cameras}


def image_statistics() -> dict[str, Any]:
    return {name: np.asarray(values, np.float32) for name, values in IMAGENET.items()}


def adapted(pipeline: Any, robot: Robot, head: Head | None, image_size: Size) -> Any:
    """A pre- or postprocessor for `robot`. Steps that do not depend on the robot are shared.

    With a `head`, it takes robot units and images as recorded. With None, it takes what the stream
    has normalized and resized already.
    """
    inputs, outputs = features_of(robot, image_size)
    stats = statistics_of(robot, head)
    steps, normalizes = [], False
    for step in pipeline.steps:
        if isinstance(step, NormalizerProcessorStep):
            crops = {c.key: _letterbox(c.size, image_size) for c in robot.cameras if c.size}
            steps += [ImageCropResizeProcessorStep(crops, image_size)] if head else []
            steps.append(replace(step, features=inputs | outputs, stats=stats))
        elif isinstance(step, UnnormalizerProcessorStep):
            steps.append(replace(step, features=outputs, stats=stats))
        else:
            steps += [] if isinstance(step, ImageCropResizeProcessorStep) else [step]
            continue
        normalizes = True
    if not normalizes:
        raise ConfigError(
            "This policy's processors normalize in a way of their own, which robomix cannot give "
            "each robot's statistics. Train it on the result of `robomix merge`."
        )
    return replace(pipeline, steps=steps)


class Preprocessor:
    """Stands in for the trainer's preprocessor, and is `saved` to all but the stream's batches.

    The trainer saves it in checkpoints, and gives it a simulator's observations.
    """

    def __init__(
        self, saved: Any, config: Any, network: Robot, bundle: Bundle, image_size: Size
    ) -> None:
        self.masks = Masks()
        self._saved, self._config, self._network, self._bundle = saved, config, network, bundle
        self._plain = adapted(saved, network, None, image_size)
        self._image_size = image_size
        self._of_width: dict[tuple[int, int], Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._saved, name)

    def __call__(self, given: dict[str, Any]) -> dict[str, Any]:
        self.masks.dims = self.masks.cameras = None
        if STREAM not in given:
            return self._saved(given)
        batch, device = given[STREAM], given["device"]
        dims = batch["action_dim_mask"][:, : self._network.action_dim]
        cameras = batch["image_mask"][:, [camera.slot for camera in self._network.cameras]]
        self.masks.dims = None if dims.all() else to_device(dims, device)
        self.masks.cameras = None if cameras.all() else to_device(cameras, device)
        inputs = self._inputs(batch, device)
        if self._config.type not in _AT_OWN_WIDTH:
            return self._plain(inputs)
        return self._at_own_widths(inputs, map(self._bundle.heads.__getitem__, batch["head"]))

    def _inputs(self, batch: Batch, device: torch.device) -> dict[str, Any]:
        """The batch as LeRobot's own dataset would give it, but normalized."""
        state = batch["state"][..., : self._network.state_dim].copy()
        heads = np.array(batch["head"])
        # LeRobot's rule would blow up the slightest change in a constant dimension.
        for key in set(batch["head"]):
            for dim in self._bundle.heads[key].state.constant:
                state[heads == key, :, dim] = 0
        # Images travel as bytes, a quarter of the size.
        images = to_device(batch["images"], device)
        observations = {STATE: to_device(state, device)} | {
            camera.key: images[:, :, camera.slot].movedim(-1, -3).contiguous() / 255
            for camera in self._network.cameras
        }
        if self._config.observation_delta_indices is None:
            observations = {key: values[:, 0] for key, values in observations.items()}
        else:
            is_pad = to_device(batch["history_is_pad"], device)
            observations |= {f"{key}_is_pad": is_pad for key in observations}
        return observations | {
            ACTION: to_device(batch["actions"][..., : self._network.action_dim], device),
            "action_is_pad": to_device(batch["action_is_pad"], device),
            "task": batch["prompt"],
            "episode_index": to_device(batch["episode"], device),
            "frame_index": to_device(batch["frame"], device),
        }

    def _at_own_widths(self, inputs: dict[str, Any], heads: Iterable[Head]) -> dict[str, Any]:
        groups = defaultdict(list)
        for row, head in enumerate(heads):
            groups[head.state_dim, head.action_dim].append(row)
        parts = []
        for widths, rows in groups.items():
            if widths not in self._of_width:
                robot = Robot(*widths, self._network.cameras)
                self._of_width[widths] = adapted(self._saved, robot, None, self._image_size)
            part = {key: rows_of(values, rows) for key, values in inputs.items()}
            part |= {k: part[k][..., :w] for k, w in zip((STATE, ACTION), widths, strict=True)}
            parts.append(self._of_width[widths](part))
        order = np.argsort([row for rows in groups.values() for row in rows]).tolist()
        joined = {
            key: rows_of(_joined([part[key] for part in parts]), order)
            for key, value in parts[0].items()
            if isinstance(value, Tensor | list) and key not in (STATE, ACTION)
        }
        return parts[0] | joined | {key: inputs[key] for key in (STATE, ACTION)}


def rows_of(values: Any, rows: list[int]) -> Any:
    return values[rows] if isinstance(values, Tensor) else [values[row] for row in rows]


def _joined(parts: list[Any]) -> Any:
    return torch.cat(parts) if isinstance(parts[0], Tensor) else [v for p in parts for v in p]


def _affine(center: Floats, spread: Floats) -> dict[str, Any]:
    """Statistics that give `(x - center) / spread` in whichever mode the policy reads them."""
    low, high = center - spread, center + spread
    stats = {"mean": center, "std": spread, "min": low, "max": high, "q01": low, "q99": high}
    return {name: values.astype(np.float32) for name, values in stats.items()}


def _letterbox(size: list[int], target: Size) -> tuple[int, int, int, int]:
    """Top, left, height and width of a crop with `target`'s shape. It adds black where it juts.

    LeRobot can only crop and then resize. This crop puts the picture where the stream has it.
    """
    fitted = fitted_size((size[0], size[1]), target)
    rows, columns = centred(fitted, target)
    down, across = size[0] / fitted[0], size[1] / fitted[1]
    top, left = -round(rows.start * down), -round(columns.start * across)
    return top, left, round(target[0] * down), round(target[1] * across)

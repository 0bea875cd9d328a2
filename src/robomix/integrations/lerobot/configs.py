"""LeRobot's config and processors for one robot."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import draccus
import numpy as np
from lerobot.configs import NormalizationMode, PreTrainedConfig
from lerobot.policies.factory import make_pre_post_processors
from lerobot.processor import ImageCropResizeProcessorStep, NormalizerProcessorStep

from robomix.bundle import Head
from robomix.errors import ConfigError, listing, nearest
from robomix.integrations.lerobot.robots import Robot
from robomix.integrations.lerobot.statistics import IMAGENET
from robomix.media import Size, centred, fitted_size

STATE, ACTION = "observation.state", "action"

# Divided by this, whatever a constant state dimension holds becomes 0, as it does in the stream.
_VAST = 1e30


def make_config(
    kind: str, options: Mapping[str, Any], robot: Robot, chunk_size: int, image_size: Size
) -> Any:
    """The config of the policy type `kind`, with the user's `options` and the data's shapes."""
    choices = PreTrainedConfig.get_known_choices()
    if kind not in choices:
        raise ConfigError(f"LeRobot has no policy type {kind!r}. {nearest(kind, list(choices))}")
    known = [field.name for field in fields(choices[kind])]
    steps = {name: chunk_size for name in ("chunk_size", "horizon") if name in known}
    fixed = steps | _features(robot, image_size) | {"n_obs_steps": 1}
    for name in options:
        if name in fixed:
            raise ConfigError(
                f"policy.options.{name} follows from the data and --chunk-size. Leave it out."
            )
        if name not in known:
            raise ConfigError(f"LeRobot's {kind} has no option {name!r}. {nearest(name, known)}")
    defaults = {"device": "cpu", "push_to_hub": False, "n_action_steps": chunk_size}
    values = {name: value for name, value in defaults.items() if name in known}
    try:
        config = draccus.decode(choices[kind], values | dict(options) | fixed)
    # Each policy checks its options in its own way.
    except Exception as error:
        reason = error.__cause__ or error
        raise ConfigError(f"LeRobot refuses these settings of {kind}: {reason}") from error
    _require_plain_samples(config, kind, chunk_size)
    # Each of our normalizers is a shift and a scale, which LeRobot calls mean and std.
    affine = dict.fromkeys(("STATE", "ACTION"), NormalizationMode.MEAN_STD)
    config.normalization_mapping = {**config.normalization_mapping, **affine}
    return config


def device_name(device: Any) -> str:
    """A torch device as LeRobot spells it, which allows a number only after cuda."""
    return str(device) if device.type == "cuda" else device.type


def stream_preprocessor(config: Any, device: str) -> Any:
    """The policy's own input steps for a stream's batch, whose vectors are normalized already."""
    stats = {key: _arrays(IMAGENET) for key in config.image_features}
    return make_pre_post_processors(replace(config, device=device), dataset_stats=stats)[0]


def save_processors(folder: Path, config: Any, robot: Robot, head: Head, image_size: Size) -> None:
    """Processors that do to a robot's raw observation what the stream did in training."""
    state_spread = np.where(head.state.spread == 0, _VAST, head.state.spread)
    stats = {key: _arrays(IMAGENET) for key in config.image_features} | {
        STATE: _arrays({"mean": head.state.center, "std": state_spread}),
        ACTION: _arrays({"mean": head.actions.center, "std": head.actions.spread}),
    }
    before, after = make_pre_post_processors(config, dataset_stats=stats)
    steps = list(before.steps)
    place = next(n for n, step in enumerate(steps) if isinstance(step, NormalizerProcessorStep))
    crops = {c.key: _letterbox(c.size, image_size) for c in robot.cameras if c.size}
    steps.insert(place, ImageCropResizeProcessorStep(crops, image_size))
    before.steps = steps
    for pipeline in (before, after):
        pipeline.save_pretrained(folder, config_filename=f"{pipeline.name}.json")


def _features(robot: Robot, image_size: Size) -> dict[str, Any]:
    cameras = {c.key: {"type": "VISUAL", "shape": [3, *image_size]} for c in robot.cameras}
    return {
        "input_features": {STATE: {"type": "STATE", "shape": [robot.state_dim]}} | cameras,
        "output_features": {ACTION: {"type": "ACTION", "shape": [robot.action_dim]}},
    }


def _require_plain_samples(config: Any, kind: str, chunk_size: int) -> None:
    wants = {
        "other action steps": config.action_delta_indices != list(range(chunk_size)),
        "other observations": config.observation_delta_indices not in (None, [0]),
        "rewards": config.reward_delta_indices is not None,
    }
    if extra := [what for what, wanted in wants.items() if wanted]:
        raise ConfigError(
            f"A sample is one observation and the chunk that follows it, but LeRobot's {kind} "
            f"needs {listing(extra)}. Choose another type, such as lerobot:act."
        )


def _letterbox(size: list[int], target: Size) -> tuple[int, int, int, int]:
    """Top, left, height and width of a crop with `target`'s shape. It adds black where it juts.

    LeRobot can only crop and then resize. This crop puts the picture where the stream has it.
    """
    fitted = fitted_size((size[0], size[1]), target)
    rows, columns = centred(fitted, target)
    down, across = size[0] / fitted[0], size[1] / fitted[1]
    top, left = -round(rows.start * down), -round(columns.start * across)
    return top, left, round(target[0] * down), round(target[1] * across)


def _arrays(stats: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(values, np.float32) for name, values in stats.items()}

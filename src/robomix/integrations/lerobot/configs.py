"""LeRobot's config and processors for one robot, as `robomix train` makes them."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import draccus
from lerobot.configs import NormalizationMode, PreTrainedConfig
from lerobot.policies.factory import make_pre_post_processors

from robomix.bundle import Head
from robomix.errors import ConfigError, listing, nearest
from robomix.integrations.lerobot.processors import (
    adapted,
    features_of,
    image_statistics,
    statistics_of,
)
from robomix.integrations.lerobot.robots import Robot
from robomix.media import Size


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
    stats = {key: image_statistics() for key in config.image_features}
    return make_pre_post_processors(replace(config, device=device), dataset_stats=stats)[0]


def save_processors(folder: Path, config: Any, robot: Robot, head: Head, image_size: Size) -> None:
    """Processors that do to a robot's raw observation what the stream did in training."""
    for pipeline in make_pre_post_processors(config, dataset_stats=statistics_of(robot, head)):
        own = adapted(pipeline, robot, head, image_size)
        own.save_pretrained(folder, config_filename=f"{own.name}.json")


def _features(robot: Robot, image_size: Size) -> dict[str, Any]:
    """As a config file has them."""
    sides = zip(("input_features", "output_features"), features_of(robot, image_size), strict=True)
    return {
        side: {key: {"type": f.type.value, "shape": list(f.shape)} for key, f in own.items()}
        for side, own in sides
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

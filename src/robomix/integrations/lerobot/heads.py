"""From a checkpoint of `lerobot-train` to a folder for each robot, which LeRobot alone loads."""

import copy
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import make_pre_post_processors
from safetensors.torch import load_file, save_file

from robomix.bundle import Bundle
from robomix.export import folder_names
from robomix.integrations.lerobot.padding import slicer
from robomix.integrations.lerobot.processors import adapted, features_of
from robomix.integrations.lerobot.robots import Robot, read_network, read_robots
from robomix.media import Size
from robomix.runs import FOLDER, read_launched
from robomix.storage import atomic

_WEIGHTS = "model.safetensors"


class Trained(NamedTuple):
    """All that the folders are made of, but for the weights."""

    config: Any
    processors: tuple[Any, Any]
    bundle: Bundle
    robots: dict[str, Robot]
    network: Robot
    image_size: Size

    @classmethod
    def load(cls, checkpoint: Path) -> "Trained":
        record, bundle = read_launched(checkpoint)
        config = PreTrainedConfig.from_pretrained(_model_folder(checkpoint))
        processors = make_pre_post_processors(
            config,
            pretrained_path=str(_model_folder(checkpoint)),
            preprocessor_overrides={"device_processor": {"device": config.device}},
        )
        robots = read_robots(checkpoint / FOLDER), read_network(checkpoint / FOLDER)
        return cls(config, processors, bundle, *robots, record.image_size)

    def save_heads(self, checkpoint: Path, out: Path, keys: Sequence[str]) -> dict[str, str]:
        """Write a folder under `out` for each of these heads, and return their names."""
        names, source = folder_names(self.bundle.head_keys), _model_folder(checkpoint)
        for key in keys:
            robot, target = self.robots[key], out / names[key]
            # A resumed run writes its checkpoints again, and the old files here are links.
            shutil.rmtree(target, ignore_errors=True)
            others = shutil.ignore_patterns("*config.json", "policy_p*processor*", "*tokenizer")
            shutil.copytree(source, target, ignore=others, copy_function=atomic.link)
            if (adapter := source / "adapter_config.json").is_file():
                shutil.copy(adapter, target)
            if cut := slicer(self.config, robot, self.network):
                (target / _WEIGHTS).unlink()
                save_file(cut(load_file(source / _WEIGHTS)), target / _WEIGHTS)
            self._config_for(robot).save_pretrained(target)
            for pipeline in self.processors:
                own = adapted(pipeline, robot, self.bundle.heads[key], self.image_size)
                own.save_pretrained(target, config_filename=f"{own.name}.json")
        return {key: names[key] for key in keys}

    def _config_for(self, robot: Robot) -> Any:
        config = copy.copy(self.config)
        config.input_features, config.output_features = features_of(robot, self.image_size)
        if getattr(config, "action_feature_names", None):
            config.action_feature_names = None
        return config


def _model_folder(checkpoint: Path) -> Path:
    """The averaged weights where the run has them, as LeRobot itself publishes those."""
    averaged = checkpoint / "pretrained_model_ema"
    return averaged if averaged.is_dir() else checkpoint / "pretrained_model"

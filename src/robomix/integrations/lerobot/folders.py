"""From the trained network to a folder for each robot, which takes and gives its own numbers."""

import copy
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from robomix.base.errors import ConfigError, listing
from robomix.bundle import Bundle
from robomix.integrations.export import folder_names
from robomix.integrations.lerobot.conversion import conversion_of
from robomix.integrations.lerobot.processors import (
    Processors,
    describe_actions,
    for_robot,
    set_features,
)
from robomix.integrations.lerobot.robots import Robot, Robots
from robomix.integrations.lerobot.weights import carried, follows_the_robot
from robomix.media import Size
from robomix.runs import FOLDER, Ancestor, Origin, write_origin
from robomix.storage import atomic

WEIGHTS = "model.safetensors"
# A robot's folder may hold all the weights again, so a checkpoint has only the largest robots'.
_IN_A_CHECKPOINT = 4
_OF_THE_NETWORK = shutil.ignore_patterns(
    "*config.json", "policy_p*processor*", "*tokenizer", FOLDER
)


@dataclass(frozen=True, kw_only=True)
class Folders:
    """All that the robots' folders are made of, but for the weights."""

    # The network's config, and its `new_processors`.
    config: Any
    processors: Processors
    network: Robot
    robots: Robots
    bundle: Bundle
    image_size: Size
    rename_map: Mapping[str, str] = field(default_factory=dict)

    @property
    def in_a_checkpoint(self) -> Robots:
        return dict(list(self.chosen(None).items())[:_IN_A_CHECKPOINT])

    def chosen(self, name: str | None) -> Robots:
        """The robot of a head or a dataset. With None, all that LeRobot can run."""
        filmed = {key: robot for key, robot in self.robots.items() if robot.cameras}
        if name is None:
            return filmed
        head = self.bundle.head_key(name)
        key = next((key for key, robot in self.robots.items() if name in robot.datasets), head)
        if key not in self.robots:
            raise ConfigError(f"This run did not train {name}. Choose from {listing(filmed)}.")
        if key not in filmed:
            raise ConfigError(
                f"{name} was trained without a camera, and a LeRobot policy cannot be loaded "
                f"without one. Use `robomix serve RUN --head {name}`."
            )
        if name == head or name in filmed[key].datasets:
            return {key: filmed[key]}
        return {name: replace(filmed[key], datasets=[name])}

    def names(self, robots: Robots) -> dict[str, str]:
        """The name of each robot's folder."""
        names = folder_names(dict.fromkeys([*self.bundle.head_keys, *self.robots, *robots]))
        return {key: names[key] for key in robots}

    def fitted_to(self, robot: Robot, config: Any) -> Processors:
        """Change `config`, the network's or a copy of it, to `robot`. Returns its processors."""
        name = robot.datasets[0]
        conversion = conversion_of(name, self.bundle, getattr(config, "n_action_steps", 0))
        set_features(config, robot, self.image_size)
        joints = self.bundle.manifest.datasets[name].actions.stored_names
        describe_actions(config, joints, conversion)
        return for_robot(
            self.processors, config, robot, conversion, self.image_size, self.rename_map
        )

    def save(
        self, out: Path, robots: Robots, model: Path, bundle: Path, lineage: Sequence[Ancestor]
    ) -> dict[str, str]:
        """Write a folder under `out` for each of `robots`, and return their names.

        Args:
            model: the folder with the network's weights.
            bundle: the folder of the saved bundle.
            lineage: the checkpoints that the weights came through, ending with theirs.
        """
        names = self.names(robots)
        for key, robot in robots.items():
            folder = out / names[key]
            # A resumed run writes its checkpoints again, and the old files here are links.
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(model, folder, ignore=_OF_THE_NETWORK, copy_function=atomic.link)
            if (adapter := model / "adapter_config.json").is_file():
                shutil.copy(adapter, folder)
            if self.needs_own_weights(robot):
                (folder / WEIGHTS).unlink()
                cut = carried(load_file(model / WEIGHTS), self.config, self.network, robot, {})
                save_file({name: w.contiguous() for name, w in cut.items()}, folder / WEIGHTS)
            config = copy.copy(self.config)
            for pipeline in self.fitted_to(robot, config):
                pipeline.save_pretrained(folder, config_filename=f"{pipeline.name}.json")
            config.save_pretrained(folder)
            self.save_origin(folder, robot, bundle, lineage)
        return names

    def save_origin(
        self, folder: Path, robot: Robot, bundle: Path, lineage: Sequence[Ancestor]
    ) -> None:
        """Add to the folder of a policy for `robot` what a fine-tune takes over from it."""
        slots = [camera.slot for camera in robot.cameras]
        write_origin(folder, Origin(self.bundle, list(lineage), self.image_size, slots), bundle)

    def needs_own_weights(self, robot: Robot) -> bool:
        return follows_the_robot(self.config) and robot.shape != self.network.shape

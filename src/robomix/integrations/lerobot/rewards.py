"""Training one of LeRobot's reward models on a mixture: its batches and its saved folders."""

import copy
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.processor import NormalizerProcessorStep, RenameObservationsProcessorStep
from lerobot.rewards import make_reward_pre_post_processors

from robomix.base.errors import ConfigError
from robomix.integrations.camera_sizes import ImageBoxes
from robomix.integrations.export import folder_names
from robomix.integrations.launching import Feed, Problems, Request
from robomix.integrations.lerobot import settings
from robomix.integrations.lerobot.checkpoints import HEADS
from robomix.integrations.lerobot.conversion import conversion_of
from robomix.integrations.lerobot.dataset import EmptyDataset
from robomix.integrations.lerobot.images import image_steps
from robomix.integrations.lerobot.planning import largest_camera
from robomix.integrations.lerobot.preprocessing import rows_by_key, rows_of
from robomix.integrations.lerobot.processors import Processors, statistics_of, unloadable_processors
from robomix.integrations.lerobot.reward_needs import (
    camera_keys,
    expected_cameras,
    reward_needs,
    takes_state,
)
from robomix.integrations.lerobot.robots import Robot, network_of, robots_of
from robomix.integrations.lerobot.stages import EpisodeTable, stage_proportions
from robomix.integrations.lerobot.tensors import windowed_inputs
from robomix.integrations.lerobot.windows import without_dropped_frames
from robomix.runs import FOLDER
from robomix.storage import atomic
from robomix.stream import Batch, checked_size


class RewardTraining:
    """The data side of a run that trains a reward model.

    The constructor checks the settings against the mixture and fits the bundle. It changes
    `cfg.reward_model` in place.

    Attributes:
        feed: the run's data.
        network: the model's state width and cameras.
        image_size: the (height, width) of the stream's images.
    """

    def __init__(self, request: Request, cfg: Any) -> None:
        config = self._config = cfg.reward_model
        problems = Problems()
        problems.add(settings.ignored_settings(cfg, request.args))
        with problems.stopping():
            needs = reward_needs(request, cfg)
        checkpoint = cfg.checkpoint_path if cfg.resume else None
        feed = self.feed = Feed(request, needs, Path(cfg.output_dir), checkpoint, problems=problems)
        if expected := expected_cameras(cfg):
            feed.notes += expected.describe(feed.mixture)
        self._features = needs.features
        self._robots = robots_of(feed.mixture, feed.bundle, {})
        # SARM's processor takes one camera of any size, and its config states no real size.
        self._resizes_images = hasattr(config, "image_key")
        listed = [] if self._resizes_images else camera_keys(config)
        self.image_size = checked_size(
            request.image_size
            or feed.saved_image_size
            or (config.input_features[listed[0]].shape[1:] if listed else None)
            or largest_camera(self._robots)
            or 224
        )
        self.network = self._network(listed)
        self._entries = {entry.name: entry for entry in feed.mixture.robots}
        self._episodes = EpisodeTable(feed.mixture, config)
        self._boxes = ImageBoxes(self.image_size)
        feed.mixture = without_dropped_frames(config, feed.mixture)

    def dataset(self, error: Exception) -> EmptyDataset:
        """What the script gets in place of a dataset. Reading a sample from it raises `error`."""
        dataset = EmptyDataset(self.feed.mixture, self.network, self.image_size, error)
        self._metadata = dataset.meta
        dataset.meta.episodes, dataset.meta.root = self._episodes, self.feed.folder
        for path, shares in stage_proportions(self.feed.mixture, self._config).items():
            atomic.write_json(self.feed.folder / path, shares)
        return dataset

    def build(self, make: Callable[..., Any]) -> Any:
        return make()

    def processors(self, network: Any) -> Processors:
        """Build the type's own processors, and return those that the script saves."""
        # The script would leave out the statistics when it resumes, and so stop normalizing.
        self._processors = make_reward_pre_post_processors(
            self._config, dataset_stats=self._metadata.stats, dataset_meta=self._metadata
        )
        if len(self._robots) == 1:
            self.feed.notes.append("In each checkpoint, pretrained_model is the reward model.")
            return self._fitted_to(*self._robots.values())
        paths = [f"{FOLDER}/{HEADS}/{name}" for name in folder_names(self._robots).values()]
        self.feed.notes.append(f"In each checkpoint, the reward models are {', '.join(paths)}.")
        folders = [f"../{path}" for path in paths]
        return unloadable_processors(self._processors, folders, has_all_robots=True)

    def checked(self, batch: Batch) -> Batch:
        """Return a stream's batch, or raise if a sample has no image from one of the cameras."""
        is_shown = batch["image_mask"][:, [camera.slot for camera in self.network.cameras]]
        for row in np.flatnonzero(~is_shown.all(axis=1)).tolist():
            name = batch["dataset"][row]
            raise ConfigError(
                f"{name}: a camera of episode {batch['episode'][row]} is blank, and a reward model "
                "cannot ignore that. Add the episode to the entry's excluded_episodes.",
                dataset=name,
            )
        return batch

    def inputs(
        self, batch: Mapping[str, Any], device: torch.device, *, is_training: bool
    ) -> dict[str, Any]:
        """Preprocess a stream's batch.

        SARM's processor gives all of its samples the task of the first. So the samples of each
        dataset and task are preprocessed apart, and then joined again in their order.
        """
        preprocess = self._processors[0]
        for step in preprocess.steps:
            # Such a step augments the samples in training.
            if hasattr(step, "train"):
                step.train(is_training)
        groups = rows_by_key(zip(batch["dataset"], batch["prompt"], strict=True)).values()
        parts = [
            preprocess(self._tensors({k: rows_of(v, rows) for k, v in batch.items()}, device))
            for rows in groups
        ]
        order = np.argsort([row for rows in groups for row in rows]).tolist()
        # Images that keep their own proportions have become features, and cannot be joined.
        used_up = [camera.key for camera in self.network.cameras if self._resizes_images]
        return {"task": batch["prompt"]} | {
            key: torch.cat([part[key] for part in parts])[order]
            for key, value in parts[0].items()
            if torch.is_tensor(value) and value.ndim and key not in used_up
        }

    def finish_step(self) -> dict[str, torch.Tensor]:
        """A reward model has no masks to check, and one loss for a whole batch."""
        return {}

    def expect_observation(self) -> None:
        """Nor has it any to clear."""

    def complete(self, checkpoint: Path, step: int) -> None:
        """Add the launch's record to a checkpoint, and a folder for each of several robots."""
        self.feed.save(checkpoint, step)
        if len(self._robots) == 1:
            return
        model = max(checkpoint.glob("pretrained_model*"))  # The averaged weights, if it has any.
        for key, name in folder_names(self._robots).items():
            folder, robot = checkpoint / FOLDER / HEADS / name, self._robots[key]
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            for weights in model.glob("model*.safetensors*"):
                atomic.link(str(weights), str(folder / weights.name))
            config = copy.copy(self._config)
            if self._resizes_images:
                config.image_key = robot.cameras[0].key
            config.save_pretrained(folder)
            for pipeline in self._fitted_to(robot):
                pipeline.save_pretrained(folder, config_filename=f"{pipeline.name}.json")

    def _network(self, listed: list[str]) -> Robot:
        """Name the model's cameras, after the largest robot's unless they are `listed`."""
        config, largest = self._config, next(iter(self._robots.values()))
        keys = listed or [camera.key for camera in largest.cameras]
        if self._resizes_images:
            [config.image_key] = keys
        others = {k: f for k, f in config.input_features.items() if k not in camera_keys(config)}
        image = PolicyFeature(FeatureType.VISUAL, (3, *self.image_size))
        config.input_features = dict.fromkeys(keys, image) | others
        if hasattr(config, "num_cameras"):
            config.num_cameras = len(keys)
        cameras = [replace(c, key=key) for c, key in zip(largest.cameras, keys, strict=True)]
        return replace(network_of(self._robots.values()), cameras=cameras)

    def _tensors(self, batch: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
        """A batch of one dataset, as LeRobot's loader would give it, with the state normalized."""
        name, bundle = batch["dataset"][0], self.feed.bundle
        tensors = windowed_inputs(
            batch, self._features, self.network, bundle, device, drops_single_step=False
        )
        for camera in self.network.cameras if self._resizes_images else ():
            box = self._boxes.of(self._entries[name], camera.slot)
            tensors[camera.key] = tensors[camera.key][..., box.rows, box.columns]
        numbers = self._episodes.numbers(name, batch)
        tensors |= {key: torch.from_numpy(values) for key, values in numbers.items()}
        return tensors | {"task": batch["prompt"]}

    def _fitted_to(self, robot: Robot) -> Processors:
        """The processors that take `robot`'s state as it is stored, and its cameras by name."""
        before, after = self._processors
        steps, first = list(before.steps), []
        if not self._resizes_images:
            pairs = list(zip(robot.cameras, self.network.cameras, strict=True))
            names = {sent.key: taken.key for sent, taken in pairs if sent.key != taken.key}
            cameras = [replace(sent, key=taken.key) for sent, taken in pairs]
            first += [RenameObservationsProcessorStep(rename_map=names)]
            first += image_steps(cameras, self.image_size, has_history=False)
        at = next(n for n, step in enumerate(steps) if isinstance(step, NormalizerProcessorStep))
        if takes_state(self._config):
            conversion = conversion_of(robot.datasets[0], self.feed.bundle, 1)
            steps[at] = replace(steps[at], stats=statistics_of(self.network, conversion))
            first += conversion.before
        return replace(before, steps=[*steps[:at], *first, *steps[at:]]), after

"""A LeRobot policy behind robomix's own protocol, for `train`, `validate` and serving."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robomix.base.errors import ConfigError
from robomix.integrations.launching import Hooks
from robomix.integrations.lerobot import masking
from robomix.integrations.lerobot.acting import Actor, Convert, why_no_chunks
from robomix.integrations.lerobot.batches import Converter
from robomix.integrations.lerobot.conversion import ACTION
from robomix.integrations.lerobot.folders import Folders
from robomix.integrations.lerobot.loss_weights import WeightedLoss
from robomix.integrations.lerobot.normalization import normalized_actions, raw_roles
from robomix.integrations.lerobot.numbering import INDEX, TASK_INDEX, Numbering
from robomix.integrations.lerobot.preprocessing import (
    as_robot,
    robot_key,
    rows_by_key,
    rows_of,
    run_by_robot,
)
from robomix.integrations.lerobot.processors import set_features, undoing_only
from robomix.integrations.lerobot.tensors import features_of
from robomix.integrations.lerobot.texts import Texts
from robomix.integrations.lerobot.traits import traits_of
from robomix.integrations.noise import seeded
from robomix.mixture import Mixture
from robomix.policy import Batch, masked_l1

Metrics = dict[str, Tensor]


class Wrapped(nn.Module):
    """Wraps a LeRobot policy, and gives it the same inputs and masks as `robomix launch`.

    A LeRobot policy has one loss for a whole batch. In training all samples share it, and in
    validation those of one episode do.
    """

    def __init__(self, policy: nn.Module, folders: Folders) -> None:
        super().__init__()
        self.policy: Any = policy
        self.folders = folders
        # These are set for the mixture that the policy is trained or validated on.
        self.texts: Texts | None = None
        self._numbering: Numbering | None = None
        self._converters: dict[torch.device, Converter] = {}
        self._features = features_of(folders.config, folders.network)
        self._actor = Actor(self._unwrapped, self._features)

    @property
    def predicted_steps(self) -> slice:
        """The steps of a chunk that the policy predicts. The others repeat the nearest of these."""
        present = self._features["actions"].streamed_offsets("actions").index(0)
        return slice(present, present + self._actor.steps)

    def use_mixture(self, mixture: Mixture) -> None:
        """Give the samples of this mixture their annotations and numbers, as `launch` does."""
        self.texts, self._numbering = Texts(mixture, self.folders), Numbering(mixture)

    def forward(self, batch: Batch) -> Metrics:
        batch = self._annotated(batch)
        with seeded(int(batch["seed"][0]), batch["state"].device):
            if self.training:
                return self._loss(batch)
            episodes = list(zip(batch["dataset"], batch["episode"].tolist(), strict=True))
            metrics = _by_group(batch, episodes, self._loss)
            if why_no_chunks(self.folders.config):
                return metrics
            chunks = self._chunks(batch)
            is_pad = torch.ones_like(batch["action_is_pad"])
            is_pad[:, self.predicted_steps] = batch["action_is_pad"][:, self.predicted_steps]
            return metrics | {"L1 Loss": masked_l1(chunks, {**batch, "action_is_pad": is_pad})}

    def sample_losses(self, batch: Batch) -> Tensor:
        """The `(batch,)` losses in eval mode. Each sample runs by itself, with its own seed."""

        def loss_of(sample: Batch) -> Metrics:
            with seeded(int(sample["seed"][0]), sample["state"].device):
                return self._loss(sample)

        return _by_group(self._annotated(batch), [*range(len(batch["state"]))], loss_of)["Loss"]

    @torch.no_grad()
    def sample_actions(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        """Normalized (batch, chunk, the bundle's action_dim) for a batch of observations."""
        config = self.folders.config
        if reason := why_no_chunks(config):
            raise ConfigError(
                f"robomix cannot serve this {config.type} policy, because {reason}. Run a robot's "
                "folder from the checkpoint with LeRobot itself."
            )
        device = "cpu" if generator is None else generator.device
        seed = int(torch.randint(2**62, (), generator=generator, device=device))
        with seeded(seed, batch["state"].device):
            return self._chunks(batch)

    def _annotated(self, batch: Batch) -> Batch:
        if self.texts is None or self._numbering is None:
            return batch
        batch = self.texts(batch)
        # A language recipe chooses each sample's messages by its index.
        places = {key: np.array(batch[key].tolist()) for key in ("episode", "frame")}
        numbered = self._numbering({"dataset": batch["dataset"], **places})
        return {**batch, **{key: numbered[key] for key in (INDEX, TASK_INDEX)}}

    def _loss(self, batch: Batch) -> Metrics:
        with self._masking(batch) as (convert, hooks):
            if self.training and "loss_weight" in batch:
                # The trainer multiplies these losses by the weights.
                weighted = WeightedLoss(hooks, self._unwrapped)
                losses, _ = weighted.sample_losses(
                    self.policy, convert(batch), batch["loss_weight"]
                )
            else:
                losses = self.policy(convert(batch))[0].expand(len(batch["state"]))
        return {"Loss": losses} | (self._converter(batch).action_losses() if self.training else {})

    def _chunks(self, batch: Batch) -> Tensor:
        config = self.folders.config
        robots: list[Any] = [None] * len(batch["head"])
        if traits_of(config).is_by_robot:
            robots = list(map(robot_key, self._converter(batch).preprocessor.robots(batch)))
        elif config.type == "pi0_fast":  # It decodes its tokens at one width.
            robots = batch["head"]
        groups = list(zip(robots, self._actor.first_steps(batch), strict=True))
        return _by_group(batch, groups, self._predict)[ACTION]

    def _predict(self, batch: Batch) -> Metrics:
        folders, policy = self.folders, self._unwrapped
        bundle, config, after = folders.bundle, policy.config, None
        if traits_of(config).is_by_robot:
            preprocessor = self._converter(batch).preprocessor
            config, (_, after) = preprocessor.of_robot(preprocessor.robots(batch)[0])
        elif config.type == "pi0_fast":
            config, width = copy.copy(config), bundle.heads[batch["head"][0]].action_dim
            set_features(config, replace(folders.network, action_dim=width), folders.image_size)
            config.input_features = policy.config.input_features
        with self._masking(batch) as (convert, hooks), as_robot(policy, config):
            chunks = self._actor.chunks(hooks, convert, batch).float()
        if after:
            chunks = undoing_only(after, is_raw="actions" in raw_roles(config))(chunks).to(chunks)
        steps = torch.arange(bundle.chunk_size) - self.predicted_steps.start
        chunks = chunks[:, steps.clamp(0, chunks.shape[1] - 1)]
        chunks = nn.functional.pad(chunks, (0, bundle.action_dim - chunks.shape[-1]))
        is_raw = "actions" in raw_roles(config)
        return {ACTION: normalized_actions(chunks, batch, bundle) if is_raw else chunks}

    def _converter(self, batch: Batch) -> Converter:
        device = batch["state"].device
        if device not in self._converters:
            self._converters[device] = Converter(self.folders, device)
        return self._converters[device]

    @contextmanager
    def _masking(self, batch: Batch) -> Iterator[tuple[Convert, Hooks]]:
        """Inside the block, the policy ignores the padding of the batch that was last converted."""
        convert = self._converter(batch)
        with Hooks("lerobot", masking.VERSIONS) as hooks:
            masking.ignore_padding(hooks, self._unwrapped, convert.masks)
            run_by_robot(hooks, self._unwrapped)
            yield partial(convert, device=batch["state"].device), hooks

    @property
    def _unwrapped(self) -> Any:
        return getattr(self.policy, "get_base_model", lambda: self.policy)()


def _by_group(batch: Batch, keys: list[Any], work: Callable[[Batch], Metrics]) -> Metrics:
    """Call `work` on each group of samples with equal keys, and return results in batch order."""
    groups = rows_by_key(keys)
    results = [work({k: rows_of(v, rows) for k, v in batch.items()}) for rows in groups.values()]
    order = torch.tensor([row for rows in groups.values() for row in rows]).argsort()
    return {name: torch.cat([result[name] for result in results])[order] for name in results[0]}

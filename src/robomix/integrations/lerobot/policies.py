"""A LeRobot policy behind the trainer's protocol: one network for all heads, saved per head."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from lerobot.policies.factory import get_policy_class
from safetensors.torch import save_model
from torch import Tensor, nn

from robomix.bundle import Bundle
from robomix.errors import ConfigError, listing
from robomix.export import folder_names
from robomix.integrations.lerobot import configs
from robomix.integrations.lerobot.padding import growing_in_act, slice_act
from robomix.integrations.lerobot.processors import ACTION, STATE, rows_of
from robomix.integrations.lerobot.robots import (
    HEADS_IN_A_CHECKPOINT,
    Robot,
    read_robots,
    robots_of,
    warn_about_steps,
    widest,
    write_robots,
)
from robomix.integrations.noise import seeded
from robomix.policy import Batch, Inheritance, Parent, masked_l1
from robomix.training import PolicyRequest, write_tensors

FOLDER = "lerobot"

Metrics = dict[str, Tensor]


def wrap(request: PolicyRequest) -> "Wrapped":
    if request.image_size is None:
        raise ConfigError("LeRobot's policies learn from images. Leave out --no-images.")
    if request.history is not None:
        raise ConfigError("A LeRobot policy gets one observation here. Remove n_obs_history.")
    return (Act if request.type == "lerobot:act" else Wrapped)(request, request.image_size)


class Wrapped(nn.Module):
    """Any policy type, through its public `forward`. That gives one loss for all of its samples,
    so each dataset's samples go through it together and share theirs.
    """

    def __init__(self, request: PolicyRequest, image_size: tuple[int, int]) -> None:
        super().__init__()
        self._bundle, self._image_size = request.bundle, image_size
        self._kind, self._options = request.type.partition(":")[2], dict(request.options)
        self._robots = _robots(request)
        self._widest = widest(self._robots, request.cameras)
        # Validation compares whole chunks, however many steps the robot will take from each.
        chosen = {name: v for name, v in self._options.items() if name != "n_action_steps"}
        is_saved = request.checkpoint or (request.parent and request.parent.type == request.type)
        self._config = self._config_for(self._widest, chosen, fresh=not is_saved)
        self._require_one_network(request)
        self._preprocessor = cache(partial(configs.stream_preprocessor, self._config))
        self.policy = _instantiate(self._config, self._kind)
        warn_about_steps(request.bundle)

    def forward(self, batch: Batch) -> Metrics:
        with seeded(int(batch["seed"][0]), batch["state"].device):
            return _by_group(batch, self._groups(batch), self._measure)

    @torch.no_grad()
    def sample_actions(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        """Normalized (batch, chunk, the bundle's action_dim) for a batch of observations."""
        device = "cpu" if generator is None else generator.device
        seed = int(torch.randint(2**62, (), generator=generator, device=device))
        with seeded(seed, batch["state"].device):
            predict = lambda group: {ACTION: self._predict(group)}  # noqa: E731
            actions = _by_group(batch, self._groups(batch), predict)[ACTION]
        return nn.functional.pad(actions, (0, self._bundle.action_dim - actions.shape[-1]))

    def make_optimizer(self) -> torch.optim.Optimizer:
        return self._config.get_optimizer_preset().build(self.policy.get_optim_params())

    def save_extra(self, folder: Path) -> None:
        write_robots(folder / FOLDER, self._robots)
        self.save_heads(folder / FOLDER, list(self._robots)[:HEADS_IN_A_CHECKPOINT])

    def save_heads(self, folder: Path, keys: Sequence[str]) -> dict[str, str]:
        """Write a folder that LeRobot loads for each of these heads, and return their names."""
        names = folder_names(self._bundle.head_keys)
        # A bundle may have more heads than this policy and its ancestors were trained with.
        if not (keys := [key for key in keys if key in self._robots]):
            raise ConfigError(f"This policy has only the heads {listing(self._robots)}.")
        for key in keys:
            robot, target = self._robots[key], folder / names[key]
            # The folder is for any machine, so it does not name the device of this one.
            config = self._config_for(robot, self._options | {"device": "cpu"}, fresh=False)
            config.save_pretrained(target)
            head = self._bundle.heads[key]
            configs.save_processors(target, config, robot, head, self._image_size)
            self._save_weights(target / "model.safetensors", robot)
        return {key: names[key] for key in keys}

    def _config_for(self, robot: Robot, options: dict[str, Any], *, fresh: bool) -> Any:
        chunk_size = self._bundle.chunk_size
        config = configs.make_config(self._kind, options, robot, chunk_size, self._image_size)
        # Saved weights replace whatever these would download.
        for source in () if fresh else ("pretrained_backbone_weights", "pretrained_path"):
            if hasattr(config, source):
                setattr(config, source, None)
        return config

    def _require_one_network(self, request: PolicyRequest) -> None:
        entries, heads = request.mixture.robots if request.mixture else [], self._bundle.heads
        if lacking := [e.name for e in entries if e.action_dim < heads[e.head].action_dim]:
            raise ConfigError(
                f"{listing(lacking)} lacks some of its head's dimensions, which LeRobot's "
                f"{self._kind} cannot leave out of its loss. Give it a head of its own, or use "
                "lerobot:act."
            )
        pads_itself = hasattr(self._config, "max_action_dim")
        if not pads_itself and {r.shape for r in self._robots.values()} != {self._widest.shape}:
            raise ConfigError(
                f"LeRobot's {self._kind} needs the same widths and camera slots in every head, but "
                f"{listing(self._robots)} differ. Choose equal columns, or use lerobot:act."
            )

    def _groups(self, batch: Batch) -> list[object]:
        """A key per sample. Samples with equal keys go through the policy together."""
        names = batch.get("dataset", batch["head"])
        return list(zip(names, map(tuple, batch["image_mask"].tolist()), strict=True))

    def _inputs(self, group: Batch) -> dict[str, Any]:
        """LeRobot's batch for samples that have the same cameras."""
        if not group["image_mask"][0].any():
            raise ConfigError("A LeRobot policy needs at least one image in each observation.")
        inputs = {STATE: group["state"][:, : self._widest.state_dim], "task": group["prompt"]}
        for camera in self._widest.cameras:
            if group["image_mask"][0, camera.slot]:
                inputs[camera.key] = group["images"][:, camera.slot].permute(0, 3, 1, 2) / 255
        if "actions" in group:
            inputs[ACTION] = group["actions"][..., : self._widest.action_dim]
            inputs["action_is_pad"] = group["action_is_pad"]
        if self._config.observation_delta_indices is not None:
            inputs[STATE] = inputs[STATE][:, None]
        return self._preprocessor(configs.device_name(group["state"].device))(inputs)

    def _measure(self, group: Batch) -> Metrics:
        loss = self.policy(self._inputs(group))[0]
        metrics = {"Loss": loss.expand(len(group["state"]))}
        return metrics if self.training else metrics | {"L1 Loss": _l1(self._predict(group), group)}

    def _predict(self, group: Batch) -> Tensor:
        self.policy.reset()
        inputs = self._inputs(group)
        inputs.pop(ACTION, None)
        return self.policy.predict_action_chunk(inputs)

    def _save_weights(self, path: Path, robot: Robot) -> None:
        save_model(self.policy, str(path))


class Act(Wrapped):
    """ACT, with its loss per sample and without the padding that other robots bring.

    One backbone serves any number of cameras, and padding enters and leaves only through linear
    layers. So cutting those layers down gives a narrower robot exactly the same function.
    """

    def __init__(self, request: PolicyRequest, image_size: tuple[int, int]) -> None:
        super().__init__(request, image_size)
        # At a rate of 0 its gradients would be most of the work, and change nothing.
        self.policy.model.backbone.requires_grad_(self._config.optimizer_lr_backbone > 0)

    def inherit(self, parent: Parent, bundle: Bundle) -> dict[str, Tensor]:
        """The inverse of `_save_weights`: the parent's layers, with room for wider robots."""
        taken = Inheritance(parent, self.state_dict())
        for name, axis, _ in growing_in_act(self.state_dict()):
            taken.widen(name, axis)
        return taken.weights

    def _require_one_network(self, request: PolicyRequest) -> None:
        pass

    def _groups(self, batch: Batch) -> list[object]:
        return list(map(tuple, batch["image_mask"].tolist()))

    def _measure(self, group: Batch) -> Metrics:
        predicted, (mean, log_variance) = self._run(group)
        loss = l1 = _l1(predicted, group)
        if log_variance is not None:
            divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum(dim=-1) / 2
            loss = l1 + self._config.kl_weight * divergence
        return {"Loss": loss, "L1 Loss": l1}

    def _predict(self, group: Batch) -> Tensor:
        return self._run(group)[0]

    def _run(self, group: Batch) -> Any:
        inputs = self._inputs(group)
        images = [inputs[camera.key] for camera in self._widest.cameras if camera.key in inputs]
        return self.policy.model(inputs | {"observation.images": images})

    def _save_weights(self, path: Path, robot: Robot) -> None:
        weights = self.policy.state_dict()
        write_tensors(path, dict(slice_act(weights, self._config, robot, self._widest)))


def _robots(request: PolicyRequest) -> dict[str, Robot]:
    """The mixture's, and then those that only the checkpoint or the parent has."""
    robots = robots_of(request.mixture) if request.mixture else {}
    parent, folder = request.parent, request.checkpoint
    if parent and parent.type.startswith("lerobot:"):
        folder = parent.folder
    for key, robot in (read_robots(folder / FOLDER) if folder else {}).items():
        robots.setdefault(key, robot)
    # A head is wider than a member that lacks some of its groups.
    return {
        key: replace(robot, state_dim=head.state_dim, action_dim=head.action_dim)
        for key, robot in robots.items()
        if (head := request.bundle.heads.get(key))
    }


def _instantiate(config: Any, kind: str) -> Any:
    try:
        if config.pretrained_path:
            return get_policy_class(kind).from_pretrained(config.pretrained_path, config=config)
        return get_policy_class(kind)(config)
    except OSError as error:
        raise ConfigError(
            f"Cannot get the pretrained weights of {kind} ({error}). To train without a "
            'pretrained backbone, set policy.options to {"pretrained_backbone_weights": null}.'
        ) from error
    except (ImportError, ValueError, RuntimeError, AssertionError) as error:
        raise ConfigError(f"LeRobot cannot build {kind}: {error}") from error


def _l1(predicted: Tensor, group: Batch) -> Tensor:
    missing = group["actions"].shape[-1] - predicted.shape[-1]
    return masked_l1(nn.functional.pad(predicted, (0, missing)), group)


def _by_group(batch: Batch, keys: list[object], work: Callable[[Batch], Metrics]) -> Metrics:
    """`work` on each group of samples with equal keys, its results in the batch's order."""
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    results = [work({k: rows_of(v, rows) for k, v in batch.items()}) for rows in groups.values()]
    order = torch.tensor([row for rows in groups.values() for row in rows]).argsort()
    return {name: torch.cat([result[name] for result in results])[order] for name in results[0]}

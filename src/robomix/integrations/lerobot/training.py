"""The policy types `lerobot:NAME` of `robomix train`. Samples and folders are those of `launch`."""

import tempfile
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import draccus
import torch
from lerobot.configs import NormalizationMode, PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_policy
from safetensors.torch import save_model
from torch import Tensor

from robomix.base.errors import ConfigError, listing, nearest
from robomix.bundle import Bundle
from robomix.integrations.launching import Problems
from robomix.integrations.lerobot.conversion import KEYS
from robomix.integrations.lerobot.embodiments import (
    Embodiments,
    read_embodiments,
    write_embodiments,
)
from robomix.integrations.lerobot.folders import WEIGHTS, Folders
from robomix.integrations.lerobot.heads import Earlier, settle_heads
from robomix.integrations.lerobot.loss_weights import mask_steps_past_runs, weight_problems
from robomix.integrations.lerobot.needs import needs_of
from robomix.integrations.lerobot.normalization import mode_of, raw_roles, widen_clipping
from robomix.integrations.lerobot.padding import network_for
from robomix.integrations.lerobot.policies import Wrapped
from robomix.integrations.lerobot.processors import set_features
from robomix.integrations.lerobot.prompt_limits import require_room_for_prompts
from robomix.integrations.lerobot.robots import (
    Robots,
    network_of,
    read_robots,
    robots_of,
    with_datasets,
    write_robots,
)
from robomix.integrations.lerobot.tokenizer import fits_a_tokenizer
from robomix.integrations.lerobot.weights import transfer_weights
from robomix.mixture import Features, Mixture, RobotEntry
from robomix.policy import Parent
from robomix.runs import lineage_of
from robomix.training import PolicyRequest, read_record, run_of

FOLDER = "lerobot"


def build(request: PolicyRequest) -> "Trainable":
    if request.image_size is None:
        raise ConfigError("LeRobot's policies learn from images. Leave out --no-images.")
    usual = Features.usual(request.bundle.chunk_size, history=None)
    if replace(request.features, named=()) != usual:
        raise ConfigError(
            "Under `robomix train`, a LeRobot policy gets one observation and the chunk that "
            "follows it. Remove n_obs_history, and the offsets of the state, the images and the "
            "actions."
        )
    if inputs := [feature.name for feature in request.features.inputs if feature.source]:
        raise ConfigError(f"A LeRobot policy cannot take {listing(inputs)}. Remove that feature.")
    bundle = request.bundle
    kind = request.type.partition(":")[2]
    config = _make_config(kind, request.options, bundle.chunk_size)
    _require_trainable(config, bundle, request.mixture)
    robots = _robots(request)
    network = network_for(config, robots, range(request.cameras))
    embodiments = _embodiments(config, request)
    set_features(config, network, request.image_size)
    widen_clipping(config, bundle)
    if request.mixture:
        mask_steps_past_runs(config, request.mixture, request.options)
    if request.checkpoint or (request.parent and request.parent.type == request.type):
        _forget_pretrained(config)
    folders = Folders(
        config=config,
        network=network,
        robots=robots,
        bundle=bundle,
        image_size=request.image_size,
        embodiments=embodiments,
    )
    try:
        policy = make_policy(config, ds_meta=folders.metadata(network))
    except OSError as error:
        raise ConfigError(
            f"Cannot get the pretrained weights of {kind} ({error}). To train without a "
            'pretrained backbone, set policy.options to {"pretrained_backbone_weights": null}.'
        ) from error
    except (ImportError, ValueError, RuntimeError, AssertionError) as error:
        raise ConfigError(f"LeRobot cannot build {kind}: {error}") from error
    _forget_pretrained(config)
    # The folders are for any machine, so they do not name the device of this one.
    config.device = "cpu"
    if getattr(config, "optimizer_lr_backbone", None) == 0 and kind == "act":
        # Its gradients would be most of the work, and change nothing.
        policy.model.backbone.requires_grad_(False)
    trainable = Trainable(policy, folders)
    if request.mixture:
        require_room_for_prompts(folders, request.mixture)
        trainable.use_mixture(request.mixture)
        assert trainable.texts
        trainable.texts.annotator.require_true_coordinates()
        if request.checkpoint:
            trainable.texts.annotator.require_unchanged(request.checkpoint / FOLDER)
    return trainable


class Trainable(Wrapped):
    """A LeRobot policy with the optional methods that `robomix train` calls."""

    def make_optimizer(self) -> torch.optim.Optimizer:
        return self.folders.config.get_optimizer_preset().build(self.policy.get_optim_params())

    def inherit(self, parent: Parent, bundle: Bundle) -> dict[str, Tensor]:
        if parent.type != f"lerobot:{self.folders.config.type}":
            return dict(parent.weights)
        robots = with_datasets(read_robots(parent.folder / FOLDER), parent.bundle)
        before = network_of(robots.values(), range(parent.cameras))
        folders = self.folders
        return transfer_weights(
            parent.weights, folders.config, before, folders.network, self.state_dict()
        )

    def save_extra(self, checkpoint: Path) -> None:
        write_robots(checkpoint / FOLDER, self.folders.robots)
        if self.texts:
            self.texts.annotator.save(checkpoint / FOLDER)
        write_embodiments(checkpoint / FOLDER, self.folders.embodiments)
        self.save_folders(checkpoint, checkpoint / FOLDER, self.folders.in_a_checkpoint)

    def save_folders(self, checkpoint: Path, out: Path, robots: Robots) -> dict[str, str]:
        """Write a folder under `out` for each of `robots`, and return their names."""
        lineage = lineage_of(read_record(checkpoint), run_of(checkpoint), self.folders.bundle)
        with tempfile.TemporaryDirectory(dir=out) as model:
            save_model(self.policy, str(Path(model, WEIGHTS)))
            return self.folders.save(out, robots, Path(model), checkpoint / "bundle", lineage)


def _make_config(kind: str, options: Mapping[str, Any], chunk_size: int) -> Any:
    """The config of the policy type `kind`, with the user's `options`."""
    choices = PreTrainedConfig.get_known_choices()
    if kind not in choices:
        raise ConfigError(f"LeRobot has no policy type {kind!r}. {nearest(kind, list(choices))}")
    known = [field.name for field in fields(choices[kind])]
    fixed: dict[str, int] = {
        name: chunk_size for name in ("chunk_size", "horizon") if name in known
    }
    fixed |= {"n_obs_steps": 1}
    for name in options:
        if name in (*fixed, "input_features", "output_features"):
            raise ConfigError(
                f"policy.options.{name} is set from the data and --chunk-size. Leave it out."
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
    # The bundle normalizes, with a shift and a scale, which LeRobot calls mean and std.
    scaled = [kind for kind in ("STATE", "ACTION") if mode_of(config, kind)]
    affine = dict.fromkeys(
        [] if raw_roles(config) == [*KEYS] else scaled, NormalizationMode.MEAN_STD
    )
    config.normalization_mapping = {**config.normalization_mapping, **affine}
    return config


def _require_trainable(config: Any, bundle: Bundle, mixture: Mixture | None) -> None:
    needs = needs_of(config)
    problems = Problems()
    offsets = {name: list(need.offsets) for name, need in needs.features.items()}
    if offsets != {"actions": [*range(bundle.chunk_size)], "state": [0], "images": [0]}:
        raise ConfigError(
            "Under `robomix train`, a sample is one observation and the chunk that follows it, "
            f"but LeRobot's {config.type} needs other steps. Train it with `robomix launch "
            "lerobot`."
        )
    if fits_a_tokenizer(config):
        raise ConfigError(
            f"LeRobot's {config.type} needs the bundle's tokenizer, which it gets only under "
            "`robomix launch lerobot`. Use that, or set auto_fit_fast_tokenizer to false in "
            "policy.options."
        )
    if mixture is None:
        return
    if vqa_names := [e.name for e in mixture.entries if not isinstance(e, RobotEntry)]:
        raise ConfigError(
            "Under `robomix train`, a LeRobot policy cannot learn from the VQA rows of "
            f"{listing(vqa_names)}. Remove them, or use a built-in policy. Some types "
            "take them under `robomix launch lerobot`."
        )
    if needs.rewritten(mixture):
        problems.add(["use_relative_actions needs relative actions in every entry of the mixture."])
    for name, reason in needs.cannot_train(mixture).items():
        problems.add([f"{name}: {reason}. Remove it, or use the policy lerobot:act."])
    problems.add(needs.problems(mixture))
    if mixture.has_loss_weights:
        problems.add(weight_problems(config.type, get_policy_class(config.type)))
    problems.require_none()


def _robots(request: PolicyRequest) -> Robots:
    """The mixture's robots, followed by those that only the checkpoint or the parent has."""
    robots = robots_of(request.mixture, request.bundle, {}) if request.mixture else {}
    parent, folder = request.parent, request.checkpoint
    if parent and parent.type.startswith("lerobot:"):
        folder = parent.folder
    earlier = with_datasets(read_robots(folder / FOLDER), request.bundle) if folder else {}
    return robots | {key: robot for key, robot in earlier.items() if key not in robots}


def _embodiments(config: Any, request: PolicyRequest) -> Embodiments:
    """Settle `config` for the heads, and keep the embodiments of the checkpoint or the parent."""
    earlier, parent = Earlier(), request.parent
    if request.checkpoint:
        saved = read_embodiments(request.checkpoint / FOLDER)
        earlier = Earlier(saved, request.bundle, is_resumed=True)
    elif parent and parent.type == request.type:
        earlier = Earlier(read_embodiments(parent.folder / FOLDER), parent.bundle)
    chosen = list(request.options)
    return settle_heads(config, request.mixture, request.bundle, earlier, chosen)[0]


def _forget_pretrained(config: Any) -> None:
    """Clear the settings that would download weights, since saved weights replace those."""
    for name in ("pretrained_backbone_weights", "pretrained_path"):
        if hasattr(config, name):
            setattr(config, name, None)

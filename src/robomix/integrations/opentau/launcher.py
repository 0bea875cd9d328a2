"""OpenTau's training script on a mixture.

Its policies normalize by themselves, with a row of statistics per head. So they get the bundle's
statistics and a raw stream, and their checkpoints act in robot units as they are.
"""

import inspect
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch.utils.data import DataLoader, Dataset

from robomix.errors import ConfigError, listing, warn
from robomix.integrations.launching import Feed, Hooks, Needs, Request, warn_unless_known
from robomix.integrations.noise import seeded
from robomix.integrations.opentau.batches import Layout
from robomix.stream import Batch
from robomix.torch import to_tensors

VERSIONS = ("0.14.0",)
# The policies that learn from images, a state and a prompt alone.
_PLAIN_POLICIES = ("pi0", "pi05", "pi05_continuous_state")
_TOKENIZER = "discrete_action_tokenizer_path"

Call = Callable[..., Any]


def run(request: Request) -> Path:
    warn_unless_known("opentau", version("opentau"), VERSIONS)
    with Hooks("opentau", VERSIONS) as hooks:
        hooks.command_line("opentau-train", _arguments(request.args))
        script = import_module("opentau.scripts.train")
        launched = _Run(request, hooks)
        # Each method is the hook of the script's function of its name.
        for name in (
            "make_dataset_mixture",
            "cycle",
            "update_policy",
            "resolve_periodic_save_flags",
            "save_checkpoint",
        ):
            hooks.wrap(script, name, getattr(launched, name))
        hooks.find(script, "train")()
        hooks.require_called("make_dataset_mixture")
    return launched.feed.folder.parent


def _arguments(args: list[str]) -> list[str]:
    given = [arg.partition("=")[0] for arg in args if arg.startswith("--dataset_mixture")]
    # OpenTau holds this one against the policy's history.
    if given := [option for option in given if option != "--dataset_mixture.n_obs_history"]:
        raise ConfigError(f"The mixture decides the data. Leave out {listing(given)}.")
    # Its config must have the section. This field only concerns its own reader.
    return [*args, "--dataset_mixture.skip_timestamp_check=true"]


def _needs_of(cfg: Any) -> Needs:
    policy = cfg.policy
    refused = {
        "sequence_length": cfg.dataset_mixture.sequence_length > 1,
        "policy.norm_stats_override_path": getattr(policy, "norm_stats_override_path", None),
        "a running best by val_loss": cfg.running_best_metric_resolved == "val_loss",
        f"the policy {policy.type}": policy.type == "value" or "high_level" in policy.type,
    }
    if found := [setting for setting, is_set in refused.items() if is_set]:
        raise ConfigError(
            f"`robomix launch` cannot serve {listing(found)}. Change that, or give OpenTau the "
            "mixture itself, with `robomix export --to opentau`."
        )
    if policy.type not in _PLAIN_POLICIES:
        warn(f"{policy.type} gets no subgoals, memory or quality labels, and nothing is dropped.")
    uses_tokens = hasattr(policy, _TOKENIZER)
    fit = {"action_dim": cfg.max_action_dim, "config_version": policy.config_version}
    return Needs(
        trainer="opentau",
        chunk_size=cfg.action_chunk,
        chunk_setting="action_chunk",
        history=policy.n_obs_steps,
        history_setting="policy.n_obs_steps",
        uses_tokens=uses_tokens,
        fit=fit | {"max_tokens": getattr(policy, "discrete_action_max_length", None)},
    )


class _Run:
    """What the hooks of one run share, in the order in which the script calls them."""

    def __init__(self, request: Request, hooks: Hooks) -> None:
        self._request, self._hooks = request, hooks

    def make_dataset_mixture(self, call: Call, cfg: Any) -> Any:
        self._cfg, policy = cfg, cfg.policy
        checkpoint = cfg.checkpoint_path if cfg.resume else None
        feed = self.feed = Feed(self._request, _needs_of(cfg), Path(cfg.output_dir), checkpoint)
        self._layout = Layout(cfg, feed.mixture, feed.bundle)
        if not policy.pretrained_path:
            # A pretrained policy keeps the tokenizer that it knows.
            if getattr(policy, _TOKENIZER, "") == getattr(type(policy), _TOKENIZER, None):
                setattr(policy, _TOKENIZER, str(feed.tokenizer_folder))
        elif not cfg.resume:
            # Or it would go on with the statistics of the robots that it saw before.
            policy.skip_normalization_weights = True
        # DeepSpeed reads the batch size from the loader. Nothing is ever drawn from it.
        idle = DataLoader(_NoSamples(self._hooks), cfg.dataloader_batch_size)
        mixture = SimpleNamespace(
            meta=self._layout.metadata(),
            get_dataloader=lambda: idle,
            get_combined_val_dataloader=lambda: None,
        )
        return (mixture, mixture) if cfg.val_freq > 0 else mixture

    def cycle(self, call: Call) -> Iterator[dict[str, Any]]:
        self._hooks.require_called("make_dataset_mixture")
        cfg, state = self._cfg, PartialState()
        stream = self.feed.start(
            batch_size=cfg.dataloader_batch_size,
            seed=cfg.seed or 0,
            rank=state.process_index,
            world_size=state.num_processes,
            workers=cfg.num_workers,
            image_size=self._layout.image_size,
            max_cameras=cfg.num_cams,
            raw=True,
        )
        return map(self._converted, self._hooks.enter_context(stream).watched())

    def update_policy(self, call: Call, policy: Any, accelerator: Any) -> Any:
        self._hooks.require_called("cycle")
        self._policy, self._accelerator = policy, accelerator
        return call()

    def resolve_periodic_save_flags(self, call: Call, step: int) -> Any:
        """The one call after each step that has the step's number."""
        self._hooks.require_called("update_policy")
        every = self._cfg.val_freq
        if step == self._cfg.steps or (every > 0 and step % every == 0):
            self._validate(step)
        return call()

    def save_checkpoint(self, call: Call, checkpoint_dir: Path, step: int) -> None:
        """Only the main process comes here, and older checkpoints are removed after it."""
        self.feed.save(checkpoint_dir, step)
        call()

    def _converted(self, batch: Batch) -> dict[str, Any]:
        tensors = to_tensors(self._layout.sample_of(batch), PartialState().device)
        cameras = [f"camera{slot}" for slot in range(self._cfg.num_cams)]
        tensors |= {key: tensors[key].movedim(-1, -3) / 255 for key in cameras}
        # As its own dataset does.
        return {
            key: value.bfloat16() if torch.is_tensor(value) and value.is_floating_point() else value
            for key, value in tensors.items()
        }

    def _validate(self, step: int) -> None:
        policy, accelerator, weights = self._policy, self._accelerator, self._cfg.loss_weighting
        takes = inspect.signature(accelerator.unwrap_model(policy).forward).parameters
        per_sample = "return_per_sample" in takes

        def measure(batch: Batch) -> dict[str, Any]:
            options = {"return_per_sample": True} if per_sample else {}
            found, losses = policy.forward(self._converted(batch), **options), {}
            for kind in ("MSE", "CE"):
                if per_sample:
                    own = found[f"{kind}_per_sample"]
                    losses[kind] = own.sum.float() / own.count.clamp(min=1)
                else:
                    losses[kind] = found[kind].float().expand(len(batch["dataset"]))
            total = sum(weights[kind] * loss for kind, loss in losses.items())
            return {"Loss": total} | {f"{kind} Loss": loss for kind, loss in losses.items()}

        policy.eval()
        with seeded(0, accelerator.device), torch.no_grad():
            row = self.feed.validate(
                step, measure, lambda own: gather_object([own]), per_sample=per_sample
            )
        policy.train()
        accelerator.log(row, step=step)


class _NoSamples(Dataset[Any]):
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    def __len__(self) -> int:
        return 2**20

    def __getitem__(self, index: int) -> NoReturn:
        raise self._hooks.moved("its script draws from a loader of its own")

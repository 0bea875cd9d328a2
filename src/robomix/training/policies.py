"""What the trainer asks of a policy, and how a policy type becomes a module.

A policy is a `torch.nn.Module` whose `forward(batch)` returns `{metric: (batch,) tensor}`. `Loss`
is required. The trainer multiplies it by any `loss_weight`, and minimizes its mean. The batch is
the stream's, with tensors on the device and one noise `seed` per sample. Validation calls it in
eval mode, without gradients. Optional methods:

- `make_optimizer()` returns the optimizer to use in place of AdamW;
- `learning_rate_scales()` returns `{parameter: factor}` for the default AdamW;
- `muon_weights()` returns the weight matrices that Muon trains in place of the default AdamW;
- `save_extra(folder)` writes more files into each checkpoint, before it is committed;
- `use_mixture(mixture)` is told the mixture before `validate` measures a saved checkpoint on it;
- `sample_losses(batch)` returns each sample's loss, if `forward` gives one `Loss` for a batch;
- `inherit(parent, bundle)` returns a `Parent`'s weights in its own shapes, for a fine-tune;
- `sample_actions` and `generate_tokens`, as on the built-in `Policy`, let it be served. The
  first also lets validation give its error by joint and by step.
"""

import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robomix.base.errors import ConfigError, listing, nearest, warn
from robomix.bundle import Bundle
from robomix.mixture import Features, Mixture
from robomix.mixture.config import parse
from robomix.policy import (
    BaselineOptions,
    Batch,
    Parent,
    Policy,
    PreciseOptions,
    PretrainedOptions,
    Shapes,
    SmallOptions,
    has_actions,
)
from robomix.stream import observation_keys, without_future
from robomix.torch import to_tensors
from robomix.training.settings import PolicySettings

# The type that a run records for a policy that was passed as an object.
FROM_PYTHON = "python"

_BUILT_IN: dict[str, type[SmallOptions | PretrainedOptions]] = {
    "baseline": BaselineOptions,
    "precise": PreciseOptions,
    "small": SmallOptions,
    "pretrained": PretrainedOptions,
}
_IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_ACTION_METRICS = ("MSE Loss", "L1 Loss", "Peak Loss")


@dataclass(frozen=True, kw_only=True)
class PolicyRequest:
    """The argument of a policy factory. robomix loads any saved weights after the factory returns.

    Attributes:
        type: the policy's type, as in the settings.
        options: the settings' `policy.options`.
        bundle: the run's statistics and tokenizer, which also give the widths and the chunk size.
        image_size: the (height, width) of the images, or None for a run without images.
        features: the parts of a sample, with their offsets and widths.
        cameras: the length of a batch's camera axis.
        mixture: the open mixture, or None when a checkpoint is loaded without its datasets.
        checkpoint: the checkpoint that is being loaded or resumed, which holds the files that
            `save_extra` wrote. None for a new run.
        parent: when a fine-tune starts, the checkpoint whose weights the policy will get.
    """

    type: str
    options: Mapping[str, Any]
    bundle: Bundle
    image_size: tuple[int, int] | None
    features: Features
    cameras: int
    mixture: Mixture | None
    checkpoint: Path | None
    parent: Parent | None = None

    @property
    def history(self) -> int | None:
        """The steps of state in a sample; None if the state has no time axis."""
        return self.features.history


Factory = Callable[[PolicyRequest], nn.Module]


def is_user_code(policy_type: str) -> bool:
    """Whether building this type imports code that is not part of robomix."""
    return policy_type not in (*_BUILT_IN, FROM_PYTHON) and not policy_type.startswith("lerobot:")


def find_factory(policy_type: str, options: Mapping[str, Any]) -> Factory:
    """The factory of a policy type. The options of built-in types are checked at once."""
    if policy_type in _BUILT_IN:
        checked = _options(policy_type, options)
        return lambda request: Policy(Shapes.of(request.bundle, request.history), checked)
    if policy_type.startswith("lerobot:"):
        return pkgutil.resolve_name("robomix.integrations.lerobot:build")
    if policy_type == FROM_PYTHON:
        raise ConfigError(
            "This run's policy came from Python. Pass it again, as policy=..., or name a factory "
            "that builds it, as --policy package.module:factory."
        )
    if not _IMPORT_PATH.fullmatch(policy_type):
        hint = nearest(policy_type, [*_BUILT_IN, "lerobot:act", "package.module:factory"])
        raise ConfigError(f"There is no policy type {policy_type!r}. {hint}")
    return _imported(policy_type)


def policy_options(policy: PolicySettings) -> dict[str, Any]:
    """A policy's options, with the defaults of a built-in type filled in."""
    is_built_in = policy.type in _BUILT_IN
    return _options(policy.type, policy.options).model_dump() if is_built_in else policy.options


def policy_objective(policy: PolicySettings) -> object:
    """A key that is equal for two policies if their Loss and MSE Loss can be compared."""
    if policy.type not in _BUILT_IN:
        return policy.type
    options = _options(policy.type, policy.options)
    return isinstance(options, PreciseOptions), options.flow_steps, options.ce_weight


def _options(policy_type: str, options: Mapping[str, Any]) -> SmallOptions | PretrainedOptions:
    return parse(_BUILT_IN[policy_type], dict(options), "policy.options")


def build_policy(source: nn.Module | Factory, request: PolicyRequest) -> nn.Module:
    """Return `source` if it is a module. Otherwise call it as a factory with `request`."""
    policy = source if isinstance(source, nn.Module) else source(request)
    if not isinstance(policy, nn.Module):
        raise ConfigError(
            f"The policy factory returned a {type(policy).__name__}; it must return a "
            "torch.nn.Module."
        )
    return policy


def require_usable_features(policy: nn.Module, features: Features) -> None:
    """Refuse to show a built-in policy the future, which it would not get from a robot."""
    if type(policy) is not Policy:
        return
    for feature in (features.state, features.images):
        if feature.observed_steps < len(feature.offsets):
            raise ConfigError(
                f"features.{feature.name} has offsets in the future. The built-in policy would "
                "learn to act from them, and a robot cannot send them. Remove those offsets, or "
                "train a policy of your own with --policy package.module:factory."
            )
    if unused := [feature.name for feature in features.inputs if feature.source]:
        warn(
            f"The built-in policy does not read {listing(unused)}. To use features, train a "
            "policy of your own with --policy package.module:factory."
        )


def equivalent_type(
    source: nn.Module | Factory, policy: nn.Module, request: PolicyRequest
) -> PolicySettings | None:
    """Find a policy type that rebuilds `policy` in another process, or return None."""
    if type(policy) is Policy and policy.shapes == Shapes.of(request.bundle, request.history):
        name = next(name for name, kind in _BUILT_IN.items() if isinstance(policy.options, kind))
        return PolicySettings(type=name, options=policy.options.model_dump())
    # A factory can be imported only if its module holds it under its own name, which rules out
    # instances and closures.
    module, name = getattr(source, "__module__", ""), getattr(source, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is source:
        return PolicySettings(type=f"{module}:{name}", options=dict(request.options))
    return None


class SampleMetrics(NamedTuple):
    """A policy's metrics for one batch, by name. Each has one value per sample."""

    values: dict[str, Tensor]
    masks: dict[str, NDArray[np.bool_]]  # false for samples that lack the metric


def policy_input(
    policy: nn.Module, batch: Batch, seeds: Iterable[int], device: torch.device
) -> Batch:
    """A stream's batch as `policy` gets it, with one noise seed per sample."""
    seeded = {**batch, "seed": np.fromiter(seeds, dtype=np.int64)}
    # The built-in policy keeps the masks on the host, and moves the rest itself. A subclass may
    # have a `forward` of its own, which is promised tensors.
    return seeded if type(policy) is Policy else to_tensors(seeded, device)


def measure(
    policy: nn.Module, batch: Batch, features: Features
) -> tuple[object, NDArray[np.float64] | None]:
    """Call a policy in eval mode on a validation batch.

    Returns:
        The output of its `forward`, and its normalized `(batch, chunk, dims)` actions. The actions
            are None if it cannot sample any.
    """
    if type(policy) is Policy:
        output = policy({**batch, "with_chunks": True})
        chunks = output.pop("chunks", None)
    else:
        output = policy(batch)
        # Only a policy that reports this metric has its errors broken down.
        has_l1 = isinstance(output, Mapping) and "L1 Loss" in output
        chunks = _sampled(policy, batch, features) if has_l1 else None
    return output, None if chunks is None else chunks.cpu().double().numpy()


def _sampled(policy: nn.Module, batch: Batch, features: Features) -> Tensor | None:
    """Call `sample_actions` as serving would, without targets or future steps. VQA rows get 0."""
    rows = has_actions(batch).nonzero()[:, 0]
    sample_actions: Any = getattr(policy, "sample_actions", None)
    if sample_actions is None or not len(rows):
        return None
    keys = observation_keys(features)
    observation = {
        key: values[rows] if isinstance(values, Tensor) else [values[r] for r in rows.tolist()]
        for key, values in without_future(batch, features).items()
        if key in keys
    }
    generator = torch.Generator(rows.device).manual_seed(int(batch["seed"][0]))
    # Its own use of torch's generator must not change the next batch's metrics.
    with torch.random.fork_rng([rows.device] if rows.is_cuda else []):
        chunks = sample_actions(observation, generator=generator)
    whole = chunks.new_zeros(len(batch["head"]), *chunks.shape[1:])
    return whole.index_copy(0, rows.to(chunks.device), chunks)


def sample_metrics(output: object, batch: Batch) -> SampleMetrics:
    """Check what a policy's `forward` returned for the stream's `batch`."""
    if not isinstance(output, Mapping) or "Loss" not in output:
        raise ConfigError("A policy's forward(batch) must return a dict with the key 'Loss'.")
    is_robot = has_actions(batch)
    for name, values in output.items():
        if not isinstance(values, Tensor) or values.shape != is_robot.shape:
            raise ConfigError(
                f"The policy's {name!r} must be a tensor of shape ({len(is_robot)},), one value "
                "per sample, so that it can be split by dataset. Do not average over the batch."
            )
    all_rows = np.ones_like(is_robot)
    masks = {name: is_robot if name in _ACTION_METRICS else all_rows for name in output}
    return SampleMetrics(dict(output), masks)


def _imported(path: str) -> Factory:
    # An installed command, unlike `python -m`, does not look in the working directory.
    if os.curdir not in sys.path:
        sys.path.append(os.curdir)
    try:
        factory = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"Cannot import the policy factory {path!r}: {error}. Install its package, or run "
            "from the folder that holds it."
        ) from error
    if not callable(factory):
        raise ConfigError(f"{path!r} must be a function or class that takes a PolicyRequest.")
    return factory

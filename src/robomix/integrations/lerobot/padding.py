"""Masking padding, so that one network can train on robots with different widths and cameras.

A batch has the widest robot's dimensions and every camera slot. LeRobot's policies do not expect
such padding, so each type gets hooks that ignore it. For a narrower robot, the network then
computes exactly what it would without the padding, and can be cut down to an ordinary policy with
that robot's widths and cameras. Missing state dimensions are zeros, which affect no layer.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from torch import Tensor, nn

from robomix.base.errors import listing, warn
from robomix.integrations.launching import Hooks
from robomix.mixture import Mixture

# The LeRobot versions that the hooks are tested with.
VERSIONS = ("0.6.1", "0.7.1")

_IMAGES = "observation.images"
# The smallest image side that a ResNet accepts.
_SMALLEST_IMAGE = 32


class Masks:
    """The padding masks of the policy's next batch. A mask is None if nothing is padded."""

    # (batch, action dims) and (batch, cameras), true for what the robot has.
    dims: Tensor | None = None
    cameras: Tensor | None = None
    # Whether `dims` has been applied to the loss. If not, the policy would learn the padding.
    reached_loss = False


def cannot_train(config: Any, mixture: Mixture) -> dict[str, str]:
    """By name, why this type of policy cannot learn from some of the entries."""
    reasons = {}
    for entry in mixture.robots:
        if entry.cameras and entry.state_dim:
            continue
        lacking = "state" if entry.cameras else "camera"
        if config.type not in _KINDS:
            reasons[entry.name] = (
                f"it has no {lacking}, and LeRobot's {config.type} cannot mask that"
            )
    return reasons


def padding_problems(config: Any, mixture: Mixture) -> Iterator[str]:
    """Why this type of policy cannot learn from all of the mixture's entries at once."""
    entries = mixture.robots
    if not any(entry.cameras for entry in entries):
        yield (
            "LeRobot's policies learn from images, and no dataset has a camera. Download the "
            "videos and remove `cameras: []`, or use `robomix train --no-images`."
        )
    for role, setting in (("state", "max_state_dim"), ("actions", "max_action_dim")):
        limit = getattr(config, setting, None)
        wider = [entry.name for entry in entries if limit and entry.head_width(role) > limit]
        if wider:
            widest = max(entry.head_width(role) for entry in entries)
            yield (
                f"{listing(wider)}: the policy's {setting} is {limit}, but the {role} can be "
                f"{widest} wide. Choose fewer dimensions in the mixture, or remove the entry."
            )
    if config.type in _KINDS:
        return
    widths = {(e.state_dim, e.action_dim, e.head_width("actions")) for e in entries}
    has_same_widths = len(widths) == 1 and entries[0].action_dim == entries[0].head_width("actions")
    has_same_cameras = len({tuple(sorted(entry.cameras)) for entry in entries}) == 1
    if not (has_same_cameras and (has_same_widths or hasattr(config, "max_action_dim"))):
        yield (
            f"LeRobot's {config.type} cannot ignore padding, so all datasets need the same widths "
            f"and camera slots. Choose equal columns and cameras, or one of {listing(_KINDS)}."
        )
    elif not has_same_widths:
        warn(
            f"LeRobot's {config.type} cannot keep padding out of its loss. It learns to predict "
            "zeros in the padded dimensions."
        )


def ignore_padding(hooks: Hooks, policy: Any, masks: Masks) -> bool:
    """Hook `policy` to respect `masks`. Returns whether its loss must apply `masks.dims`."""
    kind = _KINDS.get(policy.config.type)
    if kind is None:
        return False
    kind.mask_inputs(hooks, policy, masks)
    if kind.loss is None:
        return False
    # The policy's module computes its loss through `F`, its alias of torch.nn.functional.
    module = sys.modules[type(policy).__module__]
    functional = SimpleNamespace(**vars(hooks.find(module, "F")))
    errors = getattr(functional, kind.loss)
    setattr(functional, kind.loss, partial(_masked_errors, errors, masks))
    hooks.set(module, "F", functional)
    return True


def knows_padding(config: Any) -> bool:
    return config.type in _KINDS


def _masked_errors(
    errors_of: Callable[..., Tensor], masks: Masks, *args: Any, **kwargs: Any
) -> Tensor:
    """Weight (batch, chunk, dims) errors, so that their mean covers only real dimensions."""
    errors = errors_of(*args, **kwargs)
    dims = masks.dims
    if dims is None or errors.ndim != 3:
        return errors
    masks.reached_loss = True
    weights = dims * dims.shape[1] / dims.sum(dim=1, keepdim=True)
    # A policy that pads further by itself cuts that part off afterwards.
    weights = nn.functional.pad(weights, (0, errors.shape[2] - dims.shape[1]))
    return errors * weights[:, None].to(errors.dtype)


def _mask_act(hooks: Hooks, policy: Any, masks: Masks) -> None:
    """Hide absent cameras from ACT's attention. Padded dimensions are zeros, and need no mask."""
    model = hooks.find(policy, "model")
    other_tokens = hooks.find(model, "encoder_1d_feature_pos_embed").num_embeddings
    # The columns of `masks.cameras` that the model has been given.
    given: list[int] = []

    def skip_absent(_: nn.Module, args: tuple[dict[str, Any]]) -> tuple[dict[str, Any]]:
        """Drop the cameras that no sample in the batch has, to save their computation."""
        if masks.cameras is None:
            return args
        present = masks.cameras.any(dim=0).nonzero()[:, 0].tolist()
        images = args[0][_IMAGES]
        # With no image at all, the backbone would get no gradient, which other ranks wait for.
        corner = images[0][..., :_SMALLEST_IMAGE, :_SMALLEST_IMAGE]
        given[:] = present or [0]
        return (args[0] | {_IMAGES: [images[n] for n in present] or [corner]},)

    def hide(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if masks.cameras is None:
            return args, kwargs
        per_camera = (len(kwargs["value"]) - other_tokens) // len(given)
        hidden = ~masks.cameras[:, given].repeat_interleave(per_camera, 1)
        return args, kwargs | {"key_padding_mask": nn.functional.pad(hidden, (other_tokens, 0))}

    hooks.enter_context(model.register_forward_pre_hook(skip_absent))
    for part, name in (("encoder", "self_attn"), ("decoder", "multihead_attn")):
        for layer in hooks.find(model, part).layers:
            hooks.enter_context(
                hooks.find(layer, name).register_forward_pre_hook(hide, with_kwargs=True)
            )


def _mask_diffusion(hooks: Hooks, policy: Any, masks: Masks) -> None:
    """Zero the features of absent cameras, and the noise in padded action dimensions."""
    model = hooks.find(policy, "diffusion")
    steps = policy.config.n_obs_steps

    def without_noise(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return args if masks.dims is None else (args[0] * masks.dims[:, None], *args[1:])

    def features(encoder: Any, encode: Callable[..., Tensor], cameras: slice, x: Tensor) -> Tensor:
        if masks.cameras is None:
            return encode(x)
        # Black images stay out altogether, or they would shift the batch norms' statistics.
        present = masks.cameras[:, None, cameras].expand(-1, steps, -1).flatten()
        if not present.any():
            # Other ranks wait for a gradient of every weight.
            nothing = 0 * sum(weight.sum() for weight in encoder.parameters())
            return x.new_zeros(len(x), encoder.feature_dim) + nothing
        found = encode(x[present])
        return found.new_zeros(len(x), found.shape[1]).index_put((present,), found)

    hooks.enter_context(hooks.find(model, "unet").register_forward_pre_hook(without_noise))
    encoders = hooks.find(model, "rgb_encoder")
    if isinstance(encoders, nn.ModuleList):
        served = [(encoder, slice(n, n + 1)) for n, encoder in enumerate(encoders)]
    else:
        served = [(encoders, slice(None))]
    for encoder, cameras in served:
        hooks.set(encoder, "forward", partial(features, encoder, encoder.forward, cameras))


def _mask_cameras(method: str, hooks: Hooks, policy: Any, masks: Masks) -> None:
    """Add absent cameras to the masks that `method` returns. These policies pad vectors."""

    def images(call: Callable[[], tuple[Any, list[Tensor]]]) -> tuple[Any, list[Tensor]]:
        pixels, shown = call()
        if masks.cameras is not None:
            for n, present in enumerate(masks.cameras.T):
                shown[n] = shown[n] & present.view(-1, *[1] * (shown[n].ndim - 1))
        return pixels, shown

    hooks.wrap(policy, method, images)


class _Kind(NamedTuple):
    # The name of its loss in torch.nn.functional, or None for a policy that predicts tokens.
    loss: str | None
    mask_inputs: Callable[[Hooks, Any, Masks], None]


_KINDS = {
    "act": _Kind("l1_loss", _mask_act),
    "diffusion": _Kind("mse_loss", _mask_diffusion),
    "smolvla": _Kind("mse_loss", partial(_mask_cameras, "prepare_images")),
    "pi0": _Kind("mse_loss", partial(_mask_cameras, "_preprocess_images")),
    "pi05": _Kind("mse_loss", partial(_mask_cameras, "_preprocess_images")),
    "pi0_fast": _Kind(None, partial(_mask_cameras, "_preprocess_images")),
}

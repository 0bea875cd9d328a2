"""Masking padding, so that one network can train on robots with different widths and cameras.

A batch has the widest robot's dimensions and every camera slot. LeRobot's policies do not expect
such padding, so each type gets hooks that ignore it. For a narrower robot, the network then
computes exactly what it would without the padding, and can be cut down to an ordinary policy with
that robot's widths and cameras. Missing state dimensions are zeros, which affect no layer.

Types without such hooks run each robot's samples by themselves (see `preprocessing`), or else need
robots of one shape.
"""

import sys
from collections.abc import Callable
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from robomix.integrations.launching import Hooks
from robomix.torch import peak_error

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
    # The (batch, chunk, dims) errors from which the policy has last computed its loss.
    errors: Tensor | None = None


def ignore_padding(hooks: Hooks, policy: Any, masks: Masks) -> bool:
    """Hook `policy` to respect `masks`. Returns whether its loss must apply `masks.dims`."""
    kind = MASKED_TYPES.get(policy.config.type)
    if kind is None:
        return False
    kind.mask_inputs(hooks, policy, masks)
    if kind.loss is None:
        return False
    # The policy's module computes its loss through `F`, its alias of torch.nn.functional.
    module = sys.modules[kind.module or type(policy).__module__]
    functional = SimpleNamespace(**vars(hooks.find(module, "F")))
    errors = getattr(functional, kind.loss)
    setattr(functional, kind.loss, partial(_masked_errors, errors, masks))
    hooks.set(module, "F", functional)
    return True


def _masked_errors(
    errors_of: Callable[..., Tensor], masks: Masks, *args: Any, **kwargs: Any
) -> Tensor:
    """Weight (batch, chunk, dims) errors, so that their mean covers only real dimensions."""
    errors = errors_of(*args, **kwargs)
    if errors.ndim != 3:
        return errors
    masks.errors = errors.detach()
    dims = masks.dims
    if dims is None:
        return errors
    masks.reached_loss = True
    # Some policies repeat the batch, to draw several noises for each sample.
    dims = dims.repeat(len(errors) // len(dims), 1)
    weights = dims * dims.shape[1] / dims.sum(dim=1, keepdim=True)
    # A policy that pads further by itself cuts that part off afterwards.
    weights = nn.functional.pad(weights, (0, errors.shape[2] - dims.shape[1]))
    return errors * weights[:, None].to(errors.dtype)


def action_losses(masks: Masks, is_pad: Tensor, width: int) -> dict[str, Tensor]:
    """Take each sample's errors out of `masks`, without waiting for the device.

    This only reads what the policy has computed, so it cannot change the training. The result lacks
    any further terms of the policy's loss, such as ACT's KL divergence.

    Args:
        masks: the masks of the batch whose loss has just been computed.
        is_pad: `(batch, chunk)`, true for the steps outside an episode.
        width: the number of the network's action dimensions.

    Returns:
        The `(batch,)` mean error of each chunk as `Action Loss`, and that of its worst step as
            `Peak Loss`. It is empty if the type of policy does not show its errors.
    """
    errors, masks.errors = masks.errors, None
    if errors is None or len(errors) % len(is_pad) or errors.shape[1] != is_pad.shape[1]:
        return {}
    # Some policies repeat the batch, and some pad the dimensions further.
    errors = errors[..., :width].float().unflatten(0, (-1, len(is_pad))).mean(dim=0)
    is_real = (~is_pad.to(errors.device))[..., None].expand_as(errors)
    if masks.dims is not None:
        is_real = is_real & masks.dims[:, None, : errors.shape[2]]
    sums, counts = errors.where(is_real, 0).sum(dim=2), is_real.sum(dim=2)
    return {
        "Action Loss": sums.sum(dim=1) / counts.sum(dim=1).clamp(min=1),
        "Peak Loss": peak_error(errors, is_real),
    }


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

    _mask_noise("diffusion.unet", hooks, policy, masks)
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


def _mask_xvla(hooks: Hooks, policy: Any, masks: Masks) -> None:
    """Move each sample's cameras to the first views, where its deployed policy puts them."""

    def images(call: Callable[[], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        pixels, shown = call()
        if masks.cameras is None:
            return pixels, shown
        shown = shown & nn.functional.pad(
            masks.cameras, (0, shown.shape[1] - masks.cameras.shape[1])
        )
        views = (~shown).byte().argsort(dim=1, stable=True)
        samples = torch.arange(len(views), device=views.device)[:, None]
        return pixels[samples, views], shown[samples, views]

    def mean_error(predicted: Tensor, targets: Tensor) -> Tensor:
        errors_of = partial(nn.functional.mse_loss, reduction="none")
        return _masked_errors(errors_of, masks, predicted, targets).mean()

    hooks.wrap(policy, "_prepare_images", images)
    # The other modes have a fixed layout, in which a single arm's partner is zeros by definition.
    if policy.config.action_mode.lower() == "auto":
        hooks.set(hooks.find(policy.model.action_space, "mse"), "forward", mean_error)


def _mask_dit(hooks: Hooks, policy: Any, masks: Masks) -> None:
    """Zero the features of absent cameras, and the noise in padded action dimensions."""
    encoder, config = hooks.find(policy, "observation_encoder"), policy.config

    def features(call: Callable[[], Tensor]) -> Tensor:
        condition = call().unflatten(1, (config.n_obs_steps, -1))
        if masks.cameras is None:
            return condition.flatten(1)
        # Each step has the state, then each camera's features, and then the text's.
        others = (encoder.robot_state_dim, encoder.text_dim)
        per_camera = (condition.shape[2] - sum(others)) // encoder.num_cameras
        shown = nn.functional.pad(
            masks.cameras.repeat_interleave(per_camera, 1), others, value=True
        )
        return (condition * shown[:, None]).flatten(1)

    hooks.wrap(encoder, "encode", features)
    _mask_noise("noise_predictor", hooks, policy, masks)


def _mask_tdmpc(hooks: Hooks, policy: Any, masks: Masks) -> None:
    """Zero the padded dimensions of the actions that TD-MPC predicts, and of those that it tries.

    Its actions are `(..., batch, dims)`, and its models take them after the latent state.
    """

    def predicted(_: nn.Module, args: Any, actions: Tensor) -> Tensor:
        return actions if masks.dims is None else actions * masks.dims

    def tried(_: nn.Module, args: tuple[Tensor]) -> tuple[Tensor]:
        if masks.dims is None:
            return args
        return (args[0] * nn.functional.pad(masks.dims, (policy.config.latent_dim, 0), value=True),)

    model = hooks.find(policy, "model")
    hooks.enter_context(hooks.find(model, "_pi").register_forward_hook(predicted))
    for module in (model._dynamics, model._reward, *model._Qs):
        hooks.enter_context(module.register_forward_pre_hook(tried))


def _mask_noise(path: str, hooks: Hooks, policy: Any, masks: Masks) -> None:
    """Zero the padded dimensions of the noisy actions that enter the module at `path`."""

    def without_noise(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if masks.dims is None:
            return args
        dims = masks.dims.repeat(len(args[0]) // len(masks.dims), 1)
        return (args[0] * dims[:, None], *args[1:])

    module = reduce(hooks.find, path.split("."), policy)
    hooks.enter_context(module.register_forward_pre_hook(without_noise))


class _Kind(NamedTuple):
    # The name of its loss in torch.nn.functional, or None if it has no such loss to weight.
    loss: str | None
    mask_inputs: Callable[[Hooks, Any, Masks], None]
    # The module that computes the loss, if that is not the policy's.
    module: str | None = None
    masks_cameras: bool = True
    # Whether a robot may have no camera at all, or no state.
    takes_any_inputs: bool = True


MASKED_TYPES = {
    "act": _Kind("l1_loss", _mask_act),
    "diffusion": _Kind("mse_loss", _mask_diffusion),
    "smolvla": _Kind("mse_loss", partial(_mask_cameras, "prepare_images")),
    "pi0": _Kind("mse_loss", partial(_mask_cameras, "_preprocess_images")),
    "pi05": _Kind("mse_loss", partial(_mask_cameras, "_preprocess_images")),
    "pi0_fast": _Kind(None, partial(_mask_cameras, "_preprocess_images")),
    "xvla": _Kind(None, _mask_xvla, takes_any_inputs=False),
    "multi_task_dit": _Kind("mse_loss", _mask_dit),
    "tdmpc": _Kind(None, _mask_tdmpc, masks_cameras=False, takes_any_inputs=False),
    "vla_jepa": _Kind(
        "mse_loss",
        partial(_mask_noise, "model.action_model.action_encoder"),
        "lerobot.policies.vla_jepa.action_head",
        masks_cameras=False,
        takes_any_inputs=False,
    ),
}

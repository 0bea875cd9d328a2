"""One network for robots of different widths and cameras: masks in training, and slices after.

A batch has the widest robot's dimensions and every camera slot. LeRobot's policies know no such
padding, so each kind is taught here to ignore it in a way that leaves a narrower robot's function
exactly as if the network had never had it. That robot's policy is then an ordinary one, with its
own widths and cameras, and needs nothing of robomix.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from torch import Tensor, nn

from robomix.errors import ConfigError, listing, warn
from robomix.integrations.launching import Hooks
from robomix.integrations.lerobot.robots import Robot

Weights = dict[str, Tensor]

_ACT_GROWS = {
    "robot_state_input_proj.weight": (1, "state_dim"),
    "action_input_proj.weight": (1, "action_dim"),
    ".action_head.weight": (0, "action_dim"),
    ".action_head.bias": (0, "action_dim"),
}


class Masks:
    """Those of the batch that the policy is about to get. None where it has no padding."""

    # (batch, action dims) and (batch, cameras), true for what the robot has.
    dims: Tensor | None = None
    cameras: Tensor | None = None
    # Whether the policy's loss has met `dims`, without which padding would be learned.
    reached_loss = False


def require_trainable(config: Any, robots: list[Robot], network: Robot) -> None:
    """Raise, or warn, unless this type of policy can learn from all of `robots` at once."""
    if config.type in _KINDS or {robot.shape for robot in robots} == {network.shape}:
        return
    same_cameras = {robot.shape[2] for robot in robots} == {network.shape[2]}
    if not (same_cameras and hasattr(config, "max_action_dim")):
        raise ConfigError(
            f"LeRobot's {config.type} cannot ignore padding, so all datasets need the same widths "
            f"and camera slots. Choose equal columns and cameras, or one of {listing(_KINDS)}."
        )
    warn(f"LeRobot's {config.type} cannot keep padding out of its loss. It will learn zeros there.")


def ignore_padding(hooks: Hooks, policy: Any, masks: Masks) -> bool:
    """Make `policy` follow `masks`. Returns whether its loss is to meet `masks.dims`."""
    if (kind := _KINDS.get(policy.config.type)) is None:
        return False
    kind.mask_inputs(hooks, policy, masks)
    if kind.loss is None:
        return False
    # The loss is a mean of errors that the policy's module takes from its name `F`.
    module = sys.modules[type(policy).__module__]
    functional = SimpleNamespace(**vars(hooks.find(module, "F")))
    errors = getattr(functional, kind.loss)
    setattr(functional, kind.loss, partial(_masked_errors, errors, masks))
    hooks.set(module, "F", functional)
    return True


def knows_padding(config: Any) -> bool:
    return config.type in _KINDS


def slicer(config: Any, robot: Robot, network: Robot) -> Callable[[Weights], Weights] | None:
    """What turns the network's weights into those of `robot`. None if they are the same."""
    kind = _KINDS.get(config.type)
    if kind is None or kind.slice is None or robot.shape == network.shape:
        return None
    cut = kind.slice
    return lambda weights: {k: v.contiguous() for k, v in cut(weights, config, robot, network)}


def _masked_errors(
    errors_of: Callable[..., Tensor], masks: Masks, *args: Any, **kwargs: Any
) -> Tensor:
    """Errors (batch, chunk, dims) whose mean over dims is that over each robot's own."""
    errors = errors_of(*args, **kwargs)
    if (dims := masks.dims) is None or errors.ndim != 3:
        return errors
    masks.reached_loss = True
    weights = dims * dims.shape[1] / dims.sum(dim=1, keepdim=True)
    # A policy that pads further by itself cuts that part off afterwards.
    weights = nn.functional.pad(weights, (0, errors.shape[2] - dims.shape[1]))
    return errors * weights[:, None].to(errors.dtype)


def _mask_act(hooks: Hooks, policy: Any, masks: Masks) -> None:
    """No attention reaches an absent camera's tokens. Zeros pass its linear layers unseen."""
    model = hooks.find(policy, "model")
    others = hooks.find(model, "encoder_1d_feature_pos_embed").num_embeddings

    def hide(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if masks.cameras is None:
            return args, kwargs
        per_camera = (len(kwargs["value"]) - others) // masks.cameras.shape[1]
        hidden = nn.functional.pad(~masks.cameras.repeat_interleave(per_camera, 1), (others, 0))
        return args, kwargs | {"key_padding_mask": hidden}

    for part, name in (("encoder", "self_attn"), ("decoder", "multihead_attn")):
        for layer in hooks.find(model, part).layers:
            hooks.enter_context(
                hooks.find(layer, name).register_forward_pre_hook(hide, with_kwargs=True)
            )


def growing_in_act(names: Iterable[str]) -> list[tuple[str, int, str]]:
    """ACT's weights that grow with a robot, each with its axis and the robot's field."""
    return [(name, *how) for name in names for end, how in _ACT_GROWS.items() if name.endswith(end)]


def slice_act(weights: Weights, _: Any, robot: Robot, __: Robot) -> Iterator[tuple[str, Tensor]]:
    cut = {
        n: weights[n].narrow(axis, 0, getattr(robot, f)) for n, axis, f in growing_in_act(weights)
    }
    yield from (weights | cut).items()


def _mask_diffusion(hooks: Hooks, policy: Any, masks: Masks) -> None:
    """An absent camera's features are zeros, and so is the noise in absent dimensions."""
    model, steps = hooks.find(policy, "diffusion"), policy.config.n_obs_steps

    def without_noise(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return args if masks.dims is None else (args[0] * masks.dims[:, None], *args[1:])

    def features(encoder: Any, encode: Callable[..., Tensor], cameras: slice, x: Tensor) -> Tensor:
        if masks.cameras is None:
            return encode(x)
        # Black images stay out altogether, or they would shift the batch norms' statistics.
        present = masks.cameras[:, None, cameras].expand(-1, steps, -1).flatten()
        if not present.any():
            return x.new_zeros(len(x), encoder.feature_dim)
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


def _slice_diffusion(
    weights: Weights, config: Any, robot: Robot, network: Robot
) -> Iterator[tuple[str, Tensor]]:
    slots = [camera.slot for camera in network.cameras]
    places = [slots.index(camera.slot) for camera in robot.cameras]
    # The condition is the noise level, then for each observation its state and its cameras.
    width, level = 2 * config.spatial_softmax_num_keypoints, config.diffusion_step_embed_dim
    starts = [network.state_dim + place * width for place in places]
    own = [*range(robot.state_dim), *(n for start in starts for n in range(start, start + width))]
    stride = network.state_dim + len(slots) * width
    kept = [level + step * stride + n for step in range(config.n_obs_steps) for n in own]
    for name, weight in weights.items():
        if camera := re.fullmatch(r"(.*rgb_encoder\.)(\d+)(\..*)", name):
            if int(camera[2]) not in places:
                continue
            name = f"{camera[1]}{places.index(int(camera[2]))}{camera[3]}"
        elif name.endswith("cond_encoder.1.weight"):
            weight = weight[:, [*range(level), *kept]]
        elif re.search(r"down_modules\.0\.0\.(conv1\.block\.0|residual_conv)\.weight$", name):
            weight = weight[:, : robot.action_dim]
        elif ".final_conv.1." in name:
            weight = weight[: robot.action_dim]
        yield name, weight


def _mask_cameras(method: str, hooks: Hooks, policy: Any, masks: Masks) -> None:
    """For the policies that pad vectors themselves, and whose `method` gives a mask per camera."""

    def images(call: Callable[[], tuple[Any, list[Tensor]]]) -> tuple[Any, list[Tensor]]:
        pixels, shown = call()
        for n, present in enumerate(() if masks.cameras is None else masks.cameras.T):
            shown[n] = shown[n] & present.view(-1, *[1] * (shown[n].ndim - 1))
        return pixels, shown

    hooks.wrap(policy, method, images)


class _Kind(NamedTuple):
    # The function of torch that gives its errors; None for one that predicts tokens.
    loss: str | None
    mask_inputs: Callable[[Hooks, Any, Masks], None]
    # None where the weights do not depend on the robot.
    slice: Callable[[Weights, Any, Robot, Robot], Iterator[tuple[str, Tensor]]] | None = None


_KINDS = {
    "act": _Kind("l1_loss", _mask_act, slice_act),
    "diffusion": _Kind("mse_loss", _mask_diffusion, _slice_diffusion),
    "smolvla": _Kind("mse_loss", partial(_mask_cameras, "prepare_images")),
    "pi0": _Kind("mse_loss", partial(_mask_cameras, "_preprocess_images")),
    "pi05": _Kind("mse_loss", partial(_mask_cameras, "_preprocess_images")),
    "pi0_fast": _Kind(None, partial(_mask_cameras, "_preprocess_images")),
}

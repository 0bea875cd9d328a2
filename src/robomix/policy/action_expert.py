"""The action expert: flow matching from noise (time 1) to a chunk of actions (time 0)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from robomix.policy.backbone import Context
from robomix.policy.config import BaselineOptions, ExpertOptions, Shapes
from robomix.policy.layers import Block, KeysValues, embedding, mlp, split_heads
from robomix.policy.state_encoder import StateEncoder


@dataclass(frozen=True)
class Condition:
    """The expert's inputs that stay the same over all steps of one flow."""

    state: Tensor  # (batch, width)
    real_dims: Tensor  # (batch, 1, action dims)
    visible: Tensor  # (batch, 1, backbone tokens + expert tokens)
    cache: list[KeysValues]  # per layer, of the backbone's tokens
    anchor: Tensor | None  # (batch, 1, action dims): what the predicted chunk is added to


class ActionExpert(nn.Module):
    """A transformer over groups of chunk steps that attends to the backbone's outputs.

    It predicts the clean chunk, and the velocity follows from that. Predicting the velocity
    directly would mean carrying every value of the noise through the network, which needs a
    token per step; smooth chunks fit in a tenth as many.
    """

    def __init__(self, shapes: Shapes, options: ExpertOptions, backbone_width: int) -> None:
        super().__init__()
        width, depth = options.expert_width, options.expert_depth
        self._flow_steps = options.flow_steps
        self._noise_scale = options.noise_scale
        self._group = min(options.steps_per_token, shapes.chunk_size)
        self._tokens = -(-shapes.chunk_size // self._group)
        # The backbone is not trained to keep the state's precision, so the expert reads it too.
        inputs = shapes.history * shapes.state_dim
        self.state = StateEncoder(inputs, len(shapes.heads), width, options)
        # The baseline's expert also reads the backbone's last output directly, and trains it.
        is_baseline = isinstance(options, BaselineOptions)
        self.summary = nn.Linear(backbone_width, width) if is_baseline else None
        self.time = mlp(1, 64, width)
        self.position = embedding(self._tokens, width)
        self.actions_in = nn.Linear(self._group * shapes.action_dim, width)
        self.attend = nn.ModuleList(nn.Linear(backbone_width, 2 * width) for _ in range(depth))
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.actions_out = nn.Linear(width, self._group * shapes.action_dim)
        self.real_dims: Tensor
        real_dims = torch.arange(shapes.action_dim) < torch.tensor(shapes.action_widths)[:, None]
        self.register_buffer("real_dims", real_dims, persistent=False)

    def condition(
        self, context: Context, state: Tensor, heads: Tensor, dim_mask: Tensor | None = None
    ) -> Condition:
        """Compute the inputs that all steps of a flow share.

        Args:
            context: the backbone's output for the observation.
            state: the normalized (batch, history * dims) state.
            heads: (batch,) numbers of the normalization heads.
            dim_mask: (batch, action dims), false for the dimensions of its head that a robot lacks.
        """
        real_dims = self.real_dims[heads] if dim_mask is None else self.real_dims[heads] & dim_mask
        hidden, embedded_state = context.hidden, self.state(state, heads, context.points)
        if self.summary is None:
            # Knowledge insulation: no gradient of the expert's loss reaches the backbone.
            hidden = hidden.detach()
        else:
            embedded_state = embedded_state + self.summary(hidden[:, -1])
        cache = [split_heads(layer(hidden), 2) for layer in self.attend]
        return Condition(
            state=embedded_state,
            real_dims=real_dims[:, None],
            visible=functional.pad(context.mask, (0, self._tokens), value=True)[:, None],
            cache=[(keys, values) for keys, values in cache],
            anchor=None if context.anchor is None else context.anchor.detach()[:, None],
        )

    def velocity_errors(
        self, condition: Condition, actions: Tensor, noise: Tensor, uniform: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Compute the signed (batch, chunk, dims) errors of the predicted velocity.

        `actions` and `noise` are (batch, chunk, dims). `uniform` has one number in [0, 1) per
        sample, which chooses the time of the flow. Those (batch,) times are returned too.
        """
        # Beta(1.5, 1) favours noisy inputs, as in pi0. Sampling never goes below its last step.
        last = 1 / self._flow_steps
        time = last + (1 - last) * uniform ** (1 / 1.5)
        noisy = torch.lerp(actions, noise, time[:, None, None])
        return self._velocity(condition, noisy, time) - (noise - actions), time

    def sample(self, condition: Condition, noise: Tensor) -> Tensor:
        """Integrate (batch, chunk, dims) noise into normalized actions; padded dimensions are 0."""
        actions = self._noise_scale * noise
        for step in range(self._flow_steps, 0, -1):
            time = noise.new_full((len(noise),), step / self._flow_steps)
            actions = actions - self._velocity(condition, actions, time) / self._flow_steps
        return actions.where(condition.real_dims, 0)

    def _velocity(self, condition: Condition, noisy: Tensor, time: Tensor) -> Tensor:
        batch, chunk, dims = noisy.shape
        # Scaling the input by its share of signal keeps pure noise from affecting the prediction.
        share = 1 - time[:, None, None]
        anchor = condition.anchor
        signal = noisy if anchor is None else noisy - share * anchor
        signal = signal.where(condition.real_dims, 0) * share
        signal = functional.pad(signal, (0, 0, 0, self._tokens * self._group - chunk))
        shared = condition.state + self.time(4 * time[:, None] - 2)
        tokens = self.position.weight + self.actions_in(signal.view(batch, self._tokens, -1))
        tokens = tokens + shared[:, None]
        for block, past in zip(self.blocks, condition.cache, strict=True):
            tokens, _ = block(tokens, condition.visible, past)
        # bfloat16 has too few digits for a robot's actions.
        with torch.autocast(noisy.device.type, enabled=False):
            clean = self.actions_out(self.norm(tokens)).view(batch, -1, dims)[:, :chunk]
        return (noisy - (clean if anchor is None else clean + anchor)) / time[:, None, None]

"""Embedding a robot's state. The default policy reads the points of its images with the state."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from robomix.policy.config import BaselineOptions, ExpertOptions, PreciseOptions
from robomix.policy.layers import embedding
from robomix.policy.spatial_softmax import IMAGE_FEATURES

# Checkpoints depend on these constants.
_HIGHEST_FREQUENCY = 20
# Views beyond this number share the factors of earlier ones.
_VIEWS = 32


class StateEncoder(nn.Module):
    """Embeds a continuous state, with its history, together with the head that it belongs to."""

    def __init__(self, inputs: int, heads: int, width: int, options: ExpertOptions) -> None:
        super().__init__()
        is_baseline = isinstance(options, BaselineOptions)
        # Whether the state is read in float32 even under mixed precision.
        self._exact = isinstance(options, PreciseOptions)
        self.state = nn.Linear(inputs, 2 * width)
        self.head = embedding(heads, 2 * width)
        self.points = _PointReader(2 * width) if is_baseline else None
        activation = _Multiscale() if is_baseline else nn.GELU()
        self.mix = nn.Sequential(activation, nn.Linear(2 * width, width))

    def forward(self, state: Tensor, heads: Tensor, points: Tensor | None) -> Tensor:
        """Embed (batch, inputs) states, (batch,) head numbers and any `Context.points`."""
        with torch.autocast(state.device.type, enabled=False) if self._exact else nullcontext():
            read = self.state(state)
            if self.points is not None and points is not None:
                # Actions depend on where things are relative to the robot. Because the points are
                # added before the activation, its sines resolve such differences finely.
                read = read + self.points(points)
        return self.mix(read + self.head(heads))


class _PointReader(nn.Module):
    """A linear map of the points of any number of views. A missing view adds nothing."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.read = nn.Linear(IMAGE_FEATURES, outputs, bias=False)
        # Each view has its own factor for each output, so that the sum keeps the views apart.
        self.factors = nn.Parameter(torch.randn(_VIEWS, outputs).sign())

    def forward(self, points: Tensor) -> Tensor:
        views = torch.arange(points.shape[1], device=points.device) % _VIEWS
        return (self.read(points) * self.factors.index_select(0, views)).sum(dim=1)


class _Multiscale(nn.Module):
    """An activation that passes half of its inputs through GELU, and half through sines.

    The sines have rising frequencies. Without them, a network needs many more steps to tell apart
    states that differ by a hundredth of their range, as they do just before a contact.
    """

    def forward(self, values: Tensor) -> Tensor:
        smooth, fine = values.chunk(2, dim=-1)
        highest = math.log10(_HIGHEST_FREQUENCY)
        frequencies = torch.logspace(0, highest, fine.shape[-1], device=values.device)
        return torch.cat([functional.gelu(smooth), (fine * frequencies).sin()], dim=-1)

"""The transformer block that the small backbone and the expert are made of."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from robomix.policy.config import HEAD_WIDTH

# Keys and values of one layer, each (batch, heads, length, head width).
KeysValues = tuple[Tensor, Tensor]


class Block(nn.Module):
    """Pre-norm attention and MLP. Tokens attend to earlier keys and values, and to each other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.mlp = feed_forward(width)

    def forward(
        self, tokens: Tensor, visible: Tensor, past: KeysValues | None = None
    ) -> tuple[Tensor, KeysValues]:
        """Return the new (batch, length, width) tokens, and `past` extended by them.

        `visible` broadcasts to (batch, length, past length + length).
        """
        queries, keys, values = split_heads(self.project(self.attention_norm(tokens)), 3)
        if past is not None:
            keys, values = torch.cat([past[0], keys], dim=2), torch.cat([past[1], values], dim=2)
        mixed = _attend(queries, keys, values, visible[:, None])
        tokens = tokens + self.merge(mixed.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens), (keys, values)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
    if not queries.is_cpu:
        return functional.scaled_dot_product_attention(queries, keys, values, visible)
    # The CPU kernel's backward pass is several times slower in bfloat16.
    with torch.autocast("cpu", enabled=False):
        wide = queries.float(), keys.float(), values.float()
        return functional.scaled_dot_product_attention(*wide, visible)


def split_heads(projected: Tensor, parts: int) -> tuple[Tensor, ...]:
    """Cut (batch, length, parts * width) into `parts` of (batch, heads, length, head width)."""
    return projected.unflatten(2, (parts, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4).unbind()


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def feed_forward(width: int) -> nn.Sequential:
    """The MLP of a block, whose output is added to its input."""
    return nn.Sequential(nn.LayerNorm(width), *mlp(width, 3 * width, width))


def embedding(count: int, width: int) -> nn.Embedding:
    """An embedding table with small initial values, which training soon outweighs."""
    table = nn.Embedding(count, width)
    nn.init.normal_(table.weight, std=0.1)
    return table


def sinusoid(positions: Tensor, width: int) -> Tensor:
    """Encode positions as (..., width) sines and cosines, which work for any sequence length."""
    half = torch.arange(width // 2, device=positions.device) / (width // 2)
    angles = positions[..., None] * torch.exp(-math.log(1000) * half)
    return 0.2 * torch.cat([angles.sin(), angles.cos()], dim=-1)

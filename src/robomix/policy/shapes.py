"""What a policy must know about the data to lay out its weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from robomix.bundle import Bundle


@dataclass(frozen=True, kw_only=True)
class Shapes:
    chunk_size: int
    action_dim: int  # padded width of a batch's actions
    state_dim: int  # padded width of a batch's state
    history: int  # observation steps per sample
    heads: Sequence[str]
    action_widths: Sequence[int]  # per head: real action dimensions
    token_widths: Sequence[int]  # per head: dimensions that its tokens spell out
    token_lengths: Sequence[int]  # per id: coefficients that it stands for; 0 is never generated

    @classmethod
    def of(cls, bundle: Bundle, history: int | None = None) -> "Shapes":
        heads = list(bundle.head_keys)
        return cls(
            chunk_size=bundle.chunk_size,
            action_dim=bundle.action_dim,
            state_dim=bundle.state_dim,
            history=history or 1,
            heads=heads,
            action_widths=[bundle.head(head).action_dim for head in heads],
            token_widths=[bundle.token_width(head) for head in heads],
            token_lengths=bundle.tokenizer.token_lengths.tolist(),
        )

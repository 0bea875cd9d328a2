"""What lays out a built-in policy's weights: the user's options, and the shapes of the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from numpy.typing import NDArray
from pydantic import Field

from robomix.bundle import Bundle
from robomix.mixture.config import Number, Section
from robomix.transforms import Normalize

# The width of one attention head. Elsewhere in robomix, a head is a kind of robot.
HEAD_WIDTH = 32
_MOST_WIDTH = 8192
_MOST_DEPTH = 128

_Whole = Annotated[int, Number]
_Real = Annotated[float, Number]


class ExpertOptions(Section):
    """What all types share."""

    # Size of the action expert.
    expert_width: _Whole = Field(default=192, ge=HEAD_WIDTH, le=_MOST_WIDTH, multiple_of=HEAD_WIDTH)
    expert_depth: _Whole = Field(default=3, ge=1, le=_MOST_DEPTH)
    # Chunk steps that the expert handles as one token. Its cost falls in proportion.
    steps_per_token: _Whole = Field(default=10, ge=1, le=4096)
    # Euler steps from noise to actions.
    flow_steps: _Whole = Field(default=5, ge=1, le=100)
    # The size of the noise that sampling starts from. 1 draws from the learnt distribution, with
    # all the demonstrator's jitter; less keeps to its likelier chunks, and 0 is deterministic.
    noise_scale: _Real = Field(default=0.5, ge=0, le=1)
    # Loss = the expert's loss + ce_weight * CE Loss.
    ce_weight: _Real = Field(default=1.0, ge=0, allow_inf_nan=False)


class SmallOptions(ExpertOptions):
    """A backbone trained from scratch, sized for CPUs."""

    width: _Whole = Field(default=96, ge=HEAD_WIDTH, le=_MOST_WIDTH, multiple_of=HEAD_WIDTH)
    depth: _Whole = Field(default=2, ge=1, le=_MOST_DEPTH)


class PreciseOptions(SmallOptions):
    """The small backbone, with all that it takes to learn precise motions from few demonstrations.

    That is an `Anchor`, `ValueTokens`, and an expert that minimizes absolute errors.
    """

    width: _Whole = Field(default=128, ge=HEAD_WIDTH, le=_MOST_WIDTH, multiple_of=HEAD_WIDTH)
    depth: _Whole = Field(default=3, ge=1, le=_MOST_DEPTH)
    noise_scale: _Real = Field(default=0.2, ge=0, le=1)
    # In training, the largest size of the noise on the normalized state, which only the anchor is
    # spared. It keeps the network from learning episodes by heart.
    state_noise: _Real = Field(default=0.3, ge=0, le=1)


class PretrainedOptions(ExpertOptions):
    """A vision-language model of the SmolVLM family as the backbone."""

    # A Hub id or a folder, and the Hub revision to hold it at.
    model: str = Field(default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct", min_length=1)
    revision: str | None = None
    # A frozen model is left out of checkpoints, and is loaded from `model` again.
    frozen: bool = True
    # The learning rate of the pretrained weights, relative to that of the new ones.
    learning_rate_scale: _Real = Field(default=0.025, gt=0, le=1)


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """What a policy must know about the data. `Shapes.of(bundle)` reads it from a bundle."""

    chunk_size: int
    action_dim: int  # padded width of a batch's actions
    state_dim: int  # padded width of a batch's state
    history: int  # observation steps per sample
    heads: Sequence[str]  # their keys; a head's number is its place here
    action_widths: Sequence[int]  # per head: real action dimensions
    token_widths: Sequence[int]  # per head: dimensions that its tokens spell out
    token_lengths: Sequence[int]  # per id: coefficients that it stands for; 0 is never generated
    # Only `precise` needs these: those coefficients end to end, in steps of 1 / token_scale.
    token_values: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    token_scale: float = field(default=1.0, compare=False)
    # Per head, the normalizers of its actions and state, which tell `precise` where to start.
    normalizers: Sequence[Normalize] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(cls, bundle: Bundle, history: int | None = None) -> "Shapes":
        """The shapes of a stream over `bundle`, whose mixture has `n_obs_history=history`."""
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
            token_values=bundle.tokenizer.token_values,
            token_scale=bundle.tokenizer.scale,
            normalizers=[bundle.head(head).normalize for head in heads],
        )

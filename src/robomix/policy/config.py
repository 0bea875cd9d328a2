"""The options of the built-in policies, and the shapes of the data that they are built for.

The docstrings of the options are published: `make docs` copies them into the manual.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from numpy.typing import NDArray
from pydantic import Field

from robomix.bundle import Bundle
from robomix.mixture.config import Number, Section
from robomix.transforms import Normalize

# The width of one attention head. Elsewhere in robomix, "head" means a normalization head.
HEAD_WIDTH = 32
_MOST_WIDTH = 8192
_MOST_DEPTH = 128

_Whole = Annotated[int, Number]
_Real = Annotated[float, Number]


class ExpertOptions(Section):
    """The options that all built-in policies share."""

    expert_width: _Whole = Field(default=192, ge=HEAD_WIDTH, le=_MOST_WIDTH, multiple_of=HEAD_WIDTH)
    """The width of the action expert, a multiple of 32."""
    expert_depth: _Whole = Field(default=3, ge=1, le=_MOST_DEPTH)
    """The number of layers of the action expert."""
    steps_per_token: _Whole = Field(default=10, ge=1, le=4096)
    """How many steps of a chunk the expert handles as one token. Its cost falls in proportion."""
    flow_steps: _Whole = Field(default=5, ge=1, le=100)
    """The number of Euler steps from noise to actions."""
    noise_scale: _Real = Field(default=0.5, ge=0, le=1)
    """The size of the noise that sampling starts from, in validation and in serving. 1 draws from
    the learned distribution, less keeps to more likely chunks, and 0 is deterministic."""
    noise_draws: _Whole = Field(default=1, ge=1, le=64)
    """How many times the expert trains on each sample, with different noise. The images are read
    only once, so more draws give a steadier gradient at little cost."""
    ce_weight: _Real = Field(default=1.0, ge=0, allow_inf_nan=False)
    """The weight of the token loss: `Loss` is the expert's loss plus `ce_weight` times `CE Loss`.
    """


class SmallOptions(ExpertOptions):
    """A backbone trained from scratch, sized for CPUs."""

    width: _Whole = Field(default=96, ge=HEAD_WIDTH, le=_MOST_WIDTH, multiple_of=HEAD_WIDTH)
    """The width of the backbone, a multiple of 32."""
    depth: _Whole = Field(default=2, ge=1, le=_MOST_DEPTH)
    """The number of layers of the backbone."""


class PreciseOptions(SmallOptions):
    """The small backbone, with additions for learning precise motions from few demonstrations.

    The additions are an `Anchor`, `ValueTokens`, and an expert that minimizes absolute errors.
    """

    width: _Whole = Field(default=128, ge=HEAD_WIDTH, le=_MOST_WIDTH, multiple_of=HEAD_WIDTH)
    depth: _Whole = Field(default=3, ge=1, le=_MOST_DEPTH)
    noise_scale: _Real = Field(default=0.2, ge=0, le=1)
    state_noise: _Real = Field(default=0.3, ge=0, le=1)
    """The largest size of the noise that is added to the normalized state in training, which keeps
    the network from memorizing episodes. Most samples get far less, and the anchor gets none. The
    default suits tens of episodes. For fine contact, with hundreds of episodes, use a tenth of it.
    """


class BaselineOptions(PreciseOptions):
    """The default policy: `precise` with a `SpatialSoftmax`, trained from end to end with Muon.

    Its token head also has a free logit for each id, and it reads its inputs at several scales.
    """

    depth: _Whole = Field(default=2, ge=1, le=_MOST_DEPTH)
    expert_width: _Whole = Field(default=128, ge=HEAD_WIDTH, le=_MOST_WIDTH, multiple_of=HEAD_WIDTH)
    expert_depth: _Whole = Field(default=1, ge=1, le=_MOST_DEPTH)
    noise_draws: _Whole = Field(default=4, ge=1, le=64)


class PretrainedOptions(ExpertOptions):
    """A vision-language model of the SmolVLM family as the backbone."""

    model: str = Field(default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct", min_length=1)
    """A Hub id or a folder."""
    revision: str | None = None
    """The Hub revision of the model. Set it so that the model cannot change under a run."""
    frozen: bool = True
    """Whether the model's weights stay fixed. A frozen model is not saved in checkpoints. It is
    loaded again from `model`, and checked against a hash."""
    learning_rate_scale: _Real = Field(default=0.025, gt=0, le=1)
    """The learning rate of the pretrained weights, relative to that of the new ones."""


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """What a policy must know about the data. `Shapes.of(bundle)` reads it from a bundle."""

    chunk_size: int
    action_dim: int  # padded width of a batch's actions
    state_dim: int  # padded width of a batch's state
    history: int  # observation steps per sample
    heads: Sequence[str]  # the normalization heads' keys; a head's number is its index here
    action_widths: Sequence[int]  # per head: real action dimensions
    token_widths: Sequence[int]  # per head: dimensions that its tokens encode
    token_lengths: Sequence[int]  # per id: coefficients that it stands for; 0 is never generated
    # For `ValueTokens`: the coefficients of all ids, concatenated, in units of 1 / token_scale.
    token_values: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    token_scale: float = field(default=1.0, compare=False)
    # Per head, the normalizers of its actions and state, which tell the anchor where to start.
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

"""The options of the two built-in policy types."""

from pydantic import Field

from robomix.config import Section

HEAD_WIDTH = 32
_MOST_WIDTH = 8192
_MOST_DEPTH = 128


class ExpertOptions(Section):
    """What both types share."""

    # Size of the action expert.
    expert_width: int = Field(default=192, ge=HEAD_WIDTH, le=_MOST_WIDTH, multiple_of=HEAD_WIDTH)
    expert_depth: int = Field(default=3, ge=1, le=_MOST_DEPTH)
    # Chunk steps that the expert handles as one token. Its cost falls in proportion.
    steps_per_token: int = Field(default=10, ge=1, le=4096)
    # Euler steps from noise to actions.
    flow_steps: int = Field(default=5, ge=1, le=100)
    # The size of the noise that sampling starts from. 1 draws from the learnt distribution, with
    # all the demonstrator's jitter; less keeps to its likelier chunks, and 0 is deterministic.
    noise_scale: float = Field(default=0.5, ge=0, le=1)
    # Loss = MSE Loss + ce_weight * CE Loss.
    ce_weight: float = Field(default=1.0, ge=0, allow_inf_nan=False)


class SmallOptions(ExpertOptions):
    """A backbone trained from scratch, sized for CPUs."""

    width: int = Field(default=96, ge=HEAD_WIDTH, le=_MOST_WIDTH, multiple_of=HEAD_WIDTH)
    depth: int = Field(default=2, ge=1, le=_MOST_DEPTH)


class PretrainedOptions(ExpertOptions):
    """A vision-language model of the SmolVLM family as the backbone."""

    # A Hub id or a folder, and the Hub revision to hold it at.
    model: str = Field(default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct", min_length=1)
    revision: str | None = None
    # A frozen model is left out of checkpoints, and is loaded from `model` again.
    frozen: bool = True
    # The learning rate of the pretrained weights, relative to that of the new ones.
    learning_rate_scale: float = Field(default=0.025, gt=0, le=1)

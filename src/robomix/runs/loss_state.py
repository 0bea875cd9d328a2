"""The part of a checkpoint's record that belongs to the log of its losses."""

from pydantic import BaseModel


class Worst(BaseModel):
    """The highest values of one term of the loss, in consecutive groups of samples."""

    # One value for each of the latest groups. A group has as many samples as a step.
    earlier: list[float] = []
    # The highest value and the number of samples in the group that is not complete yet.
    highest: float = 0.0
    samples: int = 0


class LossState(BaseModel):
    """What a checkpoint keeps of a `LossLog`, so that a resumed run logs as an unbroken one."""

    # The mean loss of each of the latest steps.
    means: list[float] = []
    # By term of the loss, and then by dataset. The name "" stands for all datasets together.
    worst: dict[str, dict[str, Worst]] = {}
    # By dataset, the sum and the number of the losses that no row has reported yet.
    sums: dict[str, tuple[float, int]] = {}

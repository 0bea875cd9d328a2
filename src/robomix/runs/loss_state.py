"""The part of a checkpoint's record that belongs to the log of its losses."""

from pydantic import BaseModel


class LossState(BaseModel):
    """What a checkpoint keeps of a `LossLog`, so that a resumed run logs as an unbroken one."""

    # The mean loss and the worst sample's loss of each of the latest steps.
    means: list[float] = []
    worst: list[float] = []
    # By dataset, the sum and the number of the losses that no row has reported yet.
    sums: dict[str, tuple[float, int]] = {}

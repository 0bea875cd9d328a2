"""The steps between a dataset's numbers and a model's, each beside its inverse.

They know only arrays. `pipeline.STEPS` lists them in order, and `step.Step` says what one is.
"""

from robomix.transforms.action_space import RelativeGroups, Rotations
from robomix.transforms.groups import Groups, placed
from robomix.transforms.layout import (
    HeadGroups,
    describe_groups,
    describe_shape,
    head_groups,
    in_one_order,
    places,
)
from robomix.transforms.normalize import (
    MODES,
    NEEDS,
    Formula,
    Normalize,
    Normalizer,
    normalization_mode,
)
from robomix.transforms.pad import Pad
from robomix.transforms.pipeline import Pipeline
from robomix.transforms.relative import Relative
from robomix.transforms.resample import Resample
from robomix.transforms.rotations import RotationForm
from robomix.transforms.select import Select
from robomix.transforms.step import (
    ROLES,
    Anchors,
    Floats,
    Ints,
    Offsets,
    Setup,
    Step,
    Values,
    Window,
)

__all__ = [
    "MODES",
    "NEEDS",
    "ROLES",
    "Anchors",
    "Floats",
    "Formula",
    "Groups",
    "HeadGroups",
    "Ints",
    "Normalize",
    "Normalizer",
    "Offsets",
    "Pad",
    "Pipeline",
    "Relative",
    "RelativeGroups",
    "Resample",
    "RotationForm",
    "Rotations",
    "Select",
    "Setup",
    "Step",
    "Values",
    "Window",
    "describe_groups",
    "describe_shape",
    "head_groups",
    "in_one_order",
    "normalization_mode",
    "placed",
    "places",
]

"""Image augmentation from an entry's `image_transforms`, with LeRobot's and OpenTau's fields."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from robomix.base.errors import ConfigError, listing, warn
from robomix.base.random_numbers import uniform
from robomix.media import augment_kernels

# One augmentation step: its kind, and the low and high ends of the range of its amount.
_Step = tuple[int, float, float]

# For each keyword: its kind of step, and the amount at which it changes nothing.
_CHANGES = {
    "brightness": (augment_kernels.BRIGHTNESS, 1),
    "contrast": (augment_kernels.CONTRAST, 1),
    "saturation": (augment_kernels.SATURATION, 1),
    "sharpness": (augment_kernels.SHARPNESS, 1),
    "hue": (augment_kernels.HUE, 0),
    "degrees": (augment_kernels.TURN, 0),
}
_KEYWORDS = {
    "Identity": (),
    "ColorJitter": ("brightness", "contrast", "saturation", "hue"),
    "SharpnessJitter": ("sharpness",),
    "RandomAffine": ("degrees", "translate"),
    # torchvision requires a size. Here the crop is always resized to the image's own size.
    "RandomResizedCrop": ("scale", "ratio", "size"),
}
# The kernels assume that every number is finite, even as a float32.
_Amount = Annotated[float, Field(ge=-1e30, le=1e30)]


class ImageTransform(BaseModel):
    """One item of `image_transforms.tfs`."""

    model_config = ConfigDict(extra="forbid")

    weight: Annotated[FiniteFloat, Field(ge=0, le=1e100)] = 1
    """How likely this transform is to be chosen, relative to the others."""
    type: Literal[
        "Identity", "ColorJitter", "SharpnessJitter", "RandomAffine", "RandomResizedCrop"
    ] = "Identity"
    """The kind of change."""
    kwargs: dict[str, tuple[_Amount, _Amount] | _Amount] = {}
    """The amounts: each is a range to draw from, or one number for the greatest change either way.
    `ColorJitter` takes `brightness`, `contrast`, `saturation` and `hue`. `SharpnessJitter` takes
    `sharpness`. `RandomAffine` takes `degrees` and `translate`. `RandomResizedCrop` takes `scale`
    and `ratio`."""


class ImageTransforms(BaseModel):
    """An entry's `image_transforms`, which has the same fields as LeRobot's."""

    model_config = ConfigDict(extra="forbid")

    enable: bool = False
    """Whether to augment the images. Nothing is applied without it."""
    max_num_transforms: Annotated[int, Field(ge=0)] = 3
    """How many of `tfs` each image gets. They are drawn by weight, without replacement."""
    random_order: bool = False
    """Apply the chosen transforms in a random order, instead of the order of `tfs`."""
    tfs: dict[str, ImageTransform] = {
        "brightness": ImageTransform(type="ColorJitter", kwargs={"brightness": 0.2}),
        "contrast": ImageTransform(type="ColorJitter", kwargs={"contrast": 0.2}),
        "saturation": ImageTransform(type="ColorJitter", kwargs={"saturation": 0.5}),
        "hue": ImageTransform(type="ColorJitter", kwargs={"hue": 0.05}),
        "sharpness": ImageTransform(type="SharpnessJitter", kwargs={"sharpness": 0.5}),
    }
    """The transforms to choose from, under any names. By default they change the brightness,
    contrast, saturation, hue and sharpness."""


class Augmentation:
    """Random image augmentation that is fully determined by a key, so it can be reproduced.

    Args:
        settings: the entry's `image_transforms`.
        name: the entry's name, for error messages.
    """

    def __init__(self, settings: Mapping[str, Any], name: str) -> None:
        try:
            self._settings = ImageTransforms.model_validate(settings)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, ("image_transforms", *first["loc"])))
            raise ConfigError(f"{name}: {field}: {first['msg']}.") from None
        used = {label: tf for label, tf in self._settings.tfs.items() if tf.weight}
        steps = [_steps(tf, f"{name}: image_transforms.tfs.{label}") for label, tf in used.items()]
        self._log_weights = np.log([transform.weight for transform in used.values()])
        self._count = min(self._settings.max_num_transforms, len(used))
        # For each step of all transforms: the number of its transform, its kind and its range.
        self._transform_of_step = np.array(
            [n for n, group in enumerate(steps) for _ in group], np.int64
        )
        table = np.array([step for group in steps for step in group], np.float64).reshape(-1, 3)
        self._kinds, self._ranges = table[:, 0].astype(np.int64), table[:, 1:]

    @classmethod
    def of(cls, settings: Mapping[str, Any] | None, name: str) -> "Augmentation | None":
        """Return the augmentation that an entry asks for, or None if it asks for none."""
        if settings and "enable" not in settings:
            message = (
                f'{name}: image_transforms lacks "enable": true, so no augmentation is applied. '
                "Add that line to turn it on."
            )
            warn(message, "transforms_not_enabled", name)
        if not settings or settings.get("enable", False) is False:
            return None
        augmentation = cls(settings, name)
        return augmentation if augmentation._settings.enable and len(augmentation._ranges) else None

    def apply(
        self,
        images: NDArray[np.uint8],
        boxes: NDArray[np.int64],
        keys: NDArray[np.uint64],
        slot: int,
    ) -> None:
        """Augment images in place.

        Args:
            images: contiguous `(..., height, width, 3)` letterboxed images.
            boxes: `(n, 5)`. Each row has the flat index of an image, then the top, left, height and
                width of its content. The black bars around the content are not changed.
            keys: `(n,)` random keys. A key and `slot` alone decide how an image is changed.
            slot: the camera's number.
        """
        height, width, _ = images.shape[-3:]
        rows = images.reshape(-1, height, 3 * width)
        augment_kernels.augment_images(rows, boxes, *self.draw(keys, slot))

    @property
    def is_geometric(self) -> bool:
        """Whether it may rotate, shift or crop an image."""
        return self._count > 0 and bool((self._kinds >= augment_kernels.TURN).any())

    def apply_to_depth(
        self,
        images: NDArray[np.float32],
        boxes: NDArray[np.int64],
        keys: NDArray[np.uint64],
        slot: int,
    ) -> None:
        """Rotate, shift and crop depth images as `apply` does the colour images of that `slot`.

        `images` is a contiguous `(..., height, width)` array, and the other arguments are those of
        `apply`. Depth readings are never blended, and a pixel that comes from outside the image is
        0.
        """
        images = images.reshape(-1, *images.shape[-2:])
        augment_kernels.move_depth(images, boxes, *self.draw(keys, slot))

    def draw(
        self, keys: NDArray[np.uint64], slot: int
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Draw the augmentation steps for each key.

        Returns:
            The kinds of the steps, in order and padded with -1, and their amounts. Both arrays are
            `(keys, steps)`.
        """
        transforms = len(self._log_weights)
        numbers = uniform(keys, slot, 2 * transforms + len(self._kinds))
        for_choice, for_order, for_amounts = np.split(numbers, [transforms, 2 * transforms], axis=1)
        # Each transform waits for an exponentially distributed time, with its weight as the rate.
        # Taking the first to arrive is the same as drawing by weight without replacement.
        log_waits = np.log(-np.log(for_choice)) - self._log_weights
        is_chosen = log_waits.argsort(axis=1).argsort(axis=1) < self._count
        ranks = np.where(is_chosen, for_order if self._settings.random_order else 0, np.inf)
        steps = ranks[:, self._transform_of_step].argsort(axis=1, kind="stable")
        kinds = np.where(is_chosen[:, self._transform_of_step], self._kinds, -1)
        low, high = self._ranges.T
        amounts = low + (high - low) * for_amounts
        rows = np.arange(len(keys))[:, None]
        return np.ascontiguousarray(kinds[rows, steps]), np.ascontiguousarray(amounts[rows, steps])


def _steps(transform: ImageTransform, place: str) -> list[_Step]:
    for keyword in transform.kwargs:
        if keyword not in _KEYWORDS[transform.type]:
            takes = listing(_KEYWORDS[transform.type]) or "no kwargs"
            raise ConfigError(f"{place}: {transform.type} takes {takes}, not {keyword!r}.")
    if transform.type == "RandomResizedCrop":
        return _crop_steps(transform, place)
    steps: list[_Step] = []
    for keyword, value in sorted(transform.kwargs.items()):
        if keyword == "translate":
            across, down = map(abs, value if isinstance(value, tuple) else (value, value))
            steps += [
                (augment_kernels.SHIFT_ACROSS, -across, across),
                (augment_kernels.SHIFT_DOWN, -down, down),
            ]
            continue
        change, neutral = _CHANGES[keyword]
        low, high = value if isinstance(value, tuple) else (neutral - value, neutral + value)
        if low > high:
            raise ConfigError(f"{place}: {keyword} needs [low, high], or one positive number.")
        if neutral:
            low = max(low, 0)  # A factor cannot be negative.
        steps.append((change, low, high))
    return steps


def _crop_steps(transform: ImageTransform, place: str) -> list[_Step]:
    # The defaults are torchvision's.
    scale = transform.kwargs.get("scale", (0.08, 1))
    ratio = transform.kwargs.get("ratio", (3 / 4, 4 / 3))
    if not (isinstance(scale, tuple) and 0 < scale[0] <= scale[1] <= 1):
        raise ConfigError(
            f"{place}: scale needs two fractions of the image's area, such as [0.9, 1]."
        )
    if not (isinstance(ratio, tuple) and 1e-3 <= ratio[0] <= ratio[1] <= 1e3):
        raise ConfigError(f"{place}: ratio needs [low, high] around 1, such as [0.95, 1.05].")
    details = [(math.log(ratio[0]), math.log(ratio[1])), (0, 1), (0, 1)]
    return [
        (augment_kernels.CROP, *scale),
        *((augment_kernels.CROP_DETAIL, low, high) for low, high in details),
    ]

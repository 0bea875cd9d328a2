"""An entry's `image_transforms`, with the fields and meanings that LeRobot and OpenTau use."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image, ImageEnhance
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from robomix.errors import ConfigError, listing, warn
from robomix.media.resize import Pixels

_Change = Callable[[Image.Image, float], Image.Image]


def _enhance(kind: Any, image: Image.Image, factor: float) -> Image.Image:
    return kind(image).enhance(factor)


def _turn_hue(image: Image.Image, turns: float) -> Image.Image:
    hue, saturation, value = image.convert("HSV").split()
    turned = hue.point([(level + round(turns * 256)) % 256 for level in range(256)])
    return Image.merge("HSV", (turned, saturation, value)).convert("RGB")


def _rotate(image: Image.Image, degrees: float) -> Image.Image:
    return image.rotate(-degrees, Image.Resampling.BILINEAR)


def _shift_across(image: Image.Image, widths: float) -> Image.Image:
    return image.rotate(0, translate=(round(widths * image.width), 0))


def _shift_down(image: Image.Image, heights: float) -> Image.Image:
    return image.rotate(0, translate=(0, round(heights * image.height)))


# Each keyword's change, and the amount at which it changes nothing.
_CHANGES: dict[str, tuple[_Change, float]] = {
    "brightness": (partial(_enhance, ImageEnhance.Brightness), 1),
    "contrast": (partial(_enhance, ImageEnhance.Contrast), 1),
    "saturation": (partial(_enhance, ImageEnhance.Color), 1),
    "sharpness": (partial(_enhance, ImageEnhance.Sharpness), 1),
    "hue": (_turn_hue, 0),
    "degrees": (_rotate, 0),
}
_KEYWORDS = {
    "Identity": (),
    "ColorJitter": ("brightness", "contrast", "saturation", "hue"),
    "SharpnessJitter": ("sharpness",),
    "RandomAffine": ("degrees", "translate"),
}


class _Transform(BaseModel):
    model_config = ConfigDict(extra="forbid")

    weight: Annotated[FiniteFloat, Field(ge=0, le=1e100)] = 1
    type: Literal["Identity", "ColorJitter", "SharpnessJitter", "RandomAffine"] = "Identity"
    # A range to draw from, or the greatest distance from no change.
    kwargs: dict[str, tuple[FiniteFloat, FiniteFloat] | FiniteFloat] = {}


class _Transforms(BaseModel):
    model_config = ConfigDict(extra="forbid")

    enable: bool = False
    # How many of `tfs` each sample gets, drawn by weight without replacement.
    max_num_transforms: Annotated[int, Field(ge=0)] = 3
    random_order: bool = False
    tfs: dict[str, _Transform] = {
        "brightness": _Transform(type="ColorJitter", kwargs={"brightness": 0.2}),
        "contrast": _Transform(type="ColorJitter", kwargs={"contrast": 0.2}),
        "saturation": _Transform(type="ColorJitter", kwargs={"saturation": 0.5}),
        "hue": _Transform(type="ColorJitter", kwargs={"hue": 0.05}),
        "sharpness": _Transform(type="SharpnessJitter", kwargs={"sharpness": 0.5}),
    }


class Augmentation:
    """Random changes to an image that follow from a key alone."""

    def __init__(self, settings: Mapping[str, Any], name: str) -> None:
        try:
            self._settings = _Transforms.model_validate(settings)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, ("image_transforms", *first["loc"])))
            raise ConfigError(f"{name}: {field}: {first['msg']}.") from None
        used = {label: tf for label, tf in self._settings.tfs.items() if tf.weight}
        self._weights = np.array([transform.weight for transform in used.values()])
        self._steps = [
            _steps(transform, f"{name}: image_transforms.tfs.{label}")
            for label, transform in used.items()
        ]

    @classmethod
    def of(cls, settings: Mapping[str, Any] | None, name: str) -> "Augmentation | None":
        """The augmentation that an entry asks for, if it asks for one."""
        if settings and "enable" not in settings:
            warn(f'{name}: image_transforms lacks "enable": true, so none is applied.')
        if not settings or settings.get("enable", False) is False:
            return None
        augmentation = cls(settings, name)
        return augmentation if augmentation._settings.enable and augmentation._steps else None

    def apply(self, pixels: Pixels, key: Sequence[int]) -> Pixels:
        """`pixels` after the changes that `key` selects: the same ones for any image."""
        random = np.random.default_rng(key)
        count = min(self._settings.max_num_transforms, len(self._steps))
        odds = self._weights / self._weights.sum()
        chosen = random.choice(len(odds), count, replace=False, p=odds)
        image = Image.fromarray(pixels)
        for number in random.permutation(chosen) if self._settings.random_order else sorted(chosen):
            for change, low, high in self._steps[number]:
                image = change(image, random.uniform(low, high))
        return np.asarray(image)


def _steps(transform: _Transform, place: str) -> list[tuple[_Change, float, float]]:
    """Each change of `transform`, with the range of its amount."""
    steps: list[tuple[_Change, float, float]] = []
    for keyword, value in sorted(transform.kwargs.items()):
        if keyword not in _KEYWORDS[transform.type]:
            takes = listing(_KEYWORDS[transform.type]) or "no kwargs"
            raise ConfigError(f"{place}: {transform.type} takes {takes}, not {keyword!r}.")
        if keyword == "translate":
            across, down = map(abs, value if isinstance(value, tuple) else (value, value))
            steps += [(_shift_across, -across, across), (_shift_down, -down, down)]
            continue
        change, neutral = _CHANGES[keyword]
        low, high = value if isinstance(value, tuple) else (neutral - value, neutral + value)
        if low > high:
            raise ConfigError(f"{place}: {keyword} needs [low, high], or one positive number.")
        steps.append((change, max(low, 0) if neutral else low, high))
    return steps

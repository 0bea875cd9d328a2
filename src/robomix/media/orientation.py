"""Turning an image upright, and putting its colours in RGB order."""

import numpy as np

from robomix.media.resize import Pixels, Size


def corrected(image: Pixels, rotate: int, *, is_bgr: bool) -> Pixels:
    """`image` turned clockwise by `rotate` degrees, a multiple of 90, and as RGB."""
    turned = np.rot90(image, -rotate // 90)
    return np.ascontiguousarray(turned[..., ::-1] if is_bgr else turned)


def turned_size(size: Size, rotate: int) -> Size:
    """The height and width of an image of `size` once it is turned by `rotate` degrees."""
    return (size[1], size[0]) if rotate % 180 else size

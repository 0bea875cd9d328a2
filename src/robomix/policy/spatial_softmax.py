"""An image encoder that keeps positions: it finds points in an image, and gives their coordinates.

Coordinates change smoothly as an object moves, so the network can learn from them where things are
in a few hundred demonstrations. The idea is from Levine et al. (2016), "End-to-End Training of Deep
Visuomotor Policies".
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from robomix.policy.backbone import Views

# Checkpoints depend on all of these constants.
_POINTS = 24
# For each image: the row and the column of each point, and the mean colour.
IMAGE_FEATURES = 2 * _POINTS + 3
# The side of one cell of the last feature map, in pixels.
_CELL = 8
# Cropping removes a cell's width from each side length, but no more than this share of it.
_LARGEST_MARGIN = 1 / 12
# Without this factor on the logits, all points would start in the middle of every image.
_SHARPNESS = 3


class SpatialSoftmax(nn.Module):
    """Encodes each image as the coordinates of its points, and its mean colour."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *_convolution(3, 16, kernel=4, stride=4, padding=0),
            *_convolution(16, 32, kernel=4, stride=2, padding=1),
            *_convolution(32, 32, kernel=3, stride=1, padding=1),
        )
        # For each point and cell: how likely the point is in the cell, and its place within it.
        self.maps = nn.Conv2d(32, 3 * _POINTS, 1)

    def forward(self, views: Views) -> Tensor:
        """Compute (real images, `IMAGE_FEATURES`) values. An edge of an image is at -2 or 2."""
        pixels, shifts = _cropped(views)
        # The normalization would remove the mean colour anyway, but it would then magnify the
        # rounding errors of a plain image.
        colour = pixels.mean(dim=(2, 3))
        maps = self.maps(self.features(pixels.sub_(colour[:, :, None, None])))
        # bfloat16 has too few digits for a coordinate.
        with torch.autocast(maps.device.type, enabled=False):
            # Adding the shifts undoes the crop. So a random crop makes the convolutions treat every
            # pixel of a cell the same, and the points still agree with the state and the actions.
            rows, columns = (locate(maps.float()) + shifts[:, None]).unbind(dim=2)
        height, width = views.images.shape[1:3]
        return torch.cat([4 * rows / height, 4 * columns / width, colour], dim=1)


def locate(maps: Tensor) -> Tensor:
    """Find each point's expected row and column: (images, points, 2) pixels from the centre.

    `maps` is (images, 3 * points, rows, columns). Its thirds hold each cell's logit, and the
    point's offset from the middle of that cell along each axis, in quarters of a cell.
    """
    sizes = maps.shape[2:]
    logits, *offsets = maps.flatten(2).chunk(3, dim=1)
    cells = [torch.arange(size, device=maps.device) - (size - 1) / 2 for size in sizes]
    middles = torch.cartesian_prod(*cells).T
    weights = (_SHARPNESS * logits).softmax(dim=2)
    places = [middle + offset / 4 for middle, offset in zip(middles, offsets, strict=True)]
    return _CELL * torch.stack([(weights * place).sum(dim=2) for place in places], dim=2)


def _cropped(views: Views) -> tuple[Tensor, Tensor]:
    """Crop a margin off each image, at the place that `views.crops` gives.

    Returns:
        (images, 3, height, width) pixels in [-1, 1], and the (images, 2) rows and columns by which
            each crop lies off the centre.
    """
    count, *sizes, _ = views.images.shape
    margin = min(_CELL, int(min(sizes) * _LARGEST_MARGIN))
    tops, lefts = corners = (views.crops * margin).long().T
    windows = views.images.unfold(1, sizes[0] - margin, 1).unfold(2, sizes[1] - margin, 1)
    crops = windows[torch.arange(count, device=corners.device), tops, lefts]
    pixels = crops.contiguous().float().div_(127.5).sub_(1)
    # Normalizing a feature map needs more than one cell.
    if pixels.shape[3] < 2 * _CELL:
        pixels = functional.pad(pixels, (0, _CELL))
    return pixels, corners.T - margin // 2


def _convolution(
    inputs: int, outputs: int, *, kernel: int, stride: int, padding: int
) -> list[nn.Module]:
    # Each channel is normalized within its image, which makes a small object stand out from a large
    # background. Batch norm would make a sample's loss depend on its neighbours in the batch.
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return [convolution, nn.GroupNorm(outputs, outputs), nn.ReLU(inplace=True)]

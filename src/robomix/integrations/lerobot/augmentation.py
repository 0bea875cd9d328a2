"""LeRobot's `--dataset.image_transforms`, applied to the stream's training batches.

LeRobot's own classes draw and apply the transforms. They see each image without its black bars, and
their seeds follow from the stream's positions, so a resumed run sees the same images.
"""

import multiprocessing
import os
import re
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import draccus
import numpy as np
import torch
from lerobot import transforms
from torch import Tensor

from robomix.base.errors import ConfigError
from robomix.integrations.camera_sizes import Box, ImageBoxes
from robomix.media import Size
from robomix.mixture import Mixture
from robomix.storage import Json
from robomix.stream import Batch
from robomix.torch import to_device

OPTION = "--dataset.image_transforms"
# The names of torchvision's and LeRobot's transforms that move an image's content.
_GEOMETRIC = re.compile("Affine|Aug|Crop|Elastic|Flip|Pad|Perspective|Rotation|Zoom")

Pending = Callable[[], Batch]
"""Waits for a batch's augmentation, and returns that batch."""


class _Image(NamedTuple):
    """One camera of one sample. All of its time steps get the same transforms."""

    row: int
    slot: int
    box: Box
    seed: int


def transform_problems(config: Any) -> Iterator[str]:
    """Yield the reason why LeRobot cannot build the transforms of `config`, if there is one."""
    if not config.enable:
        return
    try:
        transforms.ImageTransforms(config)
    except (TypeError, ValueError) as error:
        yield f"LeRobot cannot build {OPTION}: {error}"


def geometric_options(config: Any) -> list[str]:
    """The options of those transforms in use that rotate, shift, flip or crop an image."""
    used = config.tfs.items() if config.enable else ()
    return [
        f"{OPTION}.tfs.{name}"
        for name, chosen in used
        if chosen.weight > 0 and _GEOMETRIC.search(chosen.type)
    ]


class Augmentation(ExitStack):
    """Augments the colour images of training batches. Its workers end with the `with` block.

    Args:
        cfg: LeRobot's train config.
        mixture: the mixture that the batches come from.
        image_size: the (height, width) of a batch's images, with their bars.
        device: the policy's device, on which the backend "gpu" works.
    """

    def __init__(self, cfg: Any, mixture: Mixture, image_size: Size, device: torch.device) -> None:
        super().__init__()
        config = self._config = cfg.dataset.image_transforms
        self._seed, self._device, self._workers = cfg.seed or 0, device, cfg.num_workers
        self._entries = {entry.name: entry for entry in mixture.robots}
        self._boxes = ImageBoxes(image_size)
        self._batched: Any = None
        self._pool: ProcessPoolExecutor | None = None
        if config.enable and getattr(config, "backend", None) == "gpu":
            self._batched = transforms.BatchedImageTransforms(
                config, chunk_size=config.gpu_chunk_size, compile_model=config.gpu_compile
            )
        elif config.enable and self._workers:
            # Some transforms draw from torch's global generator, so threads cannot share the work.
            context = multiprocessing.get_context(cfg.dataloader_multiprocessing_context)
            pool = ProcessPoolExecutor(self._workers, context, initializer=_start_worker)
            self._pool = self.enter_context(pool)

    def start(self, batch: Batch) -> Pending:
        """Begin to augment `batch`, which is left unchanged. Workers do so in the background."""
        if not self._config.enable:
            return lambda: batch
        if self._batched:
            return lambda: _with_images(batch, self._on_device(batch))
        images, pixels = self._images(batch), torch.from_numpy(batch["images"])
        jobs: list[Future[None]] = []
        if self._pool:
            # This copies the pixels, and the workers change the copy in place.
            pixels = pixels.clone().share_memory_()
            shares = (images[first :: self._workers] for first in range(self._workers))
            jobs = [self._pool.submit(_transform, self._config, pixels, part) for part in shares]
        else:
            pixels = pixels.clone()
            _transform(self._config, pixels, images)

        def finish() -> Batch:
            for job in jobs:
                job.result()
            return _with_images(batch, pixels)

        return finish

    def _images(self, batch: Batch) -> list[_Image]:
        """List the robots' colour images. Masked cameras and depth are left out."""
        images = []
        # A VQA row has no actions, and travels under a robot's name.
        is_shown = batch["image_mask"] & ~batch["action_is_pad"].all(axis=1, keepdims=True)
        for row, slot in np.argwhere(is_shown).tolist():
            entry = self._entries[batch["dataset"][row]]
            if entry.cameras[slot] in entry.info.non_colour:
                continue
            key = np.random.SeedSequence([self._seed, int(batch["position"][row]), slot])
            seed = int(key.generate_state(1)[0])
            images.append(_Image(row, slot, self._boxes.of(entry, slot), seed))
        return images

    def _on_device(self, batch: Batch) -> Tensor:
        """Transform all images of one slot and size in one call, with the seed of the first."""
        pixels = to_device(batch["images"], self._device).clone()
        groups: dict[tuple[int, Box], list[_Image]] = defaultdict(list)
        for image in self._images(batch):
            groups[image.slot, image.box].append(image)
        for (slot, box), images in groups.items():
            shown = pixels[:, :, slot, box.rows, box.columns].movedim(-1, -3)
            rows = [image.row for image in images]
            generator = torch.Generator(self._device).manual_seed(images[0].seed)
            given = shown[rows].contiguous()
            shown[rows] = _of_same_size(self._batched(given, generator=generator), given)
        return pixels


def stored_transforms(config: Any) -> Json | None:
    """The `--dataset.image_transforms` of a run as JSON, or None if they are off."""
    return draccus.encode(config) if config.enable else None


def replay(batch: Batch, stored: Json, seed: int, mixture: Mixture, image_size: Size) -> Batch:
    """Augment a stream's batch as a run with these `stored_transforms` and this seed did."""
    config = draccus.decode(transforms.ImageTransformsConfig, stored)
    cfg = SimpleNamespace(
        dataset=SimpleNamespace(image_transforms=config), seed=seed, num_workers=0
    )
    with Augmentation(cfg, mixture, image_size, torch.device("cpu")) as augmentation:
        augmented = augmentation.start(batch)()
    return cast(Batch, {**augmented, "images": np.asarray(augmented["images"])})


def _with_images(batch: Batch, pixels: Tensor) -> Batch:
    return cast(Batch, {**batch, "images": pixels})


def _transform(config: Any, pixels: Tensor, images: list[_Image]) -> None:
    """Transform `images` within the (batch, steps, slots, height, width, 3) `pixels`, in place."""
    transform = transforms.ImageTransforms(config)
    # In LeRobot 0.6, LeRobot's own kinds leave bytes unchanged, except for SharpnessJitter.
    kinds = {chosen.type for chosen in config.tfs.values()} - {"SharpnessJitter"}
    needs_floats = not hasattr(config, "backend") and bool(kinds & {*dir(transforms.transforms)})
    with torch.random.fork_rng([]):
        for row, slot, box, seed in images:
            # `torch.manual_seed` would also reseed the GPU's generator, which the policy uses.
            torch.default_generator.manual_seed(seed)
            shown = pixels[row, :, slot, box.rows, box.columns].movedim(-1, -3)
            if needs_floats:
                result = (255 * transform(shown.contiguous() / 255)).round().clamp(0, 255)
            else:
                result = transform(shown.contiguous())
            shown.copy_(_of_same_size(result, shown))


def _of_same_size(result: Tensor, given: Tensor) -> Tensor:
    if result.shape != given.shape:
        before, after = ("x".join(map(str, tensor.shape[-2:])) for tensor in (given, result))
        raise ConfigError(
            f"{OPTION} turns an image of {before} pixels into one of {after}, but all images of a "
            "run need one size. Remove that transform, and choose the size with --image-size. "
            "RandomAffine with a `scale` zooms without changing the size."
        )
    return result


def _start_worker() -> None:
    """Use one thread, leave Ctrl-C to the trainer, and end if the trainer is killed."""
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def end_with_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()

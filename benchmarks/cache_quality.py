"""Does a policy learn as well from the video cache? python -m benchmarks.cache_quality

A small convolutional policy learns dobot_cr5's next 16 joint positions from one image of 224 x 224.
It gets no state, so whatever it knows about the arm comes from the pixels, and any harm from the
cache should show.

Each seed decides the split, the first weights and the order, and trains twice: on decoded video and
on the video cache. Decoded video is read from the exact cache, which has the same pixels. Both runs
are validated on all decoded frames of the held-out episodes, which are two of ten. The baseline is
the best policy without images, which always predicts the median of the training chunks.
"""

import os
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import robomix
from benchmarks.generated import scratch
from benchmarks.measure import SHARED, Row, publish
from robomix.torch import to_tensors

SEEDS = (0, 1, 2)
CHUNK_SIZE, BATCH_SIZE, STEPS = 16, 32, 600
DOBOT = {
    "root": SHARED / "datasets/dobot_cr5",
    "episodes": list(range(10)),
    "data_features_name_mapping": {"actions": "observation.state", "state": []},
}
STORAGES = {"decoded video": "exact", "the video cache": "video"}


class ImagePolicy(nn.Module):
    def __init__(self, action_dim: int) -> None:
        super().__init__()
        layers = []
        for inputs, outputs, kernel, stride in ((3, 16, 4, 4), (16, 16, 4, 4), (16, 32, 2, 2)):
            convolution = nn.Conv2d(inputs, outputs, kernel, stride)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        layers += [nn.Flatten(), nn.Linear(32 * 7 * 7, 256), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(256, CHUNK_SIZE * action_dim))

    def forward(self, images: Tensor) -> Tensor:
        pixels = images[:, 0].permute(0, 3, 1, 2).float()
        return self.layers(pixels).unflatten(1, (CHUNK_SIZE, -1))


def errors(predicted: Tensor, batch: dict) -> Tensor:
    """The absolute error of each value of the steps that are not padding."""
    return (predicted - batch["actions"])[~batch["action_is_pad"]].abs()


def trained(mixture: robomix.Mixture, bundle: robomix.Bundle, seed: int) -> ImagePolicy:
    torch.manual_seed(seed)
    policy = ImagePolicy(bundle.action_dim)
    optimizer = torch.optim.AdamW(policy.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=STEPS)
    stream = robomix.Stream(mixture, bundle, BATCH_SIZE, seed, workers=0)
    for batch in map(to_tensors, islice(stream, STEPS)):
        optimizer.zero_grad()
        errors(policy(batch["images"]), batch).mean().backward()
        optimizer.step()
        schedule.step()
    return policy.eval()


def losses(folder: Path, seed: int) -> list[float]:
    """The held-out L1 loss after training from each of `STORAGES`, and then the baseline's."""
    config = {"datasets": [DOBOT], "val_split_ratio": 0.2}
    policies = []
    for storage in STORAGES.values():
        os.environ["ROBOMIX_CACHE"] = str(folder / storage)
        mixture = robomix.Mixture.open(config, CHUNK_SIZE, seed)
        bundle = robomix.fit(mixture, total_chunks=2000, vocab_size=512, scale=10)
        robomix.cache(mixture, storage=storage)
        policies.append(trained(mixture, bundle, seed))
    every_frame = robomix.Stream(mixture, bundle, mixture.robots[0].train.frames, image_size=None)
    median = to_tensors(next(every_frame))["actions"].median(dim=0).values
    policies.append(lambda _: median)
    os.environ["ROBOMIX_CACHE"] = str(folder / "exact")
    held_out = list(map(to_tensors, robomix.Stream.validation(mixture, bundle, workers=0)))
    with torch.no_grad():
        found = ([errors(policy(b["images"]), b) for b in held_out] for policy in policies)
        return [torch.cat(by_batch).mean().item() for by_batch in found]


def run() -> list[Row]:
    os.environ.pop("ROBOMIX_VIDEO_CACHE", None)
    with scratch(gib=1) as folder:
        by_side = np.transpose([losses(folder, seed) for seed in SEEDS])
    return [
        Row(
            f"Held-out L1 loss, trained on {side}",
            f"{values.mean():.4f} (" + ", ".join(f"{loss:.4f}" for loss in values) + ")",
            result=", ".join(f"{change:+.1%}" for change in values / by_side[0] - 1),
        )
        for side, values in zip([*STORAGES, "no images"], by_side, strict=True)
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", robomix.RobomixWarning)
    publish("cache_quality", run())

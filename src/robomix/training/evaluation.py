"""One pass of a policy over the held-out episodes."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn

from robomix.bundle import Bundle
from robomix.config import MixtureSource
from robomix.errors import ConfigError
from robomix.mixture import Mixture
from robomix.policy import Batch
from robomix.stream import ValidationPass
from robomix.training.checkpoints import Checkpoint, load_checkpoint
from robomix.training.distributed import Ranks, make_accelerator, seed_for
from robomix.training.policies import policy_input, sample_metrics
from robomix.training.run_folder import Which
from robomix.training.settings import TrainSettings
from robomix.validation import Validation


def validate(
    run: str | Path | Checkpoint,
    which: Which = "best",
    *,
    mixture: MixtureSource | Mixture | None = None,
    max_per_dataset: int | None = None,
) -> Validation:
    """Measure a run's checkpoint on all held-out samples of its mixture.

    The aggregates are weighted by the shares that its last sample was drawn by.

    Give `mixture` if the run's file has moved, or if it was built in Python. For a policy of your
    own, pass what `load_checkpoint` returned as `run`.

    >>> validate("run", "last", max_per_dataset=1000).result()["Validation/L1 Loss"]
    """
    checkpoint = run if isinstance(run, Checkpoint) else load_checkpoint(run, which)
    settings = checkpoint.settings
    source = mixture or checkpoint.mixture
    if source is None:
        raise ConfigError("This run's mixture was built in Python. Pass it again, as mixture=...")
    opened = open_mixture(source, settings)
    checkpoint.bundle.require_match(opened)
    accelerator = make_accelerator(settings.model_copy(update={"mixed_precision": "no"}))
    batches = validation_pass(
        opened, checkpoint.bundle, settings, accelerator, max_per_dataset, checkpoint.cameras
    )
    shares = opened.shares_before(checkpoint.position)
    with Ranks(accelerator) as ranks:
        policy = checkpoint.policy.to(accelerator.device)
        return evaluate(policy, batches, shares, accelerator.device, ranks)


def open_mixture(source: MixtureSource | Mixture, settings: TrainSettings) -> Mixture:
    """The mixture as a run with these settings sees it. One that is open already stays as it is."""
    if isinstance(source, Mixture):
        return source
    return Mixture.open(
        source, chunk_size=settings.chunk_size, seed=settings.seed, skip_broken=settings.skip_broken
    )


def validation_pass(
    mixture: Mixture,
    bundle: Bundle,
    settings: TrainSettings,
    accelerator: Accelerator,
    max_per_dataset: int | None,
    cameras: int,
) -> ValidationPass:
    """This rank's part of the held-out samples, in batches as large as those it trains on."""
    ranks = accelerator.num_processes
    return ValidationPass(
        mixture,
        bundle,
        batch_size=max(1, settings.batch_size // (ranks * settings.accumulation)),
        max_per_dataset=max_per_dataset,
        rank=accelerator.process_index,
        world_size=ranks,
        workers=settings.workers,
        image_size=settings.frame_size,
        min_cameras=cameras,
        cache=settings.cache,
    )


def evaluate(
    policy: nn.Module,
    batches: Iterable[Batch],
    shares: Mapping[str, float],
    device: torch.device,
    ranks: Ranks,
) -> Validation:
    """Every rank measures its batches in full precision, and gets the merged result."""
    own = _measure_all(policy, batches, Validation(shares), device)
    merged = Validation(shares)
    for state in ranks.gather(own.state_dict()):
        merged.merge(state)
    return merged


@torch.no_grad()
def _measure_all(
    policy: nn.Module, batches: Iterable[Batch], validation: Validation, device: torch.device
) -> Validation:
    was_training = policy.training
    policy.eval()
    # For policies that draw from torch's generator instead of the samples' seeds.
    torch.manual_seed(0)
    for batch in batches:
        seeds = map(seed_for, batch["dataset"], batch["episode"], batch["frame"])
        metrics, masks = sample_metrics(policy(policy_input(policy, batch, seeds, device)), batch)
        validation.add(batch["dataset"], metrics, episodes=batch["episode"], masks=masks)
    policy.train(was_training)
    return validation

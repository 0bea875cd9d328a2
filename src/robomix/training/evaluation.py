"""One pass of a policy over the held-out episodes."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from accelerate import Accelerator
from torch import nn

from robomix.base.errors import ConfigError, DataError
from robomix.bundle import Bundle, Head, MixtureRecord
from robomix.mixture import Mixture, RobotEntry
from robomix.mixture.config import MixtureSource
from robomix.policy import Batch
from robomix.reports.validation import L1_METRICS, POLICY, Breakdown, DatasetErrors, Validation
from robomix.stream import ValidationPass
from robomix.training.checkpoints import (
    VALIDATION_VERSION,
    Checkpoint,
    ValidationRecord,
)
from robomix.training.distributed import Ranks, make_accelerator, seed_for
from robomix.training.policies import measure, policy_input, sample_metrics
from robomix.training.run_mixture import open_for_checkpoint
from robomix.training.settings import TrainSettings
from robomix.transforms import Floats, Ints


class Evaluation(Validation):
    """A `Validation` that also has the two baselines, and the errors by joint and by step."""

    def __init__(self, mixture: Mixture, bundle: Bundle, position: int) -> None:
        """Weight the datasets by the shares in force just before stream `position`."""
        self.shares = mixture.shares_before(position)
        super().__init__(self.shares)
        self._mixture = mixture
        self._robots = {entry.name: entry for entry in mixture.robots}
        self._bundle = bundle
        self._breakdown = Breakdown()

    def errors(self) -> list[DatasetErrors]:
        """The errors of each robot dataset that has held-out samples, by joint and by step.

        The list is empty if the policy reports no L1 Loss.
        """
        joints = {name: entry.action_labels for name, entry in self._robots.items()}
        return self._breakdown.records(self, joints)

    def record(self, step: int) -> ValidationRecord:
        """The content of `validation.json` for the checkpoint of `step`."""
        return {
            "format_version": VALIDATION_VERSION,
            "step": step,
            "mixture": MixtureRecord.of(self._mixture).model_dump(mode="json"),
            "shares": dict(self.shares),
            "sums": dict(self.state_dict()),
            "datasets": self.errors(),
        }

    @torch.no_grad()
    def run(
        self, policy: nn.Module, batches: Iterable[Batch], device: torch.device, ranks: Ranks
    ) -> None:
        """Measure this rank's batches in full precision, and merge the results of all ranks."""
        local = Validation(self.shares)
        breakdown = Breakdown()
        policy.eval()
        # For policies that draw from torch's generator instead of the samples' seeds.
        torch.manual_seed(0)
        for batch in batches:
            given = policy_input(policy, batch, validation_seeds(batch), device)
            output, predicted = measure(policy, given, self._mixture.features)
            metrics, masks = sample_metrics(output, batch)
            local.add(batch["dataset"], metrics, episodes=batch["episode"], masks=masks)
            if L1_METRICS[POLICY] in metrics:
                steps = getattr(policy, "predicted_steps", slice(None))
                self._add_errors(batch, predicted, steps, local, breakdown)
        for state, errors in ranks.gather((local.state_dict(), breakdown)):
            self.merge(state)
            self._breakdown.merge(errors)

    def _add_errors(
        self,
        batch: Batch,
        predicted: Floats | None,
        steps: slice,
        validation: Validation,
        breakdown: Breakdown,
    ) -> None:
        """Add the L1 errors of the baselines, and of the normalized `predicted` chunks if any.

        Only the `steps` of a chunk that the policy predicts are measured, for the baselines too.
        """
        samples = defaultdict(list)
        for index, name in enumerate(batch["dataset"]):
            if name in self._robots:
                samples[name].append(index)
        for name, indices in samples.items():
            entry = self._robots[name]
            head = self._bundle.head(name)
            episodes = batch["episode"][indices]
            rows = entry.rows_at(episodes, batch["frame"][indices])
            actions, is_outside = entry.chunks(rows)
            is_pad = np.ones_like(is_outside)
            is_pad[:, steps] = is_outside[:, steps]
            # Each guess, normalized and in robot units.
            guesses = {
                predictor: (head.actions.normalize(guess), guess)
                for predictor, guess in self._baselines(entry, rows).items()
            }
            if predicted is not None:
                guesses[POLICY] = robot_chunks(predicted[indices], actions, head, name)
            targets = head.actions.normalize(actions)
            l1 = {}
            for predictor, (normalized, in_units) in guesses.items():
                errors = head.actions.taken(abs(normalized - targets)), abs(in_units - actions)
                l1[L1_METRICS[predictor]] = breakdown.add(
                    name, predictor, episodes, is_pad, *errors
                )
            l1.pop(L1_METRICS[POLICY], None)  # The policy reports its own.
            validation.add([name] * len(indices), l1, episodes=episodes)

    def _baselines(self, entry: RobotEntry, rows: Ints) -> dict[str, Floats]:
        """Each baseline's prediction in robot units. It broadcasts to `(n, chunk, dims)`."""
        mean = self._bundle.member_stats[entry.name]["actions"]["mean"]
        return {"hold": entry.previous_actions(rows), "mean": np.array(mean)}


def robot_chunks(
    predicted: Floats, recorded: Floats, head: Head, name: str
) -> tuple[Floats, Floats]:
    """Check a policy's padded chunks for the dataset `name` against the `recorded` ones' shape.

    Returns:
        The chunks without their padding, normalized and in robot units.
    """
    chunks = predicted[..., : head.action_dim]
    _require_chunks(chunks, (*recorded.shape[:2], head.action_dim), name)
    return chunks, head.actions.unnormalize(chunks)


def _require_chunks(chunks: Floats, shape: tuple[int, ...], name: str) -> None:
    if chunks.shape != shape:
        raise ConfigError(
            f"The policy's sample_actions gave the shape {chunks.shape} for {name}. It must "
            f"return (batch, chunk, dims), which is {shape} here.",
            dataset=name,
        )
    if not np.isfinite(chunks).all():
        raise DataError(
            f"The policy's actions for {name} are not finite, so training has diverged. Use an "
            "earlier checkpoint, or train with a lower optimizer.learning_rate.",
            dataset=name,
            kind="not_finite",
        )


def validation_seeds(batch: Batch) -> list[int]:
    """The noise seed of each sample. It is the same for every checkpoint, batch size and rank."""
    return list(map(seed_for, batch["dataset"], batch["episode"], batch["frame"]))


def measure_held_out(
    checkpoint: Checkpoint, mixture: MixtureSource | Mixture | None, max_per_dataset: int | None
) -> Evaluation:
    """Measure a checkpoint on the held-out samples, as `validate` describes."""
    settings = checkpoint.settings
    opened = open_for_checkpoint(checkpoint, mixture)
    accelerator = make_accelerator(settings.model_copy(update={"mixed_precision": "no"}))
    batches = validation_pass(
        opened, checkpoint.bundle, settings, accelerator, max_per_dataset, checkpoint.cameras
    )
    evaluation = Evaluation(opened, checkpoint.bundle, checkpoint.position)
    with Ranks(accelerator) as ranks:
        evaluation.run(checkpoint.policy.to(accelerator.device), batches, accelerator.device, ranks)
    return evaluation


def rank_batch_size(settings: TrainSettings, ranks: int) -> int:
    """The number of samples that one of this many ranks trains on at a time."""
    return max(1, settings.batch_size // (ranks * settings.accumulation))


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
        batch_size=rank_batch_size(settings, ranks),
        max_per_dataset=max_per_dataset,
        rank=accelerator.process_index,
        world_size=ranks,
        workers=settings.workers,
        image_size=settings.frame_size,
        min_cameras=cameras,
        cache=settings.cache,
    )

"""The loss of a trained policy on each frame of whole episodes, and its chunk at one frame."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robomix.base import limits, progress
from robomix.base.errors import ConfigError, DataError, listing
from robomix.mixture import Mixture, RobotEntry
from robomix.mixture.config import MixtureConfig, MixtureSource
from robomix.policy import Batch
from robomix.runs import (
    EpisodeLosses,
    EpisodeLossWriter,
    FrameLosses,
    find_mixture_copy,
    read_mixture_copy,
)
from robomix.stream import RowPass
from robomix.training.checkpoints import Checkpoint, load_checkpoint
from robomix.training.distributed import Ranks, make_accelerator
from robomix.training.evaluation import rank_batch_size, robot_chunks, validation_seeds
from robomix.training.policies import measure, policy_input, sample_metrics
from robomix.training.run_mixture import open_for_checkpoint
from robomix.transforms import Floats, Ints


def measure_episodes(
    checkpoint: Checkpoint,
    mixture: MixtureSource | Mixture | None,
    datasets: Sequence[str] | None,
    stride: int,
    out: Path | None,
) -> EpisodeLosses:
    """Measure the loss along all episodes and store it with the run, as `validate` describes."""
    stride = limits.whole_number("stride", stride, 1, 2**31)
    opened = open_for_checkpoint(checkpoint, mixture)
    names = dict.fromkeys([entry.name for entry in opened.robots] if datasets is None else datasets)
    rows = {name: _sample_rows(_robot(opened, name), stride) for name in names}
    # A pass reads the datasets in the mixture's order.
    rows = {name: rows[name] for name in opened.names if len(rows.get(name, ()))}
    if not rows:
        raise ConfigError("No dataset with samples is chosen. Name one, or leave out the choice.")
    accelerator = make_accelerator(checkpoint.settings.model_copy(update={"mixed_precision": "no"}))
    policy, device = checkpoint.policy.to(accelerator.device).eval(), accelerator.device
    batches = _row_pass(
        checkpoint, opened, rows, accelerator.process_index, accelerator.num_processes
    )
    with Ranks(accelerator) as ranks:
        start = partial(EpisodeLossWriter, checkpoint.folder, checkpoint.step, opened, [*rows], out)
        writer = ranks.on_main(start)
        tracked = progress.track(batches, "Measuring episodes", len(batches))
        losses = np.concatenate(ranks.gather(_losses_of(policy, tracked, device)))

        def write() -> EpisodeLosses:
            ends = np.cumsum([len(chosen) for chosen in rows.values()])
            for name, values in zip(rows, np.split(losses, ends[:-1]), strict=True):
                writer.add(_robot(opened, name), rows[name], values)
            return writer.finish()

        return ranks.on_main(write)


class Prediction(NamedTuple):
    """A policy's chunk at one frame, and the recorded one.

    Both are in robot units, as `Mixture.chunks` gives them.

    Attributes:
        labels: the name of each dimension.
        predicted: `(chunk, dims)`, or None if the policy cannot sample actions.
        recorded: `(chunk, dims)`.
        is_pad: `(chunk,)`, true for steps outside the episode.
        frames: `(chunk,)`, the recorded frame at each step.
        loss: the loss of this sample.
    """

    labels: list[str]
    predicted: Floats | None
    recorded: Floats
    is_pad: NDArray[np.bool_]
    frames: Ints
    loss: float


class RunPredictor:
    """A run's policy together with the data that it was trained on. It is thread-safe.

    >>> predictor = RunPredictor.load("run")
    >>> frames, losses = predictor.losses("lab/fold", episode=3)
    >>> predictor.predict("lab/fold", 3, frames[losses.argmax()]).predicted

    Attributes:
        step: the step of the checkpoint.
        mixture: the mixture as the run had it.
    """

    def __init__(self, checkpoint: Checkpoint, trusted: MixtureConfig | None = None) -> None:
        self.step = checkpoint.step
        copy = find_mixture_copy(checkpoint.folder)
        source = read_mixture_copy(copy, trusted) if copy and trusted else trusted
        self.mixture = open_for_checkpoint(checkpoint, source)
        self._checkpoint = checkpoint
        settings = checkpoint.settings.model_copy(update={"mixed_precision": "no"})
        self._device = make_accelerator(settings).device
        self._policy = checkpoint.policy.to(self._device).eval()
        self._lock = threading.Lock()

    @classmethod
    def load(
        cls, run: str | Path, trusted: MixtureConfig | None = None, *, trust_factory: bool = False
    ) -> "RunPredictor":
        """Load a run's best checkpoint, or the last one of `robomix launch lerobot`.

        Args:
            run: the folder of a run, or of one checkpoint.
            trusted: as for `TrainedRun.open`. It also stands in for the mixture of a run that has
                no copy of it.
            trust_factory: as for `load_checkpoint`.
        """
        return cls(load_checkpoint(run, trust_factory=trust_factory), trusted)

    def losses(self, dataset: str, episode: int, stride: int = 1) -> FrameLosses:
        """The loss at every `stride`-th sample of an episode, as `validate` would measure it."""
        entry = self._with_episode(dataset, episode)
        rows = _sample_rows(entry, limits.whole_number("stride", stride, 1, 2**31), episode)
        with self._lock:
            losses = _losses_of(self._policy, self._read(dataset, rows), self._device)
        return FrameLosses(entry.locate(rows)[1], losses)

    def losses_at(self, dataset: str, episode: int, frames: Sequence[int]) -> NDArray[np.float32]:
        """The loss of the sample at each of these recorded frames, without augmentation."""
        rows = _rows_of_frames(self._with_episode(dataset, episode), episode, frames)
        with self._lock:
            return _losses_of(self._policy, self._read(dataset, rows), self._device)

    def predict(self, dataset: str, episode: int, frame: int) -> Prediction:
        """Predict the chunk that starts at a frame, which is numbered as it was recorded."""
        entry = self._with_episode(dataset, episode)
        rows = _rows_of_frames(entry, episode, [frame])
        with self._lock, torch.no_grad():
            [batch] = self._read(dataset, rows)
            [loss] = _losses_of(self._policy, [batch], self._device).tolist()
            given = policy_input(self._policy, batch, validation_seeds(batch), self._device)
            _, chunks = measure(self._policy, given, self.mixture.features)
        recorded, is_pad = entry.chunks(rows)
        head = self._checkpoint.bundle.head(dataset)
        steps = entry.rows_around(rows, self.mixture.features.actions.offsets).values[0]
        return Prediction(
            labels=list(entry.action_labels),
            predicted=None
            if chunks is None
            else robot_chunks(chunks, recorded, head, dataset)[1][0],
            recorded=recorded[0],
            is_pad=is_pad[0],
            frames=entry.locate(steps)[1],
            loss=loss,
        )

    def _with_episode(self, dataset: str, episode: int) -> RobotEntry:
        entry = _robot(self.mixture, dataset)
        if episode not in entry.whole.episodes:
            raise ConfigError(
                f"{dataset}: the run did not use episode {episode!r}. Choose one of "
                f"{listing(entry.whole.episodes.tolist())}.",
                dataset=dataset,
            )
        return entry

    def _read(self, dataset: str, rows: Ints) -> RowPass:
        settings = self._checkpoint.settings.model_copy(update={"workers": 0, "cache": None})
        return _row_pass(
            replace(self._checkpoint, settings=settings), self.mixture, {dataset: rows}
        )


def _robot(mixture: Mixture, name: str) -> RobotEntry:
    entry = mixture.entry(name)
    if not isinstance(entry, RobotEntry):
        raise ConfigError(f"{name} is a VQA entry, which has no episodes. Choose a robot dataset.")
    return entry


def _rows_of_frames(entry: RobotEntry, episode: int, frames: Sequence[int]) -> Ints:
    whole = entry.whole.subset(entry.whole.episodes == episode)
    rows = whole.rows(np.arange(whole.frames))
    recorded = entry.locate(rows)[1]
    if absent := np.setdiff1d(frames, recorded).tolist():
        raise ConfigError(
            f"{entry.name}: the run has no frame {listing(absent)} in episode {episode}. It is "
            "past the end, or a trim or a transform removed it. Choose another frame.",
            dataset=entry.name,
            episode=episode,
        )
    return rows[recorded.searchsorted(frames)]


def _sample_rows(entry: RobotEntry, stride: int, episode: int | None = None) -> Ints:
    """The rows of every `stride`-th sample of each episode, or of one, starting with its first.

    The samples are those that validation would take if the episodes were held out.
    """
    episodes = entry.whole.episodes
    chosen = np.ones(len(episodes), bool) if episode is None else episodes == episode
    part = replace(entry, held_out=chosen).val
    taken = -(-part.counts // stride)
    # Each sample's number within its episode, and then within the part.
    within = stride * (np.arange(taken.sum()) - np.repeat(np.cumsum(taken) - taken, taken))
    return part.rows(within + np.repeat(np.cumsum(part.counts) - part.counts, taken))


def _row_pass(
    checkpoint: Checkpoint,
    mixture: Mixture,
    rows: Mapping[str, Ints],
    rank: int = 0,
    world_size: int = 1,
) -> RowPass:
    settings = checkpoint.settings
    return RowPass(
        mixture,
        checkpoint.bundle,
        rows,
        batch_size=rank_batch_size(settings, world_size),
        rank=rank,
        world_size=world_size,
        workers=settings.workers,
        image_size=settings.frame_size,
        min_cameras=checkpoint.cameras,
        cache=settings.cache,
    )


@torch.no_grad()
def _losses_of(
    policy: nn.Module, batches: Iterable[Batch], device: torch.device
) -> NDArray[np.float32]:
    """The loss of each sample of `batches`. It depends on no other sample."""
    found = [np.empty(0, np.float32)]
    for batch in batches:
        losses = _batch_losses(policy, batch, device).float().cpu().numpy()
        for row in np.flatnonzero(~np.isfinite(losses)).tolist():
            name, episode = batch["dataset"][row], int(batch["episode"][row])
            raise DataError(
                f"{name}: the loss is not finite at episode {episode}, frame "
                f"{batch['frame'][row]}. Run `robomix check` on the mixture. If it finds no "
                "problem, training has diverged, so use an earlier checkpoint.",
                dataset=name,
                episode=episode,
                kind="not_finite",
            )
        found.append(losses)
    return np.concatenate(found)


def _batch_losses(policy: nn.Module, batch: Batch, device: torch.device) -> Tensor:
    seeds = validation_seeds(batch)
    if sample_losses := getattr(policy, "sample_losses", None):
        return sample_losses(policy_input(policy, batch, seeds, device))

    def call(rows: slice) -> tuple[Tensor, bool]:
        """The losses of some rows, and whether the policy drew from torch's generator for them."""
        part = {key: values[rows] for key, values in batch.items()}
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seeds[rows][0])
            before = _generator_state(device)
            output = policy(policy_input(policy, part, seeds[rows], device))
            has_drawn = not torch.equal(before, _generator_state(device))
        return sample_metrics(output, part).values["Loss"], has_drawn

    losses, has_drawn = call(slice(None))
    # A policy that ignores the samples' seeds, or gives all one loss, gets each sample by itself.
    if len(seeds) > 1 and (has_drawn or bool((losses == losses[0]).all())):
        return torch.cat([call(slice(row, row + 1))[0] for row in range(len(seeds))])
    return losses


def _generator_state(device: torch.device) -> Tensor:
    on_device = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *on_device])

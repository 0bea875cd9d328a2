"""Logging the losses of `lerobot-train`: their means by dataset, and the spikes."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from statistics import fmean

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch import Tensor

from robomix.integrations.launching import Feed
from robomix.reports.validation import append_metrics, rewind_metrics
from robomix.runs import TRAINING_FILE, BatchLosses, LossLog
from robomix.stream import Batch

STEPS_PER_ROW = 10


class TrainingLog:
    """Collects one rank's losses, which stay on the device until a row is written."""

    def __init__(self, feed: Feed, *, is_main: bool) -> None:
        self._folder, self._is_main = feed.folder, is_main
        self._step = feed.step
        self._log = LossLog(feed.losses, len(feed.mixture.entries))
        # The batches that have been read but not trained on, and those since the last row.
        self._coming: deque[BatchLosses] = deque()
        self._trained: list[tuple[BatchLosses, dict[str, Tensor]]] = []
        if is_main:
            self._log.open(feed.folder, feed.step)
            rewind_metrics(feed.folder, feed.step, TRAINING_FILE)

    def following(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the stream's `batches`, and note their samples before VQA rows are renamed."""
        for batch in batches:
            self._coming.append(BatchLosses.of(batch))
            yield batch

    def add(self, loss: float, terms: dict[str, Tensor]) -> None:
        """Take the mean loss of the step just taken, and what `action_losses` has found for it."""
        # The error of the actions is all that is known of each sample's loss.
        renamed = {name.removeprefix("Action "): values for name, values in terms.items()}
        self._trained.append((self._coming.popleft()._replace(loss=loss), renamed))
        self._step += 1

    def close(self) -> None:
        """Log the last steps of a run that has failed, since their spikes may explain why.

        With several ranks they are lost, because waiting for a rank that has failed would hang.
        """
        if self._trained and PartialState().num_processes == 1:
            # A failed device or a full disk must not hide the error that ended the run.
            with suppress(RuntimeError, OSError):
                self.write(is_validation=False)

    def write(self, *, is_validation: bool) -> dict[str, float]:
        """Log the steps so far, and return the datasets' losses. All ranks must call this."""
        step = self._step
        trained, self._trained = self._trained, []
        tensors = [values for _, terms in trained for values in terms.values()]
        fetched = iter(torch.stack(tensors).cpu().numpy() if tensors else ())
        batches = [
            b._replace(terms={name: next(fetched) for name in terms}) for b, terms in trained
        ]
        by_step = list(zip(*gather_object([batches]), strict=True))
        for number, of_ranks in enumerate(by_step, start=step + 1 - len(by_step)):
            # Ranks that split one sample's sequence between them have the same batch.
            self._log.add(number, list({batch.position[0]: batch for batch in of_ranks}.values()))
        by_dataset = self._log.row(is_validation=is_validation)
        finite = [b.loss for of_ranks in by_step for b in of_ranks if np.isfinite(b.loss)]
        if self._is_main:
            mean = {"Training/Loss": fmean(finite)} if finite else {}
            append_metrics(self._folder, {"step": step, **mean, **by_dataset}, TRAINING_FILE)
        return by_dataset

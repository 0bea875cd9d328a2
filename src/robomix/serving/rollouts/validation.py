"""Rollouts as a part of a run's validation."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch

from robomix.serving import Policy
from robomix.serving.rollouts.results import RolloutReport
from robomix.serving.rollouts.rollout import Schedule, roll_out
from robomix.serving.rollouts.tasks import parse_tasks
from robomix.training import Checkpoint, RolloutSettings


class Scorer:
    """Plays the same episodes, with the same noise, for each checkpoint of a run."""

    def __init__(self, settings: RolloutSettings, device: torch.device) -> None:
        self._settings = settings
        self._device = device
        self._tasks = parse_tasks({"tasks": settings.tasks}, "rollouts")
        self._schedule = Schedule(**settings.model_dump(exclude={"tasks", "method", "temperature"}))

    def rehearse(self, checkpoint: Checkpoint) -> None:
        """Play one step of each task, so that a broken task stops the run before it trains."""
        schedule = replace(self._schedule, episodes=1, max_steps=1)
        roll_out(self._policy(checkpoint), self._tasks, schedule)

    def score(self, checkpoint: Checkpoint, is_stopped: Callable[[], bool]) -> RolloutReport | None:
        """Play all episodes. Returns None if `is_stopped()` becomes true before they end."""

        def raise_if_stopped() -> None:
            if is_stopped():
                raise InterruptedError

        with suppress(InterruptedError):
            return roll_out(self._policy(checkpoint), self._tasks, self._schedule, raise_if_stopped)
        return None

    def _policy(self, checkpoint: Checkpoint) -> Policy:
        settings = self._settings
        return Policy.of(
            checkpoint,
            self._device,
            method=settings.method,
            temperature=settings.temperature,
            seed=settings.seed,
        )

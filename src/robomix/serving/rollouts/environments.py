"""Running a task's environments, in this process or in worker processes.

Each environment has a numbered slot. All of them get their commands at once and are waited for
together. The policy therefore sees the same batches, and the results are the same, wherever the
environments run.
"""

import multiprocessing
import signal
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import RobomixError
from robomix.serving.rollouts.episodes import Episode, Rules
from robomix.serving.rollouts.results import Outcome

# An int is the seed of a new episode. `(steps, dims)` actions continue the current one.
Command = int | NDArray[np.float32]

_SECONDS_TO_CLOSE = 10


class Report(NamedTuple):
    """The result of a command: the next observation, or the outcome if the episode ended."""

    observation: dict[str, Any]
    outcome: Outcome | None


class Environments(Protocol):
    def execute(self, commands: Mapping[int, Command]) -> dict[int, Report]:
        """Run each slot's command, and return the reports by slot in the same order."""


@contextmanager
def environments(rules: Rules, processes: int) -> Iterator[Environments]:
    """Open a task's environments in `processes` workers, or in this process if that is 0."""
    opened = _WorkerEnvironments(rules, processes) if processes else _LocalEnvironments(rules)
    with closing(opened):
        yield opened


class _LocalEnvironments:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._envs: dict[int, gymnasium.Env[Any, Any]] = {}
        self._episodes: dict[int, Episode] = {}

    def execute(self, commands: Mapping[int, Command]) -> dict[int, Report]:
        return {slot: self._report(slot, command) for slot, command in commands.items()}

    def close(self) -> None:
        with ExitStack() as stack:
            for env in self._envs.values():
                stack.callback(env.close)
            for episode in self._episodes.values():
                stack.callback(episode.close)

    def _report(self, slot: int, command: Command) -> Report:
        if slot not in self._envs:
            self._envs[slot] = self._rules.task.make(rendered=bool(self._rules.videos))
        if isinstance(command, int):
            self._episodes[slot] = Episode(self._envs[slot], self._rules, command)
        elif outcome := self._episodes[slot].execute(command):
            return Report({}, outcome)
        return Report(self._episodes[slot].observation(), None)


class _WorkerEnvironments:
    """Environments in worker processes. Slot `n` runs in process `n % processes`."""

    def __init__(self, rules: Rules, processes: int) -> None:
        # A fork would copy torch's threads and devices in the middle of their work.
        context = multiprocessing.get_context("spawn")
        self._workers = []
        for _ in range(processes):
            parent_end, child_end = context.Pipe()
            process = context.Process(target=_worker_loop, args=(child_end, rules))
            process.start()
            child_end.close()
            self._workers.append((process, parent_end))

    def execute(self, commands: Mapping[int, Command]) -> dict[int, Report]:
        count = len(self._workers)
        try:
            for number, (_, pipe) in enumerate(self._workers):
                pipe.send({slot: commands[slot] for slot in commands if slot % count == number})
            answers = [pipe.recv() for _, pipe in self._workers]
        except (EOFError, ConnectionError):
            raise RobomixError(
                "a simulator's process has died. Run without --processes to see why. A Python "
                'script that uses processes must do its work under `if __name__ == "__main__":`.'
            ) from None
        reports: dict[int, Report] = {}
        for answer in answers:
            if isinstance(answer, RobomixError):
                raise answer
            reports |= answer
        return {slot: reports[slot] for slot in commands}

    def close(self) -> None:
        for _, pipe in self._workers:
            pipe.close()
        for process, _ in self._workers:
            process.join(_SECONDS_TO_CLOSE)
            process.kill()


def _worker_loop(pipe: Connection, rules: Rules) -> None:
    """Run commands until the pipe closes, which also happens if the parent is killed."""
    # A terminal or a scheduler signals the whole group, and the parent decides when to stop.
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGUSR1"):
            signal.signal(number, signal.SIG_IGN)
    with closing(_LocalEnvironments(rules)) as local, suppress(EOFError, ConnectionError):
        while True:
            commands = pipe.recv()
            answer: dict[int, Report] | RobomixError
            try:
                answer = local.execute(commands)
            except RobomixError as error:
                answer = error
            except Exception:
                # Other exceptions may not survive pickling.
                answer = RobomixError(f"the environment failed.\n{traceback.format_exc()}")
            pipe.send(answer)

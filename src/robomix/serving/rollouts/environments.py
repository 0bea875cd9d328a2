"""A task's environments, in this process or spread over others.

Each environment has a numbered slot. All of them get their orders at once and are waited for
together, so the policy sees the same batches, and the results are the same, wherever they run.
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

# A seed starts an episode, and `(steps, dims)` actions go on with it.
Order = int | NDArray[np.float32]

_SECONDS_TO_CLOSE = 10


class Report(NamedTuple):
    """Where an order has left an episode. Once that has ended, it has only an outcome."""

    observation: dict[str, Any]
    outcome: Outcome | None


class Environments(Protocol):
    def carry_out(self, orders: Mapping[int, Order]) -> dict[int, Report]:
        """The report of each slot that has an order, in the order of those."""


@contextmanager
def environments(rules: Rules, processes: int) -> Iterator[Environments]:
    """With `processes` 0 they run in this one."""
    with closing(_Spread(rules, processes) if processes else _Local(rules)) as opened:
        yield opened


class _Local:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._envs: dict[int, gymnasium.Env[Any, Any]] = {}
        self._episodes: dict[int, Episode] = {}

    def carry_out(self, orders: Mapping[int, Order]) -> dict[int, Report]:
        return {slot: self._report(slot, order) for slot, order in orders.items()}

    def close(self) -> None:
        with ExitStack() as stack:
            for env in self._envs.values():
                stack.callback(env.close)
            for episode in self._episodes.values():
                stack.callback(episode.close)

    def _report(self, slot: int, order: Order) -> Report:
        if slot not in self._envs:
            self._envs[slot] = self._rules.task.make(rendered=bool(self._rules.videos))
        if isinstance(order, int):
            self._episodes[slot] = Episode(self._envs[slot], self._rules, order)
        elif outcome := self._episodes[slot].execute(order):
            return Report({}, outcome)
        return Report(self._episodes[slot].observation(), None)


class _Spread:
    """Slot `n` lives in process `n % processes`."""

    def __init__(self, rules: Rules, processes: int) -> None:
        # A fork would copy torch's threads and devices in the middle of their work.
        context = multiprocessing.get_context("spawn")
        self._workers = []
        for _ in range(processes):
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs, rules))
            process.start()
            theirs.close()
            self._workers.append((process, ours))

    def carry_out(self, orders: Mapping[int, Order]) -> dict[int, Report]:
        count = len(self._workers)
        try:
            for number, (_, pipe) in enumerate(self._workers):
                pipe.send({slot: own for slot, own in orders.items() if slot % count == number})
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
        return {slot: reports[slot] for slot in orders}

    def close(self) -> None:
        for _, pipe in self._workers:
            pipe.close()
        for process, _ in self._workers:
            process.join(_SECONDS_TO_CLOSE)
            process.kill()


def _work(pipe: Connection, rules: Rules) -> None:
    """Serve orders until the pipe closes, as it also does when the parent is killed."""
    # A terminal or a scheduler signals the whole group, and the parent decides when to stop.
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGUSR1"):
            signal.signal(number, signal.SIG_IGN)
    with closing(_Local(rules)) as local, suppress(EOFError, ConnectionError):
        while True:
            orders = pipe.recv()
            answer: dict[int, Report] | RobomixError
            try:
                answer = local.carry_out(orders)
            except RobomixError as error:
                answer = error
            except Exception:
                # Other exceptions may not survive pickling.
                answer = RobomixError(f"the environment failed.\n{traceback.format_exc()}")
            pipe.send(answer)

"""The endless training stream."""

import json
import os
from collections.abc import Generator, Mapping
from functools import partial
from itertools import count
from typing import Any, Self

from robomix import limits
from robomix.bundle import Bundle
from robomix.errors import ConfigError, DataError
from robomix.mixture import Entry, Mixture, RobotEntry
from robomix.mixture.entries import digest
from robomix.stream.batches import Assembler, Batch, Picks, Wanted
from robomix.stream.layout import BatchSource, Layout
from robomix.stream.order import Ints, Order
from robomix.stream.validation import ValidationPass

# Raise this when the order changes: a saved position would then mean other samples.
_STATE_VERSION = 1
_LAST_POSITION = 2**62


class Stream(BatchSource):
    """An endless iterator of batches from a mixture's training episodes.

    The sample at a position depends only on the mixture, `seed` and that position. Batch `k` of
    rank `r` holds the positions from `start + (k * world_size + r) * batch_size` on, so a run can
    resume with any batch size, world size and number of `workers` (threads that work ahead).

    Images are fitted to `image_size` (height, width), or left out with None; `max_cameras` keeps
    only the first slots. Tokens are padded to a batch's longest, or padded or cut to `max_tokens`.
    Like a file, a stream keeps its place: a second loop goes on where the first one stopped.
    """

    validation = ValidationPass
    """`Stream.validation(mixture, bundle, ...)` is a finite pass over the held-out episodes."""

    def __init__(
        self,
        mixture: Mixture,
        bundle: Bundle,
        batch_size: int = 64,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start: int = 0,
        workers: int = 0,
        image_size: tuple[int, int] | None = (224, 224),
        *,
        max_cameras: int | None = None,
        max_tokens: int | None = None,
    ) -> None:
        self._layout = Layout.checked(batch_size, rank, world_size, workers)
        self._seed = limits.whole_number("seed", seed, 0, limits.SEED)
        self._position = limits.whole_number("start", start, 0, _LAST_POSITION)
        self._mixture = mixture
        self._shares = [mixture.shares[entry.name] for entry in mixture.entries]
        self._sizes = [entry.train.frames for entry in mixture.entries]
        used = [n for n, share in enumerate(self._shares) if share > 0 and self._sizes[n]]
        if not used:
            raise ConfigError("No dataset has both training frames and a weight above 0.")
        wanted = Wanted(image_size, max_cameras, max_tokens)
        self._assembler = Assembler(mixture, bundle, "train", used, wanted)
        # The batches under way, and the process whose threads make them.
        self._running: tuple[Generator[Batch], int] | None = None

    @property
    def stride(self) -> int:
        """How far one batch moves `position`: the batch size times the world size."""
        return self._layout.batch_size * self._layout.world_size

    @property
    def position(self) -> int:
        """The first position after the batches handed out, the same on every rank. Settable."""
        return self._position

    @position.setter
    def position(self, position: int) -> None:
        self._position = limits.whole_number("position", position, 0, _LAST_POSITION)
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        if self._running is None or self._running[1] != os.getpid():
            self._running = self.shard(0, 1), os.getpid()
        try:
            batch = next(self._running[0])
        except BaseException:
            self._running = None  # The next call tries the same batch again.
            raise
        self._position += self.stride
        return batch

    def shard(self, index: int, shards: int) -> Generator[Batch]:
        first = self._position + index * self.stride + self._layout.rank * self._layout.batch_size
        pick = partial(_pick, Order(self._shares, self._sizes, self._seed))
        firsts = count(first, shards * self.stride)
        return self._layout.batches(self._assembler, pick, firsts, seed=self._seed)

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs, as plain JSON values. It is the same on every rank."""
        return {
            "version": _STATE_VERSION,
            "fingerprint": self._fingerprint(),
            "seed": self._seed,
            "position": self._position,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the seed and position of `state`, which must come from the same mixture."""
        keys = {"version", "fingerprint", "seed", "position"}
        if not isinstance(state, Mapping) or not keys <= state.keys():
            raise DataError("This is not a stream's state. Pass what Stream.state_dict() returned.")
        if state["version"] != _STATE_VERSION:
            raise DataError(
                f"The stream's state has version {state['version']!r}, and this robomix reads "
                f"version {_STATE_VERSION}. Upgrade robomix."
            )
        if state["fingerprint"] != self._fingerprint():
            raise ConfigError(
                "The mixture has changed since this stream's state was saved (its fingerprint "
                "differs), so the samples would too. Restore the mixture and its data, or pass "
                f"start={state['position']} to go on in the new order."
            )
        seed = limits.whole_number("seed", state["seed"], 0, limits.SEED)
        self.position = state["position"]
        self._seed = seed

    def close(self) -> None:
        """Stop the workers and free what they prepared. Reading again starts new ones."""
        running, self._running = self._running, None
        if running is not None:
            running[0].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def _fingerprint(self) -> str:
        """The mixture's own, which covers numbers and odds, and what decides texts and images."""
        shown = [
            (entry.config.prompt_substitutions, entry.config.image_transforms, _cameras(entry))
            for entry in self._mixture.entries
        ]
        return digest(self._mixture.fingerprint, json.dumps(shown, sort_keys=True))


def _cameras(entry: Entry) -> dict[int, str] | None:
    return entry.cameras if isinstance(entry, RobotEntry) else None


def _pick(order: Order, positions: Ints) -> Picks:
    return Picks(*order.at(positions), positions)

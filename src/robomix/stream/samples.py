"""Everything about a run of samples but its images, filled in by array operations.

Python's cost is paid per dataset and per head, never per sample. Chunks, normalization and
tokens come from the same calls that fitting makes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.bundle import Bundle
from robomix.mixture import RobotEntry, VqaEntry
from robomix.stream.order import Ints


class Drawn(NamedTuple):
    """The samples of a run that one robot entry supplies, and their rows in that entry."""

    entry: RobotEntry
    samples: Ints
    rows: Ints


class Samples:
    """Arrays for `count` samples. Whatever no `add_` call fills is zero and masked."""

    def __init__(self, count: int, bundle: Bundle, chunk_size: int, history: int) -> None:
        self._bundle = bundle
        self._tokens: list[tuple[Ints, NDArray[np.int32]]] = []
        self.episode = np.zeros(count, np.int64)
        self.frame = np.zeros(count, np.int64)
        self.history_rows = np.zeros((count, history), np.int64)
        self.history_is_pad = np.zeros((count, history), bool)
        self.state = np.zeros((count, history, bundle.state_dim), np.float32)
        self.state_dim_mask = np.zeros((count, bundle.state_dim), bool)
        self.actions = np.zeros((count, chunk_size, bundle.action_dim), np.float32)
        self.action_is_pad = np.ones((count, chunk_size), bool)
        self.action_dim_mask = np.zeros((count, bundle.action_dim), bool)
        self.token_counts = np.zeros(count, np.int64)
        self.clipped = np.zeros(count, np.int64)
        self.prompt = np.empty(count, object)
        self.response = np.empty(count, object)

    def add_vqa(self, entry: VqaEntry, samples: Ints, rows: Ints) -> None:
        self.episode[samples], self.frame[samples] = entry.locate(rows)
        self.history_rows[samples] = rows[:, None]
        self.history_is_pad[samples, :-1] = True
        self.prompt[samples], self.response[samples] = entry.source.texts(rows.tolist())

    def add_head(self, members: Sequence[Drawn], *, with_image_rows: bool) -> None:
        """Fill in the samples of entries that share a head."""
        chunks, states = [], []
        for entry, samples, rows in members:
            self.episode[samples], self.frame[samples] = entry.locate(rows)
            self.prompt[samples] = entry.prompts(rows)
            self.response[samples] = entry.responses(rows)
            chunk, self.action_is_pad[samples] = entry.chunks(rows)
            state, self.history_is_pad[samples] = entry.states(rows)
            chunks.append(chunk)
            states.append(state)
            if with_image_rows:
                self.history_rows[samples], _ = entry.history_rows(rows)
        first, samples = members[0].entry, _joined([member.samples for member in members])
        state = self._bundle.normalize_state(_joined(states), first.name)
        self.state[samples, :, : first.state_dim] = state
        self.state_dim_mask[samples, : first.state_dim] = True
        actions = self._bundle.normalize(_joined(chunks), first.name)
        self.actions[samples, :, : first.action_dim] = actions
        self.action_dim_mask[samples, : first.action_dim] = True
        self._add_tokens(samples, actions)

    def reword(
        self, samples: Ints, wordings: Mapping[str, Sequence[str]], throws: NDArray[np.uint64]
    ) -> None:
        """Replace each prompt that has `wordings` with the one that its throw picks."""
        for sample, throw in zip(samples.tolist(), throws.tolist(), strict=True):
            if choices := wordings.get(self.prompt[sample]):
                self.prompt[sample] = choices[throw % len(choices)]

    def tokens(self, length: int | None) -> Ints:
        """(count, length) ids, padded with 0 or cut. By default, none is cut."""
        length = int(self.token_counts.max()) if length is None else length
        tokens = np.zeros((len(self.token_counts), length), np.int64)
        for samples, ids in self._tokens:
            tokens[samples, : ids.shape[1]] = ids[:, :length]
        return tokens

    def _add_tokens(self, samples: Ints, normalized: NDArray[np.float64]) -> None:
        packed = self._bundle.tokenize(normalized)
        self.token_counts[samples], self.clipped[samples] = packed.lengths, packed.clipped
        self._tokens.append((samples, packed.padded()[0]))


def _joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

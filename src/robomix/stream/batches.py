"""From chosen frames to batches. Several batches are assembled as one run, then sliced."""

from collections import defaultdict
from typing import Any, Literal, NamedTuple

import numpy as np

from robomix import limits
from robomix.bundle import Bundle
from robomix.errors import warn
from robomix.mixture import Mixture, VqaEntry
from robomix.stream.order import Ints, dice
from robomix.stream.pictures import Pictures, checked_cameras, checked_size
from robomix.stream.samples import Drawn, Samples

Batch = dict[str, Any]
"""NumPy arrays and lists of strings, each with one item per sample."""

_PROMPT_THROW, _IMAGE_THROW = range(2)
_RUN_SAMPLES = 2048
_RUN_SAMPLES_PER_DATASET = 16
_RUN_BYTES = 64 * 2**20
_MOST_TOKENS = 2**20


class Picks(NamedTuple):
    """For each sample: its dataset, its number among that part's frames, and its position."""

    datasets: Ints
    numbers: Ints
    positions: Ints


class Wanted(NamedTuple):
    """The caller's choices about what a batch holds; see `Stream`."""

    image_size: tuple[int, int] | None
    max_cameras: int | None
    max_tokens: int | None


class Assembler:
    """Makes batches from one part of the entries numbered `used`. Threads can share it."""

    def __init__(
        self,
        mixture: Mixture,
        bundle: Bundle,
        part: Literal["train", "val"],
        used: list[int],
        wanted: Wanted,
    ) -> None:
        image_size, max_cameras, max_tokens = wanted
        if max_tokens is not None:
            limits.whole_number("max_tokens", max_tokens, 1, _MOST_TOKENS)
        self._mixture = mixture
        self._bundle = bundle
        self._part = part
        self._used = len(used)
        self._max_tokens = max_tokens
        self._history = mixture.config.n_obs_history
        self._reword = part == "train" or mixture.config.val_enable_prompt_substitution
        self._names = np.array([entry.name for entry in mixture.entries], object)
        self._heads = np.array([entry.head for entry in mixture.entries], object)
        self._pictures = None
        if image_size is not None:
            size, cameras = checked_size(image_size), checked_cameras(max_cameras)
            self._pictures = Pictures(
                mixture.entries, used, size=size, max_cameras=cameras, augment=part == "train"
            )
        bundle.require_match(mixture)

    @property
    def cameras(self) -> int:
        return self._pictures.slots if self._pictures else 0

    def batches_per_run(self, batch_size: int) -> int:
        """Enough to spread each dataset's fixed cost thinly. With images, one is work enough."""
        if self.cameras:
            return 1
        floats = self._mixture.chunk_size * self._bundle.action_dim
        floats += (self._history or 1) * self._bundle.state_dim
        sample_bytes = 4 * floats + 8 * (self._max_tokens or 64)
        samples = max(_RUN_SAMPLES, _RUN_SAMPLES_PER_DATASET * self._used)
        return max(1, min(samples, _RUN_BYTES // sample_bytes) // batch_size)

    def batches(self, picks: Picks, batch_size: int, seed: int) -> list[Batch]:
        """The samples of `picks`, in that order, as batches."""
        samples = self._read(picks, seed)
        run = self._columns(picks, samples) | self._images(picks, samples, seed)
        if not self._history:
            del run["history_is_pad"]
            run["state"], run["images"] = run["state"][:, 0], run["images"][:, 0]
        batches = []
        for first in range(0, len(picks.positions), batch_size):
            part = slice(first, first + batch_size)
            batch = {key: column[part] for key, column in run.items()}
            length = self._max_tokens or samples.token_counts[part].max()
            for key in ("tokens", "token_mask"):
                batch[key] = np.ascontiguousarray(batch[key][:, :length])
            batches.append(batch)
        return batches

    def _read(self, picks: Picks, seed: int) -> Samples:
        mixture = self._mixture
        samples = Samples(
            len(picks.positions), self._bundle, mixture.chunk_size, self._history or 1
        )
        groups = [(mixture.entries[dataset], own) for dataset, own in _by_dataset(picks)]
        heads = defaultdict(list)
        for entry, own in groups:
            rows = getattr(entry, self._part).rows(picks.numbers[own])
            if isinstance(entry, VqaEntry):
                samples.add_vqa(entry, own, rows)
            else:
                heads[entry.head].append(Drawn(entry, own, rows))
        for members in heads.values():
            samples.add_head(members, with_image_rows=self.cameras > 0)
        for entry, own in groups:
            if self._reword and (wordings := entry.config.prompt_substitutions):
                samples.reword(own, wordings, dice(seed, picks.positions[own], _PROMPT_THROW))
        return samples

    def _columns(self, picks: Picks, samples: Samples) -> Batch:
        tokens = samples.tokens(self._max_tokens)
        cut = np.maximum(samples.token_counts - tokens.shape[1], 0)
        if cut.any():
            warn(
                f"Some chunks need more than max_tokens={self._max_tokens} tokens. They are cut, "
                "and a batch's `cut` says by how many."
            )
        return {
            "dataset": self._names[picks.datasets].tolist(),
            "head": self._heads[picks.datasets].tolist(),
            "episode": samples.episode,
            "frame": samples.frame,
            "position": picks.positions,
            "state": samples.state,
            "state_dim_mask": samples.state_dim_mask,
            "history_is_pad": samples.history_is_pad,
            "actions": samples.actions,
            "action_is_pad": samples.action_is_pad,
            "action_dim_mask": samples.action_dim_mask,
            "tokens": tokens,
            "token_mask": np.arange(tokens.shape[1]) < samples.token_counts[:, None],
            "clipped": samples.clipped,
            "cut": cut,
            "prompt": samples.prompt.tolist(),
            "response": samples.response.tolist(),
        }

    def _images(self, picks: Picks, samples: Samples, seed: int) -> Batch:
        rows = samples.history_rows
        if self._pictures is None:
            images = np.zeros((*rows.shape, 0, 0, 0, 3), np.uint8)
            return {"images": images, "image_mask": np.zeros((len(rows), 0), bool)}
        keys = dice(seed, picks.positions, _IMAGE_THROW)
        images, mask = self._pictures.read(picks.datasets, rows, keys)
        return {"images": images, "image_mask": mask}


def _by_dataset(picks: Picks) -> list[tuple[int, Ints]]:
    """Each dataset with its samples, in the order of their frames, which memory serves best."""
    order = np.lexsort((picks.numbers, picks.datasets))
    datasets, starts = np.unique(picks.datasets[order], return_index=True)
    return list(zip(datasets.tolist(), np.split(order, starts[1:]), strict=True))

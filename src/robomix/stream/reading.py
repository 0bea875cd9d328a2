"""From chosen frames to samples: through the pipeline, with their tokens, texts and images.

Python's cost is paid per dataset and per head, never per sample. Chunks, normalization and tokens
come from the same calls that fitting makes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robomix.bundle import Bundle
from robomix.mixture import Entry, Mixture, VqaEntry
from robomix.stream.cameras import Decoded, ImageReader
from robomix.stream.collate import Extra, Group, TrainingSamples, require_free_keys
from robomix.stream.order import random_keys
from robomix.transforms import Ints, Values

_PROMPT_KEYS, _IMAGE_KEYS = range(2)


class Reader:
    """Reads the training or the held-out frames of a mixture. Threads can share it.

    With `raw`, actions and state stay in robot units. The tokens are the same.
    """

    def __init__(
        self,
        mixture: Mixture,
        bundle: Bundle,
        part: Literal["train", "val"],
        images: ImageReader,
        raw: bool = False,
    ) -> None:
        bundle.require_match(mixture)
        self._entries = mixture.entries
        self._bundle = bundle
        self._part = part
        self._images = images
        self._raw = raw
        # A name for each robot, the same for all that are normalized alike.
        firsts: dict[int, str] = {}
        self._alike = {
            e.name: firsts.setdefault(id(bundle.head(e.name)), e.name) for e in mixture.robots
        }
        self._history = mixture.config.n_obs_history or 1
        self._rewords = part == "train" or mixture.config.val_enable_prompt_substitution
        self._names = np.array(mixture.names, object)
        self._heads = np.array([entry.head for entry in mixture.entries], object)
        self._extra_widths = mixture.extra_widths
        require_free_keys(self._extra_widths)

    def read(
        self, datasets: Ints, numbers: Ints, positions: Ints, seed: int, decoded: Decoded
    ) -> TrainingSamples:
        """For each sample: its entry, its number among that part's frames, and its position.

        `seed` and the position decide a sample's rewording and augmentation. `decoded` has images
        that were read ahead.
        """
        count = len(positions)
        episode, frame = np.zeros(count, np.int64), np.zeros(count, np.int64)
        prompt, response = np.empty(count, object), np.empty(count, object)
        image_rows = np.zeros((count, self._history), np.int64)
        extras = {
            name: Extra(np.zeros((count, width), np.float32), np.zeros(count, bool))
            for name, width in self._extra_widths.items()
        }
        by_head: dict[str, list[tuple[Ints, Values]]] = defaultdict(list)
        for dataset, places in _by_dataset(datasets, numbers):
            entry = self._entries[dataset]
            rows = getattr(entry, self._part).rows(numbers[places])
            episode[places], frame[places] = entry.locate(rows)
            if isinstance(entry, VqaEntry):
                prompt[places], response[places] = entry.source.texts(rows.tolist())
            else:
                prompt[places], response[places] = entry.prompts(rows), entry.responses(rows)
                by_head[self._alike[entry.name]].append((places, entry.samples(rows)))
                for name, values in entry.extras(rows).items() if extras else ():
                    extras[name].values[places], extras[name].mask[places] = values, True
            if self._images.slots:
                image_rows[places] = _image_rows(entry, rows)
            if self._rewords and (wordings := entry.config.prompt_substitutions):
                keys = random_keys(seed, positions[places], _PROMPT_KEYS)
                prompt[places] = _reworded(prompt[places].tolist(), wordings, keys)
        keys = random_keys(seed, positions, _IMAGE_KEYS)
        images, image_mask = self._images.read(datasets, image_rows, keys, decoded)
        return TrainingSamples(
            dataset=self._names[datasets].tolist(),
            head=self._heads[datasets].tolist(),
            prompt=prompt.tolist(),
            groups=[self._group(key, by_head.pop(key)) for key in list(by_head)],
            images=images,
            image_mask=image_mask,
            episode=episode,
            frame=frame,
            position=positions,
            response=response.tolist(),
            extras=extras,
        )

    def image_rows(self, datasets: Ints, numbers: Ints) -> Ints:
        """`(samples, history)`: the rows whose images `read` gives these samples."""
        image_rows = np.empty((len(numbers), self._history), np.int64)
        for dataset, places in _by_dataset(datasets, numbers):
            entry = self._entries[dataset]
            image_rows[places] = _image_rows(
                entry, getattr(entry, self._part).rows(numbers[places])
            )
        return image_rows

    def _group(self, key: str, members: list[tuple[Ints, Values]]) -> Group:
        """The rest of the pipeline, once for all the entries that share a head."""
        head = self._bundle.head(key)
        places, parts = zip(*members, strict=True)
        given = Values(*map(_joined, zip(*parts, strict=True)))
        values = head.normalize.forward(given)
        tokens = head.encode(values.actions, self._bundle.tokenizer)
        if self._raw:
            values = given._replace(
                actions=head.actions.placed(given.actions), state=head.state.placed(given.state)
            )
        return Group(_joined(places), head, values, tokens)


def _by_dataset(datasets: Ints, numbers: Ints) -> list[tuple[int, Ints]]:
    """Each dataset with its samples, in the order of their frames, which memory serves best."""
    order = np.lexsort((numbers, datasets))
    distinct, starts = np.unique(datasets[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


def _image_rows(entry: Entry, rows: Ints) -> Ints:
    return rows[:, None] if isinstance(entry, VqaEntry) else entry.history_rows(rows)


def _reworded(
    prompts: list[str], wordings: Mapping[str, Sequence[str]], keys: NDArray[np.uint64]
) -> list[str]:
    """Each prompt that has `wordings`, replaced with the one that its key picks."""
    choices = (wordings.get(prompt) or [prompt] for prompt in prompts)
    return [own[key % len(own)] for own, key in zip(choices, keys.tolist(), strict=True)]


def _joined(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays)

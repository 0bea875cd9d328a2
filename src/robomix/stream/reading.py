"""Reading chosen frames as samples, with their actions, states, tokens, texts and images.

Python's overhead is paid per dataset and per head, never per sample. Chunks, normalization and
tokens come from the same calls that fitting makes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robomix.bundle import Bundle
from robomix.mixture import Mixture, RobotEntry, VqaEntry, templated
from robomix.stream.cameras import Frame
from robomix.stream.collate import Group, TrainingSamples, require_free_keys
from robomix.stream.images import Decoded, ImageReader
from robomix.stream.order import random_keys
from robomix.transforms import Ints, Values, Window

_PROMPT_KEYS, _IMAGE_KEYS, _PROMPT_COLUMN_KEYS, _TEMPLATE_KEYS = range(4)


PartName = Literal["train", "val", "whole"]


class Reader:
    """Thread-safe reader of a mixture's training frames, its held-out frames, or any frames.

    With `raw`, the values are not normalized, but the tokens stay the same.
    """

    def __init__(
        self,
        mixture: Mixture,
        bundle: Bundle,
        part: PartName,
        images: ImageReader,
        raw: bool = False,
    ) -> None:
        bundle.require_match(mixture)
        self._entries = mixture.entries
        self._bundle = bundle
        self._part = part
        self._images = images
        self._raw = raw
        # Robots that have the same normalization and column features are processed as one group.
        # This maps each robot's name to the name of the first robot in its group.
        firsts: dict[object, str] = {}
        self._group_keys = {
            e.name: firsts.setdefault((id(bundle.head(e.name)), *e.roles.feature_columns), e.name)
            for e in mixture.robots
        }
        self._rewords = part == "train" or (
            part == "val" and mixture.config.val_enable_prompt_substitution
        )
        self._names = np.array(mixture.names, object)
        self._heads = np.array([entry.head for entry in mixture.entries], object)
        # Without images, their offsets matter only to a batch that shows which are padding.
        features = mixture.features
        self._needs_rows = images.has_images or features.images.has_time_axis or features.cameras
        self._has_loss_weights = mixture.has_loss_weights
        require_free_keys(features, mixture.has_loss_weights)

    def read(
        self,
        datasets: Ints,
        numbers: Ints,
        positions: Ints,
        seed: int,
        decoded: Decoded,
        buffers: list[Frame],
    ) -> TrainingSamples:
        """Read a batch of samples.

        Args:
            datasets: `(n,)`, the index of each sample's entry.
            numbers: `(n,)`, each sample's index among its entry's frames in this reader's part.
            positions: `(n,)` positions in the stream.
            seed: with the position, decides a sample's prompt substitution and augmentation.
            decoded: images that were prefetched.
            buffers: the arrays to put the images in, from `ImageReader.take_buffers`.
        """
        count = len(positions)
        episode, frame = np.zeros(count, np.int64), np.zeros(count, np.int64)
        prompt, response = np.empty(count, object), np.empty(count, object)
        image_rows = np.zeros((count, self._images.steps), np.int64)
        image_is_pad = np.zeros(image_rows.shape, bool)
        loss_weight = np.ones(count, np.float32) if self._has_loss_weights else None
        by_head: dict[str, list[tuple[Ints, Values]]] = defaultdict(list)
        for dataset, indices in _by_dataset(datasets, numbers):
            entry = self._entries[dataset]
            rows = getattr(entry, self._part).rows(numbers[indices])
            episode[indices], frame[indices] = entry.locate(rows)
            if isinstance(entry, VqaEntry):
                prompt[indices], response[indices] = entry.source.texts(rows.tolist())
            else:
                prompt[indices] = self._drawn_prompts(entry, rows, seed, positions[indices])
                response[indices] = entry.responses(rows)
                by_head[self._group_keys[entry.name]].append((indices, entry.samples(rows)))
                if loss_weight is not None and self._part == "train":
                    loss_weight[indices] = entry.loss_weights(rows)
            if self._needs_rows:
                image_rows[indices], image_is_pad[indices] = self._images.rows_of(entry, rows)
            if self._rewords and (wordings := entry.config.prompt_substitutions):
                keys = random_keys(seed, positions[indices], _PROMPT_KEYS)
                prompt[indices] = _reworded(prompt[indices].tolist(), wordings, keys)
            if isinstance(entry, RobotEntry) and (template := entry.roles.template):
                dropout = template.dropout if self._part == "train" else 0
                draws = random_keys(seed, positions[indices], _TEMPLATE_KEYS) / 2.0**64
                prompt[indices] = templated(entry, rows, prompt[indices].tolist(), draws < dropout)
        keys = random_keys(seed, positions, _IMAGE_KEYS)
        images = self._images.read(datasets, image_rows, keys, decoded, buffers)
        return TrainingSamples(
            dataset=self._names[datasets].tolist(),
            head=self._heads[datasets].tolist(),
            prompt=prompt.tolist(),
            groups=[self._group(key, by_head.pop(key)) for key in list(by_head)],
            images=images,
            images_are_pad=self._images.by_feature(image_is_pad),
            episode=episode,
            frame=frame,
            position=positions,
            response=response.tolist(),
            loss_weight=loss_weight,
        )

    def image_rows(self, datasets: Ints, numbers: Ints) -> Ints:
        """`(samples, steps)`: the rows whose images `read` gives these samples."""
        image_rows = np.empty((len(numbers), self._images.steps), np.int64)
        for dataset, indices in _by_dataset(datasets, numbers):
            entry = self._entries[dataset]
            rows = getattr(entry, self._part).rows(numbers[indices])
            image_rows[indices] = self._images.rows_of(entry, rows).values
        return image_rows

    def _drawn_prompts(
        self, entry: RobotEntry, rows: Ints, seed: int, positions: Ints
    ) -> list[str]:
        """Draw each sample's prompt from the entry's columns. Validation takes the first."""
        if len(entry.roles.prompts) == 1 or not self._rewords:
            return entry.prompts(rows)
        keys = random_keys(seed, positions, _PROMPT_COLUMN_KEYS)
        return _picked(entry.prompt_choices(rows), keys)

    def _group(self, key: str, members: list[tuple[Ints, Values]]) -> Group:
        """Normalize and tokenize the samples of all entries that share a head, in one call."""
        head = self._bundle.head(key)
        indices, parts = zip(*members, strict=True)
        given = _joined_samples(parts)
        values = head.normalize.forward(given)
        tokens = head.encode(values.actions, self._bundle.tokenizer)
        if self._raw:
            values = given._replace(
                actions=head.actions.placed(given.actions), state=head.state.placed(given.state)
            )
        return Group(_joined(indices), head, values, tokens)


def _by_dataset(datasets: Ints, numbers: Ints) -> list[tuple[int, Ints]]:
    """Return each dataset with its samples' indices, sorted by frame for faster memory access."""
    order = np.lexsort((numbers, datasets))
    distinct, starts = np.unique(datasets[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


def _reworded(
    prompts: list[str], wordings: Mapping[str, Sequence[str]], keys: NDArray[np.uint64]
) -> list[str]:
    """Each prompt that has `wordings`, replaced with the one that its key picks."""
    return _picked([wordings.get(prompt) or [prompt] for prompt in prompts], keys)


def _picked(choices: Sequence[Sequence[str]], keys: NDArray[np.uint64]) -> list[str]:
    return [
        options[key % len(options)] for options, key in zip(choices, keys.tolist(), strict=True)
    ]


def _joined_samples(parts: Sequence[Values]) -> Values:
    if len(parts) == 1:
        return parts[0]
    features = {
        name: Window(*map(_joined, zip(*(part.features[name] for part in parts), strict=True)))
        for name in parts[0].features
    }
    *arrays, _ = zip(*parts, strict=True)
    return Values(*map(_joined, arrays))._replace(features=features)


def _joined(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays)

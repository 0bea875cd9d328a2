"""Serving an openpi model, which takes normalized values, in a robot's own units.

robomix's `Policy` checks the observation, letterboxes the images and runs the bundle's pipeline in
both directions. Nothing here imports openpi.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import TokenError, listing
from robomix.bundle import Bundle
from robomix.integrations.openpi.model_setup import ModelSetup
from robomix.integrations.openpi.samples import IMAGE_SIZE, camera_slots, observation_of
from robomix.mixture import Features
from robomix.serving import Model, Policy, Training
from robomix.stream import Observations
from robomix.tokenizer import Tokenizer

Predict = Callable[[dict[str, Any], int], NDArray[Any]]
"""From an observation and its head's action width to a normalized `(chunk, dims)`, maybe padded."""


def robot_policy(
    bundle: Bundle, step: int, setup: ModelSetup, predict: Predict, head: str | None
) -> Policy:
    cameras = len(camera_slots(setup.model))
    features = Features.usual(bundle.chunk_size, history=1)
    training = Training(
        bundle=bundle, step=step, image_size=IMAGE_SIZE, cameras=cameras, features=features
    )
    return Policy(training, _Network(bundle, setup, predict), head)


@dataclass(frozen=True)
class FastDecoder:
    """Decodes the PaliGemma ids that pi0-FAST generates into a normalized chunk.

    openpi's own decoder returns zeros for ids that it cannot read, and a robot would then move to
    the middle of its range. This one raises `TokenError`.

    Attributes:
        opening, closing: the PaliGemma ids before and after the actions.
        to_fast_ids: from PaliGemma's ids to the tokenizer's.
    """

    tokenizer: Tokenizer
    opening: Sequence[int]
    closing: Sequence[int]
    to_fast_ids: Callable[[NDArray[np.int64]], NDArray[np.int64]]

    def decode(self, generated: NDArray[Any], chunk_size: int, width: int) -> NDArray[np.float64]:
        ids = generated.astype(np.int64)
        # The last of the closing ids ends the text, and padding follows it.
        ends = np.flatnonzero(ids == self.closing[-1])
        text = ids[: ends[0] + 1] if len(ends) else ids
        start, stop = len(self.opening), len(text) - len(self.closing)
        if list(text[:start]) != list(self.opening) or list(text[stop:]) != list(self.closing):
            raise TokenError(
                "pi0-FAST generated no actions between 'Action: ' and '|'. Its ids were "
                f"{listing(text)}. Train it for longer, and check that --model.max-token-len is "
                "large enough for whole chunks."
            )
        fast_ids = self.to_fast_ids(text[start:stop]).tolist()
        return self.tokenizer.decode([fast_ids], chunk_size, width)[0]


@dataclass(frozen=True)
class _Network(Model):
    """Adapts `predict` to `Model`. It always gives chunks, since `predict` decodes any tokens."""

    bundle: Bundle
    setup: ModelSetup
    predict: Predict

    def sample(self, batch: Observations) -> list[NDArray[np.float64]]:
        chunks = []
        for row, key in enumerate(batch["head"]):
            observation = observation_of(batch, row, self.bundle, self.setup)
            chunk = self.predict(observation, self.bundle.head(key).action_dim)
            chunks.append(np.asarray(chunk, np.float64))
        return chunks
